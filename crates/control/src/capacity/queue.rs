//! The PROVISIONING queue: tasks that wait for a provider to have room.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{Name, StopCode, TaskId, Timestamp};

use super::providers::Provider;
use crate::agenda::{Next, Until};
use crate::placement::{Peers, Placer};
use crate::tasks::{self, Task, Template};
use crate::{State, Tx};

/// As in ECS. A service's task waits for as long as the service wants it.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);

/// Queued tasks that ask the same of a host, oldest first.
pub struct Batch<'a> {
    pub template: Template,
    pub tasks: Vec<&'a Task>,
}

/// In the order of their oldest tasks.
pub fn batches<'a>(state: &'a State, provider: &Provider) -> Vec<Batch<'a>> {
    let (mut batches, mut positions) = (Vec::<Batch<'a>>::new(), BTreeMap::new());
    for task in state.queued_on(&provider.name) {
        let key = (&task.definition, &task.group, task.resources.cpu, task.resources.memory_mib);
        let similar: &mut Vec<usize> = positions.entry(key).or_default();
        if let Some(&at) = similar.iter().find(|&&at| batches[at].tasks[0].asks_the_same_as(task)) {
            batches[at].tasks.push(task);
        } else if let Some(mut template) = Template::of_queued(state, task) {
            template.demand.confine_to(&provider.group);
            similar.push(batches.len());
            batches.push(Batch { template, tasks: vec![task] });
        }
    }
    batches
}

/// Places up to `most` tasks, and ends those that have waited too long. A task that fits nowhere
/// holds up no other. Returns whether the queue is as it was.
pub fn serve(
    tx: &mut Tx<'_>,
    provider: &Provider,
    batches: &[Batch<'_>],
    most: usize,
    next: &mut Next,
) -> bool {
    let mut served = 0;
    for Batch { template, tasks } in batches {
        let (cluster, demand) = (tasks[0].cluster, &template.demand);
        next.park(cluster, if demand.follows_tasks() { Until::AnyTask } else { Until::Capacity });
        let peers = peers(tx, tasks[0]);
        let mut placer = Placer::new(tx, cluster, demand, peers.as_ref());
        for task in tasks {
            if served == most {
                return false;
            }
            match placer.next(tx, demand) {
                Ok(host) => tasks::dequeue(tx, task.id, host, &provider.name),
                Err(failure) => match give_up(task, provider, tx.now, next) {
                    Some(why) => {
                        let reason = format!("{}: {why}", failure.reason);
                        tasks::request_stop(tx, task.id, StopCode::TaskFailedToStart, &reason);
                    }
                    None => continue,
                },
            }
            served += 1;
        }
    }
    served == 0
}

fn give_up(task: &Task, provider: &Provider, now: Timestamp, next: &mut Next) -> Option<String> {
    if !provider.scaling.is_enabled {
        return Some(format!("The capacity provider {} no longer scales.", provider.name));
    }
    let deadline = task.owner.is_none().then(|| task.created_at + LONGEST_WAIT)?;
    if deadline > now {
        next.no_later_than(deadline);
        return None;
    }
    Some(format!("No host had room within 30 minutes. {}", task.queued.as_ref()?.wait.reason))
}

/// A service's task is spread among those of its deployment.
fn peers(state: &State, task: &Task) -> Option<Peers> {
    let (owner, mut peers) = (task.owner?, Peers::new());
    let fellows = state.live_tasks_of(owner.service).filter(|t| t.is_of(owner.deployment));
    for host in fellows.filter(|each| each.stop.is_none()).filter_map(|each| each.instance) {
        *peers.entry(host).or_default() += 1;
    }
    Some(peers)
}

impl State {
    /// Oldest first.
    pub fn queued_on(&self, provider: &Name) -> impl Iterator<Item = &Task> + use<'_> {
        let first = (provider.clone(), Timestamp(i64::MIN), TaskId::MIN);
        let last = (provider.clone(), Timestamp(i64::MAX), TaskId::MAX);
        let ids = self.indexes.queue.range(first..=last);
        ids.filter_map(|(.., id)| self.tasks.get(id).map(AsRef::as_ref))
    }
}
