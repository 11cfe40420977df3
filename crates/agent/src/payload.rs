//! From a task in a payload to what the engine is told.

use aws::acs;
use engine::{ContainerSpec, Input, Network, PortSpec, TaskSpec};
use model::{Arn, Protocol, TaskId, is_valid_name};
use serde_json::Value;

/// `None` if the task does not even have an ARN under which to refuse it.
pub fn decode(task: Value) -> Option<Input> {
    let arn = task["arn"].as_str()?.to_owned();
    let id = task_id(&arn)?;
    let is_stop = task["desiredStatus"] == "STOPPED";
    let decoded = serde_json::from_value(task).map_err(|error| error.to_string());
    Some(match decoded.and_then(|task| task_spec(id, task)) {
        spec if is_stop => Input::Stop(spec.unwrap_or_else(|_| TaskSpec::empty(id, arn))),
        Ok(spec) => Input::Run(spec),
        Err(cause) => Input::Refuse { task: id, arn, reason: format!("InvalidTaskError: {cause}") },
    })
}

pub fn task_id(arn: &str) -> Option<TaskId> {
    Arn::parse(arn)?.name.parse().ok()
}

fn task_spec(id: TaskId, task: acs::Task) -> Result<TaskSpec, String> {
    // These become container names, and so part of URLs.
    let names = task.containers.iter().map(|container| &container.name);
    if let Some(name) = names.chain([&task.family, &task.version]).find(|name| !is_valid_name(name))
    {
        return Err(format!("{name:?} is not a valid name"));
    }
    if !task.containers.iter().any(|container| container.essential) {
        return Err("it has no essential container".to_owned());
    }
    let mode = task.network_mode.as_deref().unwrap_or("bridge");
    Ok(TaskSpec {
        id,
        network: Network::parse(mode)
            .ok_or_else(|| format!("networkMode {mode} is not supported"))?,
        arn: task.arn,
        family: task.family,
        revision: task.version,
        cpu: task.cpu.map(cpu_units).filter(|units| *units > 0),
        memory_mib: task.memory.filter(|mib| *mib > 0),
        containers: task.containers.into_iter().map(container_spec).collect(),
    })
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn cpu_units(vcpus: f64) -> u32 {
    (vcpus * 1024.0).round() as u32
}

fn container_spec(container: acs::Container) -> ContainerSpec {
    let acs::DockerConfig { config, host_config } = container.docker_config;
    let ports = container.port_mappings.iter().map(|mapping| PortSpec {
        container: mapping.container_port,
        host: Some(mapping.host_port).filter(|port| *port != 0),
        protocol: mapping.protocol.and_then(|p| Protocol::parse(p.as_str())).unwrap_or_default(),
    });
    ContainerSpec {
        name: container.name,
        image: container.image,
        essential: container.essential,
        entry_point: container.entry_point,
        command: container.command,
        environment: container.environment,
        labels: config.labels.unwrap_or_default(),
        user: config.user,
        working_directory: config.working_dir,
        cpu_shares: container.cpu,
        memory_mib: container.memory.filter(|mib| *mib > 0),
        memory_reservation_mib: host_config
            .memory_reservation
            .and_then(|b| (b >> 20).try_into().ok()),
        ports: ports.collect(),
        stop_timeout_seconds: container.stop_timeout,
    }
}

#[test]
fn a_setting_that_this_agent_does_not_know_refuses_the_task() {
    let task = |host_config: &str| {
        decode(serde_json::json!({
            "arn": format!("arn:aws:ecs:r:123456789012:task/c/{}", TaskId(7)),
            "family": "web", "version": "1", "desiredStatus": "RUNNING", "cpu": 0.25,
            "containers": [{
                "name": "app", "image": "app", "essential": true,
                "dockerConfig": {"hostConfig": host_config},
            }],
        }))
    };
    assert!(matches!(task("{}"), Some(Input::Run(spec)) if spec.cpu == Some(256)));
    let refused = task(r#"{"FutureGuard": true}"#);
    assert!(
        matches!(refused, Some(Input::Refuse { reason, .. }) if reason.contains("FutureGuard"))
    );
}
