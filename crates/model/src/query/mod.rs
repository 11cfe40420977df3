//! ECS's cluster query language, for `memberOf` and for listing container instances.

mod parser;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use regex_lite::Regex;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Attributes, HealthStatus, InstanceId, Invalid, Name, Timestamp};

/// It is its text: that is what is stored, shown and compared.
#[derive(Clone, Debug, SerializeDisplay, DeserializeFromStr)]
pub struct Expression {
    text: Name,
    root: Arc<Node>,
}

/// All that an expression can ask of a container instance.
pub struct Host<'a> {
    pub id: InstanceId,
    pub attributes: &'a Attributes,
    /// Of the tasks that are meant to run on it.
    pub groups: &'a BTreeMap<Name, u32>,
    pub running_tasks: u32,
    pub is_connected: bool,
    pub agent_version: Option<&'a str>,
    pub registered_at: Timestamp,
    pub runtime: HealthStatus,
}

#[derive(Debug)]
enum Node {
    Any(Vec<Node>),
    All(Vec<Node>),
    Not(Box<Node>),
    Test(Subject, Test),
}

#[derive(Debug, PartialEq)]
enum Subject {
    Attribute(String),
    TaskGroup,
    AgentConnected,
    AgentVersion,
    ContainerRuntimeStatus,
    Ec2InstanceId,
    RegisteredAt,
    RunningTasksCount,
}

/// An operator such as `!=` is the negation of one of these, so it holds of what is missing.
#[derive(Debug)]
enum Test {
    Exists,
    OneOf(Vec<String>),
    Matches(Regex),
    /// The subject must stand to the value in a way that the function accepts.
    Compares(fn(Ordering) -> bool, String),
}

impl Expression {
    pub fn matches(&self, host: &Host<'_>) -> bool {
        self.root.matches(host)
    }

    /// Whether starting or stopping a task can change its answer.
    pub fn follows_tasks(&self) -> bool {
        self.root.has(&mut |each| matches!(each, Subject::TaskGroup | Subject::RunningTasksCount))
    }

    /// Whether it asks what only an agent that has started can tell.
    pub fn asks_about_agent(&self) -> bool {
        self.root.has(&mut |each| *each == Subject::AgentVersion)
    }

    /// The names of those that it asks about.
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        let mut names = BTreeSet::new();
        self.root.has(&mut |subject| {
            if let Subject::Attribute(name) = subject {
                names.insert(name.as_str());
            }
            false
        });
        names.into_iter()
    }
}

impl Node {
    fn matches(&self, host: &Host<'_>) -> bool {
        match self {
            Self::Any(nodes) => nodes.iter().any(|node| node.matches(host)),
            Self::All(nodes) => nodes.iter().all(|node| node.matches(host)),
            Self::Not(node) => !node.matches(host),
            Self::Test(subject, test) => subject.passes(test, host),
        }
    }

    fn has<'a>(&'a self, is_it: &mut impl FnMut(&'a Subject) -> bool) -> bool {
        match self {
            Self::Any(nodes) | Self::All(nodes) => nodes.iter().any(|node| node.has(is_it)),
            Self::Not(node) => node.has(is_it),
            Self::Test(subject, _) => is_it(subject),
        }
    }
}

impl Subject {
    fn passes(&self, test: &Test, host: &Host<'_>) -> bool {
        let holds = |value: &str| match test {
            Test::Exists => true,
            Test::OneOf(values) => values.iter().any(|each| each == value),
            Test::Matches(pattern) => pattern.is_match(value),
            Test::Compares(accepts, other) => accepts(self.order(value, other)),
        };
        match self {
            Self::Attribute(name) => match host.attributes.get(name) {
                Some(Some(value)) => holds(value),
                valueless => valueless.is_some() && matches!(test, Test::Exists),
            },
            Self::TaskGroup => host.groups.keys().any(|group| holds(group)),
            Self::AgentConnected => holds(if host.is_connected { "true" } else { "false" }),
            Self::AgentVersion => host.agent_version.is_some_and(holds),
            Self::ContainerRuntimeStatus => holds(host.runtime.as_str()),
            Self::Ec2InstanceId => holds(&host.id.ec2_id(host.attributes)),
            Self::RegisteredAt => holds(&host.registered_at.0.div_euclid(1000).to_string()),
            Self::RunningTasksCount => holds(&host.running_tasks.to_string()),
        }
    }

    /// As numbers if both are, else as versions if both are, else as text.
    fn order(&self, ours: &str, theirs: &str) -> Ordering {
        let number = |text: &str| text.parse::<f64>().ok().filter(|_| *self != Self::AgentVersion);
        let numbers = number(ours).zip(number(theirs)).and_then(|(a, b)| a.partial_cmp(&b));
        let versions = || version(ours).zip(version(theirs)).map(|(a, b)| a.cmp(&b));
        numbers.or_else(versions).unwrap_or_else(|| ours.cmp(theirs))
    }
}

fn version(text: &str) -> Option<Vec<u64>> {
    text.trim_start_matches('v').split('.').map(|part| part.parse().ok()).collect()
}

impl FromStr for Expression {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self { root: Arc::new(parser::parse(text)?), text: text.into() })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Expression {}

impl PartialOrd for Expression {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Expression {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}
