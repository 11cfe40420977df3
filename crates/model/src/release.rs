//! The part of ECS's `deploymentConfiguration` that says how a new version takes over.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Invalid, named_enum, require};

/// Traffic is shared out in thousandths.
pub const WHOLE: u32 = 1000;
const LARGEST_DETAILS: usize = 8192;
const DEEPEST_DETAILS: usize = 32;
const DAY_IN_MINUTES: u32 = 1440;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    pub strategy: Strategy,
    pub bake_time_in_minutes: Option<u32>,
    pub canary_configuration: Canary,
    pub linear_configuration: Linear,
    pub lifecycle_hooks: Vec<Hook>,
    pub alarms: Alarms,
}

named_enum! {
    #[derive(Default)]
    Strategy {
        #[default]
        Rolling = "ROLLING",
        BlueGreen = "BLUE_GREEN",
        Linear = "LINEAR",
        Canary = "CANARY",
    }
}

named_enum! {
    /// In order.
    Stage {
        ReconcileService = "RECONCILE_SERVICE",
        PreScaleUp = "PRE_SCALE_UP",
        ScaleUp = "SCALE_UP",
        PostScaleUp = "POST_SCALE_UP",
        TestTrafficShift = "TEST_TRAFFIC_SHIFT",
        PostTestTrafficShift = "POST_TEST_TRAFFIC_SHIFT",
        PreProductionTrafficShift = "PRE_PRODUCTION_TRAFFIC_SHIFT",
        ProductionTrafficShift = "PRODUCTION_TRAFFIC_SHIFT",
        PostProductionTrafficShift = "POST_PRODUCTION_TRAFFIC_SHIFT",
        BakeTime = "BAKE_TIME",
        CleanUp = "CLEAN_UP",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Canary {
    pub canary_percent: Option<f64>,
    pub canary_bake_time_in_minutes: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Linear {
    pub step_percent: Option<f64>,
    pub step_bake_time_in_minutes: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Alarms {
    pub alarm_names: Vec<String>,
    pub enable: bool,
    pub rollback: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub target_type: HookType,
    pub hook_target_arn: Option<String>,
    pub role_arn: Option<String>,
    pub lifecycle_stages: Vec<Stage>,
    pub hook_details: Option<Value>,
    pub timeout_configuration: HookTimeout,
}

named_enum! {
    #[derive(Default)]
    HookType {
        #[default]
        Function = "AWS_LAMBDA",
        Pause = "PAUSE",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookTimeout {
    pub timeout_in_minutes: Option<u32>,
    pub action: HookAction,
}

named_enum! {
    #[derive(Default)]
    HookAction {
        #[default]
        Rollback = "ROLLBACK",
        Continue = "CONTINUE",
    }
}

impl Release {
    pub fn is_staged(&self) -> bool {
        self.strategy != Strategy::Rolling
    }

    pub fn watched_alarms(&self) -> &[String] {
        if self.alarms.enable { &self.alarms.alarm_names } else { &[] }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let (canary, linear) = (&self.canary_configuration, &self.linear_configuration);
        for (name, minutes) in [
            ("bakeTimeInMinutes", self.bake_time_in_minutes),
            ("canaryBakeTimeInMinutes", canary.canary_bake_time_in_minutes),
            ("stepBakeTimeInMinutes", linear.step_bake_time_in_minutes),
        ] {
            require!(minutes <= Some(DAY_IN_MINUTES), "{name} must be at most {DAY_IN_MINUTES}.");
        }
        for (name, percent, least) in [
            ("canaryPercent", canary.canary_percent, 0.1),
            ("stepPercent", linear.step_percent, 3.0),
        ] {
            require!(
                percent.is_none_or(|it| (least..=100.0).contains(&it)),
                "{name} must be from {least} to 100."
            );
        }
        require!(
            self.lifecycle_hooks.is_empty() || self.is_staged(),
            "lifecycleHooks need the strategy BLUE_GREEN, LINEAR or CANARY."
        );
        require!(
            self.lifecycle_hooks.len() <= 10 && self.alarms.alarm_names.len() <= 100,
            "A deployment has at most 10 lifecycleHooks and 100 alarms."
        );
        self.lifecycle_hooks.iter().try_for_each(Hook::check)
    }

    /// The new version's share after the step from `share`.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is checked")]
    pub fn next_share(&self, share: u32) -> u32 {
        let percent = match self.strategy {
            Strategy::Canary if share == 0 => {
                self.canary_configuration.canary_percent.unwrap_or(5.0)
            }
            Strategy::Linear => self.linear_configuration.step_percent.unwrap_or(10.0),
            _ => 100.0,
        };
        (share + (percent * 10.0).round() as u32).min(WHOLE)
    }

    pub fn step_time(&self) -> Duration {
        minutes(match self.strategy {
            Strategy::Canary => self.canary_configuration.canary_bake_time_in_minutes.unwrap_or(10),
            _ => self.linear_configuration.step_bake_time_in_minutes.unwrap_or(6),
        })
    }

    /// Of all its baking, which is how long it takes at least.
    pub fn total_time(&self) -> Duration {
        let shares =
            std::iter::successors(Some(self.next_share(0)), |it| Some(self.next_share(*it)));
        let steps =
            shares.take_while(|it| *it < WHOLE).take(WHOLE as usize).map(|_| self.step_time());
        steps.chain(self.bake_time()).sum()
    }

    pub fn bake_time(&self) -> Option<Duration> {
        self.bake_time_in_minutes.or(self.is_staged().then_some(15)).map(minutes)
    }
}

impl Hook {
    fn check(&self) -> Result<(), Invalid> {
        require!(!self.lifecycle_stages.is_empty(), "A lifecycle hook needs lifecycleStages.");
        let named = [&self.hook_target_arn, &self.role_arn];
        let named = named.map(|it| it.as_ref().is_some_and(|it| !it.is_empty()));
        require!(
            named == [self.target_type == HookType::Function; 2],
            "An AWS_LAMBDA hook needs a hookTargetArn and a roleArn, and a PAUSE hook has neither."
        );
        require!(
            (minutes(1)..=minutes(20_160)).contains(&self.timeout()),
            "timeoutInMinutes must be from 1 to 20160."
        );
        require!(
            self.hook_details.as_ref().is_none_or(Self::can_keep),
            "hookDetails has at most {LARGEST_DETAILS} bytes and {DEEPEST_DETAILS} levels."
        );
        Ok(())
    }

    /// A record that is nested too deeply could be stored, and never read again.
    pub fn can_keep(details: &Value) -> bool {
        fn depth(value: &Value) -> usize {
            let items = value.as_array().into_iter().flatten();
            items
                .chain(value.as_object().into_iter().flat_map(|it| it.values()))
                .map(|it| depth(it) + 1)
                .max()
                .unwrap_or(0)
        }
        depth(details) <= DEEPEST_DETAILS && details.to_string().len() <= LARGEST_DETAILS
    }

    pub fn timeout(&self) -> Duration {
        minutes(self.timeout_configuration.timeout_in_minutes.unwrap_or(DAY_IN_MINUTES))
    }
}

fn minutes(count: u32) -> Duration {
    Duration::from_mins(count.into())
}
