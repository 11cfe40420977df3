//! Between our types and Docker's.

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerStateStatusEnum, HostConfig,
    PortBinding, PortMap, SystemInfo,
};
use engine::ContainerRequest;
use engine::runtime::{CallError, Observation, Observed};
use model::{NetworkBinding, Protocol, Timestamp};

use crate::runtime::Facts;

const CPU_PERIOD_MICROS: i64 = 100_000;

pub fn create_body(request: &ContainerRequest) -> ContainerCreateBody {
    let ContainerRequest { container, network, cpu_limit } = request;
    let mut ports = PortMap::new();
    for port in &container.ports {
        let binding = PortBinding { host_ip: None, host_port: port.host.map(|n| n.to_string()) };
        let key = format!("{}/{}", port.container, port.protocol);
        ports.entry(key).or_default().get_or_insert_default().push(binding);
    }
    let bytes = |mib: u32| i64::from(mib) << 20;
    ContainerCreateBody {
        image: Some(container.image.clone()),
        entrypoint: container.entry_point.clone(),
        cmd: container.command.clone(),
        env: Some(container.environment.iter().map(|(k, v)| format!("{k}={v}")).collect()),
        labels: Some(container.labels.clone().into_iter().collect()),
        user: container.user.clone(),
        working_dir: container.working_directory.clone(),
        exposed_ports: Some(ports.keys().cloned().collect()),
        host_config: Some(HostConfig {
            network_mode: Some(network.to_string()),
            port_bindings: Some(ports),
            cpu_shares: Some(container.cpu_shares.into()),
            cpu_period: cpu_limit.map(|_| CPU_PERIOD_MICROS),
            cpu_quota: cpu_limit.map(|units| i64::from(units) * CPU_PERIOD_MICROS / 1024),
            memory: container.memory_mib.map(bytes),
            memory_reservation: container.memory_reservation_mib.map(bytes),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn observation(container: ContainerInspectResponse) -> Result<Observation, CallError> {
    let incomplete = || CallError::Unknown("Docker did not give the container's state".to_owned());
    let (id, state) = container.id.zip(container.state).ok_or_else(incomplete)?;
    let state = if state.running.ok_or_else(incomplete)? {
        let ports = container.network_settings.and_then(|network| network.ports);
        Observed::Running { bindings: bindings(ports.unwrap_or_default()) }
    } else if state.status == Some(ContainerStateStatusEnum::CREATED) {
        Observed::Created { error: state.error.filter(|error| !error.is_empty()) }
    } else {
        let finished = state.finished_at.and_then(|text| text.parse::<jiff::Timestamp>().ok());
        Observed::Exited {
            code: state.exit_code.and_then(|code| code.try_into().ok()).ok_or_else(incomplete)?,
            out_of_memory: state.oom_killed == Some(true),
            at: finished.map(|at| Timestamp(at.as_millisecond())).filter(|at| at.0 > 0),
        }
    };
    Ok(Observation { id, state })
}

/// Like ECS, leaves out the IPv6 twin of each binding.
fn bindings(ports: PortMap) -> Vec<NetworkBinding> {
    let binding = |key: &str, each: &PortBinding| {
        let (port, protocol) = key.split_once('/')?;
        Some(NetworkBinding {
            bind_ip: each.host_ip.clone().filter(|address| !address.contains(':'))?,
            container_port: port.parse().ok()?,
            host_port: each.host_port.as_ref()?.parse().ok()?,
            protocol: Protocol::parse(protocol)?,
        })
    };
    let mut bindings: Vec<_> = (ports.iter())
        .flat_map(|(key, hosts)| hosts.iter().flatten().filter_map(|each| binding(key, each)))
        .collect();
    bindings.sort_by_key(|each| (each.container_port, each.protocol, each.host_port));
    bindings
}

pub fn facts(info: SystemInfo, has_bridge: bool) -> Facts {
    let architecture = info.architecture.unwrap_or_default();
    Facts {
        version: info.server_version.unwrap_or_default(),
        cores: info.ncpu.and_then(|cores| cores.try_into().ok()).unwrap_or(0),
        memory_mib: info.mem_total.and_then(|bytes| (bytes >> 20).try_into().ok()).unwrap_or(0),
        architecture: if architecture == "aarch64" { "arm64".to_owned() } else { architecture },
        has_bridge,
    }
}
