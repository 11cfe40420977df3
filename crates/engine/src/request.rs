//! From a container of a task to what a runtime is asked to create.

use model::task_definition::NamespaceMode;

use crate::{ContainerSpec, Network, Resource, Settings, TaskSpec};

/// Marks what one agent has made, so that several can share a runtime.
pub const AGENT_LABEL: &str = "homeport.agent";
/// Amazon's agent sets it too, so adopted containers have it.
pub const TASK_LABEL: &str = "com.amazonaws.ecs.task-arn";
/// Docker refuses less.
pub const LEAST_MEMORY_MIB: u32 = 6;
const SHARES: (u32, u32) = (2, 262_144);

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerRequest {
    /// With our labels added, its limits made final, and other containers under runtime names.
    pub container: ContainerSpec,
    pub network: Network,
    /// With `awsvpc`, the runtime name of the container whose network it joins.
    pub network_of: Option<String>,
    pub pid: Namespace,
    pub ipc: Namespace,
    pub cgroup: Option<String>,
    /// A cap, 1024 to a core.
    pub cpu_limit: Option<u32>,
    pub credentials_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Namespace {
    Own,
    /// Its own, which others will join.
    Shareable,
    Host,
    /// That of the container with this runtime name.
    Of(String),
    /// Its own, with no shared memory.
    None,
}

pub(crate) fn request(
    settings: &Settings,
    task: &TaskSpec,
    spec: &ContainerSpec,
) -> ContainerRequest {
    let mut container = spec.clone();
    let ours = [
        ("com.amazonaws.ecs.cluster", &settings.cluster),
        ("com.amazonaws.ecs.container-name", &spec.name),
        ("com.amazonaws.ecs.task-definition-family", &task.family),
        ("com.amazonaws.ecs.task-definition-version", &task.revision),
        (TASK_LABEL, &task.arn),
        (AGENT_LABEL, &settings.agent_id),
    ];
    let labels = container.config.labels.get_or_insert_default();
    labels.extend(ours.map(|(name, value)| (name.to_owned(), value.clone())));

    // The task's limits are repeated on the container, where language runtimes look for them.
    container.memory_mib = spec.memory_mib.or(task.memory_mib).map(|mib| mib.max(LEAST_MEMORY_MIB));
    let host = &mut container.host_config;
    for bytes in [&mut host.memory_reservation, &mut host.memory_swap] {
        *bytes = bytes.filter(|bytes| *bytes > 0).map(|b| b.max(i64::from(LEAST_MEMORY_MIB) << 20));
    }
    container.cpu_shares = spec.cpu_shares.clamp(SHARES.0, SHARES.1);

    let network = if spec.is_holder { Network::None } else { task.network };
    if network != Network::Bridge {
        container.ports.clear();
    }
    let others = container.links.iter_mut().map(|link| &mut link.container);
    for other in others.chain(container.volumes_from.iter_mut().map(|from| &mut from.container)) {
        if let Some(position) = task.position(other) {
            other.clone_from(&task.containers[position].runtime_name);
        }
    }
    let cgroup = task.resources.iter().find_map(|resource| match resource {
        Resource::Cgroup(cgroup) => Some(cgroup.name.clone()),
        Resource::Volume(_) | Resource::Secrets(_) | Resource::Interface(_) => None,
    });
    let (pid, ipc) = (namespace(task, spec, task.pid_mode), namespace(task, spec, task.ipc_mode));
    ContainerRequest {
        container,
        network,
        network_of: task.interface().filter(|_| !spec.is_holder).map(|it| it.holder.clone()),
        pid,
        ipc,
        cgroup,
        cpu_limit: task.cpu,
        credentials_id: task.credentials_id.clone(),
    }
}

fn namespace(task: &TaskSpec, spec: &ContainerSpec, mode: Option<NamespaceMode>) -> Namespace {
    let holder = task.containers.iter().find(|each| each.is_holder);
    match (mode, holder) {
        (Some(NamespaceMode::Task), _) if spec.is_holder => Namespace::Shareable,
        _ if spec.is_holder => Namespace::Own,
        (Some(NamespaceMode::Task), Some(holder)) => Namespace::Of(holder.runtime_name.clone()),
        (Some(NamespaceMode::Host), _) => Namespace::Host,
        (Some(NamespaceMode::None), _) => Namespace::None,
        _ => Namespace::Own,
    }
}
