//! No acknowledged write is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use control::State;
use control::clusters::ClusterId;
use control::services::{Kind, Service, ServiceStatus};
use model::TaskId;

/// What a caller was told.
pub enum Promise {
    Exists(TaskId),
    Stops(TaskId),
    /// With the number of the call.
    Service(u64, Arc<Service>),
}

#[derive(Default)]
pub struct Promises {
    /// With whether each was told to stop.
    tasks: BTreeMap<TaskId, bool>,
    /// The latest call about each, and its answer if it had one.
    services: BTreeMap<String, (u64, Option<Arc<Service>>)>,
}

impl Promises {
    /// A call that goes unanswered may or may not have worked, so what came before no longer binds.
    pub fn about_to_change(&mut self, service: &str) -> u64 {
        let (call, answer) = self.services.entry(service.to_owned()).or_default();
        (*call, *answer) = (*call + 1, None);
        *call
    }

    pub fn acknowledged(&mut self, promise: Promise) {
        match promise {
            Promise::Exists(task) => drop(self.tasks.entry(task).or_default()),
            Promise::Stops(task) => drop(self.tasks.insert(task, true)),
            Promise::Service(call, service) => {
                let (latest, answer) = self.services.get_mut(&*service.name).unwrap();
                *answer = (*latest == call).then_some(service);
            }
        }
    }

    pub fn check(&self, state: &State, cluster: ClusterId, history: &BTreeSet<TaskId>) {
        for (id, must_stop) in self.tasks.iter().filter(|(id, _)| !history.contains(id)) {
            let task = state.task(cluster, *id);
            assert!(
                task.is_some_and(|t| t.stop.is_some() || !must_stop),
                "a write to task {id} is lost"
            );
        }
        for told in self.services.values().filter_map(|(_, answer)| answer.as_ref()) {
            let is_kept = state.service(cluster, &told.name).is_some_and(|found| {
                (found.id, &found.configuration) == (told.id, &told.configuration)
                    && found.status >= told.status
                    && (found.desired_count == told.desired_count || told.kind == Kind::Daemon)
                    && told
                        .ongoing
                        .filter(|_| told.status == ServiceStatus::Active)
                        .is_none_or(|id| state.service_deployment(told.id, id).is_some())
            });
            assert!(is_kept, "a write to service {} is lost", told.name);
        }
    }
}
