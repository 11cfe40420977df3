use aws::ecs;
use control::instances::Instance;
use control::{Counts, State};
use model::{Protocol, Resources};

use super::{number, tags, text, time};
use crate::api::ecs::names::Names;

pub fn instance(
    names: &Names<'_>,
    state: &State,
    instance: &Instance,
    with_tags: bool,
) -> ecs::ContainerInstance {
    let counts: Counts = state.live_tasks_on(instance.id).collect();
    let attributes = instance.attributes.iter();
    let attributes = attributes.map(|(name, value)| ecs::Attribute::new(name, value.as_deref()));
    ecs::ContainerInstance {
        container_instance_arn: Some(names.instance_arn(instance.id)),
        status: text(instance.status),
        agent_connected: Some(state.connection(instance.id).is_some()),
        running_tasks_count: number(counts.running),
        pending_tasks_count: number(counts.pending),
        registered_resources: Some(resources(&instance.registered)),
        remaining_resources: Some(resources(&state.remaining_resources(instance))),
        attributes: Some(attributes.collect()),
        attachments: Some(Vec::new()),
        registered_at: time(instance.registered_at),
        tags: tags(&instance.tags, with_tags),
        version: Some(instance.version),
        version_info: Some(ecs::VersionInfo {
            agent_version: instance.agent.version.clone(),
            agent_hash: instance.agent.hash.clone(),
            docker_version: instance.agent.docker.clone(),
        }),
        ..Default::default()
    }
}

fn resources(resources: &Resources) -> Vec<ecs::Resource> {
    let ports = |protocol| {
        resources.ports.iter().filter(move |port| port.protocol == protocol).map(|port| port.number)
    };
    ecs::Resource::list(
        resources.cpu,
        resources.memory_mib,
        ports(Protocol::Tcp),
        ports(Protocol::Udp),
    )
}
