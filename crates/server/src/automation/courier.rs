//! Makes the deliveries that the committed state holds. Each lane goes at its own pace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use control::automation::deliveries::{self, Attempt};
use control::services::HOOK_SOURCE;
use model::Timestamp;
use model::automation::{Delivery, Destination, Lane, plain_text};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{invocations, log_groups, rights};
use crate::writer::Refused;
use crate::{Shared, agents};

/// Beyond this, each lane gets only one at a time.
const MOST_IN_ALL: usize = 256;
const LOOP_PACE: Duration = Duration::from_secs(5);
/// Timers are in wall-clock time, which may step.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const PAUSE_WHEN_NOT_STORED: Duration = Duration::from_secs(1);
/// As in Lambda, of an invocation in which the function itself failed.
const FUNCTION_RETRIES: u32 = 2;

type Batch = Vec<Arc<Delivery>>;

#[derive(Default)]
struct Busy {
    ids: BTreeSet<String>,
    attempts: usize,
    rests_until: Option<Instant>,
}

/// How many attempts a lane makes at once, and how many deliveries each takes.
fn pace(to: &Destination) -> (usize, usize) {
    match to {
        Destination::Task(_) | Destination::Bus => (1, 1),
        Destination::LogGroup(_) => (1, 500),
        Destination::Http { .. } => (8, 1),
        Destination::Function(_) => (invocations::MOST_RUNNERS, 1),
    }
}

/// Runs for ever.
pub async fn tend(shared: &Arc<Shared>) {
    let (mut news, mut lanes) = (shared.wakers.for_automation(), BTreeMap::<Lane, Busy>::new());
    let mut attempts = JoinSet::<Batch>::new();
    loop {
        let (state, now, mut wait) = (shared.writer.snapshot(), Timestamp::now(), LONGEST_WAIT);
        lanes.retain(|_, it| it.attempts > 0 || it.rests_until > Some(Instant::now()));
        for lane in state.lanes() {
            let busy = lanes.entry(lane.clone()).or_default();
            if let Some(end) = busy.rests_until.filter(|end| *end > Instant::now()) {
                wait = wait.min(end - Instant::now());
                continue;
            }
            let mut idle =
                state.waiting_in(lane).filter(|it| !busy.ids.contains(&it.id)).peekable();
            let mut batches = Vec::new();
            while let Some(first) = idle.peek().copied() {
                let (width, size) =
                    if lane.is_loop { (1, 1) } else { pace(&first.order.destination) };
                let begun = busy.attempts + batches.len();
                if begun >= width || (begun > 0 && attempts.len() >= MOST_IN_ALL) {
                    break;
                } else if first.due_at > now {
                    wait = wait.min(first.due_at - now);
                    break;
                }
                let is_alike = |it: &&Arc<Delivery>| {
                    it.due_at <= now
                        && it.order == first.order
                        && it.input.is_empty() == first.input.is_empty()
                };
                batches.push(Batch::from_iter(
                    std::iter::from_fn(|| idle.next_if(is_alike).cloned()).take(size),
                ));
            }
            drop(idle);
            for batch in batches {
                busy.ids.extend(batch.iter().map(|it| it.id.clone()));
                busy.attempts += 1;
                busy.rests_until = lane.is_loop.then(|| Instant::now() + LOOP_PACE);
                attempts.spawn(attempt(shared.clone(), batch));
            }
        }
        drop(state);
        tokio::select! {
            _ = news.changed() => {}
            () = sleep(wait) => {}
            Some(Ok(batch)) = attempts.join_next() => {
                if let Some(busy) = batch.first().and_then(|it| lanes.get_mut(&it.lane)) {
                    batch.iter().for_each(|it| _ = busy.ids.remove(&it.id));
                    busy.attempts -= 1;
                }
            }
        }
    }
}

/// Returns once the outcome is in the snapshot.
async fn attempt(shared: Arc<Shared>, batch: Batch) -> Batch {
    let keys = Vec::from_iter(batch.iter().map(|it| deliveries::key(it)));
    let stored = match deliver(&shared, &batch).await {
        Some(outcome) => {
            let settle = shared.writer.queue_for_agent(move |tx| {
                keys.iter().for_each(|key| deliveries::settle(tx, key, outcome.clone()));
                Ok(())
            });
            settle.await.await.is_ok()
        }
        None => true,
    };
    if !stored {
        sleep(PAUSE_WHEN_NOT_STORED).await;
    }
    batch
}

/// `None` if the delivery was a command, and has settled itself.
async fn deliver(shared: &Arc<Shared>, batch: &[Arc<Delivery>]) -> Option<Attempt> {
    let (own, state) = (batch.first()?, shared.writer.snapshot());
    if Timestamp::now() - own.created_at > own.order.max_age() && batch.len() == 1 {
        return Some(Attempt::Refused("It is older than its MaximumEventAgeInSeconds.".into()));
    } else if batch.iter().all(|it| it.input.is_empty()) {
        return Some(Attempt::Refused("Its input is too large once it is transformed.".into()));
    } else if let Err(denial) = rights::check(&state, &shared.account, own) {
        return Some(Attempt::Failed(denial));
    }
    let key = deliveries::key(own);
    let written = match &own.order.destination {
        Destination::Http { destination, parameters } => {
            return Some(
                shared
                    .destinations
                    .send(&state, &*shared.sealer, (destination, parameters), &own.payload())
                    .await,
            );
        }
        Destination::LogGroup(name) => {
            return Some(log_groups::write(shared, name.clone(), batch).await);
        }
        Destination::Function(id) => return Some(invoke(shared, id, own).await),
        Destination::Task(_) => {
            agents::await_hosts(shared).await;
            shared.writer.queue_for_agent(move |tx| deliveries::start_tasks(tx, &key)).await.await
        }
        Destination::Bus => {
            let event = serde_json::from_str(&own.input).unwrap_or_default();
            let found = shared.rules.of(&state).unwrap_or_default().route(
                &event,
                &own.causes,
                Timestamp::now(),
            );
            let route = shared.writer.queue_for_agent(move |tx| {
                deliveries::fan_out(tx, &key, found);
                Ok(())
            });
            route.await.await
        }
    };
    match written {
        Ok(_) => None,
        Err(Refused::ByControl(error)) => Some(Attempt::Failed(error.to_string())),
        Err(_) => {
            sleep(PAUSE_WHEN_NOT_STORED).await;
            None
        }
    }
}

async fn invoke(shared: &Shared, id: &model::Name, own: &Delivery) -> Attempt {
    let answer = match invocations::invoke(shared, id, own.payload(), own.causes.clone()).await {
        Ok(answer) => answer,
        Err(error) => return Attempt::Failed(error.message),
    };
    let text = String::from_utf8_lossy(&answer.payload).into_owned();
    // Without its stack trace, which differs each time.
    let said = serde_json::from_str::<Value>(&text)
        .ok()
        .and_then(|it| it.get("errorMessage").map(plain_text));
    let cause = format!("The function failed: {:.500}", said.as_ref().unwrap_or(&text));
    match answer.is_error {
        false => Attempt::Delivered(Some(text)),
        true if own.failures < FUNCTION_RETRIES && !own.lane.source.starts_with(HOOK_SOURCE) => {
            Attempt::Failed(cause)
        }
        true => Attempt::Refused(cause),
    }
}
