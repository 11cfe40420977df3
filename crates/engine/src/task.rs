//! What is known of a task. All of it is stored, and nothing else is.

use std::net::IpAddr;
use std::sync::Arc;

use model::{HealthStatus, NetworkBinding, Status, TaskId, Timestamp, named_enum};
use serde::{Deserialize, Serialize};

use crate::{ContainerSpec, TaskSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub spec: Arc<TaskSpec>,
    /// In the order of `spec.containers`.
    pub containers: Vec<Container>,
    /// Set when the desired status becomes STOPPED.
    pub(crate) stop: Option<Stop>,
    /// Of the machine's run in which its containers were made.
    pub(crate) boot_id: String,
    pub(crate) accepted_at: Timestamp,
    pub pull_started_at: Option<Timestamp>,
    pub pull_stopped_at: Option<Timestamp>,
    pub(crate) started_at: Option<Timestamp>,
    /// When the server acknowledged that it has stopped. Clean-up counts from then.
    pub(crate) stop_acknowledged_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stop {
    pub at: Timestamp,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Container {
    pub phase: Phase,
    pub runtime_id: Option<String>,
    pub image_digest: Option<String>,
    pub bindings: Vec<NetworkBinding>,
    pub address: Option<IpAddr>,
    /// Its first start and its latest, by the runtime's clock.
    pub first_started_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub restarts: u32,
    /// It has exited, and its restart policy applies. Its phase stays RUNNING.
    pub awaits_restart: bool,
    /// By the runtime's check and by our probe.
    pub checked: HealthStatus,
    pub probed: HealthStatus,
    /// What the latest of either that failed said.
    pub failed_check: Option<String>,
    /// When it was first told to stop, so that a restart of ours gives it no more time.
    pub signalled_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub exited_at: Option<Timestamp>,
    pub reason: Option<String>,
}

named_enum! {
    /// A container only moves forwards through these.
    #[derive(Default)]
    Phase {
        #[default]
        Pending = "PENDING",
        /// Its image is here. The container may be too, if we were killed while creating it.
        Pulled = "PULLED",
        /// Stored before it is started, so that one which then vanishes is not run again.
        Created = "CREATED",
        Running = "RUNNING",
        Stopped = "STOPPED",
        Removed = "REMOVED",
    }
}

impl Container {
    pub(crate) fn fail(&mut self, reason: String) {
        self.phase = Phase::Stopped;
        self.reason = Some(reason);
    }

    pub(crate) fn has_run(&self) -> bool {
        self.phase == Phase::Running || self.started_at.is_some() || self.exit_code.is_some()
    }

    /// `None` if nothing checks it. With a check and a probe, both must pass.
    pub fn health(&self, spec: &ContainerSpec) -> Option<HealthStatus> {
        let checked = spec.config.healthcheck.as_ref().map(|_| self.checked);
        checked.max(spec.probe.as_ref().map(|_| self.probed))
    }
}

impl Task {
    pub fn new(spec: TaskSpec, boot_id: &str, now: Timestamp) -> Self {
        Self {
            containers: vec![Container::default(); spec.containers.len()],
            spec: Arc::new(spec),
            stop: None,
            boot_id: boot_id.to_owned(),
            accepted_at: now,
            pull_started_at: None,
            pull_stopped_at: None,
            started_at: None,
            stop_acknowledged_at: None,
        }
    }

    pub fn id(&self) -> TaskId {
        self.spec.id
    }

    /// What to keep once its containers are removed, unless the server knows that it has stopped.
    /// Otherwise the server would send it again, and it would run twice.
    pub fn farewell(&self, reason: &str, now: Timestamp) -> Option<Self> {
        let mut rest = Self::new(TaskSpec::empty(self.id(), self.spec.arn.clone()), "", now);
        rest.request_stop(now, Some(reason.to_owned()));
        self.stop_acknowledged_at.is_none().then_some(rest)
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// The one way to a desired status of STOPPED, whoever asks. The first cause stands.
    pub fn request_stop(&mut self, now: Timestamp, reason: Option<String>) {
        self.stop.get_or_insert(Stop { at: now, reason });
    }

    /// Draws the conclusions for the task from what its containers have done.
    pub(crate) fn follow_containers(&mut self, now: Timestamp) {
        let is_up = |(spec, container): (&ContainerSpec, &Container)| {
            container.has_run() || (!spec.essential && container.phase >= Phase::Stopped)
        };
        if self.stop.is_none() && self.each().all(is_up) {
            self.started_at.get_or_insert(now);
        }
        let ended = self.each().find(|(spec, each)| spec.essential && each.phase >= Phase::Stopped);
        // The server sees for itself why any other container ended.
        let reason = ended.map(|(spec, container)| {
            let cause = container.reason.as_deref().unwrap_or("it exited");
            spec.is_holder.then(|| format!("The task's shared namespaces were lost: {cause}"))
        });
        if let Some(reason) = reason {
            self.request_stop(now, reason);
        }
    }

    pub fn status(&self) -> Status {
        if self.stop.is_some() && self.containers.iter().all(|c| c.phase >= Phase::Stopped) {
            Status::Stopped
        } else if self.started_at.is_some() {
            Status::Running
        } else {
            Status::Pending
        }
    }

    pub fn each(&self) -> impl Iterator<Item = (&ContainerSpec, &Container)> {
        self.spec.containers.iter().zip(&self.containers)
    }
}
