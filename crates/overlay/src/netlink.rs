//! What every start on the bridge asks of the kernel. Running `ip` for it took a twentieth of a start.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use model::network::vpc::Ipv4Net;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoBridgePort, InfoData, InfoKind, InfoPortData, InfoPortKind, InfoVeth, LinkAttribute,
    LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// It belongs to the namespace of the thread that opened it.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let family = net::AddressFamily::NETLINK;
        Ok(Self(net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, None)?))
    }

    /// One end is `name`, a port of `bridge` that is up. The other is the `eth0` of the process `pid`.
    pub fn add_pair(&self, name: &str, bridge: &str, pid: u32, address: [u8; 6]) -> io::Result<()> {
        let mut peer = link("eth0");
        peer.attributes.push(LinkAttribute::Address(address.into()));
        peer.attributes.push(LinkAttribute::NetNsPid(pid));
        let mut own = raised(link(name));
        own.attributes.push(LinkAttribute::Controller(self.index(bridge)?));
        own.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ]));
        self.ask(&format!("add {name}"), Request::NewLink(own), NEW)
    }

    /// Lets a bridge send a frame back through the port that it came by.
    pub fn allow_hairpin(&self, name: &str) -> io::Result<()> {
        let mut own = link(name);
        own.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::PortKind(InfoPortKind::Bridge),
            LinkInfo::PortData(InfoPortData::BridgePort(vec![InfoBridgePort::HairpinMode(true)])),
        ]));
        self.ask(&format!("set hairpin on {name}"), Request::NewLink(own), 0)
    }

    pub fn raise(&self, name: &str) -> io::Result<()> {
        self.ask(&format!("bring {name} up"), Request::SetLink(raised(link(name))), 0)
    }

    pub fn add_address(&self, name: &str, address: Ipv4Net) -> io::Result<()> {
        let mut own = AddressMessage::default();
        own.header.family = AddressFamily::Inet;
        own.header.prefix_len = address.prefix_len();
        own.header.index = self.index(name)?;
        own.attributes = vec![
            AddressAttribute::Local(address.addr().into()),
            AddressAttribute::Broadcast(address.broadcast()),
        ];
        self.ask(&format!("give {name} {address}"), Request::NewAddress(own), NEW)
    }

    pub fn add_default_route(&self, gateway: Ipv4Addr) -> io::Result<()> {
        let mut own = RouteMessage::default();
        own.header.address_family = AddressFamily::Inet;
        own.header.table = RouteHeader::RT_TABLE_MAIN;
        own.header.protocol = RouteProtocol::Boot;
        own.header.kind = RouteType::Unicast;
        own.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet(gateway)));
        self.ask(&format!("route through {gateway}"), Request::NewRoute(own), NEW)
    }

    fn index(&self, name: &str) -> io::Result<u32> {
        net::netdevice::name_to_index(&self.0, name)
            .map_err(|why| io::Error::other(format!("cannot find {name}: {why}")))
    }

    fn ask(&self, what: &str, request: Request, flags: u16) -> io::Result<()> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.exchange(&bytes).map_err(|why| io::Error::other(format!("cannot {what}: {why}")))
    }

    /// The answer is there once `send` returns: a header of 16 bytes, then an error number, negated.
    fn exchange(&self, request: &[u8]) -> io::Result<()> {
        let mut answer = [0; 20];
        net::send(&self.0, request, SendFlags::empty())?;
        net::recv(&self.0, &mut answer, RecvFlags::DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(-code)),
        }
    }
}

fn link(name: &str) -> LinkMessage {
    let mut own = LinkMessage::default();
    own.attributes.push(LinkAttribute::IfName(name.to_owned()));
    own
}

fn raised(mut link: LinkMessage) -> LinkMessage {
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    link
}

#[test]
fn a_refusal_names_the_request_and_its_cause() {
    let refusal = Netlink::open().unwrap().raise("no-such-device").unwrap_err().to_string();
    let cause =
        if rustix::process::geteuid().is_root() { "No such device" } else { "not permitted" };
    assert!(refusal.starts_with("cannot bring no-such-device up: ") && refusal.contains(cause));
}
