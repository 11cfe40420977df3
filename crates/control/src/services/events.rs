//! What a service tells its owner, in ECS's words.

use model::{Name, TaskId, Timestamp};

use super::Service;
use crate::Tx;
use crate::placement::{Failure, Reason};

const MOST_EVENTS: usize = 100;

pub const STEADY: &str = "has reached a steady state.";
pub const BACKING_OFF: &str = "is unable to consistently start tasks successfully.";
pub const CUT_OFF: &str = "is waiting for a task to stop on a container instance whose agent is \
    not connected. Start the agent, or deregister the instance.";
pub const NO_ROOM: &str = "was unable to stop or start tasks during a deployment because of the \
    service deployment configuration. Update the minimumHealthyPercent or maximumPercent value \
    and try again.";

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: u128,
    pub at: Timestamp,
    pub message: Name,
}

impl Service {
    /// A lasting condition is told once, however often the scheduler meets it.
    pub(super) fn announce(&mut self, tx: &mut Tx<'_>, text: &str) {
        let message = format!("(service {}) {text}", self.name);
        if self.events.first().is_none_or(|latest| gist(&latest.message) != gist(&message)) {
            self.events
                .insert(0, Event { id: tx.rng.u128(..), at: tx.now, message: message.into() });
            self.events.truncate(MOST_EVENTS);
        }
    }
}

/// Without the closest host, which changes with every task in the cluster.
fn gist(message: &str) -> (&str, &str) {
    let Some((head, rest)) = message.split_once("(container-instance ") else {
        return (message, "");
    };
    (head, rest.split_once(')').map_or(rest, |(_, miss)| miss))
}

pub fn started(tasks: &[TaskId]) -> String {
    format!("has started {} tasks:{}.", tasks.len(), list(tasks))
}

pub fn stopped(tasks: &[TaskId]) -> String {
    format!("has stopped {} running tasks:{}.", tasks.len(), list(tasks))
}

fn list(tasks: &[TaskId]) -> String {
    tasks.iter().map(|id| format!(" (task {id})")).collect()
}

/// It leaves out the free amounts, which would make a new event of every change on the host.
pub fn unplaced(failure: &Failure) -> String {
    let head =
        "was unable to place a task because no container instance met all of its requirements.";
    let Some(instance) = failure.instance else {
        return format!("{head} Reason: {}", failure.detail);
    };
    let miss = match failure.reason {
        Reason::Cpu => "has insufficient CPU units available.".to_owned(),
        Reason::Memory => "has insufficient memory available.".to_owned(),
        Reason::Gpu => "has insufficient GPU resource available.".to_owned(),
        Reason::Ports => "is already using a port required by your task.".to_owned(),
        Reason::Attribute => {
            format!("is missing an attribute required by your task. {}", failure.detail)
        }
        reason => format!("encountered error \"{reason}\". {}", failure.detail),
    };
    format!("{head} The closest matching (container-instance {instance}) {miss}")
}
