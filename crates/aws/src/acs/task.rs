//! A task in a payload. An agent refuses a field that it does not know, and never skips it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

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
    pub pid_mode: Option<String>,
    pub ipc_mode: Option<String>,
    pub launch_type: Option<String>,
    pub service_name: Option<String>,
    pub volumes: Vec<Volume>,
    pub associations: Vec<Association>,
    pub containers: Vec<Container>,
    pub role_credentials: Option<RoleCredentials>,
    pub homeport_time_limit_millis: Option<u64>,
    pub homeport_interface: Option<Interface>,
}

/// An `awsvpc` task's place in its VPC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Interface {
    pub vpc_number: u32,
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    pub router: Ipv4Addr,
    pub resolver: Ipv4Addr,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleCredentials {
    /// The secret part of their URL, which stays while they change.
    pub credentials_id: String,
    pub role_arn: String,
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: String,
    /// In RFC 3339.
    pub expiration: String,
}

impl std::fmt::Debug for RoleCredentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RoleCredentials").field("role_arn", &self.role_arn).finish_non_exhaustive()
    }
}

/// Only a reference. The agent asks for the value when it needs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Secret {
    pub name: String,
    pub value_from: String,
    pub target: SecretTarget,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SecretTarget {
    Container,
    LogDriver,
    /// Ours, for `repositoryCredentials`. It has no name.
    Registry,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "lowercase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Volume {
    /// With no path it is a scratch volume.
    Host {
        name: String,
        host: ecs::HostVolumeProperties,
    },
    Docker {
        name: String,
        docker_volume_configuration: ecs::DockerVolumeConfiguration,
    },
    Efs {
        name: String,
        efs_volume_configuration: ecs::EFSVolumeConfiguration,
    },
}

/// Gives one device to containers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Association {
    Gpu { name: String, containers: Vec<String> },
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
    pub environment_files: Option<Vec<ecs::EnvironmentFile>>,
    pub secrets: Option<Vec<Secret>>,
    pub cpu: u32,
    /// The limit, in MiB.
    pub memory: Option<u32>,
    pub port_mappings: Vec<PortMapping>,
    pub mount_points: Vec<ecs::MountPoint>,
    pub volumes_from: Vec<ecs::VolumeFrom>,
    pub links: Vec<String>,
    pub depends_on: Vec<ecs::ContainerDependency>,
    /// Both in seconds.
    pub start_timeout: Option<u32>,
    pub stop_timeout: Option<u32>,
    /// An agent that lacks the capability drops the whole frame.
    pub restart_policy: Option<ecs::ContainerRestartPolicy>,
    /// `docker`, if `dockerConfig` has a check.
    pub health_check_type: Option<String>,
    pub firelens_configuration: Option<ecs::FirelensConfiguration>,
    pub docker_config: DockerConfig,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: Option<u16>,
    pub container_port_range: Option<String>,
    /// Zero asks the agent to choose.
    pub host_port: u16,
    pub protocol: Option<ecs::TransportProtocol>,
}

/// Docker's own JSON, in strings, which Amazon's agent lays over what it built.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    pub config: Option<String>,
    pub host_config: Option<String>,
}
