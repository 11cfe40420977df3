//! A deployment's life: it begins, and then completes, fails or is superseded.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use model::capacity::ProviderStrategy;
use model::network::Networking;
use model::{DefinitionId, LaunchType, Name, Status, Timestamp, named_enum};

use super::service_deployment::{self, DeploymentStatus, Rollback};
use super::task_sets::TaskSet;
use super::{Kind, Progress, Service, backoff, events};
use crate::tasks::{Launch, Task};
use crate::{Error, Result, State, Tx, network};

/// For the circuit breaker, a task that exits sooner than this has failed, whatever its exit code.
pub const PROBATION: Duration = Duration::from_secs(40);

/// Nineteen digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeploymentId(pub u64);

/// By container.
pub type Digests = BTreeMap<Name, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub id: DeploymentId,
    pub definition: DefinitionId,
    pub launch_type: LaunchType,
    pub strategy: ProviderStrategy,
    pub networking: Arc<Networking>,
    /// What its tags meant to the first task that resolved them.
    pub digests: Digests,
    /// How many of its tasks are kept running. Once it is superseded, this falls as they are replaced.
    pub desired_count: u32,
    pub rollout: Rollout,
    /// Why, if that is not the usual course of things.
    pub rollout_reason: Option<String>,
    /// What the circuit breaker has counted.
    pub failed_tasks: u32,
    pub last_failure_at: Option<Timestamp>,
    /// Until it completes or is rolled back to.
    pub progress: Option<Box<Progress>>,
    pub task_set: Option<TaskSet>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

named_enum! {
    Rollout {
        InProgress = "IN_PROGRESS",
        Completed = "COMPLETED",
        Failed = "FAILED",
    }
}

/// Who ends a deployment that has not completed.
#[derive(Clone, PartialEq)]
pub(super) enum Cause {
    Alarms(String),
    Breaker,
    Stage(String),
    User,
}

impl Deployment {
    pub(super) fn new(tx: &mut Tx<'_>, definition: DefinitionId, service: &Service) -> Self {
        Self {
            // Below 2^63, for clients and databases that read it as a signed number.
            id: DeploymentId(tx.rng.u64(..1 << 63)),
            definition,
            launch_type: service.launch_type,
            strategy: service.strategy.clone(),
            networking: service.networking.clone(),
            digests: Digests::new(),
            desired_count: 0,
            rollout: Rollout::InProgress,
            rollout_reason: None,
            failed_tasks: 0,
            last_failure_at: None,
            progress: None,
            task_set: None,
            created_at: tx.now,
            updated_at: tx.now,
        }
    }

    pub(super) fn launch(&self, service: &Service) -> Launch {
        Launch {
            group: Some(format!("service:{}", service.name).into()),
            started_by: Some(self.id.to_string().into()),
            launch_type: Some(self.strategy.launch_type(self.launch_type)),
            tagging: service.tagging,
            allows_exec: service.allows_exec,
            placement: service.placement.clone(),
            networking: self.networking.clone(),
            ..Launch::default()
        }
    }

    /// Only of a new one, since what it names may be deleted later.
    pub(super) fn check_network(&self, state: &State, service: &Service) -> Result<()> {
        let launch = self.launch(service);
        if launch.is_fargate() && service.kind == Kind::Daemon {
            return Err(Error::invalid("The DAEMON scheduling strategy does not support Fargate."));
        }
        let definition = state.definition(&self.definition);
        definition.map_or(Ok(()), |it| network::check_launch(state, &it.document, &launch))
    }

    pub(super) fn count_failure(&mut self, now: Timestamp) {
        self.failed_tasks = self.failed_tasks.saturating_add(1);
        self.last_failure_at = Some(now);
    }

    fn turn(&mut self, rollout: Rollout, reason: Option<String>, now: Timestamp) {
        (self.rollout, self.rollout_reason, self.updated_at) = (rollout, reason, now);
    }
}

impl Service {
    /// Makes `new` the PRIMARY deployment. It writes nothing, so that checks can follow.
    pub(super) fn supersede(&mut self, tx: &Tx<'_>, new: Deployment) {
        if let Some(old) = self.deployments.first_mut() {
            let wanted =
                || tx.live_tasks_of(self.id).filter(|t| t.is_of(old.id) && t.stop.is_none());
            // A first deployment that is only waiting out its probation is better than none.
            let serves = old.rollout == Rollout::InProgress
                && old.failed_tasks == 0
                && wanted().any(|task| task.status == Status::Running);
            if old.rollout == Rollout::Completed || (serves && self.fallback.is_none()) {
                self.fallback = Some(old.id);
            }
            old.desired_count = wanted().take(old.desired_count as usize).map(|_| 1).sum();
        }
        self.lead_with(new);
    }

    /// Or scaling in and out again during a deployment that is stuck would end in an outage.
    pub(super) fn grow_fallback(&mut self, tx: &Tx<'_>, by: u32) {
        let Some(position) = self.rollback_target() else { return };
        let primary = &self.deployments[0];
        if primary.rollout == Rollout::Failed
            || tx.service_counts(self.id, Some(primary.id)).running == 0
        {
            self.deployments[position].desired_count += by;
        }
    }

    fn lead_with(&mut self, primary: Deployment) {
        (self.definition, self.moving) = (Some(primary.definition.clone()), None);
        (self.strategy, self.networking) =
            (primary.strategy.clone(), primary.networking.as_asked().into());
        self.deployments.insert(0, primary);
    }

    pub(super) fn complete(&mut self, tx: &mut Tx<'_>) {
        let Some(primary) = self.deployments.first_mut() else { return };
        primary.turn(Rollout::Completed, None, tx.now);
        let text = format!("(deployment {}) deployment completed.", primary.id);
        self.announce(tx, &text);
        self.fallback = None;
        service_deployment::finish(tx, self, |record| {
            record.status = match record.rollback {
                Some(_) => DeploymentStatus::RollbackSuccessful,
                None => DeploymentStatus::Successful,
            };
        });
        self.deployments.iter_mut().for_each(|each| each.progress = None);
    }

    /// What a failure of the PRIMARY deployment could be rolled back to.
    pub(super) fn rollback_target(&self) -> Option<usize> {
        self.deployments.iter().position(|each| Some(each.id) == self.fallback).filter(|at| *at > 0)
    }

    pub(super) fn fail(&mut self, tx: &mut Tx<'_>, cause: Cause, rolls_back: bool) {
        service_deployment::follow(tx, self);
        let target = self.rollback_target().filter(|_| rolls_back);
        let Some(primary) = self.deployments.first_mut() else { return };
        let (who, why) = match &cause {
            Cause::Alarms(names) => {
                ("ECS deployment alarm detected", &*format!("the alarm {names} went off"))
            }
            Cause::Stage(why) => ("ECS deployment lifecycle", why.as_str()),
            Cause::Breaker => ("ECS deployment circuit breaker", "tasks failed to start"),
            Cause::User => ("ECS deployment stopped", "a user asked for it"),
        };
        let (id, reason) = (primary.id, format!("{who}: {why}."));
        primary.turn(Rollout::Failed, Some(reason.clone()), tx.now);
        self.announce(tx, &format!("(deployment {id}) deployment failed: {why}."));
        self.cancel_hooks(tx);
        self.fallback.take_if(|fallback| *fallback == id);

        let Some(target) = target else {
            let lack = if rolls_back { " There is no deployment to roll back to." } else { "" };
            return service_deployment::finish(tx, self, |record| {
                (record.status, record.reason) = match record.rollback {
                    Some(_) => (DeploymentStatus::RollbackFailed, Some(reason)),
                    None => (DeploymentStatus::Stopped, Some(reason + lack)),
                };
                record.has_tripped |= cause == Cause::Breaker;
            });
        };
        let mut earlier = self.deployments.remove(target);
        let (to, started_at) = (earlier.id, tx.now);
        let rolling_back = format!("{who}: rolling back to deploymentId {to}.");
        earlier.turn(Rollout::InProgress, Some(rolling_back), tx.now);
        (earlier.failed_tasks, earlier.progress) = (0, None);
        let ports = self.deployments.iter().take(1).flat_map(|it| &it.networking.load_balancers);
        let shifted = ports.filter(|it| it.shifting.is_some()).cloned().collect::<Vec<_>>();
        Self::inherit_shifting(&mut earlier, &shifted);
        self.lead_with(earlier);
        self.take_traffic_back(tx, shifted);
        self.announce(tx, &format!("rolling back to deployment {to}."));
        backoff::reset(tx, self.id);
        service_deployment::edit(tx, self, |record| {
            record.status = DeploymentStatus::RollbackInProgress;
            (record.reason, record.has_tripped) = (Some(reason.clone()), cause == Cause::Breaker);
            record.rollback = Some(Rollback { to, reason, started_at });
        });
    }
}

/// Hears that a task ended by itself, `lived` after it started.
pub(crate) fn note_exit(tx: &mut Tx<'_>, task: &Task, lived: Duration) {
    let Some(owner) = task.owner.filter(|_| !task.has_failed && lived < PROBATION) else { return };
    let Some(mut service) = tx.services.get(&owner.service).map(|each| Service::clone(each)) else {
        return;
    };
    if lived < backoff::STABLE {
        backoff::note_failure(tx, &service, task);
    }
    if let Some(deployment) = service.deployment_mut(owner.deployment) {
        deployment.count_failure(tx.now);
        if deployment.rollout == Rollout::InProgress && service.configuration.breaker.enable {
            service.announce(tx, &events::counted(task, lived));
        }
        tx.put(service);
    }
}

impl DeploymentId {
    /// As it stands in the ARNs of service deployments and revisions.
    pub fn digits(self) -> String {
        format!("{:019}", self.0)
    }
}

impl fmt::Display for DeploymentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ecs-svc/{}", self.digits())
    }
}

impl FromStr for DeploymentId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        text.strip_prefix("ecs-svc/").unwrap_or(text).parse().map(Self)
    }
}
