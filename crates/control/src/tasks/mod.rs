//! Tasks: what each was asked to be, and what its agent last said.

mod adoption;
mod launch;
mod launcher;
mod report;
mod run;
mod support;
mod timeline;

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use model::automation::Trigger;
use model::network::{Interface, TaskNetwork};
use model::placement::Placement;
use model::{
    DefinitionId, DesiredStatus, HealthStatus, InstanceId, LaunchType, Name, NetworkBinding,
    Resources, Status, StopCode, Tags, TaskId, TaskOverride, Timestamp,
};

pub use adoption::{Adoption, adopt};
pub(crate) use launch::Template;
pub use launch::{Launch, PropagateTags, Tagging};
pub(crate) use launcher::Launcher;
pub use report::{report, report_health};
pub(crate) use run::check_run;
pub use run::{ClientToken, Idempotency, Launched, TokenKey, explain, explain_draft, run, start};
pub(crate) use run::{expire_token, release_token};
pub use support::check_placeable;
pub(crate) use support::{check_launchable, unsupported_settings};
pub use timeline::{Milestone, Moment};

use crate::clusters::ClusterId;
use crate::services::{DeploymentId, ServiceId};
use crate::{Error, Result, State, Tx, network, services};

/// An agent's own default may differ, and we are not told of it.
const USUAL_STOP_TIMEOUT_SECONDS: u64 = 30;
const TIME_TO_REPORT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub cluster: ClusterId,
    /// `None` while it is queued, and for good if it was stopped there.
    pub instance: Option<InstanceId>,
    pub provider: Option<Name>,
    /// ECS calls such a task PROVISIONING. In all else it is PENDING.
    pub queued: Option<Box<Queued>>,
    pub definition: DefinitionId,
    pub overrides: Option<Arc<TaskOverride>>,
    pub owner: Option<Owner>,
    pub group: Name,
    pub started_by: Option<Name>,
    pub launch_type: LaunchType,
    pub client_token: Option<String>,
    pub tags: Tags,
    pub allows_exec: bool,
    pub network: Option<Box<TaskNetwork>>,
    /// The cluster of its host, if that is not its own.
    pub pool: Option<ClusterId>,
    pub trigger: Option<Arc<Trigger>>,
    /// Charged to the instance until the task has stopped.
    pub resources: Resources,
    pub containers: Vec<Container>,
    pub status: Status,
    /// Set once, when the desired status becomes STOPPED.
    pub stop: Option<Stop>,
    pub created_at: Timestamp,
    pub placed_at: Option<Timestamp>,
    pub pull_started_at: Option<Timestamp>,
    pub pull_stopped_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    /// The first time of each.
    pub healthy_at: Option<Timestamp>,
    pub unhealthy_at: Option<Timestamp>,
    pub execution_stopped_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
    /// Whether its failed health check has been counted against its deployment.
    pub has_failed: bool,
    pub protected_until: Option<Timestamp>,
    pub version: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queued {
    /// As RunTask gave it. A service's task goes by what the service has now.
    pub placement: Placement,
    pub wait: Wait,
    /// The providers that it has fallen back from.
    pub tried: Vec<Name>,
    /// When it may try those again.
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    /// Empty until its provider has looked at it.
    pub reason: Name,
    /// Whether no host is coming for it.
    pub is_stuck: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub service: ServiceId,
    pub deployment: DeploymentId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub code: StopCode,
    pub reason: String,
    pub at: Timestamp,
}

/// It repeats a little of the definition, which may be deleted while the task is still visible.
#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: Name,
    pub image: Name,
    pub essential: bool,
    pub cpu: i32,
    pub memory: Option<i32>,
    pub memory_reservation: Option<i32>,
    pub gpus: Vec<String>,
    pub status: Status,
    /// `None` if nothing checks it.
    pub health: Option<HealthStatus>,
    pub runtime_id: Option<String>,
    /// Set from the start if its deployment has pinned the image, and never changed.
    pub image_digest: Option<String>,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub network_bindings: Vec<NetworkBinding>,
}

impl Task {
    pub fn desired(&self) -> DesiredStatus {
        if self.stop.is_some() { DesiredStatus::Stopped } else { DesiredStatus::Running }
    }

    /// What its agent is told.
    pub fn ordered(&self) -> DesiredStatus {
        if self.is_draining() { DesiredStatus::Running } else { self.desired() }
    }

    pub fn is_draining(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.is_draining)
    }

    pub fn interface(&self) -> Option<&Interface> {
        self.network.as_ref()?.interface.as_ref()
    }

    pub fn host_cluster(&self) -> ClusterId {
        self.pool.unwrap_or(self.cluster)
    }

    pub fn is_live(&self) -> bool {
        self.status != Status::Stopped
    }

    pub fn is_of(&self, deployment: DeploymentId) -> bool {
        self.owner.is_some_and(|owner| owner.deployment == deployment)
    }

    pub fn is_stuck(&self) -> bool {
        self.queued.as_ref().is_some_and(|queued| queued.wait.is_stuck)
    }

    /// Whether just the same hosts would do for both. Most overrides make no difference.
    pub(crate) fn asks_the_same_as(&self, other: &Self) -> bool {
        fn asked(task: &Task) -> impl PartialEq {
            let overrides = task.overrides.iter().flat_map(|each| &each.container_overrides);
            (
                (task.cluster, task.owner, &task.definition, &task.group, &task.resources),
                task.queued.as_ref().map(|queued| &queued.placement),
                task.containers.iter().map(|container| container.gpus.len()).sum::<usize>(),
                task.tags.time_limit().is_some(),
                task.network.as_ref().map(|network| &network.settings),
                task.overrides.as_ref().is_some_and(|each| each.task_role_arn.is_some()),
                overrides.flatten().any(|each| each.environment_files.is_some()),
            )
        }
        asked(self) == asked(other)
    }

    pub(crate) fn assign<'a>(
        &mut self,
        host: InstanceId,
        free_gpus: impl Iterator<Item = &'a String>,
    ) {
        (self.instance, self.queued) = (Some(host), None);
        let slots = self.containers.iter_mut().flat_map(|container| &mut container.gpus);
        for (slot, gpu) in slots.zip(free_gpus) {
            slot.clone_from(gpu);
            self.resources.gpus.insert(gpu.clone());
        }
    }

    /// When it ends, if it is in force.
    pub fn protection(&self, now: Timestamp) -> Option<Timestamp> {
        self.protected_until.filter(|until| *until > now && self.stop.is_none())
    }

    /// Over its essential containers. `None` if none of those has a check.
    pub fn health(&self) -> Option<HealthStatus> {
        self.containers.iter().filter(|each| each.essential).filter_map(|each| each.health).max()
    }

    /// As `health`, and by its load balancers too. Services go by this.
    pub fn overall_health(&self) -> Option<HealthStatus> {
        self.health().max(self.target_health())
    }

    pub(crate) fn target_health(&self) -> Option<HealthStatus> {
        self.network.as_ref()?.targets.iter().copied().max()
    }

    /// Gives it what it needs on the host that it has been assigned, or ends it.
    fn settle_in(&mut self, tx: &mut Tx<'_>) {
        let home = self.instance.and_then(|id| tx.instances.get(&id)).map(|host| host.cluster);
        self.pool = home.filter(|cluster| *cluster != self.cluster);
        if let Err(reason) = network::attach(tx, self) {
            self.request_stop(StopCode::TaskFailedToStart, &reason, tx.now);
            self.finish(tx.now);
            services::note_exit(tx, self, Duration::ZERO);
        }
    }

    /// The one way to a desired status of STOPPED. The first reason stands.
    fn request_stop(&mut self, code: StopCode, reason: &str, now: Timestamp) {
        let has_ended =
            matches!(code, StopCode::EssentialContainerExited | StopCode::TaskFailedToStart);
        if let Some(network) = self.network.as_mut().filter(|_| self.status == Status::Running) {
            network.is_draining =
                (!network.targets.is_empty() || network.settings.gives_names()) && !has_ended;
        }
        self.stop.get_or_insert_with(|| Stop { code, reason: reason.to_owned(), at: now });
        self.status = self.status.max(Status::Stopping);
        // No agent has heard of it.
        if self.queued.take().is_some() {
            self.finish(now);
        }
    }

    fn finish(&mut self, now: Timestamp) {
        self.status = Status::Stopped;
        self.stopped_at.get_or_insert(now);
        self.network.iter_mut().for_each(|network| network.is_draining = false);
        for container in self.containers.iter_mut().filter(|c| c.status != Status::Stopped) {
            container.status = Status::Stopped;
            container.reason = None;
        }
    }
}

/// StopTask.
pub fn stop(tx: &mut Tx<'_>, cluster: &str, id: TaskId, reason: Option<&str>) -> Result<()> {
    existing(tx, tx.active_cluster(cluster)?.id, id)?;
    request_stop(tx, id, StopCode::UserInitiated, reason.unwrap_or("Task stopped by user"));
    Ok(())
}

pub(crate) fn request_stop(tx: &mut Tx<'_>, id: TaskId, code: StopCode, reason: &str) {
    edit(tx, id, |task, now| task.request_stop(code, reason, now));
}

/// Gives a queued task its host.
pub(crate) fn dequeue(tx: &mut Tx<'_>, id: TaskId, host: InstanceId, provider: &Name) {
    let Some(task) = tx.tasks.get(&id) else { return };
    let free_gpus: Vec<_> = tx.fleets.free_gpus(task.cluster, host).cloned().collect();
    // Its deployment may have pinned images meanwhile.
    let deployment = task.owner.and_then(|o| tx.services.get(&o.service)?.deployment(o.deployment));
    let digests = deployment.map(|each| each.digests.clone()).unwrap_or_default();
    let mut placed =
        Task { provider: Some(provider.clone()), placed_at: Some(tx.now), ..Task::clone(task) };
    placed.assign(host, free_gpus.iter());
    placed.containers.iter_mut().for_each(|c| c.image_digest = digests.get(&c.name).cloned());
    placed.settle_in(tx);
    edit(tx, id, |task, _| *task = placed);
}

/// How long the slowest of these may take to stop, if its containers go one after another.
pub(crate) fn time_to_stop<'a>(state: &State, tasks: impl Iterator<Item = &'a Task>) -> Duration {
    let seconds = tasks.filter_map(|task| state.definition(&task.definition)).map(|definition| {
        let timeouts = definition.document.container_definitions.iter().map(|container| {
            container
                .stop_timeout
                .and_then(|s| s.try_into().ok())
                .unwrap_or(USUAL_STOP_TIMEOUT_SECONDS)
        });
        timeouts.sum()
    });
    Duration::from_secs(seconds.max().unwrap_or(0)) + TIME_TO_REPORT
}

/// Ends a task without hearing from its agent.
pub(crate) fn abandon(tx: &mut Tx<'_>, id: TaskId, code: StopCode, reason: &str) {
    edit(tx, id, |task, now| {
        task.request_stop(code, reason, now);
        task.finish(now);
    });
}

pub(crate) fn edit(tx: &mut Tx<'_>, id: TaskId, change: impl FnOnce(&mut Task, Timestamp)) {
    let Some(before) = tx.tasks.get(&id) else { return };
    let mut task = Task::clone(before);
    change(&mut task, tx.now);
    match task.overall_health().filter(|_| task.status == Status::Running) {
        Some(HealthStatus::Healthy) => task.healthy_at = task.healthy_at.or(Some(tx.now)),
        Some(HealthStatus::Unhealthy) => task.unhealthy_at = task.unhealthy_at.or(Some(tx.now)),
        Some(HealthStatus::Unknown) | None => {}
    }
    if task != **before {
        task.version += 1;
        tx.put(task);
    }
}

fn existing(state: &State, cluster: ClusterId, id: TaskId) -> Result<&Task> {
    state.task(cluster, id).ok_or_else(|| Error::invalid("The referenced task was not found."))
}

impl State {
    pub fn task(&self, cluster: ClusterId, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id).map(Arc::as_ref).filter(|task| task.cluster == cluster)
    }

    pub fn tasks_in(
        &self,
        cluster: ClusterId,
        desired: DesiredStatus,
        after: Option<TaskId>,
    ) -> impl Iterator<Item = &Task> {
        let start = after.map_or(Bound::Included(TaskId::MIN), Bound::Excluded);
        let key = |id| (cluster, desired, id);
        let range = (start.map(key), Bound::Included(key(TaskId::MAX)));
        self.look_up(self.indexes.tasks_by_cluster.range(range).map(|(_, _, id)| id))
    }

    /// The ARNs or names of its task role and its execution role.
    pub fn roles_of<'a>(&'a self, task: &'a Task) -> [Option<&'a str>; 2] {
        let document = self.definition(&task.definition).map(|definition| &*definition.document);
        model::roles(document, task.overrides.as_deref())
    }

    /// In any cluster.
    pub fn task_anywhere(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id).map(Arc::as_ref)
    }

    /// Of any cluster.
    pub fn tasks_between(&self, first: TaskId, last: TaskId) -> impl Iterator<Item = &Task> {
        self.tasks.range(first..=last).map(|(_, task)| &**task)
    }

    pub fn live_tasks_on(&self, instance: InstanceId) -> impl Iterator<Item = &Task> {
        let range = (instance, TaskId::MIN)..=(instance, TaskId::MAX);
        self.look_up(self.indexes.live_tasks_by_instance.range(range).map(|((_, id), _)| id))
    }

    /// As `live_tasks_on` with `Task::ordered`, and far quicker.
    pub fn orders_for(
        &self,
        instance: InstanceId,
    ) -> impl Iterator<Item = (TaskId, DesiredStatus)> {
        let range = (instance, TaskId::MIN)..=(instance, TaskId::MAX);
        self.indexes.live_tasks_by_instance.range(range).map(|((_, id), order)| (*id, *order))
    }

    pub fn live_tasks_of(&self, service: ServiceId) -> impl Iterator<Item = &Task> {
        let range = (service, TaskId::MIN)..=(service, TaskId::MAX);
        self.look_up(self.indexes.live_tasks_by_service.range(range).map(|(_, id)| id))
    }

    /// By a rule, a schedule or a function.
    pub fn live_tasks_started_by(&self, id: &Name) -> impl Iterator<Item = &Task> + use<'_> {
        let range = (id.clone(), TaskId::MIN)..=(id.clone(), TaskId::MAX);
        self.look_up(self.indexes.live_tasks_by_trigger.range(range).map(|(_, id)| id))
    }

    fn look_up<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a TaskId>,
    ) -> impl Iterator<Item = &'a Task> {
        ids.filter_map(|id| self.tasks.get(id).map(Arc::as_ref))
    }
}
