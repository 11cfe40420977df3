//! A task as the server asked for it, decoded once from its payload.

use std::collections::BTreeMap;

use model::{Protocol, TaskId, named_enum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    pub id: TaskId,
    pub arn: String,
    pub family: String,
    pub revision: String,
    pub network: Network,
    /// 1024 to a core.
    pub cpu: Option<u32>,
    pub memory_mib: Option<u32>,
    pub containers: Vec<ContainerSpec>,
}

impl TaskSpec {
    /// A task of which only the name is known.
    pub fn empty(id: TaskId, arn: String) -> Self {
        Self {
            id,
            arn,
            family: String::new(),
            revision: String::new(),
            network: Network::Bridge,
            cpu: None,
            memory_mib: None,
            containers: Vec::new(),
        }
    }
}

named_enum! {
    Network {
        Bridge = "bridge",
        Host = "host",
        None = "none",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContainerSpec {
    pub name: String,
    pub image: String,
    pub essential: bool,
    pub entry_point: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub user: Option<String>,
    pub working_directory: Option<String>,
    pub cpu_shares: u32,
    pub memory_mib: Option<u32>,
    pub memory_reservation_mib: Option<u32>,
    pub ports: Vec<PortSpec>,
    pub stop_timeout_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortSpec {
    pub container: u16,
    /// `None` takes any free port.
    pub host: Option<u16>,
    pub protocol: Protocol,
}
