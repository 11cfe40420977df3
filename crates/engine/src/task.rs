//! What is known of a task. All of it is stored, and nothing else is.

use std::sync::Arc;

use model::{ContainerReport, NetworkBinding, Status, TaskId, TaskReport, Timestamp, named_enum};
use serde::{Deserialize, Serialize};

use crate::{ContainerSpec, Network, TaskSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub(crate) spec: Arc<TaskSpec>,
    /// In the order of `spec.containers`.
    pub(crate) containers: Vec<Container>,
    /// Set when the desired status becomes STOPPED.
    pub(crate) stop: Option<Stop>,
    pub(crate) pull_started_at: Option<Timestamp>,
    pub(crate) pull_stopped_at: Option<Timestamp>,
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
pub(crate) struct Container {
    pub phase: Phase,
    pub runtime_id: Option<String>,
    pub image_digest: Option<String>,
    pub bindings: Vec<NetworkBinding>,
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
    pub fn fail(&mut self, reason: String) {
        self.phase = Phase::Stopped;
        self.reason = Some(reason);
    }

    fn has_run(&self) -> bool {
        self.phase == Phase::Running || self.exit_code.is_some()
    }
}

impl Task {
    pub(crate) fn new(spec: TaskSpec) -> Self {
        Self {
            containers: vec![Container::default(); spec.containers.len()],
            spec: Arc::new(spec),
            stop: None,
            pull_started_at: None,
            pull_stopped_at: None,
            started_at: None,
            stop_acknowledged_at: None,
        }
    }

    pub fn id(&self) -> TaskId {
        self.spec.id
    }

    pub fn arn(&self) -> &str {
        &self.spec.arn
    }

    /// The one way to a desired status of STOPPED, whoever asks. The first cause stands.
    pub(crate) fn request_stop(&mut self, now: Timestamp, reason: Option<String>) {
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
        if self.essentials().any(|container| container.phase >= Phase::Stopped) {
            self.request_stop(now, None);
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

    /// `waiting` says what the container at a position is waiting for.
    pub(crate) fn report(&self, waiting: impl Fn(usize) -> Option<String>) -> TaskReport {
        let containers = self.each().enumerate().map(|(position, (spec, container))| {
            let status = match container.phase {
                Phase::Pending | Phase::Pulled | Phase::Created => Status::Pending,
                Phase::Running => Status::Running,
                Phase::Stopped | Phase::Removed => Status::Stopped,
            };
            // The steps before RUNNING are not worth a commit each on the server.
            let begun = status != Status::Pending;
            ContainerReport {
                name: spec.name.clone(),
                status,
                runtime_id: container.runtime_id.clone().filter(|_| begun),
                image_digest: container.image_digest.clone().filter(|_| begun),
                exit_code: container.exit_code,
                reason: if begun { container.reason.clone() } else { waiting(position) },
                network_bindings: self.bindings(spec, container),
            }
        });
        TaskReport {
            task: self.id(),
            status: self.status(),
            reason: self.stop.as_ref().and_then(|stop| stop.reason.clone()),
            containers: containers.collect(),
            pull_started_at: self.pull_started_at,
            pull_stopped_at: self.pull_stopped_at,
            started_at: self.started_at,
            execution_stopped_at: self.essentials().filter_map(|c| c.exited_at).min(),
        }
    }

    /// The runtime knows nothing of the ports of a container on the host's network.
    fn bindings(&self, spec: &ContainerSpec, container: &Container) -> Vec<NetworkBinding> {
        if self.spec.network != Network::Host || !container.has_run() {
            return container.bindings.clone();
        }
        let bindings = spec.ports.iter().map(|port| NetworkBinding {
            bind_ip: "0.0.0.0".to_owned(),
            container_port: port.container,
            host_port: port.container,
            protocol: port.protocol,
        });
        bindings.collect()
    }

    fn each(&self) -> impl Iterator<Item = (&ContainerSpec, &Container)> {
        self.spec.containers.iter().zip(&self.containers)
    }

    fn essentials(&self) -> impl Iterator<Item = &Container> {
        self.each().filter(|(spec, _)| spec.essential).map(|(_, container)| container)
    }
}
