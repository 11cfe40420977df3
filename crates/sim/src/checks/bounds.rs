//! Each thing that the writer does is allowed, given all that it has done so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use control::capacity::machines::{Machine, Phase};
use control::capacity::providers::Provider;
use control::instances::{Instance, InstanceStatus};
use control::services::{Kind, Service, ServiceId, ServiceStatus};
use control::tasks::Task;
use control::{Change, Delta, Policy, State};
use model::{HealthStatus, InstanceId, MachineId, Name, Status, TaskId, Timestamp};

use super::{is_allowed_on, share};
use crate::clock::Clock;

pub struct Bounds {
    policy: Policy,
    started_at: Timestamp,
    last_heard: BTreeMap<InstanceId, Timestamp>,
    /// Since when, for those that are.
    connected: BTreeMap<InstanceId, Timestamp>,
    hosts: BTreeMap<InstanceId, Arc<Instance>>,
    services: BTreeMap<ServiceId, Arc<Service>>,
    machines: BTreeMap<MachineId, Arc<Machine>>,
    providers: BTreeMap<Name, Arc<Provider>>,
    /// Those that have not stopped.
    tasks: BTreeMap<TaskId, Arc<Task>>,
}

impl Bounds {
    pub fn new(state: &State, policy: Policy, started_at: Timestamp) -> Self {
        let (last_heard, connected, hosts, services, machines, providers, tasks) =
            Default::default();
        let mut bounds = Self {
            policy,
            started_at,
            last_heard,
            connected,
            hosts,
            services,
            machines,
            providers,
            tasks,
        };
        bounds.reload(state);
        bounds
    }

    pub fn reload(&mut self, state: &State) {
        (self.hosts, self.services, self.machines, self.tasks) = Default::default();
        let records = state.replay().filter(|change| !matches!(change, Change::Connection(_)));
        records.for_each(|change| self.apply(&change, self.started_at));
    }

    pub fn heard(&mut self, host: InstanceId, now: Timestamp) {
        self.last_heard.insert(host, now);
    }

    pub fn follow(&mut self, clock: &mut Clock, changes: &[Change], is_by_controller: bool) {
        for change in changes {
            self.apply(change, clock.now);
            match change {
                Change::Task(delta) => match (&delta.before, &delta.after) {
                    (None, Some(task)) => {
                        self.check_placement(task);
                        self.check_ceiling(task);
                    }
                    (Some(before), Some(after)) if before.instance != after.instance => {
                        self.check_placement(after)
                    }
                    (Some(before), Some(after))
                        if is_by_controller && before.stop != after.stop =>
                    {
                        self.check_stop(before, clock.now);
                    }
                    _ => {}
                },
                Change::Machine(Delta { before: Some(before), after: Some(after) })
                    if before.phase != after.phase =>
                {
                    self.check_exit(after, clock.now);
                }
                Change::Instance(delta) => {
                    if let (None, Some(host)) = delta.map(|host| host.lost_at.and(Some(host.id))) {
                        clock.mark("hosts lost");
                        let since = self.last_heard.get(&host).unwrap_or(&self.started_at);
                        assert!(
                            clock.now - *since >= self.policy.lost_after,
                            "{host} is lost too soon"
                        );
                        let others = self
                            .hosts
                            .values()
                            .filter(|h| h.is_registered() && h.lost_at.is_none());
                        let heard =
                            others.clone().filter(|h| self.connected.contains_key(&h.id)).count();
                        let all = others.count() + 1;
                        assert!(all < 5 || heard * 2 >= all, "{host} is lost in an outage");
                    }
                }
                _ => {}
            }
        }
    }

    fn apply(&mut self, change: &Change, now: Timestamp) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        match change {
            Change::Instance(d) => set(&mut self.hosts, d.either().unwrap().id, d.after.clone()),
            Change::Service(d) => set(&mut self.services, d.either().unwrap().id, d.after.clone()),
            Change::Machine(d) => set(&mut self.machines, d.either().unwrap().id, d.after.clone()),
            Change::Provider(d) => {
                set(&mut self.providers, d.either().unwrap().name.clone(), d.after.clone())
            }
            Change::Task(d) => {
                let live = d.after.clone().filter(|task| task.status != Status::Stopped);
                set(&mut self.tasks, d.either().unwrap().id, live);
            }
            Change::Connection(d) => {
                set(
                    &mut self.connected,
                    d.either().unwrap().instance,
                    d.after.as_ref().and(Some(now)),
                );
            }
            _ => {}
        }
    }

    fn check_exit(&self, machine: &Machine, now: Timestamp) {
        let Some((departure, host)) = machine.departure.as_ref().zip(machine.instance) else {
            return;
        };
        let (id, mut tasks) = (machine.id, self.on(host));
        if machine.phase == Phase::Terminating {
            let is_past_help = departure.gone_at.is_some_and(|at| at <= now)
                || self.hosts[&host].lost_at.is_some();
            assert!(is_past_help || tasks.next().is_none(), "{id} is terminated under a task");
        } else if machine.phase == Phase::Draining {
            let is_guarded = departure.cause.starts_with("The capacity provider")
                || (departure.cause.contains("desired capacity")
                    && self.providers[&machine.group].protects);
            let is_daemon = |task: &Arc<Task>| {
                self.service_of(task).is_some_and(|each| each.kind == Kind::Daemon)
            };
            assert!(!is_guarded || tasks.all(is_daemon), "{id} is scaled in while it is busy");
        }
    }

    fn check_placement(&self, task: &Task) {
        let (id, Some(host)) = (task.id, self.host_of(task)) else { return };
        assert!(
            task.provider.as_deref().is_none_or(|name| host.group() == Some(name)),
            "task {id} is on another provider's host"
        );
        let charges = || self.on(host.id).map(|each| &each.resources);
        let mut ports = BTreeSet::new();
        assert!(
            charges().map(|each| each.cpu).sum::<u32>() <= host.registered.cpu
                && charges().map(|each| each.memory_mib).sum::<u32>() <= host.registered.memory_mib
                && charges().flat_map(|each| &each.ports).all(|port| ports.insert(port)),
            "task {id} overcommits its host"
        );
        assert!(
            self.is_usable(host) && self.connected.contains_key(&host.id),
            "{id} is on a closed host"
        );

        let Some(service) = self.service_of(task) else { return };
        assert!(is_allowed_on(service, host), "task {id} breaks a constraint");
        if service.kind == Kind::Daemon {
            let twins =
                self.on(host.id).filter(|each| each.owner.map(|o| o.service) == Some(service.id));
            assert_eq!(twins.count(), 1, "daemon task {id} has a twin");
        }
    }

    fn check_ceiling(&self, task: &Task) {
        let (id, service) = (task.id, self.service_of(task));
        let Some(service) = service.filter(|each| each.kind != Kind::Daemon) else { return };
        let percent = service.configuration.maximum_percent as usize;
        let tag = service.tags.iter().find(|(key, _)| *key == "homeport:replace-lost");
        let counts_lost = tag.map_or(percent == 100, |(_, value)| value == "false");
        let counted = self.siblings(task).filter(|each| {
            (each.stop.is_none() || percent == 100) && (counts_lost || !self.is_lost(each))
        });
        assert!(
            counted.count() * 100 <= self.desired(task) * percent,
            "task {id} is above the ceiling"
        );
    }

    /// `task` is as it was just before.
    fn check_stop(&self, task: &Task, now: Timestamp) {
        let (id, Some(host)) = (task.id, self.host_of(task)) else { return };
        let machine = self.machines.get(&host.id.machine_id());
        if machine.is_some_and(|m| {
            m.phase >= Phase::Terminating || m.departure.as_ref().is_some_and(|d| d.evict_at <= now)
        }) {
            return;
        }
        let service = self.service_of(task);
        assert!(service.is_some(), "a controller stopped the standalone task {id}");
        let grace =
            Duration::from_secs(service.map_or(0, |each| each.health_check_grace_seconds.into()));
        let is_condemned = task.health() == Some(HealthStatus::Unhealthy)
            && task.started_at.is_some_and(|at| now - at >= grace);
        let is_written_off = self.is_lost(task) || is_condemned;
        let Some(service) =
            service.filter(|s| s.status == ServiceStatus::Active && !is_written_off)
        else {
            return;
        };
        assert!(task.protected_until.is_none_or(|until| until <= now), "task {id} is protected");
        if service.kind == Kind::Daemon && host.status == InstanceStatus::Draining {
            let mut owners = self.on(host.id).filter_map(|each| self.service_of(each));
            return assert!(
                owners.all(|each| each.kind == Kind::Daemon),
                "daemon {id} is not last"
            );
        }
        if task.status != Status::Running
            || (service.kind == Kind::Daemon && !is_allowed_on(service, host))
        {
            return;
        }
        let least = self.desired(task) * service.configuration.minimum_healthy_percent as usize;
        let running = || self.siblings(task).filter(|each| each.status == Status::Running);
        assert!(running().count() * 100 >= least, "stopping {id} leaves too few running");
        // What is known of a host that has just come back is stale.
        let is_fresh =
            self.connected.get(&host.id).is_some_and(|at| now - *at > Duration::from_secs(2));
        let is_healthy = |each: &Task| match each.health() {
            Some(health) => health == HealthStatus::Healthy,
            None => each.started_at.is_some_and(|at| now - at >= self.policy.settle),
        };
        if is_fresh && is_healthy(task) {
            let healthy = running().filter(|each| is_healthy(each) && !self.is_lost(each));
            assert!(healthy.count() * 100 >= least, "stopping {id} leaves too few healthy");
        }
    }

    fn on(&self, host: InstanceId) -> impl Iterator<Item = &Arc<Task>> {
        self.tasks.values().filter(move |task| task.instance == Some(host))
    }

    fn host_of(&self, task: &Task) -> Option<&Instance> {
        Some(&self.hosts[&task.instance?])
    }

    fn service_of(&self, task: &Task) -> Option<&Service> {
        self.services.get(&task.owner?.service).map(AsRef::as_ref)
    }

    /// Those that the same bounds apply to.
    fn siblings(&self, task: &Task) -> impl Iterator<Item = &Arc<Task>> {
        let (owner, is_set) =
            (task.owner.unwrap(), self.service_of(task).unwrap().kind == Kind::External);
        self.tasks.values().filter(move |each| {
            each.owner
                .is_some_and(|its| if is_set { its == owner } else { its.service == owner.service })
        })
    }

    fn desired(&self, task: &Task) -> usize {
        let service = self.service_of(task).unwrap();
        match service.kind {
            Kind::Replica => service.desired_count as usize,
            Kind::Daemon => self
                .hosts
                .values()
                .filter(|h| self.is_usable(h) && is_allowed_on(service, h))
                .count(),
            Kind::External => {
                let set = service.deployments.iter().find(|set| task.is_of(set.id)).unwrap();
                share(service, set.task_set.as_ref().unwrap().percent)
            }
        }
    }

    fn is_usable(&self, host: &Instance) -> bool {
        host.status == InstanceStatus::Active
            && host.lost_at.is_none()
            && host.runtime.status != HealthStatus::Unhealthy
    }

    fn is_lost(&self, task: &Task) -> bool {
        self.host_of(task).is_some_and(|host| host.lost_at.is_some())
    }
}
