//! What is stored of a stack. `tests/golden` has a sample, which must always load.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::template::Inputs;
use crate::types::{self, Type};
use crate::values::text;
use crate::{Owner, Place};

pub const STACK_TYPE: &str = "AWS::CloudFormation::Stack";

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub name: String,
    pub id: String,
    pub status: Status,
    pub reason: Option<String>,
    pub created_at: i64,
    pub updated_at: Option<i64>,
    pub deleted_at: Option<i64>,
    pub is_protected: bool,
    pub settings: Settings,
    /// What a rollback returns to, until an update has ended.
    pub stable: Option<Settings>,
    pub outputs: Vec<Output>,
    /// The latest.
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    #[default]
    ReviewInProgress,
    CreateInProgress,
    CreateFailed,
    CreateComplete,
    RollbackInProgress,
    RollbackFailed,
    RollbackComplete,
    UpdateInProgress,
    UpdateFailed,
    UpdateCompleteCleanupInProgress,
    UpdateComplete,
    UpdateRollbackInProgress,
    UpdateRollbackFailed,
    UpdateRollbackCompleteCleanupInProgress,
    UpdateRollbackComplete,
    DeleteInProgress,
    DeleteFailed,
    DeleteComplete,
}

/// What comes with a template.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Names its `Revision`.
    pub revision: String,
    pub description: Option<String>,
    pub arguments: Vec<Argument>,
    pub tags: Tags,
    pub capabilities: Vec<String>,
    pub role: Option<String>,
    /// Each export that it uses, with its value.
    pub imports: BTreeMap<String, String>,
    /// What was not checked.
    pub note: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Revision {
    pub template: String,
    pub inputs: Inputs,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub key: String,
    pub value: String,
    pub resolved: Option<String>,
    pub is_hidden: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub key: String,
    pub value: String,
    pub description: Option<String>,
    pub export: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub owner: Owner,
    pub token: Option<String>,
    pub on_failure: OnFailure,
    pub deadline: Option<i64>,
    pub change_set: Option<String>,
    /// Whether a rollback deletes what it would otherwise retain.
    pub retains_except_on_create: bool,
    /// The resources that a deletion or a rollback leaves as they are.
    pub left_alone: BTreeSet<String>,
    /// A deletion gives up on whatever it cannot delete.
    pub is_forced: bool,
    pub interruption: Option<Interruption>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum OnFailure {
    #[default]
    Rollback,
    DoNothing,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Interruption {
    Cancel,
    Delete,
}

/// All that a logical id stands for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Resource {
    pub kind: String,
    pub status: String,
    pub reason: Option<String>,
    pub updated_at: i64,
    /// What `Ref` gives.
    pub current: Option<Instance>,
    /// What awaits a clean-up.
    pub discarded: Vec<Instance>,
    /// Present once an operation has touched it.
    pub undo: Option<Undo>,
    /// The seed of the work that is under way, from which its names and passwords follow.
    pub attempt: Option<String>,
    /// In the stack's present status.
    pub has_failed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Undo {
    pub to: Option<Instance>,
    /// The logical id that it had, if that was another.
    pub home: Option<String>,
}

/// One physical resource.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Instance {
    /// Stays the same through updates in place, as the id may not.
    pub serial: String,
    pub id: String,
    pub attributes: BTreeMap<String, Value>,
    pub specification: Specification,
    /// The properties of updates that failed, any part of which may have taken effect.
    pub doubts: Vec<Value>,
    /// Part of its update waits for the clean-up.
    pub is_unfinished: bool,
    /// Once it is discarded.
    pub is_retained: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Specification {
    pub kind: String,
    /// Why nothing is made for it.
    pub stand_in: Option<String>,
    pub properties: Value,
    pub needs: BTreeSet<String>,
    pub metadata: Value,
    pub creation_policy: Value,
    pub update_policy: Value,
    pub on_deletion: Policy,
    pub on_replacement: Policy,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    Delete,
    Retain,
    RetainExceptOnCreate,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub at: i64,
    pub logical_id: String,
    pub physical_id: String,
    pub kind: String,
    pub status: String,
    pub reason: Option<String>,
    pub token: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChangeSet {
    pub name: String,
    pub id: String,
    pub description: Option<String>,
    pub token: Option<String>,
    pub created_at: i64,
    pub settings: Settings,
    pub on_failure: Option<OnFailure>,
    /// `None` if it would change nothing at all.
    pub changes: Option<Vec<Change>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub logical_id: String,
    pub physical_id: Option<String>,
    pub kind: String,
    pub details: Vec<Detail>,
    /// Whether what is removed or replaced stays.
    pub is_retained: bool,
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Add,
    Modify,
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    /// `Properties`, `Tags`, `Metadata` or a policy.
    pub attribute: String,
    pub name: Option<String>,
    pub replaces: bool,
    /// It depends on another change, and may turn out the same.
    pub is_dynamic: bool,
}

impl Stack {
    pub fn arn(&self, place: &Place) -> String {
        place.arn("cloudformation", format_args!("stack/{}/{}", self.name, self.id))
    }

    pub fn imports(&self, export: &str) -> bool {
        self.stable.iter().chain([&self.settings]).any(|it| it.imports.contains_key(export))
    }
}

impl Status {
    pub fn name(self) -> String {
        text(&serde_json::json!(self))
    }

    /// There is work to do.
    pub fn is_busy(self) -> bool {
        self != Self::ReviewInProgress && self.name().ends_with("_IN_PROGRESS")
    }
}

impl Policy {
    pub fn parse(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }
}

impl Specification {
    /// `None` for a stand-in.
    pub fn of_type(&self) -> Option<&'static Type> {
        types::find(&self.kind).filter(|_| self.stand_in.is_none())
    }

    /// `None` if its type never holds anything.
    pub(crate) fn holdings(&self, id: &str) -> Option<Vec<String>> {
        Some(self.of_type()?.holds?(id, &self.properties))
    }
}

impl Instance {
    /// A stand-in has any attribute.
    pub fn attribute(&self, name: &str) -> Value {
        let absent = match &self.specification.stand_in {
            Some(_) if !name.ends_with("Arn") || !self.attributes.contains_key("Arn") => &self.id,
            Some(_) => return self.attributes["Arn"].clone(),
            None if name == "Ref" => &self.id,
            None => "",
        };
        self.attributes.get(name).cloned().unwrap_or_else(|| absent.into())
    }
}

impl Resource {
    pub fn physical_id(&self) -> Option<&str> {
        self.current.as_ref().or(self.discarded.last()).map(|it| &*it.id)
    }
}
