//! Tasks: what each was asked to be, and what its agent last said.

mod launch;
mod report;
mod run;
mod support;
mod timeline;

use std::ops::Bound;
use std::sync::Arc;

use model::{
    DefinitionId, DesiredStatus, HealthStatus, InstanceId, LaunchType, Name, NetworkBinding,
    Resources, Status, StopCode, Tags, TaskId, TaskOverride, Timestamp,
};

pub(crate) use launch::Template;
pub use launch::{Launch, PropagateTags, Tagging};
pub use report::{report, report_health};
pub use run::{ClientToken, Idempotency, Launched, TokenKey, explain, run, start};
pub(crate) use run::{expire_token, release_token};
pub(crate) use support::{check_launchable, unsupported_settings};
pub use timeline::{Milestone, Moment};

use crate::clusters::ClusterId;
use crate::services::{DeploymentId, ServiceId};
use crate::{Error, Result, State, Tx};

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub cluster: ClusterId,
    pub instance: InstanceId,
    pub definition: DefinitionId,
    pub overrides: Option<Arc<TaskOverride>>,
    pub owner: Option<Owner>,
    pub group: Name,
    pub started_by: Option<Name>,
    pub launch_type: LaunchType,
    pub client_token: Option<String>,
    pub tags: Tags,
    /// Charged to the instance until the task has stopped.
    pub resources: Resources,
    pub containers: Vec<Container>,
    pub status: Status,
    /// Set once, when the desired status becomes STOPPED.
    pub stop: Option<Stop>,
    pub created_at: Timestamp,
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

    pub fn is_live(&self) -> bool {
        self.status != Status::Stopped
    }

    pub fn is_of(&self, deployment: DeploymentId) -> bool {
        self.owner.is_some_and(|owner| owner.deployment == deployment)
    }

    /// When it ends, if it is in force.
    pub fn protection(&self, now: Timestamp) -> Option<Timestamp> {
        self.protected_until.filter(|until| *until > now && self.stop.is_none())
    }

    /// Over its essential containers. `None` if none of those has a check.
    pub fn health(&self) -> Option<HealthStatus> {
        self.containers.iter().filter(|each| each.essential).filter_map(|each| each.health).max()
    }

    /// The one way to a desired status of STOPPED. The first reason stands.
    fn request_stop(&mut self, code: StopCode, reason: &str, now: Timestamp) {
        self.stop.get_or_insert_with(|| Stop { code, reason: reason.to_owned(), at: now });
        self.status = self.status.max(Status::Stopping);
    }

    fn finish(&mut self, now: Timestamp) {
        self.status = Status::Stopped;
        self.stopped_at.get_or_insert(now);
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
    match task.health().filter(|_| task.status == Status::Running) {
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

    pub fn live_tasks_on(&self, instance: InstanceId) -> impl Iterator<Item = &Task> {
        let range = (instance, TaskId::MIN)..=(instance, TaskId::MAX);
        self.look_up(self.indexes.live_tasks_by_instance.range(range).map(|(_, id)| id))
    }

    pub fn live_tasks_of(&self, service: ServiceId) -> impl Iterator<Item = &Task> {
        let range = (service, TaskId::MIN)..=(service, TaskId::MAX);
        self.look_up(self.indexes.live_tasks_by_service.range(range).map(|(_, id)| id))
    }

    fn look_up<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a TaskId>,
    ) -> impl Iterator<Item = &'a Task> {
        ids.filter_map(|id| self.tasks.get(id).map(Arc::as_ref))
    }
}
