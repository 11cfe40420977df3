//! Tasks that hosts run and the store lacks, as after a restore. Agents tell of them at each connection.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aws::acs::SurplusTask;
use control::State;
use model::{InstanceId, TaskId};
use tokio::sync::watch;

#[derive(Default)]
pub struct UnknownTasks {
    hosts: Mutex<BTreeMap<InstanceId, Host>>,
    reports: watch::Sender<()>,
}

#[derive(Default)]
struct Host {
    tasks: BTreeMap<TaskId, (SurplusTask, IsDoomed)>,
    needs_manifest: bool,
}

type IsDoomed = bool;

pub struct UnknownTask {
    pub id: TaskId,
    pub instance: InstanceId,
    pub described: SurplusTask,
}

impl UnknownTasks {
    /// Those of the hosts that are connected.
    pub fn list(&self, state: &State) -> Vec<UnknownTask> {
        let mut all = Vec::new();
        for (&instance, host) in
            self.hosts().iter().filter(|(id, _)| state.connection(**id).is_some())
        {
            let unknown = host.tasks.iter().filter(|(id, _)| state.task_anywhere(**id).is_none());
            all.extend(unknown.map(|(&id, (it, _))| UnknownTask {
                id,
                instance,
                described: it.clone(),
            }));
        }
        all
    }

    /// Takes all that a host has, and returns those that it must stop.
    pub fn report(&self, instance: InstanceId, tasks: Vec<(TaskId, SurplusTask)>) -> Vec<TaskId> {
        let mut hosts = self.hosts();
        let (earlier, mut host, mut doomed) =
            (hosts.remove(&instance).unwrap_or_default(), Host::default(), Vec::new());
        for (id, described) in tasks {
            match earlier.tasks.get(&id) {
                Some((_, true)) => doomed.push(id),
                known => {
                    if known.is_none() {
                        tracing::warn!(%instance, task = %id, "a host runs a task that the store lacks; it runs on. See `homeport unknown ls`");
                    }
                    host.tasks.insert(id, (described, false));
                }
            }
        }
        hosts.extend((!host.tasks.is_empty()).then_some((instance, host)));
        drop(hosts);
        self.reports.send_replace(());
        doomed
    }

    pub fn forget(&self, instance: InstanceId, task: TaskId) {
        self.hosts().entry(instance).and_modify(|host| drop(host.tasks.remove(&task)));
    }

    /// Amazon's agent stops such a task only in answer to a manifest, so its session sends one.
    pub fn doom(&self, task: &UnknownTask) -> impl Future<Output = ()> {
        let mut reports = self.reports.subscribe();
        if let Some(host) = self.hosts().get_mut(&task.instance) {
            host.tasks.entry(task.id).and_modify(|(_, is_doomed)| *is_doomed = true);
            host.needs_manifest = true;
        }
        let is_listed =
            || self.hosts().get(&task.instance).is_some_and(|it| it.tasks.contains_key(&task.id));
        async move { drop(reports.wait_for(|()| !is_listed()).await) }
    }

    pub fn needs_manifest(&self, instance: InstanceId) -> bool {
        self.hosts().get_mut(&instance).is_some_and(|host| std::mem::take(&mut host.needs_manifest))
    }

    fn hosts(&self) -> MutexGuard<'_, BTreeMap<InstanceId, Host>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
