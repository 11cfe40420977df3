//! What is on its way to a target. The shell tries each, and says here what came of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::automation::{Delivery, Destination, Lane, Order, Outcome, Rule, TaskLaunch, Trigger};
use model::{DefinitionId, Name, TaskOverride, Timestamp, backoff};
use serde_json::{Value, json};

use super::journal;
use crate::definitions::Selector;
use crate::tasks::{self, Launch, PropagateTags, Tagging};
use crate::{State, Tx, services};

pub const UNDELIVERED_GROUP: &str = "/homeport/undelivered";
/// In KiB. A lane may always have the first, and the second while all have less than the third.
const SMALL_LANE: u32 = 1 << 10;
const LARGEST_LANE: u32 = 32 << 10;
const ALL_LANES: u64 = 256 << 10;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

pub type Key = (Lane, String);

#[derive(Clone, Debug, PartialEq)]
pub enum Attempt {
    /// With a function's answer.
    Delivered(Option<String>),
    /// It may work later.
    Failed(String),
    Refused(String),
}

/// Those that there is room for, and the lanes of the rest.
pub fn admit(state: &State, all: Vec<Delivery>) -> (Vec<Delivery>, Vec<Lane>) {
    let (mut total, mut weights) = (state.indexes.delivery_weight, BTreeMap::new());
    let (admitted, dropped): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| {
        let known = || state.indexes.lanes.get(&it.lane).copied().unwrap_or(0);
        let weight = weights.entry(it.lane.clone()).or_insert_with(known);
        let has_room = *weight < SMALL_LANE
            || (*weight < LARGEST_LANE && total < ALL_LANES && !it.lane.is_loop);
        if has_room {
            (*weight, total) = (*weight + it.weight(), total + u64::from(it.weight()));
        }
        has_room
    });
    (admitted, dropped.into_iter().map(|it| it.lane).collect())
}

/// Whether there was room.
pub fn queue(tx: &mut Tx<'_>, delivery: Delivery) -> bool {
    let (admitted, dropped) = admit(tx, vec![delivery]);
    admitted.into_iter().for_each(|it| drop(tx.put(it)));
    report_dropped(tx, &dropped);
    dropped.is_empty()
}

/// A command that ran while they were being stored could not cancel them.
pub fn cancel_orphans(tx: &mut Tx<'_>, adopted: &[Arc<Delivery>]) {
    for orphan in Vec::from_iter(adopted.iter().filter(|it| !tx.has_target_of(it))) {
        tx.remove::<Delivery>(&key(orphan));
    }
}

/// Puts what the rules have made of an event in the place of the event.
pub fn fan_out(tx: &mut Tx<'_>, event: &Key, found: Vec<Delivery>) {
    settle(tx, event, Attempt::Delivered(None));
    found.into_iter().for_each(|it| _ = queue_for_rule(tx, it));
}

/// As `queue`, unless its target has gone since it was matched.
pub fn queue_for_rule(tx: &mut Tx<'_>, delivery: Delivery) -> bool {
    tx.has_target_of(&delivery) && queue(tx, delivery)
}

pub fn report_dropped(tx: &mut Tx<'_>, lanes: &[Lane]) {
    for lane in lanes {
        let cause = match lane.is_loop {
            true => "The rule triggers itself, faster than it is let.",
            false => "Too many are waiting for it.",
        };
        let summary = format!("An event for {} was dropped", lane.target);
        journal::note(tx, &lane.source, Outcome::Failed, &summary, cause);
    }
}

/// All of a source's, or of one of its targets.
pub(crate) fn cancel(tx: &mut Tx<'_>, source: &Name, target: Option<&str>) {
    let own = tx.waiting_from(source).filter(|it| target.is_none_or(|own| *own == *it.lane.target));
    Vec::from_iter(own.map(key)).iter().for_each(|key| tx.remove::<Delivery>(key));
}

pub fn key(delivery: &Delivery) -> Key {
    (delivery.lane.clone(), delivery.id.clone())
}

/// It does nothing for one that is gone.
pub fn settle(tx: &mut Tx<'_>, key: &Key, attempt: Attempt) {
    let Some(delivery) = tx.deliveries.get(key).cloned() else { return };
    let Delivery { lane, order, failures, created_at, .. } = &*delivery;
    tx.remove::<Delivery>(key);
    if lane.is_loop {
        let cause = "Its target leads to events that it matches. Make its pattern narrower.";
        let summary = "The rule triggers itself, and is being slowed down";
        journal::note(tx, &lane.source, Outcome::Limited, summary, cause);
    }
    let due_at = tx.now + backoff(failures + 1, FIRST_RETRY, LONGEST_RETRY);
    let may_retry = due_at - *created_at <= order.max_age()
        && order.retries.is_none_or(|most| *failures < most);
    let is_hook = services::hear_from_hook(tx, lane, &attempt);
    match attempt {
        Attempt::Delivered(_) => {}
        Attempt::Failed(cause) if may_retry => {
            let summary = format!("A delivery to {} failed, and is tried again", lane.target);
            journal::note(tx, &lane.source, Outcome::Retrying, &summary, &cause);
            tx.put(Delivery { due_at, failures: failures + 1, ..Delivery::clone(&delivery) });
        }
        _ if is_hook => {}
        Attempt::Failed(cause) | Attempt::Refused(cause) => give_up(tx, &delivery, &cause),
    }
}

fn give_up(tx: &mut Tx<'_>, delivery: &Delivery, cause: &str) {
    let Delivery { lane, id, input, failures, .. } = delivery;
    let last_resort = Destination::LogGroup(UNDELIVERED_GROUP.to_owned());
    if delivery.order.destination == last_resort {
        return;
    }
    let summary =
        format!("A delivery to {} was given up, and is in {UNDELIVERED_GROUP}", lane.target);
    journal::note(tx, &lane.source, Outcome::Failed, &summary, cause);
    let letter = json!({
        "source": lane.source, "target": lane.target, "attempts": failures + 1, "cause": cause,
        "input": serde_json::from_str(input).unwrap_or_else(|_| Value::from(&**input)),
    });
    let (order, id) =
        (Arc::new(Order::to(last_resort)), format!("{id} {} {}", lane.source, lane.target));
    let lane = Lane::new(&"undelivered".into(), "log");
    queue(tx, Delivery::new(lane, id, order, &letter.to_string(), tx.now));
}

/// Starts a task target's tasks and settles its delivery, as one command.
pub fn start_tasks(tx: &mut Tx<'_>, key: &Key) -> crate::Result<()> {
    let Some(delivery) = tx.deliveries.get(key).cloned() else { return Ok(()) };
    let (Destination::Task(own), source) = (&delivery.order.destination, &delivery.lane.source)
    else {
        return Ok(());
    };
    let running = tx.live_tasks_started_by(source).find(|it| it.definition.family == own.family);
    let may_skip = own.tags.skips_if_running() && delivery.started == 0;
    if let Some(id) = running.map(|task| task.id).filter(|_| may_skip) {
        let cause = format!("The task {id} is still running.");
        journal::note(tx, source, Outcome::Skipped, "A firing was skipped", &cause);
        tx.remove::<Delivery>(key);
        return Ok(());
    }
    let launch = match launch(tx, own, &delivery) {
        Ok(launch) => launch,
        Err(cause) => {
            settle(tx, key, Attempt::Refused(cause));
            return Ok(());
        }
    };
    let count = own.count.saturating_sub(delivery.started);
    let mut launched = tasks::run(tx, &own.cluster, &selector(own), launch, count, None)?;
    if !launched.tasks.is_empty() {
        let ids = Vec::from_iter(launched.tasks.iter().map(ToString::to_string)).join(", ");
        let cause = format!("It was due at {}.", delivery.created_at.to_the_second());
        journal::note(tx, source, Outcome::Done, &format!("Started the task {ids}"), &cause);
        let started = delivery.started + u8::try_from(launched.tasks.len()).unwrap_or(count);
        tx.put(Delivery { started, ..Delivery::clone(&delivery) });
    }
    let failure = launched.failures.pop().map(|it| format!("{}: {}", it.reason, it.detail));
    settle(tx, key, failure.map_or(Attempt::Delivered(None), Attempt::Failed));
    Ok(())
}

pub fn selector(launch: &TaskLaunch) -> Selector {
    let family = launch.family.clone();
    match launch.revision {
        Some(revision) => Selector::Revision(DefinitionId { family, revision }),
        None => Selector::LatestActive(family),
    }
}

/// Whether RunTask would take it, as things stand.
pub fn check_launch(state: &State, own: &TaskLaunch) -> crate::Result<()> {
    tasks::check_run(state, &own.cluster, &selector(own), plain_launch(own))
}

fn plain_launch(own: &TaskLaunch) -> Launch {
    let propagate =
        if own.propagates_tags { PropagateTags::TaskDefinition } else { PropagateTags::None };
    Launch {
        group: own.group.clone(),
        launch_type: own.launch_type,
        strategy: own.strategy.clone(),
        tags: own.tags.clone(),
        tagging: Tagging { propagate, managed: own.has_managed_tags },
        allows_exec: own.allows_exec,
        placement: own.placement.clone(),
        networking: own.networking.clone(),
        ..Launch::default()
    }
}

fn launch(state: &State, own: &TaskLaunch, delivery: &Delivery) -> Result<Launch, String> {
    let overrides: TaskOverride = serde_json::from_str(&delivery.payload())
        .map_err(|why| format!("The input is not a task's overrides: {why}."))?;
    let overrides = (overrides != TaskOverride::default()).then(|| Arc::new(overrides));
    // A later revision's roles were passed by whoever registered it, but not for other commands.
    let definition = state.select_definition(&selector(own)).filter(|_| overrides.is_some());
    let is_passed =
        |role: &&str| own.roles.iter().any(|it| it == role || it == TaskLaunch::ANY_ROLE);
    if let Some(role) = model::roles(definition.map(|it| &*it.document), overrides.as_deref())
        .into_iter()
        .flatten()
        .find(|it| !is_passed(it))
    {
        return Err(format!("The role {role} was not passed by whoever made the target."));
    }
    if definition.is_some_and(|it| it.document.reaches_host()) && !own.may_reach_host {
        return Err(
            "Its definition now reaches the host, which whoever made the target did not allow."
                .into(),
        );
    }
    let source = &delivery.lane.source;
    let kind = if source.starts_with("events:") { "events-rule" } else { "chronos-schedule" };
    let name = source.rsplit('/').next().unwrap_or_default();
    Ok(Launch {
        overrides,
        started_by: Some(format!("{kind}/{name}").into()),
        trigger: Some(Arc::new(Trigger {
            by: Some(source.clone()),
            causes: delivery.causes.clone(),
        })),
        ..plain_launch(own)
    })
}

impl State {
    /// Of a rule's.
    pub fn has_target_of(&self, delivery: &Delivery) -> bool {
        self.get::<Rule>(&delivery.lane.source)
            .is_ok_and(|it| it.targets.contains_key(&delivery.lane.target))
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.indexes.lanes.keys()
    }

    /// The soonest first.
    pub fn waiting_in<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = &'a Arc<Delivery>> {
        let due =
            self.indexes.deliveries_due.range((lane.clone(), Timestamp(i64::MIN), String::new())..);
        due.take_while(move |(own, ..)| own == lane)
            .filter_map(|(lane, _, id)| self.deliveries.get(&(lane.clone(), id.clone())))
    }

    pub fn waiting_from<'a>(&'a self, source: &'a Name) -> impl Iterator<Item = &'a Delivery> {
        let all = self.deliveries.range((Lane::new(source, ""), String::new())..);
        all.map(|(_, it)| &**it).take_while(move |it| it.lane.source == *source)
    }

    /// For those that were stored together with the changes that they tell of.
    pub fn adopt(&mut self, deliveries: &[Arc<Delivery>]) {
        deliveries.iter().for_each(|it| drop(self.set(key(it), Some(it.clone()))));
    }
}
