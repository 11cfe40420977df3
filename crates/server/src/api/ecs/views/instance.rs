use aws::ecs;
use control::State;
use control::instances::{Instance, Presence};
use model::{HealthStatus, Protocol, Resources, Status};

use super::{number, tags, text, time};
use crate::api::ecs::names::Names;

pub fn instance(
    names: &Names<'_>,
    state: &State,
    instance: &Instance,
    with_tags: bool,
) -> ecs::ContainerInstance {
    // Scripts wait for zero before they switch a host off, so a task that is stopping counts.
    let (pending, running): (Vec<_>, Vec<_>) =
        state.live_tasks_on(instance.id).partition(|task| task.status == Status::Pending);
    let is_connected = state.connection(instance.id).is_some();
    let has_gpus = !instance.registered.gpus.is_empty();
    let attributes = instance.attributes.iter();
    let attributes = attributes.map(|(name, value)| ecs::Attribute::new(name, value.as_deref()));
    ecs::ContainerInstance {
        container_instance_arn: Some(names.instance_arn(instance.id)),
        status: text(instance.status),
        status_reason: match state.presence(instance) {
            _ if !instance.is_registered() => None,
            Presence::Lost => {
                text("The host is lost: its agent has been silent for longer than --lost-after.")
            }
            Presence::Held => {
                text("The host is not given up, since over half of the cluster is silent.")
            }
            Presence::Heard | Presence::Silent => state
                .machine(instance.id.machine_id())
                .and_then(|each| text(&each.departure.as_ref()?.cause)),
        },
        ec2_instance_id: Some(instance.id.ec2_id(&instance.attributes)),
        capacity_provider_name: instance
            .group()
            .and_then(|group| text(&state.provider_of(group)?.name)),
        agent_connected: Some(is_connected),
        health: Some(ecs::ContainerInstanceHealth {
            container_runtime_status: text(instance.runtime_status(is_connected)),
        }),
        running_tasks_count: number(running.len()),
        pending_tasks_count: number(pending.len()),
        registered_resources: Some(resources(&instance.registered, has_gpus)),
        remaining_resources: Some(resources(&state.remaining_resources(instance), has_gpus)),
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

/// The same as `health`, in the form that the SDKs know.
pub fn instance_health(state: &State, instance: &Instance) -> ecs::ContainerInstanceHealthStatus {
    use ecs::InstanceHealthCheckState::{Impaired, Initializing, InsufficientData, Ok};
    let runtime = &instance.runtime;
    let (status, reason) = match runtime.status {
        _ if state.connection(instance.id).is_none() => {
            (InsufficientData, text("The agent is not connected."))
        }
        HealthStatus::Healthy => (Ok, None),
        HealthStatus::Unknown => (Initializing, None),
        HealthStatus::Unhealthy => (Impaired, runtime.reason.clone()),
    };
    let detail = ecs::InstanceHealthCheckResult {
        r#type: Some(ecs::InstanceHealthCheckType::ContainerRuntime),
        status: Some(status),
        status_reason: reason,
        last_status_change: time(runtime.since),
        last_updated: time(runtime.since),
    };
    ecs::ContainerInstanceHealthStatus { overall_status: Some(status), details: Some(vec![detail]) }
}

fn resources(resources: &Resources, has_gpus: bool) -> Vec<ecs::Resource> {
    let ports = |protocol| {
        resources.ports.iter().filter(move |port| port.protocol == protocol).map(|port| port.number)
    };
    let (tcp, udp) = (ports(Protocol::Tcp), ports(Protocol::Udp));
    let mut list = ecs::Resource::list(resources.cpu, resources.memory_mib, tcp, udp);
    list.extend(has_gpus.then(|| ecs::Resource::gpus(resources.gpus.iter().cloned().collect())));
    list
}
