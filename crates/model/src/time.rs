use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// For the shells. The cores take the time as an argument.
    pub fn now() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// As events have it.
    pub fn to_the_second(self) -> String {
        format!("{:.0}", jiff::Timestamp::from_millisecond(self.0).unwrap_or_default())
    }

    pub fn to_the_millisecond(self) -> String {
        format!("{:.3}", jiff::Timestamp::from_millisecond(self.0).unwrap_or_default())
    }

    /// The start of the `period` that it is in.
    pub fn floor(self, period: Duration) -> Self {
        let period = period.as_millis().try_into().unwrap_or(i64::MAX).max(1);
        Self(self.0.saturating_sub(self.0.rem_euclid(period)))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    /// Zero when `earlier` is in fact later: clocks step.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

/// The wait after `failures` failures in a row: none, then `first`, doubling up to `longest`.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    match failures.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => first.saturating_mul(2_u32.saturating_pow(doublings)).min(longest),
    }
}

/// Reads `90s` or `1h30m`, as Amazon's agent does.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

#[test]
fn backoff_doubles_to_its_limit() {
    let waits = [0, 1, 2, 3, 7, u32::MAX]
        .map(|n| backoff(n, Duration::from_secs(1), Duration::from_secs(60)).as_secs());
    assert_eq!(waits, [0, 1, 2, 4, 60, 60]);
}
