//! Where an event or a firing goes, and its way there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::input::{Input, plain_text, select};
use crate::capacity::ProviderStrategy;
use crate::network::Networking;
use crate::placement::Placement;
use crate::{LaunchType, Name, Tags, Timestamp};

/// Enough to see a loop through several rules.
const MOST_CAUSES: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub order: Arc<Order>,
    pub input: Input,
    /// As it was asked for, to be echoed.
    pub document: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub destination: Destination,
    /// With whose rights it is delivered.
    pub role: Option<String>,
    /// `None` is as many as its age allows.
    pub retries: Option<u32>,
    pub max_age_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Destination {
    Task(Box<TaskLaunch>),
    Http {
        destination: Name,
        parameters: HttpParameters,
    },
    LogGroup(String),
    Function(Name),
    /// The input is an event, for the rules.
    Bus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskLaunch {
    pub cluster: String,
    pub family: Name,
    /// `None` is the latest at each firing.
    pub revision: Option<u32>,
    pub count: u8,
    pub launch_type: Option<LaunchType>,
    pub strategy: ProviderStrategy,
    pub placement: Placement,
    pub networking: Arc<Networking>,
    pub group: Option<Name>,
    pub tags: Tags,
    pub propagates_tags: bool,
    pub has_managed_tags: bool,
    pub allows_exec: bool,
    /// Those that its creator passed, which are all that its tasks may have if they have overrides.
    pub roles: Vec<String>,
    /// Likewise, whether its creator was allowed `homeport:host-access`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_reach_host: bool,
}

/// A value that begins with `$.` is a path in the event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpParameters {
    #[serde(rename = "PathParameterValues")]
    pub path: Vec<String>,
    #[serde(rename = "HeaderParameters")]
    pub headers: BTreeMap<String, String>,
    #[serde(rename = "QueryStringParameters")]
    pub query: BTreeMap<String, String>,
}

/// The rules that led to something, the latest last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Causes(Vec<Name>);

/// Why a task was started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    /// The rule, schedule or function whose task it is.
    pub by: Option<Name>,
    pub causes: Causes,
}

/// One input that is still to reach one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// Those of a lane wait for each other, and for no others.
    pub lane: Lane,
    pub id: String,
    pub order: Arc<Order>,
    pub input: Arc<str>,
    pub causes: Causes,
    pub created_at: Timestamp,
    pub due_at: Timestamp,
    pub failures: u32,
    /// How many of a task target's tasks have been started.
    pub started: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lane {
    /// The id of what sends it.
    pub source: Name,
    pub target: Name,
    /// Its rule has triggered itself.
    pub is_loop: bool,
}

impl TaskLaunch {
    /// Among `roles`, if its creator may pass every role.
    pub const ANY_ROLE: &str = "*";
}

impl Order {
    pub const USUAL_AGE_SECONDS: u32 = 24 * 3600;

    pub fn to(destination: Destination) -> Self {
        Self { destination, role: None, retries: None, max_age_seconds: Self::USUAL_AGE_SECONDS }
    }

    pub fn max_age(&self) -> Duration {
        Duration::from_secs(self.max_age_seconds.into())
    }

    /// With what an HTTP target takes from the event.
    pub fn filled(self: &Arc<Self>, event: &Value) -> Arc<Self> {
        let Destination::Http { .. } = self.destination else { return self.clone() };
        let mut own = Self::clone(self);
        if let Destination::Http { parameters: it, .. } = &mut own.destination {
            let all =
                it.path.iter_mut().chain(it.headers.values_mut()).chain(it.query.values_mut());
            for text in all.filter(|text| text.starts_with("$.")) {
                *text = format!("{:.2048}", plain_text(&select(event, text)));
            }
        }
        Arc::new(own)
    }
}

impl Causes {
    pub fn and(&self, rule: &Name) -> Self {
        let kept = &self.0[self.0.len().saturating_sub(MOST_CAUSES - 1)..];
        Self(kept.iter().chain([rule]).cloned().collect())
    }

    /// Once round is a retry or a second step.
    pub fn is_loop(&self, rule: &Name) -> bool {
        self.0.iter().filter(|it| *it == rule).count() > 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Lane {
    pub fn new(source: &Name, target: &str) -> Self {
        Self { source: source.clone(), target: target.into(), is_loop: false }
    }
}

impl Delivery {
    pub fn new(lane: Lane, id: String, order: Arc<Order>, input: &str, now: Timestamp) -> Self {
        let (input, causes) = (input.into(), Causes::default());
        Self {
            lane,
            id,
            order,
            input,
            causes,
            created_at: now,
            due_at: now,
            failures: 0,
            started: 0,
        }
    }

    /// What is sent at this attempt.
    pub fn payload(&self) -> String {
        match self.lane.source.starts_with("scheduler:") {
            true => self
                .input
                .replace("<aws.scheduler.attempt-number>", &(self.failures + 1).to_string()),
            false => self.input.to_string(),
        }
    }

    /// About the KiB of memory that it takes.
    pub fn weight(&self) -> u32 {
        u32::try_from(1 + self.input.len() / 1024).unwrap_or(u32::MAX)
    }
}
