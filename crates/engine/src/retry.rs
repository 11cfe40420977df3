use std::time::Duration;

use model::{Timestamp, backoff};

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// Spaces out the attempts at one thing, so that nothing spins.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    attempts: u32,
    not_before: Option<Timestamp>,
}

impl Retry {
    pub fn attempted(&mut self, now: Timestamp) {
        self.attempts += 1;
        self.not_before = Some(now + backoff(self.attempts, FIRST, LONGEST));
    }

    /// If it is too early, lowers `wake_at` to when it will not be.
    pub fn is_due(&self, now: Timestamp, wake_at: &mut Alarm) -> bool {
        // A time that is too far off was set before the clock stepped back.
        self.not_before.is_none_or(|at| at > now + LONGEST || wake_at.has_come(at, now))
    }
}

/// The earliest time that something is waiting for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alarm(pub Option<Timestamp>);

impl Alarm {
    /// Whether `time` has come. If not, the alarm rings no later than that.
    pub fn has_come(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.0 = Some(self.0.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }
}
