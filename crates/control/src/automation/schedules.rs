//! Firings. One command moves a timer on and queues its delivery, so each happens once.

use std::time::Duration;

use model::automation::{
    self, Body, Delivery, Destination, Due, Lane, Order, Outcome, Rule, Schedule, ScheduleGroup,
    Target, Timer, id_of, name_of,
};
use model::capacity::Ec2Tags;
use model::{Name, Timestamp, uuid};
use serde_json::{Value, json};

use super::{Automation, check_name, deliveries, journal};
use crate::agenda::Next;
use crate::{Error, Result, State, Tx};

pub const DEFAULT_GROUP: &str = "default";
pub const CONFLICT: &str = "ConflictException";

/// Asking again with the same token is no error.
pub fn create(tx: &mut Tx<'_>, id: &Name, new: Schedule) -> Result<()> {
    let (group, name) = name_of::<Schedule>(id).split_once('/').unwrap_or_default();
    check_name("schedule", name)?;
    if group != DEFAULT_GROUP {
        tx.get::<ScheduleGroup>(&id_of::<ScheduleGroup>(group))?;
    }
    let earlier = tx.get::<Schedule>(id).ok().and_then(|it| it.body.client_token.as_ref());
    if earlier.is_some() && earlier == new.client_token.as_ref() {
        return Ok(());
    }
    super::create(tx, id, Ec2Tags::new(), new, CONFLICT)
}

/// If its times are the same, it keeps its place in them.
pub fn update(tx: &mut Tx<'_>, id: &Name, mut new: Schedule) -> Result<()> {
    super::edit(tx, id, |own: &mut Schedule, now| {
        if !own.is_enabled {
            own.timer.resume(now);
        }
        if own.timer.timetable == new.timer.timetable {
            new.timer = own.timer.clone();
        }
        *own = new;
        Ok(())
    })
}

pub fn delete_group(tx: &mut Tx<'_>, id: &Name) -> Result<()> {
    let name = name_of::<ScheduleGroup>(id);
    if name == DEFAULT_GROUP {
        return Err(Error::invalid("The default schedule group cannot be deleted."));
    }
    tx.get::<ScheduleGroup>(id)?;
    let prefix = id_of::<Schedule>(&format!("{name}/"));
    let own = tx.each::<Schedule>().map(|it| it.id.clone()).filter(|it| it.starts_with(&*prefix));
    Vec::from_iter(own.chain([id.clone()])).iter().for_each(|id| super::remove(tx, id));
    Ok(())
}

pub(super) fn fire_rule(tx: &mut Tx<'_>, id: &Name, rule: &Rule) -> Result<Next> {
    let Some(mut timer) = rule.timer.clone().filter(|_| rule.is_enabled()) else {
        return Ok(Next::default());
    };
    let patience = Duration::from_secs(Order::USUAL_AGE_SECONDS.into());
    if let Some(at) = take(tx, id, &mut timer, patience) {
        let (event, arn) = scheduled_event(tx, "aws.events", id, at);
        for (name, target) in &rule.targets {
            let input = target.input.render(&event, &arn).unwrap_or_default();
            send(tx, Lane::new(id, name), target, &event, &input, at);
        }
    }
    let next = Next { at: timer.next_at, parked: None };
    super::put(tx, id, Ec2Tags::new(), Rule { timer: Some(timer), ..rule.clone() }).and(Ok(next))
}

pub(super) fn fire(tx: &mut Tx<'_>, id: &Name, schedule: &Schedule) -> Result<Next> {
    if !schedule.is_enabled {
        return Ok(Next::default());
    }
    let (mut timer, target) = (schedule.timer.clone(), &schedule.target);
    if let Some(at) = take(tx, id, &mut timer, target.order.max_age()) {
        let (event, arn) = scheduled_event(tx, "aws.scheduler", id, at);
        let context = [
            ("schedule-arn", &*arn),
            ("scheduled-time", &at.to_the_second()),
            ("execution-id", event["id"].as_str().unwrap_or_default()),
        ];
        let input = target.input.render(&event, &arn).unwrap_or_default();
        let input = context.iter().fold(input, |text, (name, value)| {
            text.replace(&format!("<aws.scheduler.{name}>"), value)
        });
        send(tx, Lane::new(id, "target"), target, &event, &input, at);
    }
    let next = Next { at: timer.next_at, parked: None };
    if schedule.deletes_itself && next.at.is_none() && tx.waiting_from(id).next().is_none() {
        super::remove(tx, id);
        return Ok(next);
    }
    super::put(tx, id, Ec2Tags::new(), Schedule { timer, ..schedule.clone() }).and(Ok(next))
}

/// The firing that is due, if there is one.
pub(super) fn take(
    tx: &mut Tx<'_>,
    id: &Name,
    timer: &mut Timer,
    patience: Duration,
) -> Option<Timestamp> {
    let Due { latest, missed_from } = timer.take(tx.now, patience)?;
    if let Some(first) = missed_from {
        let until = latest.unwrap_or(tx.now).to_the_second();
        let summary =
            format!("The firings from {} until {until} were missed", first.to_the_second());
        let cause = "No server could fire them in time, or the clock jumped.";
        journal::note(tx, id, Outcome::Missed, &summary, cause);
    }
    latest
}

/// With the ARN of what fires.
fn scheduled_event(tx: &mut Tx<'_>, source: &str, id: &Name, at: Timestamp) -> (Value, String) {
    let (number, account) = (tx.rng.u128(..), tx.account().cloned().unwrap_or_default());
    let (arns, kind) = ([automation::arn(&account, id)], (source, "Scheduled Event"));
    let event = automation::event(&account, (number, at), kind, &arns, json!({}));
    (event, arns.concat())
}

fn send(tx: &mut Tx<'_>, lane: Lane, target: &Target, event: &Value, input: &str, at: Timestamp) {
    // Otherwise a cluster that has been full would start a day's firings together.
    if let Destination::Task(_) = target.order.destination {
        let is_firing = |it: &&Delivery| it.lane == lane && it.causes.is_empty();
        for late in Vec::from_iter(tx.waiting_from(&lane.source).filter(is_firing).cloned()) {
            let cause = "It was still waiting when the next came.";
            journal::note(tx, &lane.source, Outcome::Missed, "A firing started no task", cause);
            tx.remove::<Delivery>(&(late.lane, late.id));
        }
    }
    let new = Delivery::new(lane, uuid(tx.rng.u128(..)), target.order.filled(event), input, at);
    deliveries::queue(tx, new);
}

fn timers(body: &mut Body) -> Vec<&mut Timer> {
    match body {
        Body::Rule(rule) => rule.timer.iter_mut().collect(),
        Body::Schedule(schedule) => vec![&mut schedule.timer],
        Body::ScalableTarget(it) => it.actions.values_mut().map(|it| &mut it.timer).collect(),
        _ => Vec::new(),
    }
}

/// For a clock that has gone far back. No timer would wake a controller for that.
pub fn rewind(tx: &mut Tx<'_>) {
    for mut record in Vec::from_iter(tx.timers_ahead(tx.now).cloned()) {
        timers(&mut record.body).into_iter().for_each(|timer| timer.rewind(tx.now));
        tx.put(record);
    }
}

impl State {
    pub fn timers_ahead(&self, now: Timestamp) -> impl Iterator<Item = &Automation> {
        self.automations.values().map(AsRef::as_ref).filter(move |record| match &record.body {
            Body::Rule(rule) => rule.timer.iter().any(|it| it.is_ahead(now)),
            Body::Schedule(schedule) => schedule.timer.is_ahead(now),
            Body::ScalableTarget(it) => it.actions.values().any(|it| it.timer.is_ahead(now)),
            _ => false,
        })
    }
}
