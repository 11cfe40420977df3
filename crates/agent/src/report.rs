//! From the engine's report to its message.

use aws::{EpochSeconds, acs, ecs};
use engine::MessageId;
use model::{ContainerReport, TaskReport, Timestamp};

pub fn encode(message: MessageId, arn: String, report: TaskReport) -> acs::ToServer {
    let time = |at: Option<Timestamp>| at.map(|at| EpochSeconds::from_millis(at.0));
    let health = report.containers.iter().filter_map(|each| {
        Some((each.name.clone(), ecs::HealthStatus::parse(each.health?.as_str())?))
    });
    let health = health.collect();
    let change = ecs::SubmitTaskStateChangeRequest {
        task: Some(arn),
        status: Some(report.status.to_string()),
        reason: report.reason,
        containers: Some(report.containers.into_iter().map(container).collect()),
        pull_started_at: time(report.pull_started_at),
        pull_stopped_at: time(report.pull_stopped_at),
        execution_stopped_at: time(report.execution_stopped_at),
        ..Default::default()
    };
    acs::ToServer::HomeportReport {
        message_id: message.to_string(),
        change: Box::new(change),
        started_at: time(report.started_at),
        health,
    }
}

fn container(report: ContainerReport) -> ecs::ContainerStateChange {
    let bindings = report.network_bindings.iter().map(|each| {
        let ports = (each.container_port, each.host_port);
        ecs::NetworkBinding::new(&each.bind_ip, ports, each.count, each.protocol.as_str())
    });
    ecs::ContainerStateChange {
        network_bindings: Some(bindings.collect()),
        container_name: Some(report.name),
        status: Some(report.status.to_string()),
        runtime_id: report.runtime_id,
        image_digest: report.image_digest,
        exit_code: report.exit_code,
        reason: report.reason,
    }
}
