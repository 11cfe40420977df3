//! The agent's settings.

mod logins;
mod mappings;
mod variables;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::client::{Endpoint, Endpoints};
use aws::join::Token;
use aws::sigv4::AccessKey;
use engine::{ImageCleanup, PullBehavior};
use model::network::vpc::Ipv4Net;
use model::{attributes, named_enum};

pub use logins::{Login, login};
pub use mappings::{FileSystem, Mappings};
use variables::Variables;

use crate::Fatal;

pub const USUAL_DOCKER_HOST: &str = "unix:///var/run/docker.sock";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub cluster: String,
    /// Otherwise it is `default`, unless a join token says another.
    pub is_cluster_named: bool,
    pub join_token: Option<Token>,
    pub ca_bundle: Option<PathBuf>,
    pub server: Option<Endpoints>,
    pub access_key: Option<AccessKey>,
    pub region: String,
    pub runtime: RuntimeKind,
    pub docker_host: String,
    pub containerd: ContainerdSettings,
    /// Of the bridge that we make for containerd.
    pub bridge_range: Option<Ipv4Net>,

    /// An empty value is none.
    pub attributes: BTreeMap<String, String>,
    pub instance_metadata: Option<Endpoint>,
    pub drains_on_spot_notice: bool,
    /// What to register, in place of all that the machine has.
    pub cpu_units: Option<u32>,
    pub memory_mib: Option<u32>,
    pub reserved_memory_mib: u32,
    pub reserved_ports: Vec<u16>,
    pub reserved_udp_ports: Vec<u16>,
    pub dynamic_ports: Option<RangeInclusive<u16>>,
    pub gpus: Gpus,
    pub allows_privileged: bool,
    pub has_task_cgroups: bool,
    pub serves_link_local: bool,
    pub has_vpcs: bool,
    pub overlay_port: Option<u16>,
    /// In place of the host's own, for `awsvpc` tasks.
    pub resolvers: Option<Vec<std::net::SocketAddr>>,

    pub start_timeout: Duration,
    pub stop_timeout: Duration,
    pub cleanup_wait: Duration,

    /// `None` is all that the runtime has.
    pub log_drivers: Option<Vec<String>>,
    /// The `max-size` and `max-file` of a container that sets none.
    pub log_rotation: Option<(String, u32)>,

    pub pull_behavior: PullBehavior,
    /// Another Docker, which images are copied from.
    pub image_source: Option<String>,
    pub pulls_in_order: bool,
    pub pull_stall_timeout: Duration,
    /// By registry.
    pub logins: BTreeMap<String, Login>,
    pub image_cleanup: Option<ImageCleanup>,
    pub mappings: Mappings,
}

named_enum! {
    RuntimeKind {
        Docker = "docker",
        Containerd = "containerd",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerdSettings {
    pub address: PathBuf,
    pub namespace: String,
    pub snapshotter: String,
    pub insecure_registries: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gpus {
    Listed(Vec<String>),
    /// All that `nvidia-smi` finds.
    Discovered,
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self, Fatal> {
        let mut variables = Variables::load(file)?;
        let config = Self::from_variables(&mut variables)?;
        variables.warn_of_the_rest();
        Ok(config)
    }

    fn from_variables(v: &mut Variables) -> Result<Self, Fatal> {
        let key = v.text("AWS_ACCESS_KEY_ID").zip(v.text("AWS_SECRET_ACCESS_KEY"));
        let region = v.text("AWS_REGION").or(v.text("AWS_DEFAULT_REGION"));
        let address = "an address like http://127.0.0.1:7327";
        let range = |text: &str| model::parse_port_range(text).map(|(first, last)| first..=last);
        let amount =
            |text: &str| text.parse().ok().filter(|n| (1..=i32::MAX.unsigned_abs()).contains(n));
        let behaviors = "default, always, once or prefer-cached";
        let (cluster, session) = (v.text("ECS_CLUSTER"), v.text("AWS_SESSION_TOKEN"));
        Ok(Self {
            is_cluster_named: cluster.is_some(),
            join_token: v.read("HOMEPORT_JOIN_TOKEN", |text| Ok(text.parse()?))?,
            ca_bundle: v.text("AWS_CA_BUNDLE").map(PathBuf::from),
            cluster: cluster.map_or_else(
                || "default".to_owned(),
                |text| model::Arn::parse(&text).map_or(text.as_str(), |arn| arn.name).to_owned(),
            ),
            server: v.take("HOMEPORT_SERVER", address, |text| text.parse().ok())?.or(v.take(
                "ECS_BACKEND_HOST",
                address,
                |text| text.parse().ok(),
            )?),
            access_key: key.map(|(id, secret)| AccessKey::new(id, secret).with_token(session)),
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            docker_host: v.text("DOCKER_HOST").unwrap_or_else(|| USUAL_DOCKER_HOST.into()),
            runtime: v
                .take("HOMEPORT_RUNTIME", "docker or containerd", RuntimeKind::parse)?
                .unwrap_or(RuntimeKind::Docker),
            containerd: containerd(v)?,
            bridge_range: v.take(
                "HOMEPORT_BRIDGE_RANGE",
                "a range like 172.24.0.0/20, of /8 to /29",
                |text| text.parse().ok().filter(|it: &Ipv4Net| (8..=29).contains(&it.prefix_len())),
            )?,

            attributes: attributes(v)?.into_iter().chain(membership(v)?).collect(),
            instance_metadata: v.take(
                "HOMEPORT_INSTANCE_METADATA",
                "an address like http://HOST",
                |text| text.parse().ok(),
            )?,
            drains_on_spot_notice: v.flag("ECS_ENABLE_SPOT_INSTANCE_DRAINING", false)?,
            cpu_units: v.take("HOMEPORT_CPU_UNITS", "a number above 0", amount)?,
            memory_mib: v.take("HOMEPORT_MEMORY_MIB", "a number above 0", amount)?,
            reserved_memory_mib: (v
                .take("ECS_RESERVED_MEMORY", "a number of MiB", |t| t.parse().ok())?)
            .unwrap_or(0),
            reserved_ports: (v.json("ECS_RESERVED_PORTS", "[22, 80]")?)
                .unwrap_or_else(|| vec![22, 2375, 2376, 51678, 51679]),
            reserved_udp_ports: v.json("ECS_RESERVED_PORTS_UDP", "[53]")?.unwrap_or_default(),
            dynamic_ports: v.take(
                "ECS_DYNAMIC_HOST_PORT_RANGE",
                "a range like 40000-50000",
                range,
            )?,
            gpus: gpus(v)?,
            allows_privileged: !v.flag("ECS_DISABLE_PRIVILEGED", false)?,
            has_task_cgroups: v.flag("ECS_ENABLE_TASK_CPU_MEM_LIMIT", true)?,
            serves_link_local: v.flag("HOMEPORT_LINK_LOCAL_METADATA", true)?,

            has_vpcs: v.flag("HOMEPORT_VPC_NETWORKING", true)?,
            overlay_port: v.take("HOMEPORT_OVERLAY_PORT", "a port", |text| {
                text.parse().ok().filter(|port| *port > 0)
            })?,
            resolvers: v.json("HOMEPORT_DNS_SERVERS", r#"["10.0.0.53:53"]"#)?,
            start_timeout: v.duration("ECS_CONTAINER_START_TIMEOUT", 180)?,
            stop_timeout: v.duration("ECS_CONTAINER_STOP_TIMEOUT", 30)?,
            cleanup_wait: v.duration("ECS_ENGINE_TASK_CLEANUP_WAIT_DURATION", 3 * 3600)?,

            log_drivers: v.json("ECS_AVAILABLE_LOGGING_DRIVERS", r#"["json-file", "syslog"]"#)?,
            log_rotation: log_rotation(v)?,

            pull_behavior: (v.take("ECS_IMAGE_PULL_BEHAVIOR", behaviors, PullBehavior::parse)?)
                .unwrap_or_default(),
            image_source: v.text("HOMEPORT_IMAGE_SOURCE"),
            pulls_in_order: !v.flag("ECS_PULL_DEPENDENT_CONTAINERS_UPFRONT", true)?,
            pull_stall_timeout: v.duration("ECS_IMAGE_PULL_INACTIVITY_TIMEOUT", 120)?,
            logins: logins::read(v)?,
            image_cleanup: image_cleanup(v)?,
            mappings: Mappings::read(v)?,
        })
    }
}

/// The first three are `ctr`'s own variables.
fn containerd(v: &mut Variables) -> Result<ContainerdSettings, Fatal> {
    let mut text = |name, usual: &str| v.text(name).unwrap_or_else(|| usual.to_owned());
    Ok(ContainerdSettings {
        address: text("CONTAINERD_ADDRESS", "/run/containerd/containerd.sock")
            .trim_start_matches("unix://")
            .into(),
        namespace: text("CONTAINERD_NAMESPACE", "homeport"),
        snapshotter: text("CONTAINERD_SNAPSHOTTER", "overlayfs"),
        insecure_registries: v
            .json("HOMEPORT_INSECURE_REGISTRIES", r#"["registry.lan:5000"]"#)?
            .unwrap_or_default(),
    })
}

/// A host that started without them would be given the wrong tasks.
fn attributes(v: &mut Variables) -> Result<BTreeMap<String, String>, Fatal> {
    let read = |text: &str| {
        let example = r#"it must be JSON like {"rack": "a1"}"#;
        let all: BTreeMap<String, String> =
            serde_json::from_str(text).map_err(|e| format!("{example}: {e}"))?;
        for (name, value) in &all {
            attributes::check(name, Some(value.as_str()).filter(|v| !v.is_empty()))
                .map_err(|e| e.0)?;
        }
        match all.keys().filter(|name| attributes::is_custom(name)).count() {
            ..=attributes::MOST_CUSTOM => Ok(all),
            count => Err(format!(
                "it can have {} custom attributes, not {count}",
                attributes::MOST_CUSTOM
            )),
        }
    };
    Ok(v.read("ECS_INSTANCE_ATTRIBUTES", read)?.unwrap_or_default())
}

/// Which Auto Scaling group the host is in, or which of a group's machines it is.
fn membership(v: &mut Variables) -> Result<impl Iterator<Item = (String, String)> + use<>, Fatal> {
    let id = |text: &str| text.parse::<model::MachineId>().ok().map(|id| id.to_string());
    let machine = v.take("HOMEPORT_INSTANCE_ID", "the instanceId that the driver was given", id)?;
    let facts = [(attributes::MACHINE, machine), (attributes::GROUP, v.text("HOMEPORT_GROUP"))];
    Ok(facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))))
}

fn gpus(v: &mut Variables) -> Result<Gpus, Fatal> {
    let discovers = v.flag("ECS_ENABLE_GPU_SUPPORT", false)?;
    Ok(match v.json("HOMEPORT_GPUS", r#"["GPU-5f1c", "GPU-9a02"]"#)? {
        None if discovers => Gpus::Discovered,
        listed => Gpus::Listed(listed.unwrap_or_default()),
    })
}

fn log_rotation(v: &mut Variables) -> Result<Option<(String, u32)>, Fatal> {
    let is_size =
        |text: &str| text.strip_suffix(['k', 'm', 'g']).is_some_and(|n| n.parse::<u32>().is_ok());
    let size = |text: &str| (text == "docker" || is_size(text)).then(|| text.to_owned());
    let size = v.take("HOMEPORT_CONTAINER_LOG_MAX_SIZE", "a size like 10m, or docker", size)?;
    let count = |text: &str| text.parse().ok().filter(|files| *files > 0);
    let files = v.take("HOMEPORT_CONTAINER_LOG_MAX_FILE", "a number of files", count)?;
    let rotation = (size.unwrap_or_else(|| "10m".to_owned()), files.unwrap_or(3));
    Ok(Some(rotation).filter(|(size, _)| size != "docker"))
}

fn image_cleanup(v: &mut Variables) -> Result<Option<ImageCleanup>, Fatal> {
    let most = v.take("ECS_NUM_IMAGES_DELETE_PER_CYCLE", "a number", |text| text.parse().ok())?;
    let cleanup = ImageCleanup {
        interval: v.duration("ECS_IMAGE_CLEANUP_INTERVAL", 1800)?.max(Duration::from_secs(1)),
        minimum_age: v.duration("ECS_IMAGE_MINIMUM_CLEANUP_AGE", 3600)?,
        most_at_once: most.unwrap_or(5),
    };
    Ok((!v.flag("ECS_DISABLE_IMAGE_CLEANUP", false)?).then_some(cleanup))
}
