//! The bridge of an agent whose runtime has none, and the ports that are published from it.
//! The kernel carries the traffic, so it outlives the agent.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use model::Protocol;
use model::network::vpc::Ipv4Net;

use crate::netlink::Netlink;
use crate::{Namespace, mark, set_forward_rule, tables};

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";

pub struct Bridge {
    pub device: String,
    /// With the host's own address.
    pub range: Ipv4Net,
    table: String,
    published: Mutex<Vec<Published>>,
    /// The machine did not forward before, so it now does for containers alone.
    routes_nothing_else: bool,
}

#[derive(Clone)]
pub struct Published {
    pub protocol: Protocol,
    pub host_port: u16,
    pub to: (Ipv4Addr, u16),
}

impl Published {
    fn key(&self) -> String {
        format!("{} . {}", self.protocol, self.host_port)
    }

    fn element(&self) -> String {
        format!("{} : {} . {}", self.key(), self.to.0, self.to.1)
    }
}

/// Of its device and its table. Other rules know containers' traffic by `br-`.
fn names(agent_id: &str) -> (String, String) {
    (format!("br-hp{}", mark(agent_id)), format!("homeport_bridge_{}", mark(agent_id)))
}

impl Bridge {
    /// One that is there keeps its range. The file `memo` remembers that we turned forwarding on.
    pub fn open(
        agent_id: &str,
        wanted: Option<Ipv4Net>,
        ports: &[Published],
        memo: &Path,
    ) -> io::Result<Self> {
        let ((device, table), host) = (names(agent_id), Namespace::default());
        let shown = host.run(&format!("ip -4 -brief address show dev {device}"), "");
        let present = shown
            .as_ref()
            .ok()
            .and_then(|it| it.split_whitespace().nth(2)?.parse::<Ipv4Net>().ok());
        let range = match (present, wanted) {
            (Some(present), Some(wanted)) if present.trunc() != wanted.trunc() => {
                return Err(io::Error::other(format!(
                    "it has {present}: to give it {wanted}, drain the host and run `homeport agent reset --tasks`"
                )));
            }
            (Some(present), _) => present,
            (None, wanted) => {
                let range = wanted.map_or_else(|| free_range(agent_id), Ok)?;
                let is_inside = |it: &IpAddr| matches!(it, IpAddr::V4(it) if range.contains(it));
                if let Some(own) = if_addrs::get_if_addrs()?.iter().find(|it| is_inside(&it.ip())) {
                    return Err(io::Error::other(format!(
                        "HOMEPORT_BRIDGE_RANGE has {}, the address of {}",
                        own.ip(),
                        own.name
                    )));
                }
                Ipv4Net::new_assert(
                    range.hosts().next().unwrap_or(range.addr()),
                    range.prefix_len(),
                )
            }
        };
        // With an address of its own it keeps it as ports come and go.
        let mut lines = Vec::from_iter(shown.is_err().then(|| {
            let own = hardware_address(range.addr()).map(|byte| format!("{byte:02x}"));
            format!("link add {device} address {} type bridge", own.join(":"))
        }));
        lines.extend([
            format!("address replace {range} dev {device}"),
            format!("link set {device} up"),
        ]);
        host.ip(&lines)?;
        // No container may advertise a route to its host.
        drop(std::fs::write(format!("/proc/sys/net/ipv6/conf/{device}/disable_ipv6"), "1"));
        let is_forwarding = std::fs::read_to_string(FORWARDING)?.trim() == "1";
        if !is_forwarding {
            std::fs::write(memo, "")?;
        }
        let published = Mutex::new(ports.to_vec());
        let own = Self { device, range, table, published, routes_nothing_else: memo.exists() };
        tables::set(&own.table, Some(&own.rules(ports)))?;
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{}/route_localnet", own.device), "1")?;
        if !is_forwarding {
            std::fs::write(FORWARDING, "1")?;
        }
        ["-i", "-o"]
            .iter()
            .for_each(|way| set_forward_rule(&format!("{way} {}", own.device), true));
        Ok(own)
    }

    /// Whether a container is plugged into it.
    pub fn is_in_use(agent_id: &str) -> bool {
        let ports = format!("ip -oneline link show master {}", names(agent_id).0);
        Namespace::default().run(&ports, "").is_ok_and(|listed| !listed.trim().is_empty())
    }

    pub fn remove(agent_id: &str, memo: &Path) -> io::Result<()> {
        let ((device, table), host) = (names(agent_id), Namespace::default());
        ["-i", "-o"].iter().for_each(|way| set_forward_rule(&format!("{way} {device}"), false));
        drop(host.run(&format!("ip link delete {device}"), ""));
        // Without our table, the machine would route for its neighbours.
        let is_needed = if_addrs::get_if_addrs()?
            .iter()
            .any(|it| ["br-", "docker", "hv"].iter().any(|start| it.name.starts_with(start)));
        if std::fs::remove_file(memo).is_ok() && !is_needed {
            std::fs::write(FORWARDING, "0")?;
        }
        tables::set(&table, None)
    }

    /// `route_localnet` lets the host reach a published port on its loopback. `guard` keeps containers from using it the other way.
    fn rules(&self, ports: &[Published]) -> String {
        let (device, range) = (&self.device, self.range.trunc());
        let elements = if ports.is_empty() {
            String::new()
        } else {
            format!("elements = {};", list(ports, Published::element))
        };
        let redirect = "fib daddr type local dnat ip to meta l4proto . th dport map @published";
        let of_containers = ["br-*", "docker*", "hv*"]
            .map(|it| format!("iifname \"{it}\" accept; oifname \"{it}\" accept; "));
        let others =
            if self.routes_nothing_else { of_containers.concat() + "drop;" } else { String::new() };
        format!(
            r#"map published {{ type inet_proto . inet_service : ipv4_addr . inet_service; {elements} }}
            chain guard {{
                type filter hook prerouting priority raw;
                iifname "{device}" ip daddr 127.0.0.0/8 drop; iifname "{device}" ip saddr != {range} drop;
            }}
            chain arriving {{ type nat hook prerouting priority -105; ip daddr != 127.0.0.0/8 {redirect}; }}
            chain own {{ type nat hook output priority -105; {redirect}; }}
            chain leaving {{
                type nat hook postrouting priority 100;
                ip saddr {range} oifname != "{device}" masquerade;
                oifname "{device}" ip saddr {{ 127.0.0.0/8, {range} }} ct status dnat masquerade;
            }}
            chain forward {{
                type filter hook forward priority -1;
                iifname "{device}" accept;
                oifname "{device}" ct state established,related accept; oifname "{device}" ct status dnat accept;
                oifname "{device}" drop; {others}
            }}
            "#
        )
    }

    /// Gives a process's namespace its `eth0`.
    pub fn plug(&self, pid: u32, address: Ipv4Addr) -> io::Result<()> {
        let inside = Namespace::open(format!("/proc/{pid}/ns/net").as_ref())?;
        let (host, port) = (Netlink::open()?, format!("hp{pid}"));
        host.add_pair(&port, &self.device, pid, hardware_address(address))?;
        // So that it can reach its own published port.
        host.allow_hairpin(&port)?;
        inside.enter(|| {
            drop(std::fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"));
            let own = Netlink::open()?;
            own.add_address("eth0", Ipv4Net::new_assert(address, self.range.prefix_len()))?;
            own.raise("eth0")?;
            own.add_default_route(self.range.addr())
        })
    }

    pub fn publish(&self, ports: &[Published]) -> io::Result<()> {
        self.change("add", ports, Published::element)
    }

    pub fn withdraw(&self, ports: &[Published]) -> io::Result<()> {
        self.change("delete", ports, Published::key)
    }

    fn change(
        &self,
        verb: &str,
        ports: &[Published],
        spell: fn(&Published) -> String,
    ) -> io::Result<()> {
        if ports.is_empty() {
            return Ok(());
        }
        let host = Namespace::default();
        let mut all = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        let keys = std::collections::BTreeSet::from_iter(ports.iter().map(Published::key));
        let mut after = Vec::from_iter(all.iter().filter(|it| !keys.contains(&it.key())).cloned());
        after.extend(ports.iter().filter(|_| verb == "add").cloned());
        let command =
            format!("{verb} element ip {} published {}\n", self.table, list(ports, spell));
        tables::amend(&self.table, &command, self.rules(&after))?;
        *all = after;
        drop(all);
        // A flow of datagrams never ends, so it would keep going where the port once led.
        for port in ports.iter().filter(|it| it.protocol == Protocol::Udp) {
            for own in if_addrs::get_if_addrs().iter().flatten().filter(|it| it.ip().is_ipv4()) {
                let flows = format!("--orig-dst {} --orig-port-dst {}", own.ip(), port.host_port);
                drop(host.run(&format!("conntrack --delete --proto udp {flows}"), ""));
            }
        }
        Ok(())
    }
}

fn list(ports: &[Published], spell: fn(&Published) -> String) -> String {
    format!("{{ {} }}", Vec::from_iter(ports.iter().map(spell)).join(", "))
}

/// It follows from the address, so that no neighbour remembers a wrong one.
fn hardware_address(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [0x02, 0x68, a, b, c, d]
}

/// One of 172.24.0.0/14 that this machine has no route into. Agents that start together begin far apart.
fn free_range(agent_id: &str) -> io::Result<Ipv4Net> {
    let routes = Namespace::default().run("ip -4 route show", "")?;
    let mut taken = Vec::from_iter(
        routes
            .split_whitespace()
            .filter_map(|it| it.parse::<Ipv4Net>().ok())
            .filter(|it| it.prefix_len() >= 8),
    );
    taken.extend(if_addrs::get_if_addrs()?.iter().filter_map(|it| {
        if let IpAddr::V4(own) = it.ip() { Some(Ipv4Net::from(own)) } else { None }
    }));
    let mut all = Vec::from_iter(
        Ipv4Net::new_assert(Ipv4Addr::new(172, 24, 0, 0), 14).subnets(20).into_iter().flatten(),
    );
    all.rotate_left(usize::try_from(model::network::digest(agent_id) % 64).unwrap_or(0));
    let free =
        all.into_iter().find(|own| !taken.iter().any(|it| it.contains(own) || own.contains(it)));
    free.ok_or_else(|| io::Error::other("172.24.0.0/14 is in use here: set HOMEPORT_BRIDGE_RANGE"))
}
