//! What the agent tells the server about its host.

use aws::ecs;

use crate::Fatal;
use crate::config::Config;
use crate::runtime::Facts;

pub fn request(
    config: &Config,
    facts: &Facts,
    agent_id: &str,
) -> Result<ecs::RegisterContainerInstanceRequest, Fatal> {
    let memory_mib = facts.memory_mib.checked_sub(config.reserved_memory_mib).ok_or_else(|| {
        Fatal(format!("ECS_RESERVED_MEMORY is more than this host's {} MiB", facts.memory_mib))
    })?;
    let attributes = [
        ("ecs.os-type", "linux"),
        ("ecs.os-family", "LINUX"),
        ("ecs.cpu-architecture", &facts.architecture),
        ("homeport.bridge-network", if facts.has_bridge { "true" } else { "false" }),
    ];
    let attribute = |(name, value): (&str, &str)| ecs::Attribute::new(name, Some(value));
    Ok(ecs::RegisterContainerInstanceRequest {
        cluster: Some(config.cluster.clone()),
        client_token: Some(agent_id.to_owned()),
        attributes: Some(attributes.map(attribute).into()),
        total_resources: Some(ecs::Resource::list(
            facts.cores.saturating_mul(1024),
            memory_mib,
            config.reserved_ports.iter().copied(),
            config.reserved_udp_ports.iter().copied(),
        )),
        version_info: Some(ecs::VersionInfo {
            agent_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
            agent_hash: Some("homeport".to_owned()),
            docker_version: Some(format!("DockerVersion: {}", facts.version)),
        }),
        ..Default::default()
    })
}
