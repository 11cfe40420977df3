//! All that one host or gateway needs to know of the network, and what a gateway says back.
//!
//! Each is sent whole, and a plan is kept on disk. A reader skips what it does not know.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::balancing::{Attributes, Listener, Rule, TargetGroup};
use super::vpc::Permission;
use crate::{Name, TaskId, named_enum};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub vpcs: Vec<VpcPlan>,
    /// The rest is only a gateway's.
    pub balancers: Vec<BalancerPlan>,
    pub groups: BTreeMap<Name, GroupPlan>,
    pub certificates: BTreeMap<Name, CertificatePlan>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VpcPlan {
    pub number: u32,
    pub range: Ipv4Net,
    pub has_dns: bool,
    pub members: BTreeMap<Ipv4Addr, Member>,
    /// Of the groups that the reader's own members are in.
    pub permissions: BTreeMap<Name, Vec<Permission>>,
    /// A name within one of these is never asked for elsewhere.
    pub zones: Vec<String>,
    /// By name, in lower case.
    pub names: BTreeMap<String, Records>,
    pub aliases: Vec<Alias>,
}

/// A task, or a load balancer on one gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The VXLAN endpoint of its host or gateway.
    pub node: SocketAddr,
    pub groups: Vec<Name>,
    pub task: Option<TaskId>,
    /// That of Service Connect.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Records {
    pub ttl: u32,
    pub is_weighted: bool,
    pub addresses: Vec<Ipv4Addr>,
    /// Names and ports.
    pub services: Vec<(String, u16)>,
}

/// A name of Service Connect. Each client's host sends its address on to an endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    pub namespace: Name,
    pub name: String,
    pub port: u16,
    pub endpoints: Vec<(Ipv4Addr, u16)>,
}

impl Alias {
    /// In 240.0.0.0/5, which nobody else may use. It stays while its tasks come and go.
    pub fn address(&self) -> Ipv4Addr {
        let [.., a, b, c, d] =
            super::digest(&format!("{} {}", self.namespace, self.name)).to_be_bytes();
        Ipv4Addr::new(240 | a & 7, b, c, d)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BalancerPlan {
    pub id: Name,
    pub name: String,
    pub is_internal: bool,
    /// Patterns, in lower case.
    pub hosts: Vec<String>,
    pub address: Option<IpAddr>,
    /// Its VPC's number, and its address there.
    pub inside: Option<(u32, Ipv4Addr)>,
    /// `None` if it has no security group.
    pub permissions: Option<Vec<Permission>>,
    pub attributes: Attributes,
    /// Each with its rules, in order.
    pub listeners: Vec<(Listener, Vec<Rule>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupPlan {
    pub settings: TargetGroup,
    pub balancer: Name,
    pub targets: BTreeMap<String, TargetPlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetPlan {
    pub address: SocketAddr,
    pub is_in_vpc: bool,
    pub is_draining: bool,
    /// Why the balancer cannot call it.
    pub obstacle: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CertificatePlan {
    pub names: Vec<String>,
    pub chain: String,
    pub key: String,
}

impl std::fmt::Debug for CertificatePlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CertificatePlan").field("names", &self.names).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// By group and by target: its state, and why if it is not healthy.
    pub targets: BTreeMap<Name, BTreeMap<String, (TargetState, Option<String>)>>,
    /// By load balancer, why it does not serve.
    pub faults: BTreeMap<Name, String>,
    /// By load balancer, the ports that it has opened, or tried to.
    pub ports: BTreeMap<Name, Vec<u16>>,
    pub traffic: Option<Traffic>,
}

/// What a gateway has served since it last told of that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub seconds: f64,
    /// By target group and, for what reached none, by load balancer.
    pub tallies: BTreeMap<Name, Tally>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Or TCP connections.
    pub requests: u64,
    /// By the first digit of the status, from 2 to 5.
    pub by_targets: [u64; 4],
    pub by_balancer: [u64; 4],
    pub seconds: crate::metrics::Stats,
}

named_enum! {
    /// Of what several gateways say, the least counts.
    TargetState {
        Draining = "draining",
        Initial = "initial",
        Healthy = "healthy",
        Unhealthy = "unhealthy",
        Drained = "drained",
    }
}

#[test]
fn the_stored_plans_of_a_gateway_and_a_host_load_whole() {
    for line in include_str!("../../tests/golden/plans-v1.jsonl").lines() {
        let plan: Plan = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::json!(plan), line.parse::<serde_json::Value>().unwrap());
    }
}
