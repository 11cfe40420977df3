//! What the agent tells the server about its host.

use aws::ecs;
use model::{AGENT_ATTRIBUTE, Resources};

use crate::config::{Config, Gpus};
use crate::endpoints::Addresses;
use crate::runtime::Facts;
use crate::state_dir::Identity;
use crate::{Fatal, program};

const OLD: &str = "com.amazonaws.ecs.capability.";
const NEW: &str = "ecs.capability.";
/// ECS names sets of container settings after the Docker API that brought them.
const DOCKER_APIS: std::ops::RangeInclusive<u8> = 17..=32;

/// What tasks may use.
pub async fn capacity(config: &Config, facts: &Facts) -> Result<Resources, Fatal> {
    let whole = config.memory_mib.unwrap_or(facts.memory_mib);
    let memory_mib = whole.checked_sub(config.reserved_memory_mib).ok_or_else(|| {
        Fatal(format!("ECS_RESERVED_MEMORY is more than this host's {whole} MiB"))
    })?;
    let gpus = match &config.gpus {
        Gpus::Listed(ids) => ids.iter().cloned().collect(),
        Gpus::Discovered => {
            let found =
                program::run("nvidia-smi", &["--query-gpu=uuid", "--format=csv,noheader"], "")
                    .await;
            let advice = "list the GPUs in HOMEPORT_GPUS, or unset ECS_ENABLE_GPU_SUPPORT";
            let found = found.map_err(|cause| Fatal(format!("{cause}; {advice}")))?;
            found.split_whitespace().map(str::to_owned).collect()
        }
    };
    let cpu = config.cpu_units.unwrap_or(facts.cores.saturating_mul(1024));
    Ok(Resources { cpu, memory_mib, gpus, ..Default::default() })
}

pub fn request(
    config: &Config,
    facts: &Facts,
    identity: &Identity,
    capacity: &Resources,
    addresses: &Addresses,
) -> ecs::RegisterContainerInstanceRequest {
    let machine = rustix::system::uname();
    let described = [
        (model::attributes::HOSTNAME, machine.nodename().to_str().unwrap_or_default()),
        ("ecs.os-type", "linux"),
        ("ecs.os-family", "LINUX"),
        ("ecs.cpu-architecture", &facts.architecture),
        ("homeport.bridge-network", if facts.bridge.is_some() { "true" } else { "false" }),
        (AGENT_ATTRIBUTE, env!("CARGO_PKG_VERSION")),
    ];
    let given = config.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    // Of two with one name, the later counts.
    let described = described.into_iter().chain(given);
    let described = described.map(|(name, value)| ecs::Attribute::new(name, Some(value)));
    let capabilities =
        capabilities(config, facts, addresses).map(|name| ecs::Attribute::new(&name, None));
    let gpu =
        |id: &String| ecs::PlatformDevice { id: id.clone(), r#type: ecs::PlatformDeviceType::Gpu };
    ecs::RegisterContainerInstanceRequest {
        cluster: Some(config.cluster.clone()),
        client_token: Some(identity.id.clone()),
        container_instance_arn: identity.inherited_instance.clone(),
        attributes: Some(described.chain(capabilities).collect()),
        total_resources: Some(ecs::Resource::list(
            capacity.cpu,
            capacity.memory_mib,
            config.reserved_ports.iter().copied(),
            config.reserved_udp_ports.iter().copied(),
        )),
        platform_devices: Some(capacity.gpus.iter().map(gpu).collect()),
        version_info: Some(ecs::VersionInfo {
            agent_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            agent_hash: Some("homeport".to_owned()),
            docker_version: Some(format!("DockerVersion: {}", facts.version)),
        }),
        ..Default::default()
    }
}

/// Those of AWS's own services are offered too: a task that is not mapped then says what to set.
fn capabilities(
    config: &Config,
    facts: &Facts,
    addresses: &Addresses,
) -> impl Iterator<Item = String> {
    let has_fluentd = facts.log_drivers.iter().any(|name| name == "fluentd");
    let fixed = [
        (OLD, "logging-driver.awslogs", true),
        (OLD, "logging-driver.awsfirelens", has_fluentd),
        (NEW, "execution-role-awslogs", true),
        (NEW, "execute-command", true),
        (NEW, "firelens.fluentbit", has_fluentd),
        (NEW, "firelens.fluentd", has_fluentd),
        (OLD, "ecr-auth", true),
        (OLD, "task-iam-role", addresses.is_link_local),
        ("", model::automation::FUNCTIONS_CAPABILITY, addresses.serves_bridge()),
        ("", model::attributes::PULLS_AHEAD, true),
        (OLD, "task-iam-role-network-host", true),
        (NEW, "private-registry-authentication.secretsmanager", true),
        (NEW, "secrets.asm.bootstrap.log-driver", true),
        (NEW, "secrets.asm.environment-variables", true),
        (NEW, "secrets.ssm.bootstrap.log-driver", true),
        (NEW, "secrets.ssm.environment-variables", true),
        (OLD, "privileged-container", config.allows_privileged),
        (NEW, "container-health-check", true),
        (NEW, "container-ordering", true),
        (NEW, "container-restart-policy", true),
        (NEW, "efs", true),
        (NEW, "task-eni", config.attributes.contains_key(model::attributes::OVERLAY)),
        (NEW, "efsAuth", true),
        (NEW, "env-files.s3", true),
        (NEW, "execution-role-ecr-pull", true),
        (NEW, "external", true),
        (NEW, "network.container-port-range", true),
        (NEW, "pid-ipc-namespace-sharing", true),
        (NEW, "task-cpu-mem-limit", config.has_task_cgroups && facts.cgroups.is_some()),
    ];
    let fixed = fixed
        .into_iter()
        .filter(|(_, _, has)| *has)
        .map(|(prefix, name, _)| [prefix, name].concat());
    let is_lacking = |name: &&String| !name.starts_with("aws") && !facts.log_drivers.contains(name);
    for name in
        config.log_drivers.iter().flatten().filter(is_lacking).filter(|name| *name != "none")
    {
        tracing::warn!("ECS_AVAILABLE_LOGGING_DRIVERS has {name}, which this host cannot offer");
    }
    // `awslogs` is ours, whatever Docker has.
    let is_offered = |driver: &&String| {
        *driver != "awslogs"
            && config.log_drivers.as_ref().is_none_or(|listed| listed.contains(driver))
    };
    let logs = facts
        .log_drivers
        .iter()
        .filter(is_offered)
        .map(|name| format!("{OLD}logging-driver.{name}"));
    let volumes =
        facts.volume_drivers.iter().flat_map(|name| [name, name.trim_end_matches(":latest")]);
    (fixed.chain(logs))
        .chain(volumes.map(|name| format!("{NEW}docker-plugin.{name}")))
        .chain(DOCKER_APIS.map(|minor| format!("{OLD}docker-remote-api.1.{minor}")))
}
