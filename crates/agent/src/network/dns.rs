//! A VPC's resolver. Only this host's tasks can reach it. Names that are not the VPC's go to the
//! host's own resolvers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use model::network::plan::{Records, VpcPlan};
use simple_dns::rdata::{RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Applied;

/// As Route 53 has it.
const MOST_RECORDS: usize = 8;
const LARGEST_DATAGRAM: usize = 512;
const MOST_AT_ONCE: usize = 512;
const UPSTREAM_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Resolver {
    pub vpc: u32,
    pub applied: watch::Receiver<Applied>,
    pub upstream: Arc<[SocketAddr]>,
}

pub fn resolvers_of_host() -> Vec<SocketAddr> {
    let text = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let addresses =
        text.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    addresses.map(|address: IpAddr| (address, 53).into()).collect()
}

impl Resolver {
    pub async fn serve_udp(self, socket: UdpSocket) {
        let (socket, mut buffer, mut open) = (Arc::new(socket), [0; 1500], JoinSet::new());
        loop {
            let Ok((length, from)) = socket.recv_from(&mut buffer).await else { continue };
            while open.try_join_next().is_some() {}
            let (resolver, socket, query) =
                (self.clone(), socket.clone(), buffer[..length].to_vec());
            if open.len() < MOST_AT_ONCE {
                open.spawn(async move {
                    socket.send_to(&resolver.answer(&query, from, false).await?, from).await.ok()
                });
            }
        }
    }

    pub async fn serve_tcp(self, listener: TcpListener) {
        let mut open = JoinSet::new();
        loop {
            let Ok((mut stream, from)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            };
            while open.try_join_next().is_some() {}
            let resolver = self.clone();
            if open.len() < MOST_AT_ONCE / 8 {
                open.spawn(timeout(5 * UPSTREAM_DEADLINE, async move {
                    while let Some(query) = read_message(&mut stream).await {
                        write_message(&mut stream, &resolver.answer(&query, from, true).await?)
                            .await?;
                    }
                    Some(())
                }));
            }
        }
    }

    async fn answer(&self, query: &[u8], from: SocketAddr, is_tcp: bool) -> Option<Vec<u8>> {
        let (packet, IpAddr::V4(asker)) = (Packet::parse(query).ok()?, from.ip()) else {
            return None;
        };
        let turn = usize::from(from.port()) + usize::from(packet.id());
        let own = {
            let applied = self.applied.borrow();
            let vpc = applied.plan.vpcs.iter().find(|it| it.number == self.vpc)?;
            look_up(vpc, asker, &packet.questions.first()?.qname.to_string().to_lowercase())
        };
        let found = match own {
            Some(found) => found,
            None => {
                for server in self.upstream.iter() {
                    if let Ok(Some(reply)) =
                        timeout(UPSTREAM_DEADLINE, forward(query, *server, is_tcp)).await
                    {
                        return Some(reply);
                    }
                }
                Err(RCODE::ServerFailure)
            }
        };
        encode(&packet, &found, turn, if is_tcp { usize::MAX } else { LARGEST_DATAGRAM })
    }
}

/// `None` if the name is not ours to answer.
fn look_up(vpc: &VpcPlan, asker: Ipv4Addr, name: &str) -> Option<Result<Records, RCODE>> {
    let Some(member) = vpc.members.get(&asker).filter(|_| vpc.has_dns) else {
        return Some(Err(RCODE::Refused));
    };
    let alias = vpc
        .aliases
        .iter()
        .find(|it| it.name == name && Some(&it.namespace) == member.namespace.as_ref());
    let alias =
        alias.map(|it| Records { ttl: 60, addresses: vec![it.address()], ..Records::default() });
    let is_within = |zone: &String| {
        name.strip_suffix(zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    alias
        .or_else(|| vpc.names.get(name).cloned())
        .map(Ok)
        .or_else(|| vpc.zones.iter().any(is_within).then_some(Err(RCODE::NameError)))
}

/// `turn` says which record comes first.
fn encode(
    query: &Packet<'_>,
    found: &Result<Records, RCODE>,
    turn: usize,
    most_bytes: usize,
) -> Option<Vec<u8>> {
    let (question, mut reply) = (query.questions.first()?, Packet::new_reply(query.id()));
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    reply.questions.push(question.clone());
    match found {
        Err(code) => *reply.rcode_mut() = *code,
        Ok(Records { ttl, is_weighted, addresses, services }) => {
            let mut all: Vec<_> = match question.qtype {
                QTYPE::TYPE(TYPE::A) => addresses.iter().map(|it| RData::A((*it).into())).collect(),
                QTYPE::TYPE(TYPE::SRV) => services
                    .iter()
                    .map(|(name, port)| {
                        RData::SRV(SRV {
                            priority: 1,
                            weight: 1,
                            port: *port,
                            target: Name::new_unchecked(name),
                        })
                    })
                    .collect(),
                _ => Vec::new(),
            };
            let first = turn.checked_rem(all.len()).unwrap_or(0);
            all.rotate_left(first);
            all.truncate(if *is_weighted { 1 } else { MOST_RECORDS });
            reply
                .answers
                .extend(all.into_iter().map(|data| {
                    ResourceRecord::new(question.qname.clone(), CLASS::IN, *ttl, data)
                }));
        }
    }
    while reply.build_bytes_vec_compressed().ok()?.len() > most_bytes
        && reply.answers.pop().is_some()
    {
        reply.set_flags(PacketFlag::TRUNCATION);
    }
    reply.build_bytes_vec_compressed().ok()
}

async fn forward(query: &[u8], server: SocketAddr, is_tcp: bool) -> Option<Vec<u8>> {
    if is_tcp {
        let mut stream = TcpStream::connect(server).await.ok()?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut reply) = (UdpSocket::bind((any, 0)).await.ok()?, Vec::with_capacity(4096));
    socket.connect(server).await.ok()?;
    socket.send(query).await.ok()?;
    socket.recv_buf(&mut reply).await.ok().and(Some(reply))
}

async fn read_message(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await.ok()?.into()];
    stream.read_exact(&mut message).await.ok().and(Some(message))
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> Option<()> {
    let length = u16::try_from(message.len()).ok()?.to_be_bytes();
    stream.write_all(&[&length, message].concat()).await.ok()
}

#[test]
fn a_long_answer_is_cut_short_and_says_so() {
    let services = (0..20).map(|n| (format!("{n:032}.db.example.internal"), 80)).collect();
    let (found, mut query) = (Ok(Records { services, ..Records::default() }), Packet::new_query(7));
    let name = Name::new_unchecked("db.example.internal");
    query.questions.push(simple_dns::Question::new(
        name,
        TYPE::SRV.into(),
        CLASS::IN.into(),
        false,
    ));
    for (most, is_cut) in [(LARGEST_DATAGRAM, true), (usize::MAX, false)] {
        let bytes = encode(&query, &found, 3, most).unwrap();
        let reply = Packet::parse(&bytes).unwrap();
        assert!(bytes.len() <= most);
        assert_eq!(
            (reply.has_flags(PacketFlag::TRUNCATION), reply.answers.len() < MOST_RECORDS),
            (is_cut, is_cut)
        );
    }
}
