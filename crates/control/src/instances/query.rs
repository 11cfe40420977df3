//! An instance as the cluster query language sees it, for placement and for listing alike.

use std::collections::BTreeMap;

use model::query::{Expression, Host};
use model::{Name, Status};

use super::Instance;
use crate::State;
use crate::tasks::Task;

/// What an instance's live tasks add up to.
#[derive(Default)]
pub(crate) struct Tenants {
    /// Of those that are meant to run.
    pub groups: BTreeMap<Name, u32>,
    /// In placement, one that is pending counts, or a batch would all go to one empty host.
    running: u32,
}

impl Tenants {
    pub fn count(&mut self, task: &Task, comes: bool) {
        let step = |count: &mut u32| *count = if comes { *count + 1 } else { *count - 1 };
        step(&mut self.running);
        if task.stop.is_none() {
            let count = self.groups.entry(task.group.clone()).or_default();
            step(count);
            if *count == 0 {
                self.groups.remove(&task.group);
            }
        }
    }
}

impl Instance {
    pub(crate) fn matches(
        &self,
        expression: &Expression,
        tenants: &Tenants,
        is_connected: bool,
    ) -> bool {
        expression.matches(&Host {
            id: self.id,
            attributes: &self.attributes,
            groups: &tenants.groups,
            running_tasks: tenants.running,
            is_connected,
            agent_version: self.agent.version.as_deref(),
            registered_at: self.registered_at,
            runtime: self.runtime_status(is_connected),
        })
    }
}

impl State {
    pub fn instance_matches(&self, instance: &Instance, expression: &Expression) -> bool {
        let mut tenants = Tenants::default();
        if expression.follows_tasks() {
            let tasks = || self.live_tasks_on(instance.id);
            tasks().for_each(|task| tenants.count(task, true));
            tenants.running -= tasks().map(|t| u32::from(t.status == Status::Pending)).sum::<u32>();
        }
        instance.matches(expression, &tenants, self.connection(instance.id).is_some())
    }
}
