//! Task protection: a task that is busy asks not to be stopped by its service for a while.

use std::time::Duration;

use model::{TaskId, named_enum};

use crate::clusters::ClusterId;
use crate::tasks::{self, Task};
use crate::{State, Tx};

named_enum! {
    Unprotectable {
        Missing = "MISSING",
        NotValid = "TASK_NOT_VALID",
        Blocked = "DEPLOYMENT_BLOCKED",
    }
}

impl Unprotectable {
    pub fn detail(self) -> &'static str {
        match self {
            Self::Missing => "The cluster has no such task.",
            Self::NotValid => "Only a task that a service means to run can be protected.",
            Self::Blocked => "The service would have more protected tasks than its desired count.",
        }
    }
}

pub fn protectable(state: &State, cluster: ClusterId, id: TaskId) -> Result<&Task, Unprotectable> {
    let task = state.task(cluster, id).ok_or(Unprotectable::Missing)?;
    (task.owner.is_some() && task.stop.is_none()).then_some(task).ok_or(Unprotectable::NotValid)
}

/// From now and for `duration`, or no longer.
pub fn protect(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    id: TaskId,
    duration: Option<Duration>,
) -> Result<(), Unprotectable> {
    let task = protectable(tx, cluster, id)?;
    // One that is protected already may always ask for longer: it is in the middle of its work.
    if let Some(service) = task.owner.and_then(|owner| tx.services.get(&owner.service))
        && duration.is_some()
        && task.protection(tx.now).is_none()
    {
        let protected = tx.live_tasks_of(service.id).filter_map(|task| task.protection(tx.now));
        let of_sets = service.deployments.iter().filter(|each| each.task_set.is_some());
        let desired = of_sets.map(|set| set.desired_count as usize).sum::<usize>();
        if protected.count() >= desired.max(service.desired_count as usize) {
            return Err(Unprotectable::Blocked);
        }
    }
    tasks::edit(tx, id, |task, now| task.protected_until = duration.map(|duration| now + duration));
    Ok(())
}
