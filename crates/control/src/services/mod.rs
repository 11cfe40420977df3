//! Services: tasks to keep running, and the deployments that change which.

mod backoff;
mod commands;
mod configuration;
mod deployment;
mod events;
mod hooks;
mod progress;
mod protection;
mod pulls;
mod scheduler;
mod service_deployment;
pub mod task_sets;

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

pub use backoff::Backoff;
pub(crate) use backoff::{BackoffKey, expire_backoff, failing_tasks};
pub(crate) use commands::scale;
pub use commands::{NewService, create, delete, stop_deployment, update};
pub use configuration::{Breaker, Configuration, ServiceUpdate, Threshold, ThresholdType};
pub(crate) use deployment::note_exit;
pub use deployment::{Deployment, DeploymentId, Digests, Rollout};
pub use events::{BACKING_OFF, Event, STEADY, UNPLACED, placement_reason};
pub(crate) use hooks::hear_from_hook;
pub use hooks::{HOOK_SOURCE, HookRun, HookStatus, continue_deployment};
use model::capacity::ProviderStrategy;
use model::network::Networking;
use model::{DefinitionId, LaunchType, Name, Tags, TaskId, Timestamp, named_enum};
pub use progress::Progress;
pub use protection::{Unprotectable, protect, protectable};
pub use pulls::{Pull, report_pull};
pub(crate) use pulls::{PullKey, expire_pull};
pub use scheduler::explain;
pub(crate) use scheduler::{daemon_templates, reconcile};
pub use service_deployment::{DeploymentStatus, Rollback, ServiceDeployment};

use crate::clusters::ClusterId;
use crate::tasks::{Idempotency, Tagging, Task};
use crate::{Counts, Policy, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub id: ServiceId,
    pub cluster: ClusterId,
    pub name: Name,
    pub kind: Kind,
    pub status: ServiceStatus,
    /// A daemon's is the scheduler's to set.
    pub desired_count: u32,
    /// That of the PRIMARY deployment or task set. It stays when they have gone.
    pub definition: Option<DefinitionId>,
    /// The first is PRIMARY, and the others are being replaced. Task sets are here too, all equal.
    pub deployments: Vec<Deployment>,
    /// The deployment that is kept up until another completes, and that a rollback returns to.
    pub fallback: Option<DeploymentId>,
    /// The service deployment that has not finished.
    pub ongoing: Option<DeploymentId>,
    pub configuration: Configuration,
    pub health_check_grace_seconds: u32,
    /// A change applies to the tasks that start after it.
    pub placement: model::placement::Placement,
    /// As it was asked for. `None` is on wherever it can be.
    pub rebalancing: Option<bool>,
    /// The task that is being moved to another zone.
    pub moving: Option<TaskId>,
    pub launch_type: LaunchType,
    /// That of the PRIMARY deployment or task set.
    pub strategy: ProviderStrategy,
    /// The same.
    pub networking: Arc<Networking>,
    pub tagging: Tagging,
    /// For the tasks that start from now on.
    pub allows_exec: bool,
    pub tags: Tags,
    /// Newest first.
    pub events: Vec<Event>,
    /// What has been announced and still holds, so that it is not announced again.
    pub conditions: Vec<String>,
    pub idempotency: Option<Idempotency>,
    pub created_at: Timestamp,
    pub created_by: String,
    pub inactive_at: Option<Timestamp>,
}

named_enum! {
    /// The scheduling strategy and the deployment controller, of which three pairs exist.
    Kind {
        Replica = "REPLICA",
        Daemon = "DAEMON",
        External = "EXTERNAL",
    }
}

named_enum! {
    ServiceStatus {
        Active = "ACTIVE",
        Draining = "DRAINING",
        Inactive = "INACTIVE",
    }
}

impl Service {
    pub fn is_steady(&self) -> bool {
        self.conditions.iter().any(|condition| condition == events::STEADY)
    }

    /// All that its deployments use, some of them more than once.
    pub(crate) fn providers(&self) -> impl Iterator<Item = &Name> {
        let strategies = self.deployments.iter().map(|each| &each.strategy);
        strategies.chain([&self.strategy]).flat_map(ProviderStrategy::providers)
    }

    pub fn deployment(&self, id: DeploymentId) -> Option<&Deployment> {
        self.deployments.iter().find(|each| each.id == id)
    }

    fn deployment_mut(&mut self, id: DeploymentId) -> Option<&mut Deployment> {
        self.deployments.iter_mut().find(|each| each.id == id)
    }

    fn settle(&self, policy: &Policy) -> Duration {
        self.tags.settle().unwrap_or(policy.settle)
    }

    /// A lost host may still run its copy, and 100% is how people ask for "never more than this".
    fn gives_up_lost_tasks(&self) -> bool {
        self.kind == Kind::Daemon
            || self.tags.replaces_lost().unwrap_or(self.configuration.maximum_percent > 100)
    }
}

impl State {
    pub fn service_with_id(&self, id: ServiceId) -> Option<&Service> {
        self.services.get(&id).map(Arc::as_ref)
    }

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

    /// Of one deployment, or of all. Nobody knows whether a task on a lost host runs.
    pub fn service_counts(&self, service: ServiceId, deployment: Option<DeploymentId>) -> Counts {
        let tasks = self.live_tasks_of(service).filter(|task| self.lost_at(task).is_none());
        tasks.filter(|task| deployment.is_none_or(|id| task.is_of(id))).collect()
    }

    pub(crate) fn kind_of_owner(&self, task: &Task) -> Option<Kind> {
        Some(self.services.get(&task.owner?.service)?.kind)
    }
}
