//! From SubmitTaskStateChange, however it came, to the core's report.

use std::collections::BTreeMap;

use aws::{EpochSeconds, ecs};
use model::{
    Arn, ContainerReport, HealthStatus, Invalid, NetworkBinding, Protocol, Status, TaskReport,
    Timestamp,
};

/// Where Amazon's agent cuts a reason. It is applied to every text, since all are stored.
const LONGEST_TEXT_BYTES: usize = 1024;

pub fn decode(
    change: ecs::SubmitTaskStateChangeRequest,
    started_at: Option<EpochSeconds>,
    health: &BTreeMap<String, ecs::HealthStatus>,
) -> Result<TaskReport, Invalid> {
    let task = change.task.unwrap_or_default();
    let time = |at: Option<EpochSeconds>| at.map(|at| Timestamp(at.millis()));
    let containers = change.containers.into_iter().flatten().map(|each| container(each, health));
    Ok(TaskReport {
        task: Arn::parse(&task).map_or(task.as_str(), |arn| arn.name).parse()?,
        status: status(change.status)?,
        reason: text(change.reason),
        containers: containers.collect::<Result<_, _>>()?,
        pull_started_at: time(change.pull_started_at),
        pull_stopped_at: time(change.pull_stopped_at),
        started_at: time(started_at),
        execution_stopped_at: time(change.execution_stopped_at),
    })
}

/// That a task cannot start.
pub fn failure(task: model::TaskId, reason: String) -> TaskReport {
    TaskReport {
        task,
        status: Status::Stopped,
        reason: Some(reason),
        containers: Vec::new(),
        pull_started_at: None,
        pull_stopped_at: None,
        started_at: None,
        execution_stopped_at: None,
    }
}

fn container(
    change: ecs::ContainerStateChange,
    health: &BTreeMap<String, ecs::HealthStatus>,
) -> Result<ContainerReport, Invalid> {
    let name = change.container_name.unwrap_or_default();
    let bindings = change.network_bindings.into_iter().flatten().map(binding);
    Ok(ContainerReport {
        health: health.get(&name).and_then(|health| HealthStatus::parse(health.as_str())),
        name,
        status: status(change.status)?,
        runtime_id: text(change.runtime_id),
        image_digest: text(change.image_digest),
        exit_code: change.exit_code,
        reason: text(change.reason),
        network_bindings: bindings.collect::<Result<_, Invalid>>()?,
    })
}

fn binding(binding: ecs::NetworkBinding) -> Result<NetworkBinding, Invalid> {
    let ports = |one: Option<i32>, range: &Option<String>| match range {
        Some(range) => model::parse_port_range(range),
        None => u16::try_from(one?).ok().map(|port| (port, port)),
    };
    let container = ports(binding.container_port, &binding.container_port_range);
    let ((container_port, last), (host_port, _)) = container
        .zip(ports(binding.host_port, &binding.host_port_range))
        .ok_or_else(|| Invalid("A network binding needs its two ports.".to_owned()))?;
    Ok(NetworkBinding {
        bind_ip: text(binding.bind_ip).unwrap_or_else(|| "0.0.0.0".to_owned()),
        container_port,
        host_port,
        count: last - container_port + 1,
        protocol: binding.protocol.and_then(|p| Protocol::parse(p.as_str())).unwrap_or_default(),
    })
}

/// Absent says nothing, as PENDING does.
fn status(status: Option<String>) -> Result<Status, Invalid> {
    let Some(text) = status else { return Ok(Status::Pending) };
    Status::parse(&text).ok_or_else(|| Invalid(format!("'{text}' is not a status.")))
}

fn text(text: Option<String>) -> Option<String> {
    let mut text = text.filter(|text| !text.is_empty())?;
    text.truncate(text.floor_char_boundary(LONGEST_TEXT_BYTES));
    Some(text)
}
