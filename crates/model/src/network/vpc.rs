use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

pub use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::capacity::Ec2Tags;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vpc {
    pub range: Ipv4Net,
    /// Its VXLAN id.
    pub number: u32,
    pub is_default: bool,
    pub has_dns: bool,
    /// Recorded only.
    pub has_hostnames: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub vpc: Name,
    pub range: Ipv4Net,
    pub zone: String,
    pub is_default: bool,
    /// Recorded only.
    pub maps_public_ip: bool,
}

/// Recorded only: every task reaches the outside through its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InternetGateway {
    pub vpc: Option<Name>,
}

/// Recorded only, like an internet gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NatGateway {
    pub subnet: Name,
    /// A private one has none.
    pub address: Option<Name>,
    pub client_token: Option<String>,
}

/// A private way to one of AWS's services. Recorded only, and no traffic passes through it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VpcEndpoint {
    pub vpc: Name,
    pub service: String,
    pub is_interface: bool,
    pub has_private_dns: bool,
    pub policy: Option<String>,
    /// Its route tables, subnets and security groups.
    pub members: std::collections::BTreeSet<Name>,
    pub client_token: Option<String>,
}

/// An elastic one, for a NAT gateway. Recorded only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Address {
    pub ip: Ipv4Addr,
}

/// A VPC's default one, which is stored once it has been changed. Recorded only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkAcl {
    pub entries: Vec<AclEntry>,
}

/// It lets everything through.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AclEntry {
    pub is_egress: bool,
    pub number: i32,
    pub is_ipv6: bool,
}

impl Default for NetworkAcl {
    fn default() -> Self {
        Self {
            entries: [false, true]
                .map(|is_egress| AclEntry { is_egress, number: 100, is_ipv6: false })
                .into(),
        }
    }
}

/// Recorded only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTable {
    pub vpc: Name,
    pub is_main: bool,
    /// By destination, the gateway.
    pub routes: BTreeMap<String, String>,
    pub subnets: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecurityGroup {
    pub vpc: Name,
    pub name: String,
    pub description: String,
    pub rules: Vec<SecurityRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecurityRule {
    pub id: Name,
    pub permission: Permission,
    pub description: Option<String>,
    pub tags: Ec2Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    pub is_egress: bool,
    /// `None` is any.
    pub protocol: Option<u8>,
    /// The first and last port, or ICMP's type and code. -1 is any.
    pub ports: (i32, i32),
    pub peer: Peer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Peer {
    Range(IpNet),
    Group(Name),
}

impl Permission {
    pub fn everything(is_egress: bool, peer: Peer) -> Self {
        Self { is_egress, protocol: None, ports: (-1, -1), peer }
    }

    /// `groups` are the peer's.
    pub fn allows_tcp(&self, is_egress: bool, port: u16, peer: IpAddr, groups: &[Name]) -> bool {
        let has_port = match self.protocol {
            None => true,
            Some(protocol) => {
                protocol == TCP && (self.ports.0..=self.ports.1).contains(&port.into())
            }
        };
        let has_peer = match &self.peer {
            Peer::Range(range) => range.contains(&peer),
            Peer::Group(group) => groups.contains(group),
        };
        self.is_egress == is_egress && has_port && has_peer
    }
}

/// As in EC2, a subnet's router has its address 1, and a VPC's resolver its address 2.
pub fn nth_address(range: Ipv4Net, n: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(range.network().to_bits() + n)
}

impl Subnet {
    /// The first four and the last are reserved.
    pub fn size(&self) -> u32 {
        (1 << (32 - self.range.prefix_len())) - 5
    }

    pub fn address(&self, n: u32) -> Ipv4Addr {
        nth_address(self.range, 4 + n % self.size())
    }
}
