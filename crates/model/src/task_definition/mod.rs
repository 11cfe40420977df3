//! A task definition, as its author wrote it plus ECS's defaults.
//!
//! Clients compare what they sent with what we echo, so absent, empty and false stay distinct: a
//! field is an `Option` unless ECS always fills it in. Numbers keep the API's signed type until
//! `validate` has judged them. Settings that we only echo stay as JSON.

mod capabilities;
mod container;
mod fargate;
mod size;
mod validate;
mod validate_container;
mod volume;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

pub use container::*;
pub use volume::*;

use crate::{Port, Resources, named_enum};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskDefinition {
    pub family: String,
    pub container_definitions: Vec<ContainerDefinition>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
    pub network_mode: Option<NetworkMode>,
    pub volumes: Vec<Volume>,
    pub placement_constraints: Vec<PlacementConstraint>,
    pub requires_compatibilities: Option<Vec<Compatibility>>,
    pub runtime_platform: Option<RuntimePlatform>,
    pub task_role_arn: Option<String>,
    pub execution_role_arn: Option<String>,
    pub pid_mode: Option<NamespaceMode>,
    pub ipc_mode: Option<NamespaceMode>,
    pub ephemeral_storage: Option<EphemeralStorage>,
    pub enable_fault_injection: Option<bool>,
    pub proxy_configuration: Option<Value>,
    pub inference_accelerators: Option<Vec<Value>>,
    pub trusted_execution_configuration: Option<Value>,
}

impl TaskDefinition {
    pub fn container(&self, name: &str) -> Option<&ContainerDefinition> {
        self.container_definitions.iter().find(|container| container.name == name)
    }

    pub fn network_mode(&self) -> NetworkMode {
        self.network_mode.unwrap_or(NetworkMode::Bridge)
    }

    pub fn cpu_units(&self) -> Option<u32> {
        size::cpu_units(self.cpu.as_deref()?)
    }

    pub fn memory_mib(&self) -> Option<u32> {
        size::memory_mib(self.memory.as_deref()?)
    }

    pub fn check_fargate(&self) -> Result<(), crate::Invalid> {
        fargate::check(self)
    }

    pub fn is_windows(&self) -> bool {
        let family =
            self.runtime_platform.as_ref().and_then(|p| p.operating_system_family.as_ref());
        family.is_some_and(|family| family.starts_with("WINDOWS"))
    }

    pub fn is_privileged(&self) -> bool {
        self.container_definitions.iter().any(|container| container.privileged == Some(true))
    }

    /// Whether it asks for any way out of its containers, into its host.
    pub fn reaches_host(&self) -> bool {
        let is_mounted = |volume: &Volume| {
            let options = volume.docker_volume_configuration.iter().flat_map(|it| &it.driver_opts);
            // In a file system that is mapped to a path, it may be a link that another task made.
            let root = volume
                .efs_volume_configuration
                .iter()
                .flat_map(|it| &it.root_directory)
                .find(|root| !root.trim_matches('/').is_empty());
            volume.source_path().is_some() || root.is_some() || options.flatten().next().is_some()
        };
        let is_loosened = |container: &ContainerDefinition| {
            let mut options = container.docker_security_options.iter().flatten();
            options.any(|option| !option.starts_with("no-new-privileges"))
                || container.linux_parameters.as_ref().is_some_and(|linux| {
                    is_set(&linux.devices) || linux.capabilities.iter().any(|it| is_set(&it.add))
                })
        };
        self.is_privileged()
            || self.network_mode() == NetworkMode::Host
            || [self.pid_mode, self.ipc_mode].contains(&Some(NamespaceMode::Host))
            || self.volumes.iter().any(is_mounted)
            || self.container_definitions.iter().any(is_loosened)
    }

    /// What a host is charged for one task.
    pub fn resources(&self) -> Resources {
        Resources {
            cpu: self.cpu_units().unwrap_or_else(|| self.container_cpu()),
            memory_mib: self.memory_mib().unwrap_or_else(|| self.container_memory_mib()),
            ports: match self.network_mode() {
                NetworkMode::Bridge | NetworkMode::Host => self.fixed_ports().collect(),
                NetworkMode::Awsvpc | NetworkMode::None => [].into(),
            },
            // Placement chooses which.
            gpus: [].into(),
        }
    }

    fn container_cpu(&self) -> u32 {
        total(self.container_definitions.iter().map(|container| container.cpu))
    }

    fn container_memory_mib(&self) -> u32 {
        total(self.container_definitions.iter().filter_map(|c| c.memory_reservation.or(c.memory)))
    }

    pub fn port_mappings(&self) -> impl Iterator<Item = &PortMapping> {
        self.container_definitions.iter().flat_map(|container| &container.port_mappings)
    }

    fn fixed_ports(&self) -> impl Iterator<Item = Port> {
        let is_host = self.network_mode() == NetworkMode::Host;
        self.port_mappings().flat_map(move |mapping| {
            let fixed = mapping.host_port.and_then(|port| u16::try_from(port).ok());
            let fixed = fixed.filter(|port| *port != 0).map(|port| (port, port));
            let ports = mapping.container_ports().filter(|_| is_host).or(fixed);
            let numbers = ports.into_iter().flat_map(|(first, last)| first..=last);
            numbers.map(|number| Port { protocol: mapping.protocol, number })
        })
    }
}

fn total(amounts: impl Iterator<Item = i32>) -> u32 {
    amounts.map(|amount| u32::try_from(amount).unwrap_or(0)).fold(0, u32::saturating_add)
}

/// Whether a list, or a text, is there and has something in it.
pub fn is_set<T, U: AsRef<[T]>>(setting: &Option<U>) -> bool {
    setting.as_ref().is_some_and(|items| !items.as_ref().is_empty())
}

named_enum! {
    NetworkMode {
        Bridge = "bridge",
        Host = "host",
        Awsvpc = "awsvpc",
        None = "none",
    }
}

named_enum! {
    NamespaceMode {
        Host = "host",
        Task = "task",
        None = "none",
    }
}

named_enum! {
    Compatibility {
        External = "EXTERNAL",
        Ec2 = "EC2",
        ManagedInstances = "MANAGED_INSTANCES",
        Fargate = "FARGATE",
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlacementConstraint {
    pub r#type: Option<String>,
    pub expression: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RuntimePlatform {
    pub cpu_architecture: Option<String>,
    pub operating_system_family: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EphemeralStorage {
    #[serde(rename = "sizeInGiB")]
    pub size_in_gib: i32,
}
