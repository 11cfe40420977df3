//! Derived state that readers need too. It follows from the changes, and is never stored.

use std::net::Ipv4Addr;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use model::automation::{Delivery, Lane, Rule};
use model::network::Body;
use model::{DefinitionId, DesiredStatus, InstanceId, MachineId, Name, Status, TaskId, Timestamp};

use super::{Change, Delta};
use crate::automation::Automation;
use crate::capacity::machines::Phase;
use crate::clusters::{Cluster, ClusterId};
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
    pub key_by_instance: OrdMap<InstanceId, Name>,
    pub hosts_not_lost: OrdMap<ClusterId, u32>,
    pub silent_hosts: OrdMap<ClusterId, u32>,
    /// How many ACTIVE instances each has.
    pub zones: OrdMap<(ClusterId, String), u32>,
    pub tasks_by_cluster: OrdSet<(ClusterId, DesiredStatus, TaskId)>,
    /// With what its agent is told, so that a session need not visit each task.
    pub live_tasks_by_instance: OrdMap<(InstanceId, TaskId), DesiredStatus>,
    pub live_tasks_by_service: OrdSet<(ServiceId, TaskId)>,
    pub stopped_tasks: OrdSet<(Timestamp, TaskId)>,
    pub task_counts: OrdMap<(ClusterId, Status), u32>,
    /// How many live tasks and deployments use each definition.
    pub definition_uses: OrdMap<DefinitionId, u32>,
    pub teardowns: OrdSet<ClusterId>,
    pub clusters_by_provider: OrdSet<(Name, ClusterId)>,
    pub provider_by_group: OrdMap<Name, Name>,
    pub template_by_name: OrdMap<Name, Name>,
    /// Without the terminated.
    pub machines_by_group: OrdSet<(Name, MachineId)>,
    pub awaiting_driver: OrdSet<MachineId>,
    pub queue: OrdSet<(Name, Timestamp, TaskId)>,
    pub queue_lengths: OrdMap<Name, u32>,
    /// How many tasks of each task group are meant to run on each provider.
    pub provider_tasks: OrdMap<(Name, ClusterId, Name), u32>,
    pub networked_tasks: OrdSet<TaskId>,
    /// By VPC, those that live tasks and load balancers hold.
    pub addresses: OrdSet<(Name, Ipv4Addr)>,
    /// How many hosts each has in the pool.
    pub pools: OrdMap<ClusterId, u32>,
    /// Those that are enabled, and have a pattern and a target.
    pub listening_rules: OrdMap<Name, Arc<Automation>>,
    pub deliveries_due: OrdSet<(Lane, Timestamp, String)>,
    /// The weight of each one's deliveries, and of all.
    pub lanes: OrdMap<Lane, u32>,
    pub delivery_weight: u64,
    /// By the rule, schedule or function.
    pub live_tasks_by_trigger: OrdSet<(Name, TaskId)>,
}

impl Indexes {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Cluster(delta) => self.apply_cluster(delta),
            Change::Provider(delta) => {
                remap(
                    &mut self.provider_by_group,
                    delta.map(|p| Some((p.group.clone(), p.name.clone()))),
                );
            }
            Change::LaunchTemplate(delta) => {
                remap(
                    &mut self.template_by_name,
                    delta.map(|t| Some((t.name.clone(), t.id.clone()))),
                );
            }
            Change::Machine(delta) => {
                let groups =
                    delta.map(|m| (m.phase != Phase::Terminated).then(|| (m.group.clone(), m.id)));
                reset(&mut self.machines_by_group, groups);
                reset(&mut self.awaiting_driver, delta.map(|m| m.awaits_driver().then_some(m.id)));
            }
            Change::Instance(delta) => {
                reset(&mut self.instances_by_cluster, delta.map(|i| Some((i.cluster, i.id))));
                let tokens = delta.map(|i| Some(((i.cluster, i.client_token.clone()?), i.id)));
                remap(&mut self.instance_by_token, tokens);
                let clusters =
                    delta.map(|i| (i.is_registered() && i.lost_at.is_none()).then_some(i.cluster));
                recount(&mut self.hosts_not_lost, clusters);
                recount(
                    &mut self.pools,
                    delta.map(|i| (i.is_registered() && i.is_in_pool()).then_some(i.cluster)),
                );
                recount(&mut self.zones, delta.map(Instance::active_zone));
            }
            Change::Absence(delta) => {
                recount(&mut self.silent_hosts, delta.map(|a| a.is_silence().then_some(a.cluster)));
            }
            Change::HostKey(delta) => {
                remap(
                    &mut self.key_by_instance,
                    delta.map(|k| Some((k.berth.instance?, k.id.clone()))),
                );
            }
            Change::NetworkResource(delta) => {
                let (before, after) = delta.map(|record| match &record.body {
                    Body::LoadBalancer(own) => Some(Vec::from_iter(
                        own.addresses.values().map(|it| (own.vpc.clone(), *it)),
                    )),
                    _ => None,
                });
                before.iter().flatten().for_each(|held| drop(self.addresses.remove(held)));
                self.addresses.extend(after.into_iter().flatten());
            }
            Change::Automation(delta) => {
                let listening = |record: &Option<Arc<Automation>>| {
                    let rule = record.as_ref()?.as_kind::<Rule>()?;
                    let listens =
                        rule.is_enabled() && rule.pattern.is_some() && !rule.targets.is_empty();
                    Some((rule.id.clone(), record.clone().filter(|_| listens)?))
                };
                remap(
                    &mut self.listening_rules,
                    (listening(&delta.before), listening(&delta.after)),
                );
            }
            Change::Delivery(delta) => self.apply_delivery(delta),
            Change::Service(delta) => self.apply_service(delta),
            Change::Task(delta) => self.apply_task(delta),
            Change::Account(_)
            | Change::Setting(_)
            | Change::Family(_)
            | Change::Definition(_)
            | Change::Connection(_)
            | Change::ServiceDeployment(_)
            | Change::Backoff(_)
            | Change::Pull(_)
            | Change::ClientToken(_)
            | Change::Group(_)
            | Change::Activity(_)
            | Change::TemplateVersion(_)
            | Change::LaunchConfiguration(_)
            | Change::Entity(_)
            | Change::AccessKey(_)
            | Change::ManagedPolicy(_)
            | Change::InstanceProfile(_)
            | Change::Parameter(_)
            | Change::AuditEntry(_)
            | Change::Sealed(_)
            | Change::JoinToken(_)
            | Change::Secret(_) => {}
        }
    }

    fn apply_cluster(&mut self, delta: &Delta<Cluster>) {
        remap(&mut self.cluster_by_name, delta.map(|c| Some((c.name.clone(), c.id))));
        reset(&mut self.teardowns, delta.map(|c| c.teardown.as_ref().and(Some(c.id))));
        let pairs =
            |c: &Cluster| Some(c.providers.iter().map(|p| (p.clone(), c.id)).collect::<Vec<_>>());
        let (before, after) = delta.map(pairs);
        before.iter().flatten().for_each(|pair| drop(self.clusters_by_provider.remove(pair)));
        self.clusters_by_provider.extend(after.into_iter().flatten());
    }

    fn apply_delivery(&mut self, delta: &Delta<Delivery>) {
        reset(
            &mut self.deliveries_due,
            delta.map(|d| Some((d.lane.clone(), d.due_at, d.id.clone()))),
        );
        let Some(Delivery { lane, .. }) = delta.either() else { return };
        let (before, after) = delta.map(|d| Some(d.weight()));
        let (before, after) = (before.unwrap_or(0), after.unwrap_or(0));
        self.delivery_weight = self.delivery_weight + u64::from(after) - u64::from(before);
        match self.lanes.get(lane).unwrap_or(&0) + after - before {
            0 => self.lanes.remove(lane),
            weight => self.lanes.insert(lane.clone(), weight),
        };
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
        let hosts = delta.map(|t| t.is_live().then_some(((t.instance?, t.id), t.ordered())));
        remap(&mut self.live_tasks_by_instance, hosts);
        let owners = delta.map(|t| t.is_live().then_some((t.owner?.service, t.id)));
        reset(&mut self.live_tasks_by_service, owners);
        let by = |t: &Task| t.trigger.as_ref().filter(|_| t.is_live())?.by.clone();
        reset(&mut self.live_tasks_by_trigger, delta.map(|t| Some((by(t)?, t.id))));
        let queue = |t: &Task| t.queued.as_ref().and(t.provider.clone());
        reset(&mut self.queue, delta.map(|t| Some((queue(t)?, t.created_at, t.id))));
        recount(&mut self.queue_lengths, delta.map(queue));
        let wanted = |t: &Task| t.provider.clone().filter(|_| t.stop.is_none());
        recount(
            &mut self.provider_tasks,
            delta.map(|t| Some((wanted(t)?, t.cluster, t.group.clone()))),
        );
        reset(
            &mut self.networked_tasks,
            delta.map(|t| (t.is_live() && t.network.is_some()).then_some(t.id)),
        );
        let held =
            |t: &Task| t.interface().filter(|_| t.is_live()).map(|it| (it.vpc.clone(), it.address));
        reset(&mut self.addresses, delta.map(held));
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

impl Counts {
    pub fn add(&mut self, task: &Task) {
        self.pending += u32::from(task.status == Status::Pending);
        self.running += u32::from(task.status == Status::Running);
    }
}

impl<'a> FromIterator<&'a Task> for Counts {
    fn from_iter<I: IntoIterator<Item = &'a Task>>(tasks: I) -> Self {
        let mut counts = Self::default();
        tasks.into_iter().for_each(|task| counts.add(task));
        counts
    }
}
