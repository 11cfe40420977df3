//! One VPC's namespace on this node: its devices and its routes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use model::TaskId;
use model::network::plan::VpcPlan;
use model::network::vpc::nth_address;
use model::network::{digest, mac_address};

use crate::{METADATA_ADDRESS, NAMESPACES, Namespace, Node, THIS_MACHINE, rules};

/// That of our end of every task's link.
const ROUTER_MAC: &str = "02:72:00:00:00:01";
const VXLAN_OVERHEAD: u32 = 50;

pub struct Router {
    pub namespace: Namespace,
    name: String,
    mtu: u32,
    /// Where each member is. `None` until this process has put it there.
    routes: BTreeMap<Ipv4Addr, Option<SocketAddr>>,
    table: String,
}

pub struct Plug {
    pub task: TaskId,
    /// Of a process in the task's namespace.
    pub pid: u32,
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    pub router: Ipv4Addr,
}

fn names(node: &Node, vpc: u32) -> (String, String) {
    (format!("{}{vpc}", node.namespace_prefix()), format!("{}{vpc:06x}", node.uplink_prefix()))
}

/// The devices go first, since the kernel takes its time over a namespace, and a new one may follow.
pub fn remove(node: &Node, vpc: u32) -> io::Result<()> {
    let (name, _) = names(node, vpc);
    drop(Namespace::open(&Path::new(NAMESPACES).join(&name)).map(|inside| remove_links(&inside)));
    Namespace::default().run(&format!("ip netns delete {name}"), "").map(drop)
}

fn remove_links(inside: &Namespace) {
    drop(inside.run("ip -force -batch -", "link delete vx0\nlink delete up0\n"));
}

impl Router {
    /// Takes over what an earlier process made, if that is whole and was made for the same address.
    pub fn open(node: &Node, vpc: &VpcPlan) -> io::Result<Self> {
        let (host, (name, uplink)) = (Namespace::default(), names(node, vpc.number));
        let path = Path::new(NAMESPACES).join(&name);
        // A crash may have left the file with no namespace on it.
        if Namespace::open(&path).and_then(|it| it.enter(|| Ok(()))).is_err() {
            drop(std::fs::remove_file(&path));
            host.run(&format!("ip netns add {name}"), "")?;
        }
        let (namespace, mtu) = (Namespace::open(&path)?, underlay_mtu(node)? - VXLAN_OVERHEAD);
        let mut router =
            Self { namespace, name, mtu, routes: BTreeMap::new(), table: String::new() };
        let seal = format!("{}/{mtu}", node.endpoint);
        if !router.namespace.run("ip link show vx0", "").is_ok_and(|shown| shown.contains(&seal)) {
            router.build(node, vpc, &uplink)?;
            router.namespace.ip(&[format!("link set vx0 alias {seal}")])?;
        }
        let mut held = router.namespace.run("ip -4 route show dev vx0", "")?;
        if !node.has_tasks {
            held +=
                &router.namespace.run("ip -4 -brief address show dev lo", "")?.replace("/32", "");
        }
        router.routes =
            held.split_whitespace().filter_map(|word| Some((word.parse().ok()?, None))).collect();
        Ok(router)
    }

    fn build(&self, node: &Node, vpc: &VpcPlan, uplink: &str) -> io::Result<()> {
        let (host, Self { name, mtu, .. }, (address, port)) =
            (Namespace::default(), self, (node.endpoint.ip(), node.endpoint.port()));
        remove_links(&self.namespace);
        let (mac, number) = (node_mac(node.endpoint), vpc.number);
        let vxlan = format!(
            "link add vx0 netns {name} address {mac} mtu {mtu} type vxlan id {number} local {address} dstport {port} nolearning"
        );
        let advice = format!("VPCs need the kernel's vxlan module, and UDP port {port}");
        host.ip(&[vxlan]).map_err(|error| io::Error::other(format!("{advice}: {error}")))?;
        let mut inside = vec![
            "link set lo up".to_owned(),
            "link set vx0 up".to_owned(),
            format!("route replace unreachable {}", vpc.range),
        ];
        if node.has_tasks {
            let (outer, inner) = free_link_addresses()?;
            host.ip(&[
                format!("link add {uplink} up type veth peer name up0 netns {name}"),
                format!("address add {outer}/31 dev {uplink}"),
            ])?;
            inside.extend(
                [METADATA_ADDRESS, nth_address(vpc.range, 2)]
                    .map(|own| format!("address replace {own}/32 dev lo")),
            );
            inside.extend([
                format!("address add {inner}/31 dev up0"),
                "link set up0 up".to_owned(),
                format!("route replace default via {outer}"),
            ]);
            self.namespace.enter(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1"))?;
        }
        self.namespace.ip(&inside)
    }

    pub fn follow(&mut self, node: &Node, vpc: &VpcPlan) -> io::Result<()> {
        let table = if node.has_tasks { rules::of_router(node, vpc) } else { String::new() };
        if table != self.table {
            self.namespace.set_table("vpc", Some(&table))?;
            self.table = table;
        }
        // A task's own route comes with its link.
        let routed =
            vpc.members.iter().filter(|(_, it)| it.node != node.endpoint || !node.has_tasks);
        let wanted: BTreeMap<_, _> =
            routed.map(|(address, it)| (*address, Some(it.node))).collect();
        let gone = self.routes.keys().filter(|address| !wanted.contains_key(address));
        let gone = gone.map(|it| format!("route delete {it} dev vx0\nneighbour delete {it} dev vx0\naddress delete {it}/32 dev lo\n"));
        if let Some(lines) = gone.reduce(|all, more| all + &more) {
            // Each has only some of the three.
            drop(self.namespace.run("ip -force -batch -", &lines));
        }
        let (mut lines, mut nodes) = (Vec::new(), BTreeSet::new());
        for (address, place) in
            wanted.iter().filter(|(address, place)| self.routes.get(address) != Some(place))
        {
            match place.filter(|place| *place != node.endpoint) {
                None => lines.push(format!("address replace {address}/32 dev lo")),
                Some(place) => {
                    nodes.insert(place);
                    lines.push(format!(
                        "neighbour replace {address} lladdr {} dev vx0 nud permanent",
                        node_mac(place)
                    ));
                    lines.push(format!("route replace {address} dev vx0"));
                }
            }
        }
        let devices = if nodes.is_empty() { Vec::new() } else { if_addrs::get_if_addrs()? };
        let entry = |it: SocketAddr| {
            let is_here = devices.iter().any(|device| device.ip() == it.ip());
            format!(
                "fdb replace {} dev vx0 dst {} port {} self permanent\n",
                node_mac(it),
                if is_here { THIS_MACHINE.into() } else { it.ip() },
                it.port()
            )
        };
        if let Some(entries) = nodes.into_iter().map(entry).reduce(|all, more| all + &more) {
            self.namespace.run("bridge -batch -", &entries)?;
        }
        self.namespace.ip(&lines)?;
        self.routes = wanted;
        Ok(())
    }

    pub fn plug(
        &self,
        Plug { task, pid, address, prefix_length, router }: &Plug,
    ) -> io::Result<()> {
        let (device, mac, mtu) =
            (format!("t{:.14}", task.to_string()), mac_address(*address), self.mtu);
        let pair = format!(
            "link add {device} up address {ROUTER_MAC} mtu {mtu} type veth peer name eth0 address {mac} mtu {mtu} netns {pid}"
        );
        let is_new = self.namespace.run(&format!("ip link show {device}"), "").is_err();
        let ours = [
            format!("neighbour replace {address} lladdr {mac} dev {device} nud permanent"),
            format!("route replace {address} dev {device}"),
        ];
        self.namespace.ip(&Vec::from_iter(is_new.then_some(pair).into_iter().chain(ours)))?;
        // Even its own subnet is behind the router, which is where it is filtered.
        Namespace::open(Path::new(&format!("/proc/{pid}/ns/net")))?.ip(&[
            "link set eth0 up".to_owned(),
            format!("address replace {address}/{prefix_length} dev eth0 noprefixroute"),
            format!("neighbour replace {router} lladdr {ROUTER_MAC} dev eth0 nud permanent"),
            format!("route replace {router} dev eth0"),
            format!("route replace default via {router}"),
        ])
    }
}

fn node_mac(endpoint: SocketAddr) -> String {
    let bytes = digest(&endpoint.to_string()).to_be_bytes();
    bytes[3..].iter().fold("06".to_owned(), |mac, byte| format!("{mac}:{byte:02x}"))
}

fn underlay_mtu(node: &Node) -> io::Result<u32> {
    let own = node.endpoint.ip();
    let device = if_addrs::get_if_addrs()?.into_iter().find(|device| device.ip() == own);
    let device = device
        .ok_or_else(|| io::Error::other(format!("{own} is not an address of this machine")))?;
    let shown = Namespace::default().run(&format!("ip link show dev {}", device.name), "")?;
    let mtu = shown
        .split_whitespace()
        .skip_while(|word| *word != "mtu")
        .nth(1)
        .and_then(|it| it.parse().ok());
    Ok(mtu.filter(|_| !own.is_loopback()).unwrap_or(1500).max(576))
}

/// A pair for the link between a router and its machine. No VPC can have these.
fn free_link_addresses() -> io::Result<(Ipv4Addr, Ipv4Addr)> {
    let taken = Namespace::default().run("ip -4 -oneline address show", "")?;
    let first = Ipv4Addr::new(169, 254, 240, 0).to_bits();
    let mut pairs =
        (0..1792).map(|n| [0, 1].map(|end| Ipv4Addr::from_bits(first + 2 * n + end)).into());
    let free = pairs.find(|(outer, _)| !taken.contains(&format!(" {outer}/")));
    free.ok_or_else(|| io::Error::other("this machine has too many VPCs"))
}
