//! Records as ECS shows them.

mod cluster;
mod definition;
mod instance;
mod provider;
mod service;
mod service_deployment;
mod task;

use aws::{EpochSeconds, ecs};
use model::{Tags, Timestamp};

pub use cluster::cluster;
pub use definition::{definition, definition_reply, definition_status};
pub use instance::{instance, instance_health};
pub use provider::{fargate, provider};
pub use service::{rollout_reason, service, strategy, task_set};
pub use service_deployment::{service_deployment, service_deployment_brief, service_revision};
pub use task::task;

/// The answer to a call about several things, of which some may not exist.
#[derive(Default)]
pub struct Batch<T> {
    pub found: Vec<T>,
    pub failures: Vec<ecs::Failure>,
}

impl<T> Batch<T> {
    pub fn add(&mut self, arn: String, view: Option<T>) {
        match view {
            Some(view) => self.found.push(view),
            None => self.failures.push(failure(arn, "MISSING")),
        }
    }
}

pub fn failure(arn: String, reason: &str) -> ecs::Failure {
    ecs::Failure { arn: Some(arn), reason: Some(reason.to_owned()), detail: None }
}

/// Tags that were not asked for are an empty list.
pub fn tags(tags: &Tags, wanted: bool) -> Option<Vec<ecs::Tag>> {
    let tag = |(key, value)| ecs::Tag { key: text(key), value: text(value) };
    Some(tags.iter().filter(|_| wanted).map(tag).collect())
}

pub fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

pub fn number(count: impl TryInto<i32>) -> Option<i32> {
    Some(count.try_into().unwrap_or(i32::MAX))
}

pub fn time(at: impl Into<Option<Timestamp>>) -> Option<EpochSeconds> {
    at.into().map(|at| EpochSeconds::from_millis(at.0))
}
