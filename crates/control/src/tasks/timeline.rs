//! What happened to a task, and when.

use model::{Timestamp, named_enum};

use super::Task;
use crate::State;

named_enum! {
    Milestone {
        Queued = "QUEUED",
        Placed = "PLACED",
        Pulled = "PULLED",
        Started = "STARTED",
        Healthy = "HEALTHY",
        Unhealthy = "UNHEALTHY",
        Unreachable = "UNREACHABLE",
        Stopping = "STOPPING",
        Exited = "EXITED",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Moment {
    pub at: Timestamp,
    pub milestone: Milestone,
    pub detail: Option<String>,
}

impl State {
    /// Oldest first. The task need not be one that the state still holds.
    pub fn timeline(&self, task: &Task) -> Vec<Moment> {
        let stop = task.stop.as_ref();
        let placed = task.placed_at.unwrap_or(task.created_at);
        // By the agent's clock, so it is fitted between its neighbours.
        let next = task.started_at.or(stop.map(|stop| stop.at));
        let pulled = task.pull_stopped_at.map(|at| at.min(next.unwrap_or(at)).max(placed));
        let has_failed_pull = task.containers.iter().any(|each| {
            each.reason
                .as_ref()
                .is_some_and(|reason| reason.starts_with("CannotPullContainerError"))
        });
        let host = || task.instance.map(|id| format!("container instance {id}"));
        let moments = [
            (
                Some(task.created_at),
                Milestone::Queued,
                task.started_by.as_ref().map(|by| format!("by {by}")),
            ),
            (task.placed_at, Milestone::Placed, host()),
            (pulled.filter(|_| !has_failed_pull), Milestone::Pulled, None),
            (task.started_at, Milestone::Started, None),
            (task.healthy_at, Milestone::Healthy, None),
            (task.unhealthy_at, Milestone::Unhealthy, None),
            (self.lost_at(task), Milestone::Unreachable, host()),
            (stop.map(|stop| stop.at), Milestone::Stopping, stop.map(|stop| stop.reason.clone())),
            (task.stopped_at, Milestone::Exited, exits(task)),
        ];
        let mut moments: Vec<_> = (moments.into_iter())
            .filter_map(|(at, milestone, detail)| Some(Moment { at: at?, milestone, detail }))
            .collect();
        moments.sort_by_key(|moment| moment.at);
        moments
    }

    /// Since when a live task's host has been lost.
    pub fn lost_at(&self, task: &Task) -> Option<Timestamp> {
        self.instances.get(&task.instance?)?.lost_at.filter(|_| task.is_live())
    }
}

fn exits(task: &Task) -> Option<String> {
    let each = task.containers.iter().filter_map(|container| {
        let code = container.exit_code.map(|code| format!("exit code {code}"));
        let facts: Vec<_> = code.into_iter().chain(container.reason.clone()).collect();
        (!facts.is_empty()).then(|| format!("{}: {}", container.name, facts.join(", ")))
    });
    Some(each.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}
