//! What has ended stays visible for a while, because clients wait to see it end.

use std::time::Duration;

use model::{DesiredStatus, InstanceId, Timestamp};

use crate::Tx;
use crate::agenda::Next;
use crate::clusters::{Cluster, ClusterId};
use crate::instances::Instance;
use crate::state::Record;
use crate::tasks::Task;

pub const VISIBLE_FOR: Duration = Duration::from_secs(3600);
const MOST_STOPPED_TASKS: usize = 100_000;

/// Removes a record once it has been visible for long enough since it `ended`.
pub fn expire<R: Record>(tx: &mut Tx<'_>, key: &R::Key, ended: Option<Timestamp>) -> Next {
    match ended.map(|ended| ended + VISIBLE_FOR) {
        Some(due) if due > tx.now => return Next::at(due),
        Some(_) => tx.remove::<R>(key),
        None => {}
    }
    Next::default()
}

pub fn expire_tasks(tx: &mut Tx<'_>, most: usize) -> Next {
    for _ in 0..most {
        let stopped = &tx.indexes.stopped_tasks;
        let Some(&(stopped_at, id)) = stopped.get_min() else { break };
        if stopped.len() <= MOST_STOPPED_TASKS && stopped_at + VISIBLE_FOR > tx.now {
            return Next::at(stopped_at + VISIBLE_FOR);
        }
        tx.remove::<Task>(&id);
    }
    Next::default()
}

pub fn expire_instance(tx: &mut Tx<'_>, id: InstanceId) -> Next {
    let ended = tx.instances.get(&id).and_then(|instance| instance.deregistered_at);
    expire::<Instance>(tx, &id, ended)
}

/// A cluster goes last, since its records need its name.
pub fn expire_cluster(tx: &mut Tx<'_>, id: ClusterId) -> Next {
    let Some(ended) = tx.clusters.get(&id).and_then(|cluster| cluster.deleted_at) else {
        return Next::default();
    };
    let is_empty = tx.tasks_in(id, DesiredStatus::Stopped, None).next().is_none()
        && tx.instances_in(id, None).next().is_none()
        && tx.services_in(id, None).next().is_none();
    if is_empty { expire::<Cluster>(tx, &id, Some(ended)) } else { Next::at(tx.now + VISIBLE_FOR) }
}
