use aws::ecs;
use control::State;
use control::tasks::{Container, Task};
use model::network::{interface_id, mac_address};
use model::{HealthStatus, LaunchType, Status};

use super::{tags, text, time};
use crate::api::ecs::names::Names;
use crate::api::ecs::networking::show_version;
use crate::api::ecs::parameters::convert;
use crate::api::errors::Result;

const ARCHITECTURE: &str = "ecs.cpu-architecture";
const UNREACHABLE: &str =
    "The task is unreachable: its host is lost, and it may or may not be running.";
const NO_AGENT: &str = "Waiting for the container instance's agent to connect.";

pub fn task(names: &Names<'_>, state: &State, task: &Task, with_tags: bool) -> Result<ecs::Task> {
    let host = state.host_of_task(task);
    let architecture = host.and_then(|host| host.attributes.get(ARCHITECTURE)?.as_deref());
    let architecture = architecture.map(|value| ecs::Attribute::new(ARCHITECTURE, Some(value)));
    let is_cut_off = task.is_live() && task.instance.and_then(|id| state.connection(id)).is_none();
    let waits_for =
        task.queued.as_ref().and_then(|each| text(&each.wait.reason)).filter(|why| !why.is_empty());
    let is_lost = state.lost_at(task).is_some();
    let containers = task.containers.iter().enumerate().map(|(position, each)| {
        let reason = match each.status {
            Status::Stopped => each.reason.clone(),
            _ if task.queued.is_some() => waits_for.clone(),
            _ if is_lost => text(UNREACHABLE),
            _ if is_cut_off && task.status != Status::Running => text(NO_AGENT),
            _ => each.reason.clone(),
        };
        ecs::Container {
            container_arn: Some(names.account.container_arn(&names.cluster, task.id, position)),
            task_arn: Some(names.task_arn(task.id)),
            reason,
            // Scripts wait for it, although here nothing is added to the container.
            managed_agents: task.allows_exec.then(|| {
                vec![ecs::ManagedAgent {
                    name: Some(ecs::ManagedAgentName::ExecuteCommandAgent),
                    last_status: text(each.status),
                    last_started_at: time(task.started_at),
                    reason: None,
                }]
            }),
            network_interfaces: Some(Vec::from_iter(task.interface().map(|own| {
                ecs::NetworkInterface {
                    attachment_id: Some(model::uuid(task.id.0)),
                    private_ipv4_address: text(own.address),
                    ipv6_address: None,
                }
            }))),
            ..container(each)
        }
    });
    let stop = task.stop.as_ref();
    Ok(ecs::Task {
        task_arn: Some(names.task_arn(task.id)),
        cluster_arn: Some(names.cluster_arn()),
        container_instance_arn: task
            .instance
            .filter(|_| task.launch_type != LaunchType::Fargate)
            .map(|id| names.instance_arn(id)),
        capacity_provider_name: task.provider.as_ref().and_then(text),
        task_definition_arn: Some(names.account.definition_arn(&task.definition)),
        last_status: text(match task.status {
            _ if task.queued.is_some() => "PROVISIONING",
            _ if task.is_draining() => "DEACTIVATING",
            status => status.as_str(),
        }),
        desired_status: text(task.desired()),
        health_status: health(task.health().filter(|_| !is_lost)),
        connectivity: task.instance.map(|_| match is_cut_off {
            true => ecs::Connectivity::Disconnected,
            false => ecs::Connectivity::Connected,
        }),
        connectivity_at: time(task.placed_at).filter(|_| !is_cut_off),
        containers: Some(containers.collect()),
        cpu: text(task.resources.cpu),
        memory: text(task.resources.memory_mib),
        overrides: Some(overrides(task)?),
        group: text(&task.group),
        started_by: task.started_by.as_ref().and_then(text),
        launch_type: ecs::LaunchType::parse(task.launch_type.as_str()),
        enable_execute_command: Some(task.allows_exec),
        availability_zone: host
            .and_then(|host| host.attributes.get(model::attributes::ZONE).cloned()?),
        attachments: Some(Vec::from_iter(attachment(task))),
        platform_version: task
            .network
            .as_ref()
            .and_then(|it| show_version(task.launch_type, &it.settings)),
        attributes: Some(architecture.into_iter().collect()),
        stop_code: stop.and_then(|stop| ecs::TaskStopCode::parse(stop.code.as_str())),
        stopped_reason: stop.map(|stop| stop.reason.clone()),
        created_at: time(task.created_at),
        pull_started_at: time(task.pull_started_at),
        pull_stopped_at: time(task.pull_stopped_at),
        started_at: time(task.started_at),
        stopping_at: time(stop.map(|stop| stop.at)),
        execution_stopped_at: time(task.execution_stopped_at),
        stopped_at: time(task.stopped_at),
        tags: tags(&task.tags, with_tags),
        version: Some(task.version),
        ..Default::default()
    })
}

fn attachment(task: &Task) -> Option<ecs::Attachment> {
    let own = task.interface()?;
    let details = [
        ("subnetId", own.subnet.to_string()),
        ("networkInterfaceId", interface_id(task.id)),
        ("macAddress", mac_address(own.address)),
        ("privateIPv4Address", own.address.to_string()),
    ];
    let status = match task.status {
        Status::Pending => "PRECREATED",
        Status::Running | Status::Stopping => "ATTACHED",
        Status::Stopped => "DELETED",
    };
    Some(ecs::Attachment {
        id: Some(model::uuid(task.id.0)),
        r#type: text("ElasticNetworkInterface"),
        status: text(status),
        details: Some(
            details
                .map(|(name, value)| ecs::KeyValuePair { name: text(name), value: Some(value) })
                .into(),
        ),
    })
}

fn container(container: &Container) -> ecs::Container {
    let bindings = container.network_bindings.iter().map(|each| {
        let ports = (each.container_port, each.host_port);
        ecs::NetworkBinding::new(&each.bind_ip, ports, each.count, each.protocol.as_str())
    });
    ecs::Container {
        name: text(&container.name),
        image: text(&container.image),
        image_digest: container.image_digest.clone(),
        runtime_id: container.runtime_id.clone(),
        last_status: text(container.status),
        exit_code: container.exit_code,
        health_status: health(container.health),
        gpu_ids: Some(container.gpus.clone()).filter(|gpus| !gpus.is_empty()),
        cpu: text(container.cpu),
        memory: container.memory.and_then(text),
        memory_reservation: container.memory_reservation.and_then(text),
        network_bindings: Some(bindings.collect()),

        ..Default::default()
    }
}

fn health(health: Option<HealthStatus>) -> Option<ecs::HealthStatus> {
    ecs::HealthStatus::parse(health.unwrap_or_default().as_str())
}

/// ECS lists every container here, overridden or not.
fn overrides(task: &Task) -> Result<ecs::TaskOverride> {
    let sent = task.overrides.as_ref().map(convert::<ecs::TaskOverride>).transpose()?;
    let mut overrides = sent.unwrap_or_default();
    overrides.inference_accelerator_overrides.get_or_insert_default();
    let listed = overrides.container_overrides.get_or_insert_default();
    for name in task.containers.iter().map(|container| text(&container.name)) {
        if listed.iter().all(|each| each.name != name) {
            listed.push(ecs::ContainerOverride { name, ..Default::default() });
        }
    }
    Ok(overrides)
}
