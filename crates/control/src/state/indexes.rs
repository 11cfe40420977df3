//! Derived state that readers need too. It follows from the changes, and is never stored.

use imbl::{OrdMap, OrdSet};
use model::{DefinitionId, DesiredStatus, InstanceId, Name, Status, TaskId, Timestamp};

use super::{Change, Delta};
use crate::clusters::ClusterId;
use crate::instances::Instance;
use crate::services::{Service, ServiceId};
use crate::tasks::Task;

/// A live task is one that has not stopped yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Indexes {
    pub cluster_by_name: OrdMap<Name, ClusterId>,
    pub service_by_name: OrdMap<(ClusterId, Name), ServiceId>,
    pub instances_by_cluster: OrdSet<(ClusterId, InstanceId)>,
    pub instance_by_token: OrdMap<(ClusterId, String), InstanceId>,
    pub hosts_not_lost: OrdMap<ClusterId, u32>,
    pub silent_hosts: OrdMap<ClusterId, u32>,
    /// How many ACTIVE instances each has.
    pub zones: OrdMap<(ClusterId, String), u32>,
    pub tasks_by_cluster: OrdSet<(ClusterId, DesiredStatus, TaskId)>,
    pub live_tasks_by_instance: OrdSet<(InstanceId, TaskId)>,
    pub live_tasks_by_service: OrdSet<(ServiceId, TaskId)>,
    pub stopped_tasks: OrdSet<(Timestamp, TaskId)>,
    pub task_counts: OrdMap<(ClusterId, Status), u32>,
    /// How many live tasks and deployments use each definition.
    pub definition_uses: OrdMap<DefinitionId, u32>,
}

impl Indexes {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Cluster(delta) => {
                remap(&mut self.cluster_by_name, delta.map(|c| Some((c.name.clone(), c.id))));
            }
            Change::Instance(delta) => {
                reset(&mut self.instances_by_cluster, delta.map(|i| Some((i.cluster, i.id))));
                let tokens = delta.map(|i| Some(((i.cluster, i.client_token.clone()?), i.id)));
                remap(&mut self.instance_by_token, tokens);
                let clusters =
                    delta.map(|i| (i.is_registered() && i.lost_at.is_none()).then_some(i.cluster));
                recount(&mut self.hosts_not_lost, clusters);
                recount(&mut self.zones, delta.map(Instance::active_zone));
            }
            Change::Absence(delta) => {
                recount(&mut self.silent_hosts, delta.map(|a| a.is_silence().then_some(a.cluster)));
            }
            Change::Service(delta) => self.apply_service(delta),
            Change::Task(delta) => self.apply_task(delta),
            Change::Account(_)
            | Change::Setting(_)
            | Change::Family(_)
            | Change::Definition(_)
            | Change::Connection(_)
            | Change::ServiceDeployment(_)
            | Change::Backoff(_)
            | Change::ClientToken(_) => {}
        }
    }

    fn apply_service(&mut self, delta: &Delta<Service>) {
        remap(&mut self.service_by_name, delta.map(|s| Some(((s.cluster, s.name.clone()), s.id))));
        for deployment in delta.before.iter().flat_map(|service| &service.deployments) {
            recount(&mut self.definition_uses, (Some(deployment.definition.clone()), None));
        }
        for deployment in delta.after.iter().flat_map(|service| &service.deployments) {
            recount(&mut self.definition_uses, (None, Some(deployment.definition.clone())));
        }
    }

    fn apply_task(&mut self, delta: &Delta<Task>) {
        reset(&mut self.tasks_by_cluster, delta.map(|t| Some((t.cluster, t.desired(), t.id))));
        let hosts = delta.map(|t| t.is_live().then_some((t.instance, t.id)));
        reset(&mut self.live_tasks_by_instance, hosts);
        let owners = delta.map(|t| t.is_live().then_some((t.owner?.service, t.id)));
        reset(&mut self.live_tasks_by_service, owners);
        reset(&mut self.stopped_tasks, delta.map(|t| Some((t.stopped_at?, t.id))));
        recount(&mut self.task_counts, delta.map(|t| Some((t.cluster, t.status))));
        recount(
            &mut self.definition_uses,
            delta.map(|t| t.is_live().then(|| t.definition.clone())),
        );
    }
}

fn reset<K: Ord + Clone>(set: &mut OrdSet<K>, (before, after): (Option<K>, Option<K>)) {
    if before != after {
        if let Some(key) = before {
            set.remove(&key);
        }
        set.extend(after);
    }
}

type Entry<K, V> = Option<(K, V)>;

fn remap<K: Ord + Clone, V: Clone + PartialEq>(
    map: &mut OrdMap<K, V>,
    (before, after): (Entry<K, V>, Entry<K, V>),
) {
    if before != after {
        if let Some((key, _)) = before {
            map.remove(&key);
        }
        map.extend(after);
    }
}

fn recount<K: Ord + Clone>(counts: &mut OrdMap<K, u32>, (before, after): (Option<K>, Option<K>)) {
    if before == after {
        return;
    }
    if let Some(key) = before {
        match counts.get(&key) {
            Some(&count) if count > 1 => counts.insert(key, count - 1),
            _ => counts.remove(&key),
        };
    }
    if let Some(key) = after {
        *counts.entry(key).or_default() += 1;
    }
}

/// The two counts that ECS shows for a cluster, a service, a deployment or an instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub pending: u32,
    pub running: u32,
}

impl<'a> FromIterator<&'a Task> for Counts {
    fn from_iter<I: IntoIterator<Item = &'a Task>>(tasks: I) -> Self {
        tasks.into_iter().fold(Self::default(), |counts, task| Self {
            pending: counts.pending + u32::from(task.status == Status::Pending),
            running: counts.running + u32::from(task.status == Status::Running),
        })
    }
}
