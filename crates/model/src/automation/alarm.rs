//! CloudWatch's alarms, and how their datapoints are judged.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::metrics::Query;
use crate::{Timestamp, named_enum};

/// Data is often late, so an alarm looks this many periods further back for it.
const EXTRA_PERIODS: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alarm {
    pub criterion: Criterion,
    /// For each state, the ids of functions and of scaling policies.
    pub actions: Vec<(AlarmState, String)>,
    pub has_actions_enabled: bool,
    /// As it was asked for, to be echoed.
    pub document: Value,
    pub configured_at: Timestamp,
    pub state: AlarmState,
    pub reason: String,
    pub since: Timestamp,
    /// A state that somebody has set stands until then.
    pub held_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Criterion {
    pub query: Query,
    pub period_seconds: u32,
    pub periods: u32,
    pub needed: u32,
    pub operator: Operator,
    pub threshold: f64,
    pub missing: Missing,
}

named_enum! {
    AlarmState {
        Ok = "OK",
        Alarm = "ALARM",
        InsufficientData = "INSUFFICIENT_DATA",
    }
}

named_enum! {
    Operator {
        AtLeast = "GreaterThanOrEqualToThreshold",
        Above = "GreaterThanThreshold",
        Below = "LessThanThreshold",
        AtMost = "LessThanOrEqualToThreshold",
    }
}

named_enum! {
    Missing {
        Missing = "missing",
        Ignore = "ignore",
        Breaching = "breaching",
        NotBreaching = "notBreaching",
    }
}

impl Operator {
    pub fn is_upwards(self) -> bool {
        matches!(self, Self::AtLeast | Self::Above)
    }

    fn words(self) -> &'static str {
        match self {
            Self::AtLeast => "greater than or equal to",
            Self::Above => "greater than",
            Self::Below => "less than",
            Self::AtMost => "less than or equal to",
        }
    }
}

impl Criterion {
    /// How many periods `judge` is given.
    pub fn range(&self) -> u32 {
        let is_filled = matches!(self.missing, Missing::NotBreaching);
        self.periods + if is_filled { 0 } else { EXTRA_PERIODS }
    }

    /// `points` are newest first. `None` leaves the state as it is.
    pub fn judge(&self, points: &[Option<f64>]) -> Option<(AlarmState, String)> {
        let (periods, needed) = (self.periods as usize, self.needed as usize);
        let real = Vec::from_iter(points.iter().flatten().copied().take(periods));
        let breaching = real.iter().filter(|it| self.is_breached(**it)).count();
        let is_old = points.iter().skip(needed - 1).any(Option::is_some);
        let is_alarm = match self.missing {
            Missing::Ignore if real.is_empty() => return None,
            Missing::Missing if real.is_empty() => {
                let reason = format!("Insufficient Data: {periods} datapoints were unknown.");
                return Some((AlarmState::InsufficientData, reason));
            }
            Missing::Breaching => breaching + periods - real.len() >= needed,
            Missing::NotBreaching => breaching >= needed,
            // It has been in breach for long enough, as far as is known.
            Missing::Missing | Missing::Ignore => {
                breaching >= needed || (breaching == real.len() && is_old)
            }
        };
        let shown = Vec::from_iter(real.iter().take(10).map(|it| crate::metrics::spelt(*it)));
        let mut reason = format!(
            "Threshold {}: {breaching} out of the last {periods} datapoints [{}] were {} the threshold ({}).",
            if is_alarm { "Crossed" } else { "Not Crossed" },
            shown.join(", "),
            self.operator.words(),
            self.threshold
        );
        if let lacking @ 1.. = periods - real.len() {
            reason += &format!(" {lacking} were missing, and treated as {}.", self.missing);
        }
        Some((if is_alarm { AlarmState::Alarm } else { AlarmState::Ok }, reason))
    }

    fn is_breached(&self, value: f64) -> bool {
        match self.operator {
            Operator::AtLeast => value >= self.threshold,
            Operator::Above => value > self.threshold,
            Operator::Below => value < self.threshold,
            Operator::AtMost => value <= self.threshold,
        }
    }
}
