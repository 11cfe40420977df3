//! Services: a number of tasks to keep running, and the deployments that change which.

mod commands;
mod events;
mod scheduler;

use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use model::{DefinitionId, LaunchType, Name, Tags, Timestamp, named_enum};
use serde_json::{Map, Value};

pub use commands::{NewService, ServiceUpdate, create, delete, update};
pub use events::Event;
pub use scheduler::explain;
pub(crate) use scheduler::{note_exit, reconcile};

use crate::State;
use crate::clusters::ClusterId;
use crate::tasks::{Idempotency, Tagging};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub id: ServiceId,
    pub cluster: ClusterId,
    pub name: Name,
    pub status: ServiceStatus,
    pub desired_count: u32,
    /// The latest. It stays when the deployments have gone.
    pub definition: DefinitionId,
    /// Newest first: the first is PRIMARY, and the others are being replaced.
    pub deployments: Vec<Deployment>,
    pub minimum_healthy_percent: u32,
    pub maximum_percent: u32,
    /// The parts of `deploymentConfiguration` that are switched off, kept to be echoed.
    pub dormant_configuration: Map<String, Value>,
    pub health_check_grace_seconds: u32,
    /// A change applies to the tasks that start after it.
    pub placement: model::placement::Placement,
    pub launch_type: LaunchType,
    pub tagging: Tagging,
    pub tags: Tags,
    /// Newest first.
    pub events: Vec<Event>,
    /// Whether the steady state has been announced since the last disturbance.
    pub steady: bool,
    pub idempotency: Option<Idempotency>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub inactive_at: Option<Timestamp>,
}

named_enum! {
    ServiceStatus {
        Active = "ACTIVE",
        Draining = "DRAINING",
        Inactive = "INACTIVE",
    }
}

/// Nineteen digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeploymentId(pub u64);

impl fmt::Display for DeploymentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ecs-svc/{:019}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub id: DeploymentId,
    pub definition: DefinitionId,
    pub rollout: Rollout,
    /// Tasks in a row that did not start, or exited soon after.
    pub failed_tasks: u32,
    pub last_failure_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

named_enum! {
    Rollout {
        InProgress = "IN_PROGRESS",
        Completed = "COMPLETED",
    }
}

impl State {
    pub fn service(&self, cluster: ClusterId, name: &str) -> Option<&Service> {
        let id = self.indexes.service_by_name.get(&(cluster, name.into()))?;
        self.services.get(id).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn services_in(
        &self,
        cluster: ClusterId,
        after: Option<Name>,
    ) -> impl Iterator<Item = &Service> {
        let start = Bound::Excluded((cluster, after.unwrap_or_default()));
        (self.indexes.service_by_name.range((start, Bound::Unbounded)))
            .take_while(move |((of, _), _)| *of == cluster)
            .filter_map(|(_, id)| self.services.get(id).map(Arc::as_ref))
    }
}
