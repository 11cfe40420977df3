//! A task in a payload. An agent refuses a field that it does not know, and never skips it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::ecs;

/// An ARN and a `desiredStatus` of STOPPED are enough to stop one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Task {
    pub arn: String,
    pub desired_status: String,
    pub family: String,
    /// The revision.
    pub version: String,
    /// In vCPUs.
    pub cpu: Option<f64>,
    /// In MiB.
    pub memory: Option<u32>,
    pub network_mode: Option<String>,
    pub launch_type: Option<String>,
    pub service_name: Option<String>,
    pub containers: Vec<Container>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Container {
    pub name: String,
    pub container_arn: Option<String>,
    pub image: String,
    pub essential: bool,
    pub entry_point: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    pub cpu: u32,
    /// The limit, in MiB.
    pub memory: Option<u32>,
    pub port_mappings: Vec<PortMapping>,
    /// In seconds.
    pub stop_timeout: Option<u32>,
    pub docker_config: DockerConfig,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: u16,
    /// Zero asks the agent to choose.
    #[serde(default)]
    pub host_port: u16,
    pub protocol: Option<ecs::TransportProtocol>,
}

/// Docker's own JSON, in strings, which Amazon's agent lays over what it built.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    #[serde(with = "embedded_json")]
    pub config: Config,
    #[serde(with = "embedded_json")]
    pub host_config: HostConfig,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Config {
    pub labels: Option<BTreeMap<String, String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct HostConfig {
    pub network_mode: Option<String>,
    /// In bytes.
    pub memory_reservation: Option<u64>,
}

mod embedded_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(
        from: D,
    ) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(from)?).map_err(D::Error::custom)
    }
}
