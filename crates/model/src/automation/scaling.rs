//! Application Auto Scaling's records, for ECS's services.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Timer;
use crate::metrics::{Query, Statistic};
use crate::{Invalid, Name, Timestamp, named_enum, require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScalableTarget {
    pub cluster: String,
    pub service: String,
    pub min: u32,
    pub max: u32,
    /// Recorded only.
    pub role: Option<String>,
    pub suspends_in: bool,
    pub suspends_out: bool,
    pub suspends_scheduled: bool,
    pub policies: BTreeMap<String, ScalingPolicy>,
    pub actions: BTreeMap<String, ScheduledAction>,
    /// The latest that a policy made, from which cooldowns run.
    pub last_step: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub at: Timestamp,
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScalingPolicy {
    pub method: Method,
    /// Its configuration as it was asked for, to be echoed.
    pub document: Value,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Tracking(Tracking),
    Steps(Steps),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tracking {
    pub gauge: Gauge,
    pub target: f64,
    pub out_cooldown_seconds: u32,
    pub in_cooldown_seconds: u32,
    pub scales_in: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gauge {
    Cpu,
    Memory,
    /// A minute, for each task, to this target group.
    Requests(Name),
    Custom(Query),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Steps {
    pub adjustment: Adjustment,
    pub steps: Vec<StepAdjustment>,
    pub least_change: u32,
    pub cooldown_seconds: u32,
    pub aggregation: Statistic,
}

named_enum! {
    Adjustment {
        Change = "ChangeInCapacity",
        Percent = "PercentChangeInCapacity",
        Exact = "ExactCapacity",
    }
}

/// Its bounds are relative to the alarm's threshold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepAdjustment {
    #[serde(rename = "MetricIntervalLowerBound")]
    pub lower: Option<f64>,
    #[serde(rename = "MetricIntervalUpperBound")]
    pub upper: Option<f64>,
    #[serde(rename = "ScalingAdjustment")]
    pub by: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduledAction {
    pub timer: Timer,
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub created_at: Timestamp,
}

impl StepAdjustment {
    fn bounds(&self) -> (f64, f64) {
        (self.lower.unwrap_or(f64::NEG_INFINITY), self.upper.unwrap_or(f64::INFINITY))
    }
}

impl Steps {
    pub fn check(&self) -> Result<(), Invalid> {
        require!((1..=20).contains(&self.steps.len()), "A policy has 1 to 20 StepAdjustments.");
        let mut bounds = Vec::from_iter(self.steps.iter().map(StepAdjustment::bounds));
        bounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        require!(
            bounds.iter().all(|(lower, upper)| lower < upper)
                && bounds.windows(2).all(|pair| pair[0].1 == pair[1].0),
            "The intervals of StepAdjustments cannot be empty, overlap or have a gap."
        );
        require!(
            self.adjustment != Adjustment::Exact || self.steps.iter().all(|it| it.by >= 0),
            "An ExactCapacity cannot be negative."
        );
        Ok(())
    }

    /// For a metric that is `breach` above its alarm's threshold.
    pub fn capacity(&self, from: u32, breach: f64, is_upwards: bool) -> Option<u32> {
        // A step includes the bound that is nearer the threshold.
        let step = self.steps.iter().find(|step| match step.bounds() {
            (lower, upper) if is_upwards => lower <= breach && breach < upper,
            (lower, upper) => lower < breach && breach <= upper,
        })?;
        let (from, by) = (i64::from(from), i64::from(step.by));
        let to = match self.adjustment {
            Adjustment::Exact => by,
            Adjustment::Change => from + by,
            Adjustment::Percent => {
                from + by.signum() * (from * by.abs() / 100).max(self.least_change.max(1).into())
            }
        };
        Some(to.max(0).try_into().unwrap_or(u32::MAX))
    }
}
