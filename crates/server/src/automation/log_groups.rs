//! Log groups as targets.

use std::collections::BTreeMap;
use std::sync::Arc;

use control::automation::deliveries::{Attempt, UNDELIVERED_GROUP};
use model::Timestamp;
use model::automation::{Delivery, plain_text};
use serde_json::Value;
use store::logs::{Event, Group};

use crate::{Shared, api};

const UNDELIVERED_KEPT_DAYS: i32 = 14;

pub async fn write(shared: &Shared, name: String, batch: &[Arc<Delivery>]) -> Attempt {
    let event = |own: &Arc<Delivery>| {
        // What a transformer makes for a log group.
        let shaped = own.input.len() < 16 << 10 && own.input.contains("\"timestamp\"");
        let members = shaped
            .then(|| serde_json::from_str::<BTreeMap<String, Value>>(&own.input).ok())
            .flatten();
        let message =
            members.filter(|it| it.len() == 2).and_then(|it| it.get("message").map(plain_text));
        Event {
            at: own.created_at.0,
            message: message.unwrap_or_else(|| own.payload()),
            is_stderr: false,
        }
    };
    let mut events = Vec::from_iter(batch.iter().map(event).filter(|it| !it.message.is_empty()));
    events.sort_by_key(|it| it.at);
    let stream = batch
        .first()
        .and_then(|it| it.lane.source.rsplit(['/', ':']).next())
        .unwrap_or_default()
        .to_owned();
    let put = shared.logs.with(move |logs| {
        let now = Timestamp::now().0;
        if name == UNDELIVERED_GROUP {
            let retention_days = Some(UNDELIVERED_KEPT_DAYS);
            logs.create_group(&Group {
                name: name.clone(),
                created_at: now,
                retention_days,
                ..Group::default()
            })?;
        }
        let group = api::logs::group(logs, &name)?;
        logs.create_stream(group.id, &stream, now)?;
        Ok(logs.put(api::logs::stream(logs, &group, &stream)?.id, &events, now)?)
    });
    match put.await {
        Ok(true) => Attempt::Delivered(None),
        Ok(false) => Attempt::Failed("The log stream was deleted meanwhile.".into()),
        Err(error) => Attempt::Failed(error.0.message),
    }
}
