//! From a container of a task to what a runtime is asked to create.

use model::TaskId;

use crate::{ContainerSpec, Network, Settings, TaskSpec};

/// Marks the containers of one agent, so that several can share a runtime.
pub const AGENT_LABEL: &str = "homeport.agent";
/// Docker refuses less.
const LEAST_MEMORY_MIB: u32 = 6;
const SHARES: (u32, u32) = (2, 262_144);

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerRequest {
    /// With our labels added, and its limits made final.
    pub container: ContainerSpec,
    pub network: Network,
    /// A cap, 1024 to a core.
    pub cpu_limit: Option<u32>,
}

pub(crate) fn request(
    settings: &Settings,
    task: &TaskSpec,
    spec: &ContainerSpec,
) -> ContainerRequest {
    let mut container = spec.clone();
    let ours = [
        ("cluster", &settings.cluster),
        ("container-name", &spec.name),
        ("task-arn", &task.arn),
        ("task-definition-family", &task.family),
        ("task-definition-version", &task.revision),
    ];
    let labels = ours.map(|(name, value)| (format!("com.amazonaws.ecs.{name}"), value.clone()));
    container.labels.extend(labels);
    container.labels.insert(AGENT_LABEL.to_owned(), settings.agent_id.clone());

    let at_least = |mib: u32| mib.max(LEAST_MEMORY_MIB);
    container.memory_mib = spec.memory_mib.or(task.memory_mib).map(at_least);
    container.memory_reservation_mib = spec.memory_reservation_mib.map(at_least);
    container.cpu_shares = spec.cpu_shares.clamp(SHARES.0, SHARES.1);
    if task.network != Network::Bridge {
        container.ports.clear();
    }
    ContainerRequest { container, network: task.network, cpu_limit: task.cpu }
}

/// The same at every attempt, so that the runtime itself refuses to make a container twice.
pub(crate) fn container_name(task: &TaskSpec, container: &ContainerSpec) -> String {
    format!("ecs-{}-{}-{}-{}", task.family, task.revision, container.name, task.id)
}

pub fn task_of_container(name: &str) -> Option<TaskId> {
    name.rsplit_once('-')?.1.parse().ok()
}
