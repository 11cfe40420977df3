//! A request for a container, in Docker's terms.

use bollard::models::{ContainerCreateBody, DeviceRequest, HostConfig, PortBinding, PortMap};
use engine::{ContainerRequest, ContainerSpec, Namespace};
use serde_json::{from_value, to_value};

use crate::cgroups::{CPU_PERIOD_MICROS, quota_micros};

pub fn body(request: &ContainerRequest) -> serde_json::Result<ContainerCreateBody> {
    let container = &request.container;
    let host_config = host_config(request)?;
    let ports = host_config.port_bindings.iter().flat_map(PortMap::keys).cloned().collect();
    Ok(ContainerCreateBody {
        image: Some(container.image.clone()),
        entrypoint: container.entry_point.clone(),
        cmd: container.command.clone(),
        env: Some(container.environment.iter().map(|(k, v)| format!("{k}={v}")).collect()),
        exposed_ports: Some(ports),
        host_config: Some(host_config),
        ..from_value(to_value(&container.config)?)?
    })
}

fn host_config(request: &ContainerRequest) -> serde_json::Result<HostConfig> {
    let ContainerRequest {
        container,
        network,
        network_of,
        pid,
        ipc,
        cgroup,
        cpu_limit,
        credentials_id: _,
    } = request;
    let access = |read_only| if read_only { ":ro" } else { "" };
    let binds = container
        .mounts
        .iter()
        .map(|m| format!("{}:{}{}", m.source, m.target, access(m.read_only)));
    let from =
        container.volumes_from.iter().map(|v| format!("{}{}", v.container, access(v.read_only)));
    let gpus = (!container.gpus.is_empty()).then(|| DeviceRequest {
        device_ids: Some(container.gpus.clone()),
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..Default::default()
    });
    Ok(HostConfig {
        network_mode: Some(
            network_of.as_ref().map_or(network.to_string(), |holder| format!("container:{holder}")),
        ),
        port_bindings: Some(ports(container)),
        links: Some(
            container.links.iter().map(|l| format!("{}:{}", l.container, l.alias)).collect(),
        ),
        binds: Some(binds.collect()),
        volumes_from: Some(from.collect()),
        device_requests: gpus.map(|gpus| vec![gpus]),
        // Any process namespace can be joined.
        pid_mode: namespace(pid).filter(|_| *pid != Namespace::Shareable),
        ipc_mode: namespace(ipc),
        cgroup_parent: cgroup.clone(),
        cpu_shares: Some(container.cpu_shares.into()),
        cpu_period: cpu_limit.map(|_| CPU_PERIOD_MICROS.into()),
        cpu_quota: cpu_limit.and_then(|units| quota_micros(units).try_into().ok()),
        memory: container.memory_mib.map(|mib| i64::from(mib) << 20),
        ..from_value(to_value(&container.host_config)?)?
    })
}

fn ports(container: &ContainerSpec) -> PortMap {
    let mut ports = PortMap::new();
    for (port, offset) in
        container.ports.iter().flat_map(|port| (0..port.count).map(move |n| (port, n)))
    {
        let host_port = port.host.map(|first| first.saturating_add(offset).to_string());
        let key = format!("{}/{}", port.container.saturating_add(offset), port.protocol);
        ports
            .entry(key)
            .or_default()
            .get_or_insert_default()
            .push(PortBinding { host_ip: None, host_port });
    }
    ports
}

fn namespace(namespace: &Namespace) -> Option<String> {
    Some(match namespace {
        Namespace::Own => return None,
        Namespace::Shareable => "shareable".to_owned(),
        Namespace::Host => "host".to_owned(),
        Namespace::Of(holder) => format!("container:{holder}"),
        Namespace::None => "none".to_owned(),
    })
}
