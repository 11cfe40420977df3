//! nftables tables, as text. Only numbers, addresses and our own names go into them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use model::Name;
use model::network::plan::VpcPlan;
use model::network::vpc::{ICMP, IpNet, Peer, Permission, TCP, UDP, nth_address};

use crate::Node;

const KNOWN: &str = "ct state established,related accept";

fn chain(name: &str, hook: &str, rules: impl IntoIterator<Item = impl Display>) -> String {
    let rules: String = rules.into_iter().map(|rule| format!("{rule}\n")).collect();
    format!("chain {name} {{\ntype {hook};\n{rules}}}\n")
}

fn set(name: &str, kind: &str, members: impl IntoIterator<Item = impl ToString>) -> String {
    let members: BTreeSet<_> = members.into_iter().map(|it| it.to_string()).collect();
    let listed = Some(Vec::from_iter(members).join(", ")).filter(|text| !text.is_empty());
    let elements = listed.map(|text| format!("elements = {{ {text} }};")).unwrap_or_default();
    format!("set {name} {{ type {kind}; {elements} }}\n")
}

/// VXLAN is taken only from the nodes that share a VPC with us, and never from a container: its host
/// would lend it that host's address.
pub fn of_machine(node: &Node, vpcs: &[VpcPlan]) -> String {
    let nodes = || vpcs.iter().flat_map(|vpc| vpc.members.values()).map(|member| member.node);
    let (own, port, containers) =
        (node.endpoint.ip(), node.endpoint.port(), ["docker*", "br-*", "hv*"]);
    let input = containers
        .iter()
        .map(|device| format!("iifname \"{device}\""))
        .chain(["ip saddr != @nodes".to_owned(), format!("iifname != \"lo\" ip daddr != {own}")]);
    let forward = containers
        .map(|device| format!("iifname \"{device}\" ip daddr . udp dport @endpoints drop"));
    let outside =
        format!("ip saddr 169.254.240.0/20 iifname \"{}*\" masquerade", node.uplink_prefix());
    [
        set("nodes", "ipv4_addr", nodes().map(|it| it.ip())),
        set(
            "endpoints",
            "ipv4_addr . inet_service",
            nodes().map(|it| format!("{} . {}", it.ip(), it.port())),
        ),
        chain(
            "input",
            "filter hook input priority -1",
            input.map(|test| format!("udp dport {port} {test} drop")),
        ),
        chain("forward", "filter hook forward priority -1", forward),
        chain("outside", "nat hook postrouting priority 100", node.has_tasks.then_some(outside)),
    ]
    .concat()
}

/// A new connection must pass its source's groups and then its destination's, wherever each is.
pub fn of_router(node: &Node, vpc: &VpcPlan) -> String {
    let mut groups = BTreeMap::<&Name, Vec<_>>::new();
    for (address, member) in &vpc.members {
        member.groups.iter().for_each(|group| groups.entry(group).or_default().push(address));
    }
    let set_of =
        |group: &Name| groups.keys().position(|each| *each == group).map(|at| format!("group{at}"));
    let permits = |is_egress: bool| {
        let (own, other) = if is_egress { ("saddr", "daddr") } else { ("daddr", "saddr") };
        let all =
            vpc.permissions.iter().flat_map(|(group, all)| all.iter().map(move |it| (group, it)));
        let rule = |(group, it): (&Name, &Permission)| {
            let peer = match &it.peer {
                Peer::Range(IpNet::V4(range)) => range.to_string(),
                Peer::Range(IpNet::V6(_)) => return None,
                Peer::Group(group) => format!("@{}", set_of(group)?),
            };
            Some(format!("ip {own} @{} ip {other} {peer} {} accept", set_of(group)?, traffic(it)))
        };
        Vec::from_iter(all.filter(|(_, it)| it.is_egress == is_egress).filter_map(rule))
    };
    let filter = |first: &[&str], rest: Vec<String>| {
        Vec::from_iter(first.iter().map(|it| (*it).to_owned()).chain(rest))
    };
    let egress = [
        "tcp flags & syn == syn tcp option maxseg size set rt mtu",
        KNOWN,
        "ct state invalid drop",
        "iifname \"up0\" drop",
        "ip daddr { 169.254.0.0/16, 240.0.0.0/4 } drop",
        "iifname \"vx0\" oifname \"t*\" accept",
        "iifname \"vx0\" drop",
    ];
    let own = || vpc.members.iter().filter(|(_, member)| member.node == node.endpoint);
    let to_itself = format!("ip saddr . ip daddr @own snat to {}", nth_address(vpc.range, 2));
    let sets = groups
        .values()
        .enumerate()
        .map(|(at, members)| set(&format!("group{at}"), "ipv4_addr", members));
    [
        sets.collect(),
        set(
            "own",
            "ipv4_addr . ipv4_addr",
            own().map(|(address, _)| format!("{address} . {address}")),
        ),
        // A source must be one that we would route back the same way.
        chain(
            "sources",
            "filter hook prerouting priority -300",
            ["iifname != \"lo\" fib saddr . iif oif missing drop"],
        ),
        chain("aliases", "nat hook prerouting priority -100", aliases(node, vpc)),
        chain(
            "egress",
            "filter hook forward priority 0; policy drop",
            filter(&egress, permits(true)),
        ),
        chain(
            "ingress",
            "filter hook forward priority 1; policy drop",
            filter(&[KNOWN, "oifname != \"t*\" accept"], permits(false)),
        ),
        chain(
            "outside",
            "nat hook postrouting priority 100",
            ["oifname \"up0\" masquerade", &to_itself],
        ),
        chain(
            "input",
            "filter hook input priority 0; policy drop",
            [KNOWN, "iifname \"t*\" accept"],
        ),
        // While the agent restarts, a resolver then asks again, and does not give up.
        chain(
            "output",
            "filter hook output priority 0",
            ["icmp type destination-unreachable icmp code port-unreachable drop"],
        ),
    ]
    .concat()
}

fn traffic(own: &Permission) -> String {
    match (own.protocol, own.ports) {
        (None, _) => String::new(),
        (Some(protocol @ (TCP | UDP)), (first, last)) => {
            format!("ip protocol {protocol} th dport >= {first} th dport <= {last}")
        }
        (Some(ICMP), (kind @ 0.., code @ 0..)) => format!("icmp type {kind} icmp code {code}"),
        (Some(ICMP), (kind @ 0.., _)) => format!("icmp type {kind}"),
        (Some(protocol), _) => format!("ip protocol {protocol}"),
    }
}

/// Of the endpoints that are left, each rule takes one's share.
fn aliases(node: &Node, vpc: &VpcPlan) -> Vec<String> {
    let own = vpc.members.values().filter(|member| member.node == node.endpoint);
    let namespaces: BTreeSet<_> = own.filter_map(|member| member.namespace.as_ref()).collect();
    let rules = vpc.aliases.iter().filter(|alias| namespaces.contains(&alias.namespace)).flat_map(
        |alias| {
            alias.endpoints.iter().enumerate().rev().map(|(left, (address, port))| {
                let called =
                    format!("iifname \"t*\" ip daddr {} tcp dport {}", alias.address(), alias.port);
                format!("{called} numgen inc mod {} == 0 dnat to {address}:{port}", left + 1)
            })
        },
    );
    rules.collect()
}
