//! VPCs on one machine, for its agent or its gateway. Everything here blocks.
//!
//! Each VPC has a router namespace, so that its range may overlap any other. Members on this node are
//! routed to, and the rest are behind a VXLAN device whose socket is in the machine's own namespace.
//! Neighbours are all static: nothing is learnt or flooded. It all outlives the process.

mod bridge;
mod namespace;
mod netlink;
mod router;
mod rules;
pub mod tables;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};

pub use bridge::{Bridge, Published};
use model::network::digest;
use model::network::plan::VpcPlan;
pub use namespace::{Namespace, find as find_program};
pub use router::Plug;
use router::Router;

pub const METADATA_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 170, 2);
/// How a node calls another on its machine. For a local address the kernel takes a short cut, on which
/// a packet keeps its sender's route and is lost. For a broadcast it does not.
const THIS_MACHINE: Ipv4Addr = Ipv4Addr::new(127, 255, 255, 255);
const NAMESPACES: &str = "/run/netns";

/// One agent or gateway.
#[derive(Clone)]
pub struct Node {
    /// In the name of all that it makes, so that several can share a machine.
    mark: String,
    pub endpoint: SocketAddr,
    /// Otherwise its members are a gateway's own addresses.
    has_tasks: bool,
}

pub struct Overlay {
    node: Node,
    routers: BTreeMap<u32, Router>,
    /// They go on carrying traffic after a change has failed.
    namespaces: BTreeMap<u32, Namespace>,
    /// The machine's own table, as it was last written.
    table: Option<String>,
}

impl Node {
    pub fn new(id: &str, endpoint: SocketAddr, has_tasks: bool) -> Self {
        Self { mark: mark(id), endpoint, has_tasks }
    }

    fn namespace_prefix(&self) -> String {
        format!("homeport-{}-", self.mark)
    }

    fn uplink_prefix(&self) -> String {
        format!("hv{}", self.mark)
    }
}

impl Overlay {
    pub fn new(node: Node) -> Self {
        Self { node, routers: BTreeMap::new(), namespaces: BTreeMap::new(), table: None }
    }

    /// Brings the machine in line with a plan. With no VPCs, nothing of ours is left.
    pub fn apply(&mut self, vpcs: &[VpcPlan]) -> io::Result<()> {
        let table = format!("homeport_vpc_{}", self.node.mark);
        let existing = self.existing();
        // Before the first socket opens, and after the last has closed.
        let wanted = Some(rules::of_machine(&self.node, vpcs)).filter(|_| !vpcs.is_empty());
        if wanted.is_some() && wanted != self.table {
            tables::set(&table, wanted.as_deref())?;
            if self.table.is_none() {
                self.set_forwarding(true);
            }
            self.table = wanted;
        }
        for number in existing.iter().filter(|number| vpcs.iter().all(|it| it.number != **number)) {
            self.routers.remove(number);
            self.namespaces.remove(number);
            router::remove(&self.node, *number)?;
        }
        if vpcs.is_empty() && (self.table.is_some() || !existing.is_empty()) {
            self.set_forwarding(false);
            tables::set(&table, None)?;
            self.table = None;
        }
        let outcomes = vpcs.iter().map(|vpc| {
            // One that fails is opened anew, since what it has done is then unknown.
            let known = self.routers.remove(&vpc.number);
            let mut router = known.map_or_else(|| Router::open(&self.node, vpc), Ok)?;
            router.follow(&self.node, vpc)?;
            self.namespaces.insert(vpc.number, router.namespace.clone());
            self.routers.insert(vpc.number, router);
            Ok(())
        });
        outcomes.collect::<Vec<_>>().into_iter().collect()
    }

    pub fn namespace(&self, vpc: u32) -> Option<Namespace> {
        self.namespaces.get(&vpc).cloned()
    }

    /// Doing it twice is no error. The interface goes with the task's namespace.
    pub fn plug(&self, vpc: u32, plug: &Plug) -> io::Result<()> {
        self.routers.get(&vpc).ok_or_else(|| io::Error::other("its VPC has no router"))?.plug(plug)
    }

    /// Also removes what a crash may have left between two steps.
    pub fn reset(&mut self) -> io::Result<()> {
        self.table = Some(String::new());
        self.apply(&[])
    }

    fn existing(&self) -> Vec<u32> {
        let (names, prefix) = (
            std::fs::read_dir(NAMESPACES).into_iter().flatten().flatten(),
            self.node.namespace_prefix(),
        );
        names
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok())
            .collect()
    }

    fn set_forwarding(&self, is_on: bool) {
        let uplinks = self.node.uplink_prefix() + "+";
        let rules = [
            format!("-i {uplinks}"),
            format!("-o {uplinks} -m conntrack --ctstate RELATED,ESTABLISHED"),
        ];
        for rule in rules.iter().filter(|_| self.node.has_tasks) {
            set_forward_rule(rule, is_on);
        }
    }
}

fn mark(id: &str) -> String {
    format!("{:06x}", digest(id) & 0xff_ffff)
}

/// Docker drops what is forwarded, and only iptables can undo that. Without it nothing does.
fn set_forward_rule(rule: &str, is_on: bool) {
    let run = |verb: &str| {
        Namespace::default().run(&format!("iptables --wait 10 {verb} FORWARD {rule} -j ACCEPT"), "")
    };
    if run("--check").is_ok() != is_on {
        drop(run(if is_on { "--append" } else { "--delete" }));
    }
}

/// What this process lacks for having VPCs.
pub fn obstacle() -> Option<String> {
    let missing =
        ["ip", "bridge", "nft"].into_iter().find(|program| namespace::find(program).is_none());
    match rustix::process::geteuid().is_root() {
        true => missing.map(|program| format!("{program} is not installed")),
        false => Some("it is not root".to_owned()),
    }
}

/// That from which the server is reached. If the server is on this machine, it is that of the default
/// route. Connecting a datagram socket only looks a route up.
pub fn own_address(server: &str) -> Ipv4Addr {
    let source = |to: SocketAddr| {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect(to).and(socket.local_addr()).ok().map(|from| from.ip())
    };
    let anywhere = SocketAddr::from(([192, 0, 2, 1], 9));
    let routed =
        (server, 9).to_socket_addrs().into_iter().flatten().chain([anywhere]).filter_map(source);
    let devices = if_addrs::get_if_addrs().unwrap_or_default();
    let is_ours =
        |name: &str| ["docker", "br-", "hv"].iter().any(|prefix| name.starts_with(prefix));
    let others = devices.iter().filter(|device| !is_ours(&device.name)).map(|device| device.ip());
    let mut all = routed
        .chain(others)
        .filter_map(|it| if let IpAddr::V4(own) = it { Some(own) } else { None });
    all.find(|address| !address.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST)
}
