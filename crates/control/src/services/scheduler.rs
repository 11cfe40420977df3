//! The service controller: makes a service's tasks what its PRIMARY deployment says.

use std::time::Duration;

use model::{HealthStatus, Status, StopCode, TaskId, Timestamp, backoff};

use super::{Deployment, Rollout, Service, ServiceId, ServiceStatus, events};
use crate::agenda::{Next, Until};
use crate::instances::InstanceStatus;
use crate::placement::{self, Explanation, Peers, Placer, Reason};
use crate::tasks::{self, Launch, Owner, Task, Template};
use crate::{Error, Result, State, Tx, retention};

/// How long a task must run before it may stand in for an older one.
const SETTLE: Duration = Duration::from_secs(2);
/// A task that exits sooner than this has failed, whatever its exit code.
const STABLE: Duration = Duration::from_secs(10);
/// How often each replica is replaced at once before failures in a row slow the service.
const FREE_FAILURES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Starts or stops at most `most` tasks at each step.
pub fn reconcile(tx: &mut Tx<'_>, id: ServiceId, most: usize) -> Next {
    let snapshot = tx.state.clone();
    let Some(service) = snapshot.services.get(&id) else { return Next::default() };
    let Some(primary) = service.deployments.first() else {
        return retention::expire::<Service>(tx, &id, service.inactive_at);
    };
    let mut pass = Pass {
        census: Census::take(&snapshot, service, primary, tx.now),
        service: Service::clone(service),
        primary,
        most,
        next: Next::default(),
        tx,
    };
    pass.stop_surplus();
    let blocked = pass.start_missing();
    pass.stop_outgoing(blocked);
    pass.conclude(blocked);
    pass.tx.put(pass.service);
    pass.next
}

/// Hears that one of a service's tasks ended by itself, `lived` after it started.
pub fn note_exit(tx: &mut Tx<'_>, owner: Owner, lived: Duration) {
    let Some(mut service) = tx.services.get(&owner.service).map(|each| Service::clone(each)) else {
        return;
    };
    let deployment = service.deployments.iter_mut().find(|each| each.id == owner.deployment);
    if let Some(deployment) = deployment.filter(|_| lived < STABLE) {
        deployment.failed_tasks += 1;
        deployment.last_failure_at = Some(tx.now);
        tx.put(service);
    }
}

/// Where the service's next task could go.
pub fn explain(tx: &mut Tx<'_>, cluster: &str, name: &str) -> Result<Explanation> {
    let (snapshot, service) = (tx.state.clone(), super::commands::existing(tx, cluster, name)?);
    let (primary, template) =
        service.deployments.first().zip(template(tx, &service)).ok_or(Error::ServiceNotActive)?;
    let peers = Census::take(&snapshot, &service, primary, tx.now).peers();
    Ok(placement::explain(tx, service.cluster, &template.demand, Some(&peers)))
}

/// For a task of the PRIMARY deployment.
fn template(state: &State, service: &Service) -> Option<Template> {
    let primary = service.deployments.first()?;
    let launch = Launch {
        group: Some(format!("service:{}", service.name).into()),
        started_by: Some(primary.id.to_string().into()),
        launch_type: service.launch_type,
        tagging: service.tagging,
        placement: service.placement.clone(),
        ..Launch::default()
    };
    let (cluster, definition) =
        (state.clusters.get(&service.cluster)?, state.definition(&primary.definition)?);
    // All that could be invalid was checked when the service was created or updated.
    let template = Template::new(cluster, definition, launch, Some(service)).ok()?;
    Some(template.owned_by(Owner { service: service.id, deployment: primary.id }))
}

/// When a task that is unhealthy has had its grace.
fn condemned_at(service: &Service, task: &Task) -> Option<Timestamp> {
    let grace = Duration::from_secs(service.health_check_grace_seconds.into());
    task.started_at.filter(|_| task.health() == Some(HealthStatus::Unhealthy)).map(|at| at + grace)
}

/// From when a task has run for `age`, if nothing speaks against it.
fn proven_at(task: &Task, age: Duration) -> Option<Timestamp> {
    let passes = task.health().is_none_or(|health| health == HealthStatus::Healthy);
    task.started_at.filter(|_| passes).map(|at| at + age)
}

/// A service's live tasks as the pass found them. A task that it stops leaves its list.
struct Census<'a> {
    /// Of the PRIMARY deployment, on a host that is staying, and not known to be unhealthy.
    current: Vec<&'a Task>,
    /// Wanted only until something replaces them.
    outgoing: Vec<&'a Task>,
    stopping: usize,
    /// Those of the stopping whose agent cannot be told, so that nothing should wait for them.
    cut_off: usize,
    started: usize,
}

impl<'a> Census<'a> {
    fn take(state: &'a State, service: &Service, primary: &Deployment, now: Timestamp) -> Self {
        let (wanted, stopping): (Vec<_>, Vec<_>) =
            state.live_tasks_of(service.id).partition(|task| task.stop.is_none());
        let (current, outgoing) = wanted.into_iter().partition(|task| {
            let host = state.instance(task.cluster, task.instance);
            task.owner.is_some_and(|owner| owner.deployment == primary.id)
                && host.is_some_and(|host| host.status == InstanceStatus::Active)
                && condemned_at(service, task).is_none_or(|at| at > now)
        });
        let cut_off = stopping.iter().filter(|t| state.connection(t.instance).is_none()).count();
        Self { current, outgoing, stopping: stopping.len(), cut_off, started: 0 }
    }

    fn peers(&self) -> Peers {
        let mut peers = Peers::new();
        self.current.iter().for_each(|task| *peers.entry(task.instance).or_default() += 1);
        peers
    }
}

/// Why missing tasks were not started, when stopping outgoing ones could help.
#[derive(Clone, Copy, PartialEq)]
enum Blocked {
    ByMaximumPercent,
    ByCapacity,
}

struct Pass<'a, 'tx> {
    tx: &'a mut Tx<'tx>,
    service: Service,
    primary: &'a Deployment,
    census: Census<'a>,
    most: usize,
    next: Next,
}

impl Pass<'_, '_> {
    fn desired(&self) -> usize {
        self.service.desired_count as usize
    }

    fn missing(&self) -> usize {
        self.desired().saturating_sub(self.census.current.len() + self.census.started)
    }

    /// Scales in.
    fn stop_surplus(&mut self) {
        let surplus = self.census.current.len().saturating_sub(self.desired()).min(self.most);
        let mut victims = match (surplus > 0).then(|| template(self.tx, &self.service)).flatten() {
            Some(own) => {
                placement::victims(self.tx, &own.demand, &mut self.census.current, surplus)
            }
            None => Vec::new(),
        };
        // An outgoing task that is still pending serves nobody.
        let pending = self.census.outgoing.extract_if(.., |task| task.status == Status::Pending);
        victims.extend(pending.take(self.most).map(|task| task.id));
        self.stop(&victims);
    }

    fn start_missing(&mut self) -> Option<Blocked> {
        if self.missing() == 0 || self.is_backing_off() {
            return None;
        }
        let template = template(self.tx, &self.service)?;
        let (cluster, demand) = (self.service.cluster, &template.demand);
        let mut placer = Placer::new(self.tx, cluster, demand, Some(&self.census.peers()));
        let mut started = Vec::new();
        let mut refusal = None;
        for _ in 0..self.missing().min(self.room()).min(self.most) {
            match placer.next(self.tx, demand) {
                Ok(instance) => started.push(template.start_on(self.tx, instance)),
                Err(failure) => {
                    refusal = Some(failure);
                    break;
                }
            }
        }
        self.census.started = started.len();
        if !started.is_empty() {
            self.service.announce(self.tx, &events::started(&started));
        }

        let Some(failure) = refusal else {
            return (self.missing() > 0 && self.room() == 0).then_some(Blocked::ByMaximumPercent);
        };
        self.next.parked =
            Some((cluster, if demand.follows_tasks() { Until::AnyTask } else { Until::Capacity }));
        // A task that is stopping is about to make room, and will wake us.
        let is_shortage = failure.reason > Reason::DistinctInstance;
        let has_rival = failure.reason > Reason::Attribute && demand.follows_tasks();
        if !(is_shortage && self.census.stopping > self.census.cut_off) {
            self.service.announce(self.tx, &events::unplaced(&failure));
        }
        (is_shortage || has_rival || failure.reason == Reason::NoInstances)
            .then_some(Blocked::ByCapacity)
    }

    fn is_backing_off(&mut self) -> bool {
        let rounds = self.primary.failed_tasks / self.service.desired_count.max(1);
        let delay = backoff(rounds.saturating_sub(FREE_FAILURES), FIRST_BACKOFF, LONGEST_BACKOFF);
        let until = self.primary.last_failure_at.unwrap_or_default() + delay;
        if delay.is_zero() || until <= self.tx.now {
            return false;
        }
        self.service.announce(self.tx, events::BACKING_OFF);
        self.next.no_later_than(until);
        true
    }

    /// How many more tasks `maximumPercent` allows.
    fn room(&self) -> usize {
        let Census { current, outgoing, stopping, started, .. } = &self.census;
        // 100% is how people ask for "never more than this", so there a stopping task counts.
        let stopping = if self.service.maximum_percent == 100 { *stopping } else { 0 };
        let ceiling = self.desired() * self.service.maximum_percent as usize / 100;
        ceiling.saturating_sub(current.len() + outgoing.len() + stopping + started)
    }

    /// Stops an outgoing task once it is replaced or, within the floor, to make room for that.
    fn stop_outgoing(&mut self, blocked: Option<Blocked>) {
        // One that has not settled may be about to crash: it stands in for nobody, and goes first.
        let now = self.tx.now;
        let is_settled = |task: &Task| proven_at(task, SETTLE).is_some_and(|at| at <= now);
        let unsettled = self.census.outgoing.iter().filter(|task| !is_settled(task)).count();
        let healthy = self.lived(SETTLE) + self.census.outgoing.len() - unsettled;
        let floor = (self.desired() * self.service.minimum_healthy_percent as usize).div_ceil(100);
        let for_room = match blocked {
            Some(_) => self.missing().saturating_sub(self.census.stopping),
            None => 0,
        };
        let spare = |beyond: usize| healthy.checked_sub(beyond).map_or(0, |n| n + unsettled);
        let count = spare(self.desired()).max(for_room.min(spare(floor).max(unsettled)));
        // Of the rest, the oldest deployment has served longest, and is the last to go.
        let age = |task: &Task| {
            let mut deployments = self.service.deployments.iter();
            deployments.position(|each| task.owner.is_some_and(|o| o.deployment == each.id))
        };
        self.census.outgoing.sort_by_key(|task| (is_settled(task), age(task), task.created_at));
        let unsettled = self.census.outgoing.iter().filter(|task| !is_settled(task));
        let settles = unsettled.filter_map(|task| proven_at(task, SETTLE));
        settles.for_each(|at| self.next.no_later_than(at));
        let count = count.min(self.census.outgoing.len()).min(self.most);
        let victims: Vec<_> = self.census.outgoing.drain(..count).map(|task| task.id).collect();
        self.stop(&victims);
    }

    fn stop(&mut self, victims: &[TaskId]) {
        let reason = format!("Scaling activity initiated by (deployment {})", self.primary.id);
        for &task in victims {
            let health = self.tx.tasks.get(&task).and_then(|task| task.health());
            let is_unhealthy = health == Some(HealthStatus::Unhealthy);
            let reason = if is_unhealthy { "Task failed container health checks" } else { &reason };
            tasks::request_stop(self.tx, task, StopCode::ServiceSchedulerInitiated, reason);
        }
        self.census.stopping += victims.len();
        if !victims.is_empty() {
            self.service.announce(self.tx, &events::stopped(victims));
        }
    }

    /// How many current tasks have run for `age`. Asks to be woken when the next one has.
    fn lived(&mut self, age: Duration) -> usize {
        let due = self.census.current.iter().filter_map(|task| proven_at(task, age));
        let (past, future): (Vec<Timestamp>, Vec<_>) = due.partition(|due| *due <= self.tx.now);
        future.into_iter().for_each(|due| self.next.no_later_than(due));
        past.len()
    }

    /// Brings the service's own record up to date.
    fn conclude(&mut self, blocked: Option<Blocked>) {
        let graces =
            self.census.current.iter().filter_map(|task| condemned_at(&self.service, task));
        graces.for_each(|end| self.next.no_later_than(end));
        let settled = self.lived(SETTLE);
        let Census { current, outgoing, stopping, cut_off, started } = &self.census;
        let at_rest = settled == current.len() && *started == 0;
        let steady = at_rest && settled == self.desired() && outgoing.is_empty();
        if at_rest && stopping == cut_off && blocked == Some(Blocked::ByMaximumPercent) {
            let text = if *cut_off > 0 { events::CUT_OFF } else { events::NO_ROOM };
            self.service.announce(self.tx, text);
        }

        let in_use = |deployment: &Deployment| {
            let owners = self.census.outgoing.iter().filter_map(|task| task.owner);
            owners
                .map(|owner| owner.deployment)
                .chain([self.primary.id])
                .any(|id| id == deployment.id)
        };
        self.service.deployments.retain(in_use);

        if self.service.status == ServiceStatus::Active {
            self.set_steady(steady);
        } else if steady {
            self.service.status = ServiceStatus::Inactive;
            self.service.inactive_at = Some(self.tx.now);
            self.service.deployments.clear();
        }
    }

    fn set_steady(&mut self, steady: bool) {
        let recovered =
            steady && self.primary.failed_tasks > 0 && self.lived(STABLE) == self.desired();
        let completes = steady && self.primary.rollout == Rollout::InProgress;
        if let Some(primary) = self.service.deployments.first_mut() {
            if recovered {
                primary.failed_tasks = 0;
            }
            if completes {
                primary.rollout = Rollout::Completed;
                primary.updated_at = self.tx.now;
            }
        }
        if completes {
            let text = format!("(deployment {}) deployment completed.", self.primary.id);
            self.service.announce(self.tx, &text);
        }
        if completes || (steady && !self.service.steady) {
            self.service.announce(self.tx, events::STEADY);
        }
        self.service.steady = steady;
    }
}
