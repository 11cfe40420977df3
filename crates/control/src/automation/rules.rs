//! EventBridge's rules, and their targets.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::Name;
use model::automation::{Pattern, Rule, Target, Timer, Timetable, name_of};
use model::capacity::Ec2Tags;

use super::{check_name, deliveries};
use crate::{Error, Result, Tx};

const MOST_TARGETS: usize = 100;

#[derive(Default)]
pub struct RuleSettings {
    pub pattern: Option<Pattern>,
    pub timetable: Option<Timetable>,
    pub state: String,
    pub description: Option<String>,
    pub role: Option<String>,
}

/// It keeps its targets and, if its schedule is the same, its place in that.
pub fn put(tx: &mut Tx<'_>, id: &Name, settings: RuleSettings, tags: Ec2Tags) -> Result<()> {
    check_name("rule", name_of::<Rule>(id))?;
    let RuleSettings { pattern, timetable, state, description, role } = settings;
    if pattern.is_none() && timetable.is_none() {
        return Err(Error::invalid("A rule needs an EventPattern or a ScheduleExpression."));
    }
    if timetable.as_ref().is_some_and(|it| it.expression.is_once()) {
        return Err(Error::invalid("A rule takes rate or cron. For at, use CreateSchedule."));
    }
    let mut rule = tx.get::<Rule>(id).map(|it| it.body.clone()).unwrap_or_default();
    for target in
        rule.targets.values_mut().filter(|it| it.order.role == rule.role && role != rule.role)
    {
        if target.document["RoleArn"].as_str().is_none_or(str::is_empty) {
            let lack =
                || Error::invalid("The rule has targets that use its RoleArn, so it needs one.");
            Arc::make_mut(&mut target.order).role = Some(role.clone().ok_or_else(lack)?);
        }
    }
    enter(&mut rule, state, tx.now);
    let same = rule.timer.take().filter(|it| Some(&it.timetable) == timetable.as_ref());
    // It has no target yet.
    let timer = same.or(timetable.map(|it| Timer::new(it, tx.now, false)));
    super::put(tx, id, tags, Rule { pattern, timer, description, role, ..rule })
}

pub fn set_state(tx: &mut Tx<'_>, id: &Name, state: &str) -> Result<()> {
    super::edit(tx, id, |rule: &mut Rule, now| {
        enter(rule, state.to_owned(), now);
        Ok(())
    })
}

fn enter(rule: &mut Rule, state: String, now: model::Timestamp) {
    if !rule.is_enabled() {
        rule.timer.iter_mut().for_each(|timer| timer.resume(now));
    }
    rule.state = state;
}

/// Deleting what is gone is no error.
pub fn delete(tx: &mut Tx<'_>, id: &Name) -> Result<()> {
    if tx.get::<Rule>(id).is_ok_and(|it| !it.targets.is_empty()) {
        return Err(Error::invalid("Rule can't be deleted since it has targets."));
    }
    super::remove(tx, id);
    Ok(())
}

pub fn put_targets(tx: &mut Tx<'_>, id: &Name, targets: BTreeMap<Name, Target>) -> Result<()> {
    targets.keys().try_for_each(|name| check_name("target", name))?;
    super::edit(tx, id, |rule: &mut Rule, _| {
        rule.targets.extend(targets);
        let message = format!("A rule has at most {MOST_TARGETS} targets.");
        let is_within = rule.targets.len() <= MOST_TARGETS;
        is_within.then_some(()).ok_or(Error::Coded("LimitExceededException", message))
    })
}

pub fn remove_targets(tx: &mut Tx<'_>, id: &Name, names: &[String]) -> Result<()> {
    super::edit(tx, id, |rule: &mut Rule, _| {
        rule.targets.retain(|name, _| names.iter().all(|it| *it != **name));
        Ok(())
    })?;
    names.iter().for_each(|name| deliveries::cancel(tx, id, Some(name)));
    Ok(())
}
