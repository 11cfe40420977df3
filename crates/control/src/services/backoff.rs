//! Slows the starts of tasks that keep failing.

use std::time::Duration;

use model::{HealthStatus, InstanceId, Timestamp};

use super::{DeploymentId, Kind, Service, ServiceId};
use crate::agenda::Next;
use crate::tasks::Task;
use crate::{State, Tx};

/// A task that ends sooner than this adds to the wait, whatever its exit code.
pub const STABLE: Duration = Duration::from_secs(10);
/// How often each replica is replaced at once before failures in a row slow the service.
const FREE_FAILURES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// With no failure for this long after a wait, the streak is over.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

/// A daemon has one for each host, so that no host holds up another.
pub type BackoffKey = (ServiceId, DeploymentId, Option<InstanceId>);

/// Never stored: a crash loop on every host of a fleet must not be a flood of commits.
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff {
    pub(crate) key: BackoffKey,
    failures: u32,
    /// How many tasks are failing. It falls slowly, since they do not all fail at once.
    failing: u32,
    until: Timestamp,
}

pub(super) fn note_failure(tx: &mut Tx<'_>, service: &Service, task: &Task) {
    let Some(deployment) = task.owner.and_then(|owner| service.deployment(owner.deployment)) else {
        return;
    };
    let host = task.instance.filter(|_| service.kind == Kind::Daemon);
    let key = (service.id, deployment.id, host);
    let failures = tx.backoffs.get(&key).map_or(0, |each| each.failures).saturating_add(1);
    let own = tx
        .live_tasks_of(service.id)
        .filter(|each| each.is_of(deployment.id) && each.stop.is_none());
    let stable = own.filter(|each| each.started_at.is_some_and(|at| at + STABLE <= tx.now));
    let (stable, ailing) = stable.fold((0, 0), |(all, ailing), each| {
        (all + 1, ailing + u32::from(each.overall_health() == Some(HealthStatus::Unhealthy)))
    });
    // A round is one failure of each task that is not stable, be that one in a thousand.
    let shaky = match host {
        Some(_) => 1,
        None => deployment.desired_count.saturating_sub(stable),
    };
    let rounds = failures / shaky.max(1);
    let wait = model::backoff(rounds.saturating_sub(FREE_FAILURES), FIRST_WAIT, LONGEST_WAIT);
    let failing =
        tx.backoffs.get(&key).map_or(0, |each| each.failing - 1).max(shaky + ailing).max(1);
    tx.put(Backoff { key, failures, failing, until: tx.now + wait });
}

/// Until when no task may be started, if that is after `now`.
pub(super) fn wait(state: &State, key: BackoffKey, now: Timestamp) -> Option<Timestamp> {
    state.backoffs.get(&key).map(|each| each.until).filter(|until| *until > now)
}

/// How many tasks a service keeps trying to start.
pub(crate) fn failing_tasks(state: &State, service: &Service) -> u32 {
    let of = |id| state.backoffs.get(&(service.id, id, None)).map_or(0, |each| each.failing);
    service.deployments.iter().map(|each| of(each.id).min(each.desired_count)).sum()
}

pub(super) fn reset(tx: &mut Tx<'_>, service: ServiceId) {
    let keys = tx.backoffs.range((service, DeploymentId(0), None)..).map(|(key, _)| *key);
    let keys: Vec<_> = keys.take_while(|key| key.0 == service).collect();
    keys.iter().for_each(|key| tx.remove::<Backoff>(key));
}

pub(crate) fn expire_backoff(tx: &mut Tx<'_>, key: &BackoffKey) -> Next {
    match tx.backoffs.get(key).map(|each| each.until + FORGOTTEN_AFTER) {
        Some(due) if due > tx.now => return Next::at(due),
        _ => tx.remove::<Backoff>(key),
    }
    Next::default()
}
