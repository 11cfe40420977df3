//! Where a task may go, and where it should.

use serde::{Deserialize, Serialize};

use crate::query::Expression;
use crate::{Invalid, TaskDefinition, attributes, require};

pub const MOST_CONSTRAINTS: usize = 10;
pub const MOST_STRATEGIES: usize = 5;

/// What a request or a service adds to its definition's constraints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub constraints: Vec<Constraint>,
    /// Each decides among the hosts that those before it found equal.
    pub strategies: Vec<Strategy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Constraint {
    DistinctInstance,
    MemberOf(Expression),
}

/// With its field as the caller spelt it, which is echoed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Strategy {
    Random,
    Binpack(String),
    Spread(String),
}

/// What a strategy goes by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Criterion<'a> {
    Chance,
    FreeCpu,
    FreeMemory,
    PeersOnHost,
    /// On all the hosts with the same value of this attribute.
    PeersByAttribute(&'a str),
}

impl Strategy {
    pub fn criterion(&self) -> Result<Criterion<'_>, Invalid> {
        let is = |field: &str, name| field.eq_ignore_ascii_case(name);
        match self {
            Self::Random => Ok(Criterion::Chance),
            Self::Binpack(field) if is(field, "cpu") => Ok(Criterion::FreeCpu),
            Self::Binpack(field) if is(field, "memory") => Ok(Criterion::FreeMemory),
            Self::Binpack(field) => {
                Err(Invalid(format!("binpack takes cpu or memory, not '{field}'.")))
            }
            Self::Spread(field) if is(field, "instanceId") || is(field, "host") => {
                Ok(Criterion::PeersOnHost)
            }
            Self::Spread(field) => {
                let name =
                    field.strip_prefix("attribute:").filter(|name| attributes::is_valid_name(name));
                let wrong = || {
                    Invalid(format!(
                        "spread takes instanceId, host or attribute:NAME, not '{field}'."
                    ))
                };
                name.map(Criterion::PeersByAttribute).ok_or_else(wrong)
            }
        }
    }
}

impl Placement {
    /// All the constraints on a task of this definition.
    pub fn constraints_with(
        &self,
        definition: &TaskDefinition,
    ) -> Result<Vec<Constraint>, Invalid> {
        require!(
            self.constraints.len() + definition.placement_constraints.len() <= MOST_CONSTRAINTS,
            "A task can have at most {MOST_CONSTRAINTS} placement constraints, with its definition's."
        );
        let own = definition.placement_constraints.iter();
        let own = own.map(|each| {
            each.expression.as_deref().unwrap_or_default().parse().map(Constraint::MemberOf)
        });
        own.chain(self.constraints.iter().cloned().map(Ok)).collect()
    }
}
