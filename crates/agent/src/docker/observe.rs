//! What Docker says, in our terms.

use bollard::models::{
    ContainerInspectResponse, ContainerStateStatusEnum, Health, HealthStatusEnum, NetworkInspect,
    NetworkSettings, PortBinding, PortMap, SystemInfo, SystemInfoCgroupDriverEnum,
    SystemInfoCgroupVersionEnum,
};
use engine::runtime::{CallError, Exit, Observation, Observed};
use model::{HealthStatus, NetworkBinding, Protocol, Timestamp};

use crate::cgroups::Layout;
use crate::runtime::{Bridge, Details, Facts, MountDetails, describe_failed_check};

pub fn observation(container: ContainerInspectResponse) -> Result<Observation, CallError> {
    let incomplete = || CallError::Unknown("Docker did not give the container's state".to_owned());
    let (id, state) = container.id.zip(container.state).ok_or_else(incomplete)?;
    let (health, network) =
        (state.health.unwrap_or_default(), container.network_settings.unwrap_or_default());
    let observed = if state.running.ok_or_else(incomplete)? {
        Observed::Running {
            address: address(&network),
            bindings: bindings(network.ports.unwrap_or_default()),
            health: match health.status {
                Some(HealthStatusEnum::HEALTHY) => HealthStatus::Healthy,
                Some(HealthStatusEnum::UNHEALTHY) => HealthStatus::Unhealthy,
                _ => HealthStatus::Unknown,
            },
        }
    } else if state.status == Some(ContainerStateStatusEnum::CREATED) {
        Observed::Created { error: state.error.filter(|error| !error.is_empty()) }
    } else {
        Observed::Exited(Exit {
            code: state.exit_code.and_then(|code| code.try_into().ok()).ok_or_else(incomplete)?,
            at: time(&state.finished_at),
            out_of_memory: state.oom_killed == Some(true),
            runtime_restarted: false,
        })
    };
    Ok(Observation {
        id,
        state: observed,
        started_at: time(&state.started_at),
        failed_check: failed_check(health),
    })
}

/// Docker writes the year 1 for "never".
pub fn time(text: &Option<String>) -> Option<Timestamp> {
    let time: jiff::Timestamp = text.as_ref()?.parse().ok()?;
    Some(Timestamp(time.as_millisecond())).filter(|at| at.0 > 0)
}

fn failed_check(health: Health) -> Option<String> {
    let check = health.log?.into_iter().rfind(|check| check.exit_code != Some(0))?;
    Some(describe_failed_check(&check.output.unwrap_or_default(), check.exit_code.unwrap_or(-1)))
}

fn address(network: &NetworkSettings) -> Option<std::net::IpAddr> {
    network.networks.as_ref()?.get("bridge")?.ip_address.as_ref()?.parse().ok()
}

/// Like ECS, leaves out the IPv6 twin of each binding.
fn bindings(ports: PortMap) -> Vec<NetworkBinding> {
    let binding = |key: &str, each: &PortBinding| {
        let (port, protocol) = key.split_once('/')?;
        Some(NetworkBinding {
            bind_ip: each.host_ip.clone().filter(|address| !address.contains(':'))?,
            container_port: port.parse().ok()?,
            host_port: each.host_port.as_ref()?.parse().ok()?,
            count: 1,
            protocol: Protocol::parse(protocol)?,
        })
    };
    let mut bindings: Vec<_> = (ports.iter())
        .flat_map(|(key, hosts)| hosts.iter().flatten().filter_map(|each| binding(key, each)))
        .collect();
    bindings.sort_by_key(|each| (each.container_port, each.protocol, each.host_port));
    bindings
}

pub fn details(container: ContainerInspectResponse) -> Details {
    let state = container.state.unwrap_or_default();
    let real = |text: Option<String>| time(&text).and(text);
    let mounts = container.mounts.into_iter().flatten().map(|mount| MountDetails {
        volume: mount.name,
        source: mount.source.unwrap_or_default(),
        target: mount.destination.unwrap_or_default(),
    });
    Details {
        name: container.name.unwrap_or_default().trim_start_matches('/').to_owned(),
        image_id: container.image.unwrap_or_default(),
        labels: container.config.and_then(|config| config.labels).into_iter().flatten().collect(),
        created_at: real(container.created),
        started_at: real(state.started_at),
        finished_at: real(state.finished_at).filter(|_| state.running != Some(true)),
        address: container.network_settings.as_ref().and_then(address),
        pid: state.pid.and_then(|pid| pid.try_into().ok()).filter(|pid| *pid > 0),
        mounts: mounts.collect(),
        log_driver: container.host_config.and_then(|host| host.log_config?.typ),
    }
}

/// `is_local` is whether the daemon's cgroups are those of this machine.
pub fn facts(info: SystemInfo, bridge: Option<NetworkInspect>, is_local: bool) -> Facts {
    let architecture = info.architecture.unwrap_or_default();
    let plugins = info.plugins.unwrap_or_default();
    let is_rootless = info.security_options.iter().flatten().any(|each| each == "name=rootless");
    let layout = match (info.cgroup_driver, info.cgroup_version) {
        (Some(SystemInfoCgroupDriverEnum::SYSTEMD), _) => Some(Layout::Systemd),
        (Some(SystemInfoCgroupDriverEnum::CGROUPFS), Some(SystemInfoCgroupVersionEnum::_2)) => {
            Some(Layout::V2)
        }
        (Some(SystemInfoCgroupDriverEnum::CGROUPFS), _) => Some(Layout::V1),
        _ => None,
    };
    let mut store = info.driver_status.iter().flatten().flatten();
    Facts {
        version: info.server_version.unwrap_or_default(),
        cores: info.ncpu.and_then(|cores| cores.try_into().ok()).unwrap_or(0),
        memory_mib: info.mem_total.and_then(|bytes| (bytes >> 20).try_into().ok()).unwrap_or(0),
        architecture: if architecture == "aarch64" { "arm64".to_owned() } else { architecture },
        bridge: bridge.map(self::bridge),
        cgroups: layout.filter(|layout| is_local && !is_rootless && layout.is_usable()),
        default_log_driver: info.logging_driver.unwrap_or_default(),
        log_drivers: plugins.log.unwrap_or_default(),
        volume_drivers: plugins.volume.unwrap_or_default(),
        local_images_have_digests: store.any(|text| text.starts_with("io.containerd.snapshotter")),
    }
}

fn bridge(network: NetworkInspect) -> Bridge {
    let device = network.options.and_then(|mut each| each.remove("com.docker.network.bridge.name"));
    let subnets = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
    // At its very first start, Docker leaves the gateway out. It is then the first address.
    let gateway = subnets.iter().find_map(|subnet| match &subnet.gateway {
        Some(gateway) => gateway.parse().ok(),
        None => {
            let base: std::net::Ipv4Addr =
                subnet.subnet.as_ref()?.split_once('/')?.0.parse().ok()?;
            Some((base.to_bits() | 1).into())
        }
    });
    Bridge { device: device.unwrap_or_else(|| "docker0".to_owned()), gateway }
}

pub fn used(sample: bollard::models::ContainerStatsResponse) -> Option<crate::runtime::Used> {
    let (nanos, memory) = (sample.cpu_stats?.cpu_usage?.total_usage?, sample.memory_stats?);
    let counts = memory.stats.unwrap_or_default();
    // Its names in cgroups v1 and v2.
    let cache = counts.get("total_inactive_file").or(counts.get("inactive_file"));
    Some(crate::runtime::Used {
        cpu: std::time::Duration::from_nanos(nanos),
        memory_bytes: memory.usage?.saturating_sub(cache.copied().unwrap_or(0)),
    })
}
