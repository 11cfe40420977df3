//! Whether the container runtime works, judged from how its calls go.
//!
//! Each kind of call is counted apart, because a sick Docker often still lists containers while it
//! can no longer inspect or create one.

use std::collections::BTreeMap;
use std::time::Duration;

use model::Timestamp;

const FAILURES_IN_A_ROW: u32 = 3;
const SUCCESSES_TO_RECOVER: u32 = 2;
/// A host that is skipped creates nothing, and so could never show that it can again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallKind {
    /// The periodic probe.
    List,
    Inspect,
    Create,
    Start,
}

/// How one call went. An error is one of the runtime's own, never one that a definition caused.
#[derive(Clone, Debug)]
pub struct Sign {
    pub kind: CallKind,
    pub result: Result<(), String>,
}

#[derive(Default)]
pub struct RuntimeHealth(BTreeMap<CallKind, Streak>);

struct Streak {
    failures: u32,
    successes: u32,
    first_cause: String,
    last_failure_at: Timestamp,
}

impl RuntimeHealth {
    pub fn note(&mut self, Sign { kind, result }: Sign, now: Timestamp) {
        self.0.retain(|_, streak| now - streak.last_failure_at < FORGOTTEN_AFTER);
        match (result, self.0.get_mut(&kind)) {
            (Ok(()), None) => {}
            (Err(first_cause), None) => {
                self.0.insert(
                    kind,
                    Streak { failures: 1, successes: 0, first_cause, last_failure_at: now },
                );
            }
            (Err(_), Some(streak)) => {
                streak.failures = streak.failures.saturating_add(1);
                (streak.successes, streak.last_failure_at) = (0, now);
            }
            (Ok(()), Some(streak)) => {
                streak.successes += 1;
                match (streak.failures >= FAILURES_IN_A_ROW, kind) {
                    (true, CallKind::List) if streak.successes < SUCCESSES_TO_RECOVER => {}
                    // The whole runtime was away, which accounts for the other failures.
                    (true, CallKind::List) => self.0.clear(),
                    _ => drop(self.0.remove(&kind)),
                }
            }
        }
    }

    /// Why it is unhealthy, if it is. The words stay the same while that lasts.
    pub fn fault(&self) -> Option<String> {
        let (kind, streak) =
            self.0.iter().find(|(_, streak)| streak.failures >= FAILURES_IN_A_ROW)?;
        let action = format!("{kind:?}").to_lowercase();
        Some(format!("the container runtime cannot {action} containers: {}", streak.first_cause))
    }
}

#[test]
fn it_takes_three_failures_of_one_kind_and_they_do_not_last_for_ever() {
    // A capital is a failure. Each sign comes 2 s after the last, and `x` marks UNHEALTHY.
    let trace = |signs: &str| {
        let mut health = RuntimeHealth::default();
        let each = signs.chars().zip(0..).map(|(sign, step)| {
            let kind =
                if sign.eq_ignore_ascii_case(&'l') { CallKind::List } else { CallKind::Create };
            let result = if sign.is_uppercase() { Err(String::new()) } else { Ok(()) };
            health.note(Sign { kind, result }, Timestamp(step * 2000));
            if health.fault().is_some() { 'x' } else { '.' }
        });
        each.collect::<String>()
    };
    assert_eq!(trace("LlLLlCCcC"), ".........");
    assert_eq!(trace("LLLlLll"), "..xxxx.");
    assert_eq!(trace("ClClClc"), "....xx.");
    assert_eq!(trace("LLLCCCll"), "..xxxxx.");
    assert_eq!(trace(&format!("CCC{}", "l".repeat(30))), format!("..{}.", "x".repeat(30)));
}
