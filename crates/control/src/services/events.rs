//! What a service tells its owner, in ECS's words where it has some.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{InstanceId, Name, TaskId, Timestamp};

use super::{DeploymentId, HookRun, HookStatus, Service};
use crate::Tx;
use crate::placement::{Failure, Reason};
use crate::tasks::Task;

const MOST_EVENTS: usize = 100;
/// Tasks in one event. All events are stored again at each change of their service.
const MOST_NAMED: usize = 50;
const CLOSEST: &str = "The closest matching (container-instance ";

pub const STEADY: &str = "has reached a steady state.";
pub const BACKING_OFF: &str = "is unable to consistently start tasks successfully.";
pub const UNPLACED: &str =
    "was unable to place a task because no container instance met all of its requirements.";
pub const NO_ROOM: &str = "was unable to stop or start tasks during a deployment because of the \
    service deployment configuration. Update the minimumHealthyPercent or maximumPercent value \
    and try again.";
pub const FLOOR_HOLDS_ROOM: &str = "keeps its older tasks until there is room for new ones. Add \
    an ACTIVE container instance, or lower the minimumHealthyPercent value to let them stop sooner.";
pub const PAUSED: &str = "has paused replacing the tasks of lost container instances, because over \
    half of the cluster went silent together. Check the network, or deregister those that are gone.";
pub const HALTED: &str = "starts no more tasks, because its deployment has failed. Update the \
    service with another task definition, or force a new deployment.";

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: u128,
    pub at: Timestamp,
    pub message: Name,
}

impl Service {
    pub(super) fn announce(&mut self, tx: &mut Tx<'_>, text: &str) {
        let message = format!("(service {}) {text}", self.name).into();
        self.events.insert(0, Event { id: tx.rng.u128(..), at: tx.now, message });
        self.events.truncate(MOST_EVENTS);
    }

    /// A lasting condition is told once, however often the scheduler meets it, and again after
    /// other news, so that the latest events always say what is in the way.
    pub(super) fn set_conditions(
        &mut self,
        tx: &mut Tx<'_>,
        conditions: &[String],
        has_news: bool,
    ) {
        let mut earlier = std::mem::take(&mut self.conditions);
        earlier.retain(|each| !has_news || each == STEADY);
        for (text, gist) in conditions.iter().map(|text| (text, gist(text))) {
            if self.conditions.contains(&gist) {
                continue;
            }
            if !earlier.contains(&gist) {
                self.announce(tx, text);
            }
            self.conditions.push(gist);
        }
    }
}

/// Without the closest host, which changes with every task in the cluster.
fn gist(text: &str) -> String {
    let miss = text.split_once(CLOSEST).and_then(|(_, rest)| rest.split_once(')'));
    miss.map_or(text, |(_, miss)| miss).to_owned()
}

pub fn started(tasks: &[TaskId], unhealthy: usize) -> String {
    let text = format!("has started {} tasks:{}.", tasks.len(), list(tasks));
    match unhealthy.min(tasks.len()) {
        0 => text,
        count => format!("{text} Amazon ECS replaced {count} tasks due to an unhealthy status."),
    }
}

pub fn stopped(tasks: &[TaskId]) -> String {
    format!("has stopped {} running tasks:{}.", tasks.len(), list(tasks))
}

fn list(tasks: &[TaskId]) -> String {
    let rest = tasks.len().checked_sub(MOST_NAMED).filter(|rest| *rest > 0);
    let named = tasks.iter().take(MOST_NAMED).map(|id| format!(" (task {id})"));
    named.chain(rest.map(|rest| format!(" and {rest} more"))).collect()
}

pub fn counted(task: &Task, lived: Duration) -> String {
    let how = match task.started_at {
        Some(_) => format!("exited after {} seconds", lived.as_secs()),
        None => "failed to start".to_owned(),
    };
    format!("(task {}) {how}, which counts towards the deployment circuit breaker.", task.id)
}

pub fn protected(deployment: DeploymentId, count: usize) -> String {
    format!(
        "was unable to reach steady state because (taskSet {deployment}) was unable to scale in \
         due to (reason {count} tasks under protection)"
    )
}

pub fn on_probation(deployment: DeploymentId) -> String {
    format!(
        "(deployment {deployment}) is waiting until its tasks have run for 40 seconds, because the \
         circuit breaker is on and they have no health check."
    )
}

pub fn shifted(deployment: DeploymentId, share: u32) -> String {
    format!("(deployment {deployment}) now has {}% of the traffic.", f64::from(share) / 10.0)
}

pub fn baking(deployment: DeploymentId, share: u32, until: Timestamp) -> String {
    let (percent, until) = (f64::from(share) / 10.0, until.to_the_second());
    format!("(deployment {deployment}) is baking with {percent}% of the traffic until {until}.")
}

pub fn awaiting_hook(deployment: DeploymentId, run: &HookRun) -> String {
    let HookRun { id, stage, trouble, .. } = run;
    let advice = match run.status {
        HookStatus::AwaitingAction => {
            "ContinueServiceDeployment or `homeport continue` lets it go on."
        }
        _ => trouble.as_deref().unwrap_or_default(),
    };
    format!("(deployment {deployment}) is waiting at {stage} for (hook {id}). {advice}")
        .trim_end()
        .into()
}

pub const PULLING_AHEAD: &str = "is pulling its new images before it stops a task.";

pub fn awaiting_agent(host: InstanceId) -> String {
    format!("is waiting to hear from (container-instance {host}) before it goes on.")
}

pub fn awaiting_capacity(provider: &str, reason: &str) -> String {
    format!("has tasks that wait for (capacity-provider {provider}). {reason}")
}

pub fn replacing_lost(host: InstanceId) -> String {
    format!("is replacing its tasks on (container-instance {host}), which is lost.")
}

pub fn awaiting_lost(host: InstanceId, is_tagged: bool) -> String {
    let why = if is_tagged { "homeport:replace-lost is false" } else { "maximumPercent is 100" };
    format!(
        "is not replacing its tasks on (container-instance {host}), which is lost, because they \
         may still be running and {why}. Deregister the instance once it is off, or tag the \
         service homeport:replace-lost=true."
    )
}

pub fn cut_off(host: InstanceId) -> String {
    format!(
        "is waiting for a task to stop on (container-instance {host}), whose agent is not \
         connected or whose container runtime is unhealthy. Mend it, or deregister it."
    )
}

pub fn balance(zones: &BTreeMap<&str, usize>, is_moving: bool) -> String {
    let counts: Vec<_> =
        zones.iter().map(|(zone, count)| format!("{count} tasks in {zone}")).collect();
    match is_moving {
        true => {
            format!("is not AZ balanced with {}. AZ Rebalancing in progress.", counts.join(", "))
        }
        false => format!("is AZ balanced with {}.", counts.join(", ")),
    }
}

/// It leaves out the free amounts, which would make a new event of every change on the host.
pub fn unplaced(failure: &Failure) -> String {
    let head = UNPLACED;
    let Some(instance) = failure.instance else {
        return format!("{head} Reason: {}", failure.detail);
    };
    let miss = match failure.reason {
        Reason::Cpu => "has insufficient CPU units available.".to_owned(),
        Reason::Memory => "has insufficient memory available.".to_owned(),
        Reason::Gpu => "has insufficient GPU resource available.".to_owned(),
        Reason::Ports => "is already using a port required by your task.".to_owned(),
        Reason::Attribute => {
            format!("is missing an attribute required by your task. {}", failure.detail)
        }
        reason => format!("encountered error \"{reason}\". {}", failure.detail),
    };
    format!("{head} {CLOSEST}{instance}) {miss}")
}

/// The code that a placement failure's event has, from what [`unplaced`] wrote.
pub fn placement_reason(text: &str) -> String {
    let known = [
        ("has insufficient CPU", Reason::Cpu),
        ("has insufficient memory", Reason::Memory),
        ("has insufficient GPU", Reason::Gpu),
        ("is already using a port", Reason::Ports),
        ("is missing an attribute", Reason::Attribute),
    ];
    let named = text.split_once("encountered error \"").and_then(|it| it.1.split('"').next());
    let known = known.into_iter().find(|it| text.contains(it.0)).map(|it| it.1);
    named.map_or_else(|| known.unwrap_or(Reason::NoInstances).to_string(), str::to_owned)
}

#[test]
fn a_placement_failure_keeps_its_reason() {
    for reason in Reason::ALL.iter().copied() {
        let instance = (reason != Reason::NoInstances).then_some(InstanceId::MIN);
        let failure = Failure { instance, reason, detail: String::new() };
        assert_eq!(placement_reason(&unplaced(&failure)), reason.to_string());
    }
}

#[test]
fn the_command_line_knows_what_these_mean() {
    use model::News::{self, *};
    let failure = Failure { instance: None, reason: Reason::NoInstances, detail: String::new() };
    let meanings = [
        (STEADY.into(), Steady),
        (BACKING_OFF.into(), Crashing),
        (NO_ROOM.into(), Hemmed),
        (FLOOR_HOLDS_ROOM.into(), Unplaced),
        (unplaced(&failure), Unplaced),
        (on_probation(DeploymentId(1)), OnProbation),
        (started(&[], 0), Routine),
        (stopped(&[]), Routine),
        (shifted(DeploymentId(1), 50), Staged),
        (baking(DeploymentId(1), 50, Timestamp(0)), Staged),
        (HALTED.into(), Other),
    ];
    for (message, meaning) in meanings {
        assert_eq!(News::of(&message), meaning, "{message}");
    }
}
