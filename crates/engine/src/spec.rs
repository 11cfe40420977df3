//! A task as the server asked for it, decoded once from its payload and fitted to this host.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use model::docker_config::{Config, HostConfig};
use model::task_definition::{ContainerDependency, NamespaceMode};
use model::{Port, Probe, Protocol, Resources, TaskId, named_enum};
use serde::{Deserialize, Serialize};

/// The agent makes this image itself. A change to its contents needs a new tag.
pub const HOLDER_IMAGE: &str = "homeport-holder:1";
/// No user's container can have this name.
const HOLDER: &str = "~holder";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSpec {
    pub id: TaskId,
    pub arn: String,
    pub family: String,
    pub revision: String,
    pub service_name: Option<String>,
    pub launch_type: Option<String>,
    pub network: Network,
    pub pid_mode: Option<NamespaceMode>,
    pub ipc_mode: Option<NamespaceMode>,
    /// 1024 to a core.
    pub cpu: Option<u32>,
    pub memory_mib: Option<u32>,
    /// Counted from when the agent first hears of the task.
    pub time_limit: Option<Duration>,
    /// The secret part of the URL of its task role's credentials, if it has a role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_id: Option<String>,
    pub resources: Vec<Resource>,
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
            service_name: None,
            launch_type: None,
            network: Network::Bridge,
            pid_mode: None,
            ipc_mode: None,
            cpu: None,
            memory_mib: None,
            time_limit: None,
            credentials_id: None,
            resources: Vec::new(),
            containers: Vec::new(),
        }
    }

    /// The same at every attempt, so that the runtime itself refuses to make something twice.
    pub fn runtime_name(&self, part: &str) -> String {
        format!("ecs-{}-{}-{part}-{}", self.family, self.revision, self.id)
    }

    /// Adds the container that holds the namespaces which the others share, if they share any.
    pub fn add_holder(&mut self) {
        if ![self.pid_mode, self.ipc_mode].contains(&Some(NamespaceMode::Task))
            && self.network != Network::Awsvpc
        {
            return;
        }
        // Shared memory belongs to the namespace.
        let shm_size = self.containers.iter().filter_map(|each| each.host_config.shm_size).max();
        self.containers.push(ContainerSpec {
            name: HOLDER.to_owned(),
            runtime_name: self.runtime_name("internal.holder"),
            image: HOLDER_IMAGE.to_owned(),
            is_holder: true,
            essential: true,
            entry_point: Some(vec!["/holder".to_owned()]),
            stop_timeout_seconds: Some(0),
            host_config: HostConfig {
                shm_size,
                readonly_rootfs: Some(true),
                cap_drop: Some(vec!["ALL".to_owned()]),
                ..Default::default()
            },
            ..Default::default()
        });
    }

    /// The holder has the interface, so it takes over what the others say of names. They have no ports to map.
    pub fn add_interface(&mut self, mut interface: Interface) {
        let (mut dns, mut search, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
        for ContainerSpec { host_config: own, ports, .. } in &mut self.containers {
            dns.extend(own.dns.take().into_iter().flatten());
            search.extend(own.dns_search.take().into_iter().flatten());
            hosts.extend(own.extra_hosts.take().into_iter().flatten());
            ports.clear();
        }
        let Some(holder) = self.containers.iter_mut().find(|each| each.is_holder) else { return };
        let name = model::network::host_name(interface.address);
        dns.push(interface.resolver.to_string());
        hosts.push(format!("{name}:{}", interface.address));
        // A dot keeps the host's own domains out.
        search.extend(search.is_empty().then(|| ".".to_owned()));
        let own = &mut holder.host_config;
        (own.dns, own.dns_search, own.extra_hosts) = (Some(dns), Some(search), Some(hosts));
        holder.config.hostname = Some(name);
        interface.holder.clone_from(&holder.runtime_name);
        self.resources.push(Resource::Interface(interface));
    }

    pub fn interface(&self) -> Option<&Interface> {
        self.resources
            .iter()
            .find_map(|it| if let Resource::Interface(own) = it { Some(own) } else { None })
    }

    pub fn add_secrets(&mut self) {
        if self.containers.iter().any(|each| !each.secrets.is_empty()) {
            let logins = self
                .containers
                .iter()
                .filter_map(|it| Some((it.image.clone(), it.login()?.clone())));
            self.resources.push(Resource::Secrets(Secrets {
                task_arn: self.arn.clone(),
                logins: logins.collect(),
            }));
        }
    }

    pub fn position(&self, container: &str) -> Option<usize> {
        self.containers.iter().position(|each| each.name == container)
    }

    /// What it takes of its host, reckoned as the server does.
    pub fn needs(&self) -> Resources {
        let sum = |of: fn(&ContainerSpec) -> u32| {
            self.containers.iter().map(of).fold(0, u32::saturating_add)
        };
        let fixed_ports = self.containers.iter().flat_map(|each| &each.ports).flat_map(|port| {
            let first =
                if self.network == Network::Host { Some(port.container) } else { port.host };
            let numbers =
                first.into_iter().flat_map(|first| (first..=u16::MAX).take(port.count.into()));
            numbers.map(|number| Port { protocol: port.protocol, number })
        });
        Resources {
            cpu: self.cpu.unwrap_or_else(|| sum(|each| each.cpu_shares)),
            memory_mib: self.memory_mib.unwrap_or_else(|| {
                sum(|each| {
                    let reservation =
                        each.host_config.memory_reservation.filter(|bytes| *bytes > 0);
                    let reservation = reservation.and_then(|bytes| (bytes >> 20).try_into().ok());
                    reservation.or(each.memory_mib).unwrap_or(0)
                })
            }),
            ports: fixed_ports.collect(),
            gpus: self.containers.iter().flat_map(|each| each.gpus.iter().cloned()).collect(),
        }
    }
}

named_enum! {
    Network {
        Awsvpc = "awsvpc",
        Bridge = "bridge",
        Host = "host",
        None = "none",
    }
}

/// What must exist before a task's containers, and goes after them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Cgroup(Cgroup),
    Volume(Volume),
    Secrets(Secrets),
    Interface(Interface),
}

/// An `awsvpc` task's link to its VPC. It is made once the holder runs, and goes with that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub vpc_number: u32,
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    pub router: Ipv4Addr,
    pub resolver: Ipv4Addr,
    /// Its runtime name.
    pub holder: String,
}

impl Interface {
    /// VPCs overlap, so within the agent an address goes with its VPC's number, as one IPv6 address.
    pub fn qualify(vpc_number: u32, address: Ipv4Addr) -> IpAddr {
        Ipv6Addr::from_bits(
            0xfd << 120 | u128::from(vpc_number) << 32 | u128::from(address.to_bits()),
        )
        .into()
    }

    pub fn unqualify(address: IpAddr) -> Option<(u32, Ipv4Addr)> {
        let IpAddr::V6(whole) = address else { return None };
        let [0xfd, .., a, b, c, d, e, f, g, h] = whole.octets() else { return None };
        Some((u32::from_be_bytes([a, b, c, d]), Ipv4Addr::new(e, f, g, h)))
    }

    pub fn qualified(&self) -> IpAddr {
        Self::qualify(self.vpc_number, self.address)
    }
}

/// The values of all that a task's containers refer to. The shell holds them, and we never do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secrets {
    pub task_arn: String,
    /// For each image, the secret with which it is pulled.
    pub logins: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretUse {
    pub value_from: String,
    pub target: SecretTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretTarget {
    Variable(String),
    /// At this path in the container.
    File(String),
    LogOption(String),
    Login,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cgroup {
    /// As the runtime takes it for a container's parent: a path, or a systemd slice.
    pub name: String,
    /// 1024 to a core.
    pub cpu_limit: Option<u32>,
    pub cpu_shares: u32,
    pub memory_mib: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub runtime_name: String,
    /// It outlives the task.
    pub is_shared: bool,
    /// It is the operator's to create.
    pub must_exist: bool,
    pub driver: Option<String>,
    pub options: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContainerSpec {
    pub name: String,
    /// By which the runtime knows it.
    pub runtime_name: String,
    /// The secret part of its metadata URL.
    pub metadata_id: String,
    pub arn: Option<String>,
    pub image: String,
    pub essential: bool,
    /// The server never hears of a holder.
    pub is_holder: bool,
    pub entry_point: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    /// Paths on this host.
    pub environment_files: Vec<String>,
    pub cpu_shares: u32,
    pub memory_mib: Option<u32>,
    pub gpus: Vec<String>,
    pub ports: Vec<PortSpec>,
    pub mounts: Vec<Mount>,
    pub volumes_from: Vec<VolumesFrom>,
    pub links: Vec<Link>,
    pub depends_on: Vec<ContainerDependency>,
    /// How long others wait for it, from its start.
    pub start_timeout_seconds: Option<u32>,
    pub stop_timeout_seconds: Option<u32>,
    pub restart: Option<Restart>,
    pub probe: Option<Probe>,
    pub config: Config,
    pub host_config: HostConfig,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firelens: Option<Firelens>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretUse>,
}

/// A container's part in routing its task's logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Firelens {
    /// It finds `configuration` in the file at `path`.
    Router { path: String, configuration: String },
    /// Its output goes to the container with this runtime name.
    Source { router: String },
}

impl ContainerSpec {
    /// The secret with which its image is pulled.
    pub fn login(&self) -> Option<&String> {
        self.secrets.iter().find(|each| each.target == SecretTarget::Login).map(|it| &it.value_from)
    }

    /// An image's own HEALTHCHECK never counts.
    pub fn has_health_check(&self) -> bool {
        self.probe.is_some() || self.config.healthcheck.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortSpec {
    pub container: u16,
    /// `None` takes any that is free.
    pub host: Option<u16>,
    /// More than one is a range, which starts at those two.
    pub count: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// A path on the host, or a volume's runtime name.
    pub source: String,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumesFrom {
    pub container: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub container: String,
    pub alias: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restart {
    pub ignored_exit_codes: Vec<i32>,
    /// Only a container that has run for this long is restarted.
    pub after: Duration,
}
