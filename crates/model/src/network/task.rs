//! What a task asks of the network, and what it has of it.

use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{HealthStatus, Name};

/// What RunTask or a deployment says. A change to any of it needs new tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Networking {
    pub vpc: Option<VpcConfiguration>,
    pub load_balancers: Vec<TargetPort>,
    pub registries: Vec<Registration>,
    pub connect: Option<Connect>,
    /// Recorded only.
    pub platform_version: Option<String>,
}

impl Networking {
    pub fn gives_names(&self) -> bool {
        !self.registries.is_empty() || self.connect.iter().any(|it| !it.services.is_empty())
    }

    /// As its service was given it, whichever group a deployment is in.
    pub fn as_asked(&self) -> Self {
        let mut own = self.clone();
        let ports = own.load_balancers.iter_mut();
        ports
            .filter(|it| it.shifting.as_ref().is_some_and(|it| it.is_swapped))
            .for_each(TargetPort::swap);
        own
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VpcConfiguration {
    pub subnets: Vec<Name>,
    /// None means the VPC's default.
    pub security_groups: Vec<Name>,
    /// Recorded only.
    pub assigns_public_ip: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetPort {
    pub group: Name,
    pub container: String,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shifting: Option<Shifting>,
}

/// ECS's `advancedConfiguration`: deployments take turns in two target groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shifting {
    pub alternate: Name,
    /// Each is a rule or a listener.
    pub production: Name,
    pub test: Option<Name>,
    /// It is asked only when this is set.
    pub role: Option<String>,
    /// The two groups are not as they were asked for.
    pub is_swapped: bool,
}

impl TargetPort {
    pub fn swap(&mut self) {
        if let Some(own) = &mut self.shifting {
            std::mem::swap(&mut self.group, &mut own.alternate);
            own.is_swapped ^= true;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub registry: Name,
    /// For SRV records: a container and its port, or else just a port.
    pub container: Option<String>,
    pub container_port: Option<u16>,
    pub port: Option<u16>,
}

/// Service Connect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connect {
    pub namespace: Name,
    pub services: Vec<ConnectService>,
    /// As it was asked for, to be echoed.
    pub document: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConnectService {
    pub port_name: String,
    /// Names and ports. `None` is the container's port.
    pub aliases: Vec<(String, Option<u16>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskNetwork {
    pub settings: Arc<Networking>,
    /// An `awsvpc` task has one from when it is placed.
    pub interface: Option<Interface>,
    /// What the gateways say, for each of its load balancers.
    pub targets: Vec<HealthStatus>,
    /// It is to stop, but its agent is not told until the gateways have let go of it.
    pub is_draining: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub vpc: Name,
    pub subnet: Name,
    pub address: Ipv4Addr,
    pub security_groups: Vec<Name>,
}

/// It follows from the address, so nobody needs to ask for it.
pub fn mac_address(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:76:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

pub fn host_name(address: Ipv4Addr) -> String {
    format!("ip-{}", address.to_string().replace('.', "-"))
}

pub fn interface_id(task: crate::TaskId) -> String {
    format!("eni-{:.17}", task.to_string())
}
