//! Service auto scaling: limits, policies, scheduled actions, and the changes that they make.

mod scaler;

use std::time::Duration;

use model::Name;
use model::automation::scaling::{ScalingPolicy, Step};
use model::automation::{Outcome, ScalableTarget, id_of, name_of};
use model::capacity::Ec2Tags;
pub use scaler::{Decision, Gauges, Reading, Scaler};

use super::{journal, schedules};
use crate::agenda::Next;
use crate::services::{self, Kind, Service, ServiceStatus};
use crate::{Error, Result, State, Tx};

const MOST_POLICIES: usize = 50;
const MOST_ACTIONS: usize = 200;
/// Limits that should have been set during an outage still should be.
const PATIENCE: Duration = Duration::from_hours(31 * 24);

pub fn target_id(cluster: &str, service: &str) -> Name {
    id_of::<ScalableTarget>(&format!("service/{cluster}/{service}"))
}

/// As an alarm's action has it.
pub fn policy_id(target: &ScalableTarget, name: &str) -> String {
    format!("resource/ecs/service/{}/{}:policyName/{name}", target.cluster, target.service)
}

/// `change` is given a blank target if there is none, and must then give it limits.
pub fn register(
    tx: &mut Tx<'_>,
    (cluster, service): (&str, &str),
    tags: Ec2Tags,
    change: impl FnOnce(&mut ScalableTarget, bool) -> Result<()>,
) -> Result<()> {
    let (id, cluster, service) = (target_id(cluster, service), cluster.into(), service.into());
    let earlier = tx.get::<ScalableTarget>(&id).ok().map(|it| it.body.clone());
    let is_new = earlier.is_none();
    let mut target = earlier.unwrap_or(ScalableTarget { cluster, service, ..Default::default() });
    match tx.scaled_service(&target).map(|it| it.kind) {
        None => {
            return Err(Error::invalid(format!(
                "ECS service doesn't exist: {}",
                name_of::<ScalableTarget>(&id)
            )));
        }
        Some(Kind::Daemon) => return Err(Error::invalid("A DAEMON service cannot be scaled.")),
        Some(Kind::Replica | Kind::External) => change(&mut target, is_new)?,
    }
    if target.min > target.max {
        return Err(Error::invalid("Maximum capacity cannot be less than minimum capacity."));
    }
    super::put(tx, &id, tags, target.clone())?;
    keep_within(tx, &id, &target, "the limits were set");
    Ok(())
}

pub fn edit(
    tx: &mut Tx<'_>,
    id: &Name,
    change: impl FnOnce(&mut ScalableTarget, model::Timestamp) -> Result<()>,
) -> Result<()> {
    super::edit(tx, id, |target: &mut ScalableTarget, now| {
        change(target, now)?;
        let message =
            format!("A target has at most {MOST_POLICIES} policies and {MOST_ACTIONS} actions.");
        let is_within =
            target.policies.len() <= MOST_POLICIES && target.actions.len() <= MOST_ACTIONS;
        is_within.then_some(()).ok_or(Error::Coded("LimitExceededException", message))
    })
}

/// One of the same name is replaced.
pub fn put_policy(tx: &mut Tx<'_>, id: &Name, name: String, mut new: ScalingPolicy) -> Result<()> {
    edit(tx, id, |target, now| {
        new.created_at = target.policies.get(&name).map_or(now, |it| it.created_at);
        target.policies.insert(name, new);
        Ok(())
    })
}

pub(super) fn fire(tx: &mut Tx<'_>, id: &Name, target: &ScalableTarget) -> Result<Next> {
    let (mut target, mut due) = (target.clone(), Vec::new());
    for (name, action) in &mut target.actions {
        let at = schedules::take(tx, id, &mut action.timer, PATIENCE);
        due.extend(at.map(|at| (at, name.clone(), action.min, action.max)));
    }
    due.sort();
    for (_, name, min, max) in due {
        let cause = format!("scheduled action name {name} was triggered");
        if target.suspends_scheduled {
            journal::note(tx, id, Outcome::Skipped, "Scheduled scaling is suspended", &cause);
            continue;
        }
        // The limit that it sets takes the other with it.
        (target.min, target.max) = (
            min.unwrap_or(target.min.min(max.unwrap_or(u32::MAX))),
            max.unwrap_or(target.max.max(min.unwrap_or(0))),
        );
        let summary =
            format!("Setting min capacity to {} and max capacity to {}", target.min, target.max);
        journal::note(tx, id, Outcome::Done, &summary, &cause);
        keep_within(tx, id, &target, &cause);
    }
    let at = target.actions.values().filter_map(|it| it.timer.next_at).min();
    super::put(tx, id, Ec2Tags::new(), target).and(Ok(Next { at, parked: None }))
}

fn keep_within(tx: &mut Tx<'_>, id: &Name, target: &ScalableTarget, cause: &str) {
    if let Some(service) = tx.scaled_service(target).cloned() {
        let count = service.desired_count.min(target.max).max(target.min);
        resize(tx, id, service, count, cause);
    }
}

fn resize(tx: &mut Tx<'_>, id: &Name, service: Service, count: u32, cause: &str) {
    if count != service.desired_count {
        let summary = format!("Setting desired count to {count}.");
        journal::note(tx, id, Outcome::Done, &summary, cause);
        services::scale(tx, service, count, cause);
    }
}

/// It does nothing if the service or its limits have changed since the decision.
pub fn apply(tx: &mut Tx<'_>, decision: Decision) -> Result<()> {
    let Decision { target: id, from, to, cause, obstacle } = decision;
    let Ok(target) = tx.get::<ScalableTarget>(&id).map(|it| it.body.clone()) else { return Ok(()) };
    if let Some(obstacle) = obstacle {
        journal::note(tx, &id, Outcome::Skipped, &obstacle, &cause);
    } else if let Some(service) = tx.scaled_service(&target).cloned()
        && service.desired_count == from
        && (target.min.min(from)..=target.max.max(from)).contains(&to)
    {
        resize(tx, &id, service, to, &cause);
        let last_step = Some(Step { at: tx.now, from, to });
        super::put(tx, &id, Ec2Tags::new(), ScalableTarget { last_step, ..target })?;
    }
    Ok(())
}

impl State {
    pub fn scaled_service(&self, target: &ScalableTarget) -> Option<&Service> {
        let found = self.service(self.active_cluster(&target.cluster).ok()?.id, &target.service);
        found.filter(|it| it.status == ServiceStatus::Active)
    }
}
