//! The container settings that the agent protocol spells as Docker does.
//!
//! These are all that we deliver and all that an agent accepts, whatever its runtime.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::task_definition::{ContainerDefinition, NetworkMode};

/// The label of a container that runs 32-bit programs. Docker lets all do that.
pub const WANTS_32_BITS: &str = "homeport.32-bit";
const NANOS: i64 = 1_000_000_000;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Config {
    pub labels: Option<BTreeMap<String, String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub hostname: Option<String>,
    pub network_disabled: Option<bool>,
    pub open_stdin: Option<bool>,
    pub tty: Option<bool>,
    pub healthcheck: Option<Healthcheck>,
}

/// Times are in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct Healthcheck {
    pub test: Vec<String>,
    pub interval: i64,
    pub timeout: i64,
    pub retries: i64,
    pub start_period: i64,
}

/// Sizes are in bytes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct HostConfig {
    pub network_mode: Option<String>,
    pub memory_reservation: Option<i64>,
    /// Memory and swap together.
    pub memory_swap: Option<i64>,
    pub memory_swappiness: Option<i64>,
    pub shm_size: Option<i64>,
    pub tmpfs: Option<BTreeMap<String, String>>,
    pub privileged: Option<bool>,
    pub readonly_rootfs: Option<bool>,
    pub init: Option<bool>,
    pub cap_add: Option<Vec<String>>,
    pub cap_drop: Option<Vec<String>>,
    pub security_opt: Option<Vec<String>>,
    pub devices: Option<Vec<Device>>,
    pub ulimits: Option<Vec<Ulimit>>,
    pub sysctls: Option<BTreeMap<String, String>>,
    pub dns: Option<Vec<String>>,
    pub dns_search: Option<Vec<String>>,
    pub extra_hosts: Option<Vec<String>>,
    pub log_config: Option<LogConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Device {
    pub path_on_host: String,
    pub path_in_container: String,
    pub cgroup_permissions: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase", deny_unknown_fields)]
pub struct LogConfig {
    pub r#type: String,
    pub config: BTreeMap<String, String>,
}

impl Config {
    pub fn of(container: &ContainerDefinition) -> Self {
        let seconds = |value: Option<i32>| i64::from(value.unwrap_or(0)) * NANOS;
        let healthcheck = container.command_check().map(|check| {
            // Docker would skip, in silence, a command that does not say which kind it is.
            let has_kind = check.command.first().is_some_and(|w| w == "CMD" || w == "CMD-SHELL");
            let kind = if check.command.len() == 1 { "CMD-SHELL" } else { "CMD" };
            let kind = (!has_kind).then(|| kind.to_owned());
            Healthcheck {
                test: kind.into_iter().chain(check.command.iter().cloned()).collect(),
                interval: seconds(check.interval),
                timeout: seconds(check.timeout),
                retries: check.retries.unwrap_or(0).into(),
                start_period: seconds(check.start_period),
            }
        });
        Self {
            labels: container.docker_labels.clone(),
            user: filled(&container.user),
            working_dir: filled(&container.working_directory),
            hostname: filled(&container.hostname),
            network_disabled: container.disable_networking,
            open_stdin: container.interactive,
            tty: container.pseudo_terminal,
            healthcheck,
        }
    }
}

impl HostConfig {
    /// `task_memory_mib` is the limit of a container that has none of its own.
    pub fn of(
        container: &ContainerDefinition,
        mode: NetworkMode,
        task_memory_mib: Option<u32>,
    ) -> Self {
        let bytes = |mib: i32| i64::from(mib) << 20;
        let linux = container.linux_parameters.clone().unwrap_or_default();
        let limit = container.memory.map(bytes).or(task_memory_mib.map(|mib| i64::from(mib) << 20));
        let tmpfs = linux.tmpfs.iter().flatten().map(|each| {
            let options = each.mount_options.iter().flatten().cloned();
            let options: Vec<_> = options.chain([format!("size={}m", each.size)]).collect();
            (each.container_path.clone(), options.join(","))
        });
        let devices = linux.devices.iter().flatten().map(|device| Device {
            path_on_host: device.host_path.clone(),
            path_in_container: filled(&device.container_path).unwrap_or(device.host_path.clone()),
            // Docker's r, w and m are the initials of ECS's read, write and mknod.
            cgroup_permissions: filled(&device.permissions).map_or("rwm".to_owned(), |words| {
                "rwm".chars().filter(|c| words.iter().any(|word| word.starts_with(*c))).collect()
            }),
        });
        let ulimits = container.ulimits.iter().flatten().map(|each| Ulimit {
            name: each.name.clone(),
            soft: each.soft_limit.into(),
            hard: each.hard_limit.into(),
        });
        let sysctls = (container.system_controls.iter())
            .filter_map(|each| Some((each.namespace.clone()?, each.value.clone()?)));
        let hosts = container.extra_hosts.iter().flatten();
        Self {
            network_mode: Some(mode.to_string()),
            memory_reservation: container.memory_reservation.map(bytes),
            memory_swap: linux.max_swap.zip(limit).map(|(swap, limit)| bytes(swap) + limit),
            memory_swappiness: linux.swappiness.map(i64::from),
            shm_size: linux.shared_memory_size.map(bytes),
            tmpfs: unless_empty(tmpfs),
            privileged: container.privileged,
            readonly_rootfs: container.readonly_root_filesystem,
            init: linux.init_process_enabled,
            cap_add: linux.capabilities.as_ref().and_then(|each| filled(&each.add)),
            cap_drop: linux.capabilities.as_ref().and_then(|each| filled(&each.drop)),
            security_opt: filled(&container.docker_security_options),
            devices: unless_empty(devices),
            ulimits: unless_empty(ulimits),
            sysctls: unless_empty(sysctls),
            dns: filled(&container.dns_servers),
            dns_search: filled(&container.dns_search_domains),
            extra_hosts: unless_empty(hosts.map(|h| format!("{}:{}", h.hostname, h.ip_address))),
            log_config: container.log_configuration.as_ref().map(|log| LogConfig {
                r#type: log.log_driver.clone(),
                config: log.options.clone().unwrap_or_default(),
            }),
        }
    }
}

/// Tools write an empty list or text for "as the image has it".
pub fn filled<T: Clone + AsRef<[U]>, U>(setting: &Option<T>) -> Option<T> {
    setting.clone().filter(|items| !items.as_ref().is_empty())
}

fn unless_empty<C: FromIterator<T>, T>(items: impl Iterator<Item = T>) -> Option<C> {
    let mut items = items.peekable();
    items.peek().is_some().then(|| items.collect())
}
