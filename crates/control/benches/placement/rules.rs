//! Placement while another thread parses and matches events, as the server's threads do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use control::automation::matching::Matcher;
use control::automation::rules::{self, RuleSettings};
use control::{Control, Policy, State};
use model::automation::{Causes, Destination, Input, Order, Rule, Target, id_of};
use serde_json::{Value, json};

use super::{NOW, Outcome};

const RULES: u32 = 1000;
const EVENTS_A_SECOND: u32 = 10_000;
const ROUNDS: usize = 7;
const LEAST_RATIO: f64 = 0.9;

/// Whether the events slow `place`, which gives a rate, little enough.
pub fn compare(quiet: &State, place: impl Fn(&State) -> Outcome<f64>) -> Outcome<bool> {
    let ruled = with_rules(quiet)?;
    let (matcher, mut rounds) = (Matcher::of(&ruled), Vec::new());
    for _ in 0..ROUNDS {
        let (alone, is_done) = (place(quiet)?, AtomicBool::new(false));
        rounds.push(std::thread::scope(|scope| -> Outcome<_> {
            let events = scope.spawn(|| route(&matcher, &is_done));
            let beside = place(&ruled);
            is_done.store(true, Ordering::Relaxed);
            Ok((beside? / alone, events.join().map_err(|_| "an event matched wrongly")?))
        })?);
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, (rate, share)) = rounds[ROUNDS / 2];
    println!(
        "Beside {RULES} rules and {rate:.0} events a second, which take {:.0}% of a core: {:.0}% of the rate without (target: {:.0}%)",
        share * 100.0,
        ratio * 100.0,
        LEAST_RATIO * 100.0
    );
    Ok(ratio >= LEAST_RATIO && rate >= 0.99 * f64::from(EVENTS_A_SECOND))
}

/// All are about tasks. One in twenty asks for no text of its own, so every event tries it.
fn with_rules(state: &State) -> Outcome<State> {
    let mut control = Control::new(state.clone(), Policy::default(), 2);
    for number in 0..RULES {
        let group = format!("service:{number}-web");
        let group = if number % 20 == 0 { json!({"prefix": group}) } else { json!(group) };
        let detail = json!({"group": [group], "lastStatus": ["STOPPED"], "containers": {"exitCode": [{"anything-but": 0}]}});
        let pattern = json!({"source": ["aws.ecs"], "detail-type": ["ECS Task State Change"], "detail": detail});
        let (id, pattern) =
            (id_of::<Rule>(&number.to_string()), Some(pattern.to_string().parse()?));
        let order = Arc::new(Order::to(Destination::LogGroup("failures".into())));
        let target = Target { order, input: Input::Event, document: Value::Null };
        control.execute(NOW, |tx| {
            rules::put(
                tx,
                &id,
                RuleSettings { pattern, ..Default::default() },
                Default::default(),
            )?;
            rules::put_targets(tx, &id, [("log".into(), target)].into())
        })?;
    }
    Ok(control.state().clone())
}

/// Gives the events a second, and the share of the time that they took. Each matches one rule.
#[expect(clippy::disallowed_methods, reason = "it keeps a pace")]
fn route(matcher: &Matcher, is_done: &AtomicBool) -> (f64, f64) {
    let texts = Vec::from_iter((0..RULES).map(|number| {
        let containers = json!([{"name": "app", "exitCode": 1, "lastStatus": "STOPPED"}]);
        let detail = json!({"group": format!("service:{number}-web"), "lastStatus": "STOPPED", "containers": containers});
        let kind = ("aws.ecs", "ECS Task State Change");
        model::automation::event(&Default::default(), (number.into(), NOW), kind, &[], detail).to_string()
    }));
    let (began, mut count, mut busy) = (Instant::now(), 0, Duration::ZERO);
    while !is_done.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(2));
        let woke = Instant::now();
        while Duration::from_secs(count.into()) / EVENTS_A_SECOND < woke - began {
            let event = serde_json::from_str(&texts[(count % RULES) as usize]).unwrap_or_default();
            assert_eq!(matcher.route(&event, &Causes::default(), NOW).len(), 1);
            count += 1;
        }
        busy += woke.elapsed();
    }
    (f64::from(count) / began.elapsed().as_secs_f64(), busy.div_duration_f64(began.elapsed()))
}
