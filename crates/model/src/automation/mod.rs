//! What acts by itself: rules, schedules, functions, alarms and scaling.
//!
//! A record's id is its ARN's service and resource, as in `events:rule/nightly`.

pub mod alarm;
mod comparison;
mod cron;
mod input;
mod pattern;
pub mod scaling;
mod targets;
mod timer;

use std::collections::BTreeMap;

pub use alarm::{Alarm, AlarmState};
pub use input::{Input, plain_text};
pub use pattern::{Anchor, Pattern};
pub use scaling::ScalableTarget;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use targets::*;
pub use timer::{Due, Timer, Timetable};

use crate::{Account, DefinitionId, Name, Timestamp};

pub const LARGEST_EVENT_BYTES: usize = 256 << 10;
/// On a function's container, for which the agent serves Lambda's runtime interface.
pub const FUNCTION_LABEL: &str = "homeport.function";
/// Of a host whose agent can.
pub const FUNCTIONS_CAPABILITY: &str = "homeport.functions";

const NOT_FOUND: &str = "ResourceNotFoundException";

crate::kinds! {
    Alarm: "cloudwatch:alarm:", "alarm", "ResourceNotFound";
    ApiDestination: "events:api-destination/", "API destination", NOT_FOUND;
    Connection: "events:connection/", "connection", NOT_FOUND;
    Function: "lambda:function:", "function", NOT_FOUND;
    Journal: "journal:", "journal", NOT_FOUND;
    Rule: "events:rule/", "rule", NOT_FOUND;
    ScalableTarget: "application-autoscaling:scalable-target/", "scalable target", "ObjectNotFoundException";
    Schedule: "scheduler:schedule/", "schedule", NOT_FOUND;
    ScheduleGroup: "scheduler:schedule-group/", "schedule group", NOT_FOUND;
}

pub fn id_of<K: Kind>(name: &str) -> Name {
    [K::PREFIX, name].concat().into()
}

pub fn name_of<K: Kind>(id: &str) -> &str {
    id.strip_prefix(K::PREFIX).unwrap_or(id)
}

pub fn arn(account: &Account, id: &str) -> String {
    let (service, resource) = id.split_once(':').unwrap_or_default();
    account.arn(service, resource)
}

/// An event, in EventBridge's envelope.
pub fn event(
    account: &Account,
    (id, at): (u128, Timestamp),
    (source, detail_type): (&str, &str),
    resources: &[String],
    detail: Value,
) -> Value {
    let mut event = json!({
        "version": "0", "id": crate::uuid(id), "detail-type": detail_type, "source": source,
        "account": account.id, "time": at.to_the_second(), "region": account.region,
        "resources": resources,
    });
    event["detail"] = detail;
    event
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub pattern: Option<Pattern>,
    pub timer: Option<Timer>,
    /// As EventBridge spells it.
    pub state: String,
    pub description: Option<String>,
    /// For targets that have none.
    pub role: Option<String>,
    pub targets: BTreeMap<Name, Target>,
}

impl Rule {
    pub const DISABLED: &str = "DISABLED";

    pub fn is_enabled(&self) -> bool {
        self.state != Self::DISABLED
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub timer: Timer,
    pub is_enabled: bool,
    pub target: Target,
    pub deletes_itself: bool,
    /// As it was asked for, to be echoed.
    pub document: Value,
    pub client_token: Option<String>,
    pub modified_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleGroup {
    pub client_token: Option<String>,
}

/// Its credentials are in the vault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub description: Option<String>,
    pub authorization: String,
    pub modified_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiDestination {
    pub description: Option<String>,
    pub connection: Name,
    pub endpoint: String,
    pub method: String,
    pub calls_a_second: u32,
    pub modified_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Function {
    pub definition: DefinitionId,
    pub timeout_seconds: u32,
    /// As it was asked for, to be echoed.
    pub document: Value,
    /// By statement id.
    pub permissions: BTreeMap<String, Permission>,
    pub modified_at: Timestamp,
}

/// Lets a service invoke a function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    pub action: String,
    pub service: String,
    pub source_arn: Option<String>,
    pub source_account: Option<String>,
}

/// What has happened to another record, the latest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub at: Timestamp,
    pub outcome: Outcome,
    pub summary: String,
    pub cause: String,
    /// How many times in a row.
    pub count: u64,
}

crate::named_enum! {
    Outcome {
        Done = "DONE",
        Retrying = "RETRYING",
        Failed = "FAILED",
        Skipped = "SKIPPED",
        Missed = "MISSED",
        Limited = "LIMITED",
    }
}
