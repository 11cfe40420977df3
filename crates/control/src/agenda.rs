//! Which controllers should run, and when. It is told of every change, and never why.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use model::automation::{Alarm, Schedule, name_of};
use model::{DefinitionId, InstanceId, MachineId, Name, Timestamp};

use crate::automation::{self, Automation};
use crate::clusters::ClusterId;
use crate::instances::Instance;
use crate::services::{BackoffKey, Kind, Progress, PullKey, ServiceId};
use crate::tasks::{Task, TokenKey};
use crate::{Change, Delta, State, capacity};

/// Where those wait whose hosts may be in any cluster.
pub const ANY_CLUSTER: ClusterId = ClusterId(u64::MAX);

/// A pass looks at all of a service's tasks. So a service this large rests after each, and what
/// its tasks and hosts do meanwhile is seen together. A change of the service itself never waits.
const RESTS_FROM_TASKS: u32 = 200;
const REST_FOR_A_TASK: Duration = Duration::from_micros(500);
const LONGEST_REST: Duration = Duration::from_secs(2);

/// What one run of a controller looks at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Automation(Name),
    Backoff(BackoffKey),
    Pull(PullKey),
    ClientToken(TokenKey),
    Cluster(ClusterId),
    /// A service that goes ahead of other services, and so has the first claim on a host.
    Daemon(ServiceId),
    Definition(DefinitionId),
    Group(Name),
    Instance(InstanceId),
    /// A join token, or a host's key.
    Joining(Name),
    Machine(MachineId),
    Provider(Name),
    Secret(Name),
    Service(ServiceId),
    Teardown(ClusterId),
}

/// When a controller wants to run again, apart from when its subject changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    pub at: Option<Timestamp>,
    pub parked: Option<(ClusterId, Until)>,
}

/// What a controller waits for in its cluster. From `Zones` on, each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    OutageEnds,
    /// A zone gets its first host.
    Zones,
    /// A host changes.
    Hosts,
    /// That, or a task ends.
    Capacity,
    /// That, or any task starts or is stopped.
    AnyTask,
}

impl Next {
    pub fn at(time: Timestamp) -> Self {
        Self { at: Some(time), parked: None }
    }

    pub fn parked(cluster: ClusterId, until: Until) -> Self {
        Self { at: None, parked: Some((cluster, until)) }
    }

    pub fn park(&mut self, cluster: ClusterId, until: Until) {
        self.parked = self.parked.max(Some((cluster, until)));
    }

    pub fn no_later_than(&mut self, time: Timestamp) {
        self.at = Some(self.at.map_or(time, |at| at.min(time)));
    }
}

#[derive(Default)]
pub struct Agenda {
    /// First in, first out, so that a large scale-up takes turns with the rest.
    queue: VecDeque<Subject>,
    daemons: VecDeque<Subject>,
    queued: BTreeSet<Subject>,
    timers: BTreeSet<(Timestamp, Subject)>,
    timer_of: BTreeMap<Subject, Timestamp>,
    parked: BTreeMap<(ClusterId, Until), BTreeSet<Subject>>,
    /// Those that had an ACTIVE host at the last change.
    zones: BTreeSet<(ClusterId, String)>,
    set_aside: BTreeSet<Subject>,
    rests: BTreeMap<Subject, Range<Timestamp>>,
    /// Of the latest change.
    now: Timestamp,
}

impl Agenda {
    pub fn notice(&mut self, state: &State, change: &Change, now: Timestamp) {
        self.now = now;
        self.wake_for(state, change);
        capacity::concerned(state, change).into_iter().for_each(|subject| self.wake(subject));
        state.indexes.teardowns.iter().for_each(|id| self.wake(Subject::Teardown(*id)));
    }

    /// Gives `None` as soon as there is nothing more to wake.
    fn wake_for(&mut self, state: &State, change: &Change) -> Option<()> {
        match change {
            Change::Account(_)
            | Change::Setting(_)
            | Change::Family(_)
            | Change::ServiceDeployment(_)
            | Change::Group(_)
            | Change::Machine(_)
            | Change::Activity(_)
            | Change::LaunchTemplate(_)
            | Change::TemplateVersion(_)
            | Change::LaunchConfiguration(_)
            | Change::Entity(_)
            | Change::AccessKey(_)
            | Change::ManagedPolicy(_)
            | Change::InstanceProfile(_)
            | Change::Parameter(_)
            | Change::NetworkResource(_)
            | Change::AuditEntry(_)
            | Change::Sealed(_) => {}

            Change::Automation(delta) => self.wake_for_automation(state, delta)?,
            // A schedule that deletes itself waits for its last.
            Change::Delivery(delta) => {
                let source = &delta.before.as_ref()?.lane.source;
                state.get::<Schedule>(source).ok()?;
                self.wake(Subject::Automation(source.clone()));
            }
            Change::JoinToken(delta) => {
                self.wake(Subject::Joining(delta.after.as_ref()?.id.clone()))
            }
            Change::HostKey(delta) => self.wake(Subject::Joining(delta.after.as_ref()?.id.clone())),
            Change::Secret(delta) => self.wake(Subject::Secret(delta.after.as_ref()?.name.clone())),
            Change::Provider(delta) => {
                let clusters = state.clusters_of(&delta.either()?.name);
                clusters.for_each(|cluster| self.unpark(cluster.id, Until::Capacity));
            }
            Change::Cluster(delta) => self.wake(Subject::Cluster(delta.either()?.id)),
            Change::Definition(delta) => self.wake(Subject::Definition(delta.either()?.id.clone())),
            Change::ClientToken(delta) => {
                self.wake(Subject::ClientToken(delta.either()?.key.clone()));
            }
            Change::Connection(delta) => {
                let instance = state.instances.get(&delta.after.as_ref()?.instance)?;
                self.unpark(instance.cluster, Until::Hosts);
            }
            Change::Absence(delta) => {
                self.wake_for_host(state, state.instances.get(&delta.either()?.instance)?);
            }
            Change::Instance(delta) => {
                let instance = delta.either()?;
                self.wake_for_host(state, instance);
                let (before, after) = delta.map(Instance::active_zone);
                if let Some(zone) = before.filter(|zone| !state.indexes.zones.contains_key(zone)) {
                    self.zones.remove(&zone);
                }
                let is_first = after.is_some_and(|zone| self.zones.insert(zone));
                self.unpark(instance.cluster, if is_first { Until::Zones } else { Until::Hosts });
            }
            Change::Service(delta) => {
                self.wake_service(state, delta.either()?.id);
                for deployment in &delta.before.as_ref()?.deployments {
                    self.wake(Subject::Definition(deployment.definition.clone()));
                }
            }
            Change::Pull(delta) => {
                self.wake(Subject::Pull(delta.after.as_ref()?.key));
                self.wake_once_rested(service(state, delta.after.as_ref()?.service));
            }
            Change::Backoff(delta) => {
                let key = delta.either()?.key;
                self.wake(Subject::Backoff(key));
                self.wake_service(state, key.0);
            }
            Change::Task(delta) => self.wake_for_task(state, delta)?,
        }
        Some(())
    }

    fn wake_for_automation(&mut self, state: &State, delta: &Delta<Automation>) -> Option<()> {
        let record = delta.either()?;
        if automation::has_timer(&record.body) {
            self.wake(Subject::Automation(record.id.clone()));
        }
        let (before, after) = delta.map(|it| Some(it.as_kind::<Alarm>()?.state));
        let name = (before != after).then(|| name_of::<Alarm>(&record.id))?;
        let watches = |it: &Progress| it.release.watched_alarms().iter().any(|own| own == name);
        let watchers = state.services.values().filter(|it| it.progress().is_some_and(watches));
        watchers.for_each(|service| self.wake_service(state, service.id));
        Some(())
    }

    fn wake_for_host(&mut self, state: &State, instance: &Instance) {
        self.wake(Subject::Instance(instance.id));
        for owner in state.live_tasks_on(instance.id).filter_map(|task| task.owner) {
            self.wake_once_rested(service(state, owner.service));
        }
        if !state.has_outage(instance.cluster) {
            self.unpark_those(instance.cluster, Until::OutageEnds);
        }
    }

    fn wake_for_task(&mut self, state: &State, delta: &Delta<Task>) -> Option<()> {
        let task = delta.either()?;
        if delta.after.is_none() {
            self.wake(Subject::ClientToken((task.cluster, task.client_token.clone()?)));
            return None;
        }
        if let Some(owner) = task.owner {
            self.wake_once_rested(service(state, owner.service));
        }
        let (before, after) = delta.map(|task| Some((task.status, task.instance?)));
        if before != after {
            self.unpark(task.cluster, Until::AnyTask);
        }
        if !task.is_live() && delta.before.as_ref().is_some_and(|before| before.is_live()) {
            self.unpark(task.cluster, Until::Capacity);
            self.wake(Subject::Definition(task.definition.clone()));
        }
        Some(())
    }

    fn wake_service(&mut self, state: &State, id: ServiceId) {
        self.wake(service(state, id));
    }

    fn wake_once_rested(&mut self, subject: Subject) {
        match self.rests.get(&subject).filter(|rest| rest.contains(&self.now)) {
            Some(&Range { end, .. }) => self.set_timer(subject, end),
            None => self.wake(subject),
        }
    }

    fn wake(&mut self, subject: Subject) {
        if !self.set_aside.contains(&subject) && self.queued.insert(subject.clone()) {
            let is_daemon = matches!(subject, Subject::Daemon(_));
            if is_daemon { &mut self.daemons } else { &mut self.queue }.push_back(subject);
        }
    }

    /// Wakes those that wait for `what`, or for something that includes it.
    fn unpark(&mut self, cluster: ClusterId, what: Until) {
        let all = [Until::Zones, Until::Hosts, Until::Capacity, Until::AnyTask].into_iter();
        for until in all.filter(|until| *until >= what) {
            self.unpark_those(cluster, until);
            self.unpark_those(ANY_CLUSTER, until);
        }
    }

    fn unpark_those(&mut self, cluster: ClusterId, until: Until) {
        let parked = self.parked.remove(&(cluster, until));
        parked.into_iter().flatten().for_each(|subject| self.wake_once_rested(subject));
    }

    pub fn take_due(&mut self, now: Timestamp) -> Option<Subject> {
        while let Some((_, subject)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_timer(&subject);
            self.wake(subject);
        }
        // Daemons wait for whatever places nothing, so that their wake-ups can merge.
        let is_rival = self
            .queue
            .front()
            .is_none_or(|next| matches!(next, Subject::Service(_) | Subject::Provider(_)));
        let subject = self.daemons.pop_front_if(|_| is_rival).or_else(|| self.queue.pop_front())?;
        self.queued.remove(&subject);
        self.rests.remove(&subject);
        self.cancel_timer(&subject);
        Some(subject)
    }

    fn cancel_timer(&mut self, subject: &Subject) {
        if let Some((subject, at)) = self.timer_of.remove_entry(subject) {
            self.timers.remove(&(at, subject));
        }
    }

    /// An earlier one stands.
    fn set_timer(&mut self, subject: Subject, at: Timestamp) {
        if self.timer_of.get(&subject).is_none_or(|set| *set > at) {
            self.cancel_timer(&subject);
            self.timers.insert((at, subject.clone()));
            self.timer_of.insert(subject, at);
        }
    }

    /// `tasks` is how many the controller had to look at.
    pub fn schedule(&mut self, subject: Subject, mut next: Next, tasks: u32, now: Timestamp) {
        // A daemon must keep its first claim on a host.
        if tasks >= RESTS_FROM_TASKS && matches!(subject, Subject::Service(_)) {
            let end = now + (REST_FOR_A_TASK * tasks).min(LONGEST_REST);
            self.rests.insert(subject.clone(), now..end);
            next.at = next.at.map(|at| at.max(end));
        }
        if let Some(place) = next.parked {
            self.parked.entry(place).or_default().insert(subject.clone());
        }
        if let Some(at) = next.at {
            self.set_timer(subject, at);
        }
    }

    pub fn set_aside(&mut self, subject: Subject) {
        self.set_aside.insert(subject);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        match self.queued.is_empty() {
            true => self.timers.first().map(|(at, _)| *at),
            false => Some(Timestamp(0)),
        }
    }
}

fn service(state: &State, id: ServiceId) -> Subject {
    let is_daemon = state.services.get(&id).is_some_and(|each| each.kind == Kind::Daemon);
    if is_daemon { Subject::Daemon(id) } else { Subject::Service(id) }
}

#[test]
fn a_large_service_rests_unless_it_changes_or_the_clock_steps_back() {
    let (subject, start) = (Subject::Service(ServiceId(1)), Timestamp(10_000));
    let due = |tasks, now, wake: fn(&mut Agenda, Subject)| {
        let mut agenda = Agenda { now: Timestamp(now), ..Agenda::default() };
        agenda.schedule(subject.clone(), Next::default(), tasks, start);
        assert_eq!(agenda.next_due(), None);
        wake(&mut agenda, subject.clone());
        agenda.next_due().unwrap().0
    };
    assert_eq!(due(1000, 10_001, Agenda::wake_once_rested), 10_500);
    assert_eq!(due(100_000, 10_001, Agenda::wake_once_rested), 12_000);
    assert_eq!(due(199, 10_001, Agenda::wake_once_rested), 0);
    assert_eq!(due(1000, 10_500, Agenda::wake_once_rested), 0);
    assert_eq!(due(1000, 9000, Agenda::wake_once_rested), 0);
    assert_eq!(due(1000, 10_001, Agenda::wake), 0);
}
