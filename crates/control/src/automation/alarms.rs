//! Alarms. The shell reads their metrics, and `control` hears only of changes of state.

use std::sync::Arc;
use std::time::Duration;

use model::automation::{
    self, Alarm, AlarmState, Delivery, Destination, Function, Kind, Lane, Order, Outcome, name_of,
};
use model::capacity::Ec2Tags;
use model::{Name, uuid};
use serde_json::{Value, json};

use super::{deliveries, journal};
use crate::{Result, Tx};

/// Long enough for what watches it to act.
const SET_STATE_STANDS_FOR: Duration = Duration::from_secs(15);

/// An alarm that exists keeps its state.
pub fn put(tx: &mut Tx<'_>, id: &Name, mut new: Alarm, tags: Ec2Tags) -> Result<()> {
    if let Ok(earlier) = tx.get::<Alarm>(id) {
        (new.state, new.reason, new.since) = (earlier.state, earlier.reason.clone(), earlier.since);
    }
    super::put(tx, id, tags, new)
}

/// SetAlarmState.
pub fn set_state(tx: &mut Tx<'_>, id: &Name, state: AlarmState, reason: String) -> Result<()> {
    super::edit(tx, id, |own: &mut Alarm, now| {
        own.held_until = Some(now + SET_STATE_STANDS_FOR);
        Ok(())
    })?;
    enter(tx, id, state, reason)
}

/// What its datapoints say. It may have been deleted or set since they were read.
pub fn report(tx: &mut Tx<'_>, id: &Name, state: AlarmState, reason: String) -> Result<()> {
    let is_free = tx.get::<Alarm>(id).is_ok_and(|it| it.held_until <= Some(tx.now));
    if is_free { enter(tx, id, state, reason) } else { Ok(()) }
}

fn enter(tx: &mut Tx<'_>, id: &Name, state: AlarmState, reason: String) -> Result<()> {
    let before = tx.get::<Alarm>(id)?.body.clone();
    if before.state == state {
        return Ok(());
    }
    let summary = format!("Alarm updated from {} to {state}", before.state);
    journal::note(tx, id, Outcome::Done, &summary, &reason);
    let after = Alarm { state, reason, since: tx.now, ..before.clone() };
    let account = tx.account().cloned().unwrap_or_default();
    let payload = json!({
        "source": "aws.cloudwatch", "alarmArn": automation::arn(&account, id), "accountId": account.id,
        "time": tx.now.to_the_millisecond(), "region": account.region,
        "alarmData": change(id, &before, &after),
    });
    let actions = after.actions.iter().filter(|it| it.0 == state && after.has_actions_enabled);
    for function in actions.map(|it| &it.1).filter(|it| it.starts_with(Function::PREFIX)) {
        let lane = Lane::new(id, name_of::<Function>(function));
        let order = Arc::new(Order::to(Destination::Function(function.as_str().into())));
        let new = Delivery::new(lane, uuid(tx.rng.u128(..)), order, &payload.to_string(), tx.now);
        deliveries::queue(tx, new);
    }
    super::put(tx, id, Ec2Tags::new(), after)
}

/// As events and functions are told of it.
pub fn change(id: &str, before: &Alarm, after: &Alarm) -> Value {
    let state = |it: &Alarm| json!({"value": it.state, "reason": it.reason, "timestamp": it.since.to_the_millisecond()});
    let metrics = after.criterion.query.stats().map(|(id, it)| {
        let period = after.criterion.period_seconds;
        json!({"id": id, "metricStat": {"metric": it.metric, "period": period, "stat": it.statistic}})
    });
    json!({
        "alarmName": name_of::<Alarm>(id), "state": state(after), "previousState": state(before),
        "configuration": {
            "description": after.document["AlarmDescription"], "metrics": Vec::from_iter(metrics),
        },
    })
}
