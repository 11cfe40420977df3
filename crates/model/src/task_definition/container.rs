use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::{Protocol, named_enum};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerDefinition {
    pub name: String,
    pub image: String,
    pub repository_credentials: Option<RepositoryCredentials>,
    pub version_consistency: Option<String>,
    /// `None` only until the definition is registered.
    pub essential: Option<bool>,
    pub cpu: i32,
    pub memory: Option<i32>,
    pub memory_reservation: Option<i32>,
    pub resource_requirements: Option<Vec<ResourceRequirement>>,
    pub entry_point: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub working_directory: Option<String>,
    pub user: Option<String>,
    pub environment: Vec<KeyValuePair>,
    pub environment_files: Option<Vec<EnvironmentFile>>,
    pub secrets: Option<Vec<Secret>>,
    pub port_mappings: Vec<PortMapping>,
    pub links: Option<Vec<String>>,
    pub hostname: Option<String>,
    pub disable_networking: Option<bool>,
    pub dns_servers: Option<Vec<String>>,
    pub dns_search_domains: Option<Vec<String>>,
    pub extra_hosts: Option<Vec<HostEntry>>,
    pub mount_points: Vec<MountPoint>,
    pub volumes_from: Vec<VolumeFrom>,
    pub readonly_root_filesystem: Option<bool>,
    pub depends_on: Option<Vec<ContainerDependency>>,
    pub start_timeout: Option<i32>,
    pub stop_timeout: Option<i32>,
    pub health_check: Option<HealthCheck>,
    pub restart_policy: Option<RestartPolicy>,
    pub privileged: Option<bool>,
    pub docker_security_options: Option<Vec<String>>,
    pub credential_specs: Option<Vec<String>>,
    pub linux_parameters: Option<LinuxParameters>,
    pub ulimits: Option<Vec<Ulimit>>,
    pub system_controls: Vec<SystemControl>,
    pub interactive: Option<bool>,
    pub pseudo_terminal: Option<bool>,
    pub docker_labels: Option<BTreeMap<String, String>>,
    pub log_configuration: Option<LogConfiguration>,
    pub firelens_configuration: Option<FirelensConfiguration>,
}

impl ContainerDefinition {
    /// Its image at the digest that its deployment keeps to, if it names none itself.
    pub fn pinned_image(&self, digest: Option<&String>) -> String {
        match digest.filter(|_| !self.image.contains('@')) {
            Some(digest) => format!("{}@{digest}", self.image),
            None => self.image.clone(),
        }
    }

    pub fn is_essential(&self) -> bool {
        self.essential.unwrap_or(true)
    }

    /// The environment, in which the last of a repeated name wins.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let variable = |pair: &KeyValuePair| {
            Some((pair.name.clone()?, pair.value.clone().unwrap_or_default()))
        };
        self.environment.iter().filter_map(variable).collect()
    }

    pub fn is_function(&self) -> bool {
        self.docker_labels
            .as_ref()
            .is_some_and(|it| it.contains_key(crate::automation::FUNCTION_LABEL))
    }

    pub fn has_probe(&self) -> bool {
        let mut labels = self.docker_labels.iter().flat_map(BTreeMap::keys);
        labels.any(|label| label.starts_with(crate::probe::LABEL_PREFIX))
    }

    pub fn has_health_check(&self) -> bool {
        self.command_check().is_some() || self.has_probe()
    }

    /// `NONE` is how Docker spells "no check".
    pub fn command_check(&self) -> Option<&HealthCheck> {
        self.health_check.as_ref().filter(|check| check.command != ["NONE"])
    }

    pub fn gpu_count(&self) -> usize {
        let gpus = self.resource_requirements.iter().flatten().filter(|need| need.r#type == "GPU");
        gpus.filter_map(|need| need.value.as_ref()?.parse::<u16>().ok()).map(usize::from).sum()
    }

    pub fn log_driver(&self) -> Option<&str> {
        self.log_configuration.as_ref().map(|log| log.log_driver.as_str())
    }

    pub fn log_option(&self, name: &str) -> Option<&str> {
        self.log_configuration.as_ref()?.options.as_ref()?.get(name).map(String::as_str)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: Option<i32>,
    pub container_port_range: Option<String>,
    /// Zero asks for any free port.
    pub host_port: Option<i32>,
    pub protocol: Protocol,
    pub name: Option<String>,
    pub app_protocol: Option<String>,
}

impl PortMapping {
    /// The container's ports, first and last, if they are well formed.
    pub fn container_ports(&self) -> Option<(u16, u16)> {
        let (first, last) = match (self.container_port, &self.container_port_range) {
            (Some(port), None) => (port.try_into().ok()?, port.try_into().ok()?),
            (None, Some(range)) => crate::parse_port_range(range).filter(|(a, b)| a < b)?,
            _ => return None,
        };
        (first > 0).then_some((first, last))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyValuePair {
    pub name: Option<String>,
    pub value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnvironmentFile {
    pub r#type: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Secret {
    pub name: String,
    pub value_from: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RepositoryCredentials {
    pub credentials_parameter: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResourceRequirement {
    pub r#type: String,
    pub value: Option<String>,
    pub sharing_strategy: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HostEntry {
    pub hostname: String,
    pub ip_address: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MountPoint {
    pub source_volume: Option<String>,
    pub container_path: Option<String>,
    pub read_only: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeFrom {
    pub source_container: Option<String>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerDependency {
    pub container_name: String,
    pub condition: Condition,
}

named_enum! {
    Condition {
        Start = "START",
        Complete = "COMPLETE",
        Success = "SUCCESS",
        Healthy = "HEALTHY",
    }
}

/// Times are in seconds.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HealthCheck {
    pub command: Vec<String>,
    pub interval: Option<i32>,
    pub timeout: Option<i32>,
    pub retries: Option<i32>,
    pub start_period: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestartPolicy {
    pub enabled: bool,
    pub ignored_exit_codes: Option<Vec<i32>>,
    pub restart_attempt_period: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LinuxParameters {
    pub capabilities: Option<KernelCapabilities>,
    pub devices: Option<Vec<Device>>,
    pub init_process_enabled: Option<bool>,
    pub shared_memory_size: Option<i32>,
    pub tmpfs: Option<Vec<Tmpfs>>,
    pub max_swap: Option<i32>,
    pub swappiness: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelCapabilities {
    pub add: Option<Vec<String>>,
    pub drop: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Device {
    pub host_path: String,
    pub container_path: Option<String>,
    pub permissions: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tmpfs {
    pub container_path: String,
    pub size: i32,
    pub mount_options: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ulimit {
    pub name: String,
    pub soft_limit: i32,
    pub hard_limit: i32,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SystemControl {
    pub namespace: Option<String>,
    pub value: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogConfiguration {
    pub log_driver: String,
    pub options: Option<BTreeMap<String, String>>,
    pub secret_options: Option<Vec<Secret>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FirelensConfiguration {
    pub r#type: String,
    pub options: Option<BTreeMap<String, String>>,
}
