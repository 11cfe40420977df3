//! What has ended stays visible for a while, because clients wait to see it end.

use std::time::Duration;

use model::{DesiredStatus, TaskId, Timestamp};

use crate::agenda::Next;
use crate::clusters::{Cluster, ClusterId};
use crate::state::Record;
use crate::tasks::{self, Task};
use crate::{State, Tx};

pub const VISIBLE_FOR: Duration = Duration::from_secs(3600);

/// Removes a record once it has been visible for long enough since it `ended`.
pub(crate) fn expire<R: Record>(tx: &mut Tx<'_>, key: &R::Key, ended: Option<Timestamp>) -> Next {
    match ended.map(|ended| ended + VISIBLE_FOR) {
        Some(due) if due > tx.now => return Next::at(due),
        Some(_) => tx.remove::<R>(key),
        None => {}
    }
    Next::default()
}

/// The stopped tasks that should leave the state for the history, oldest first. The shell stores
/// them there, and then calls `forget_tasks`.
pub fn tasks_to_archive(
    state: &State,
    most_held: usize,
    now: Timestamp,
) -> impl Iterator<Item = (&Cluster, &Task)> {
    let stopped = &state.indexes.stopped_tasks;
    let excess = stopped.len().saturating_sub(most_held);
    let due = stopped.iter().enumerate();
    due.take_while(move |(position, (at, _))| *position < excess || *at + VISIBLE_FOR <= now)
        .filter_map(|(_, (_, id))| state.tasks.get(id))
        .filter_map(|task| Some((&**state.clusters.get(&task.cluster)?, &**task)))
}

pub fn forget_tasks(tx: &mut Tx<'_>, ids: &[TaskId]) {
    for id in ids {
        if let Some(task) = tx.tasks.get(id).filter(|task| !task.is_live()).cloned() {
            tasks::release_token(tx, &task);
            tx.remove::<Task>(id);
        }
    }
}

/// A cluster goes last, since its records need its name.
pub(crate) fn expire_cluster(tx: &mut Tx<'_>, id: ClusterId) -> Next {
    let Some(ended) = tx.clusters.get(&id).and_then(|cluster| cluster.deleted_at) else {
        return Next::default();
    };
    let is_empty = tx.tasks_in(id, DesiredStatus::Stopped, None).next().is_none()
        && tx.instances_in(id, None).next().is_none()
        && tx.services_in(id, None).next().is_none();
    if is_empty { expire::<Cluster>(tx, &id, Some(ended)) } else { Next::at(tx.now + VISIBLE_FOR) }
}
