//! Which controllers should run, and when. It is told of every change, and never why.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use model::{DefinitionId, InstanceId, Timestamp};

use crate::clusters::ClusterId;
use crate::services::ServiceId;
use crate::tasks::{Task, TokenKey};
use crate::{Change, Delta, State};

/// What one run of a controller looks at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    ClientToken(TokenKey),
    Cluster(ClusterId),
    Definition(DefinitionId),
    Instance(InstanceId),
    Service(ServiceId),
    StoppedTasks,
}

/// When a controller wants to run again, apart from when its subject changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Next {
    pub at: Option<Timestamp>,
    pub parked: Option<(ClusterId, Until)>,
}

/// What a controller that could not place a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    /// A host changes, or a task ends.
    Capacity,
    /// That, or any task starts or is stopped.
    AnyTask,
}

impl Next {
    pub fn at(time: Timestamp) -> Self {
        Self { at: Some(time), parked: None }
    }

    pub fn no_later_than(&mut self, time: Timestamp) {
        self.at = Some(self.at.map_or(time, |at| at.min(time)));
    }
}

#[derive(Default)]
pub struct Agenda {
    /// First in, first out, so that a large scale-up takes turns with the rest.
    queue: VecDeque<Subject>,
    queued: BTreeSet<Subject>,
    timers: BTreeSet<(Timestamp, Subject)>,
    timer_of: BTreeMap<Subject, Timestamp>,
    parked: BTreeMap<(ClusterId, Until), BTreeSet<Subject>>,
    set_aside: BTreeSet<Subject>,
}

impl Agenda {
    pub fn notice(&mut self, state: &State, change: &Change) {
        self.wake_for(state, change);
    }

    /// Gives `None` as soon as there is nothing more to wake.
    fn wake_for(&mut self, state: &State, change: &Change) -> Option<()> {
        match change {
            Change::Account(_) | Change::Setting(_) | Change::Family(_) => {}
            Change::Cluster(delta) => self.wake(Subject::Cluster(delta.either()?.id)),
            Change::Definition(delta) => self.wake(Subject::Definition(delta.either()?.id.clone())),
            Change::ClientToken(delta) => {
                self.wake(Subject::ClientToken(delta.either()?.key.clone()));
            }
            Change::Connection(delta) => {
                self.unpark(state.instances.get(&delta.after.as_ref()?.instance)?.cluster);
            }
            Change::Instance(delta) => {
                let instance = delta.either()?;
                self.wake(Subject::Instance(instance.id));
                self.unpark(instance.cluster);
                for owner in state.live_tasks_on(instance.id).filter_map(|task| task.owner) {
                    self.wake(Subject::Service(owner.service));
                }
            }
            Change::Service(delta) => {
                self.wake(Subject::Service(delta.either()?.id));
                for deployment in &delta.before.as_ref()?.deployments {
                    self.wake(Subject::Definition(deployment.definition.clone()));
                }
            }
            Change::Task(delta) => self.wake_for_task(delta)?,
        }
        Some(())
    }

    fn wake_for_task(&mut self, delta: &Delta<Task>) -> Option<()> {
        let task = delta.either()?;
        if let Some(owner) = task.owner {
            self.wake(Subject::Service(owner.service));
        }
        let (before, after) = delta.map(|task| Some(task.status));
        if before != after {
            self.unpark_those(task.cluster, Until::AnyTask);
        }
        if !task.is_live() {
            self.wake(Subject::StoppedTasks);
        }
        if !task.is_live() && delta.before.as_ref().is_some_and(|before| before.is_live()) {
            self.unpark(task.cluster);
            self.wake(Subject::Definition(task.definition.clone()));
        }
        if delta.after.is_none() {
            self.wake(Subject::ClientToken((task.cluster, task.client_token.clone()?)));
        }
        Some(())
    }

    fn wake(&mut self, subject: Subject) {
        if !self.set_aside.contains(&subject) && self.queued.insert(subject.clone()) {
            self.queue.push_back(subject);
        }
    }

    fn unpark(&mut self, cluster: ClusterId) {
        [Until::Capacity, Until::AnyTask]
            .into_iter()
            .for_each(|until| self.unpark_those(cluster, until));
    }

    fn unpark_those(&mut self, cluster: ClusterId, until: Until) {
        self.parked
            .remove(&(cluster, until))
            .into_iter()
            .flatten()
            .for_each(|subject| self.wake(subject));
    }

    pub fn take_due(&mut self, now: Timestamp) -> Option<Subject> {
        while let Some((_, subject)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_timer(&subject);
            self.wake(subject);
        }
        let subject = self.queue.pop_front()?;
        self.queued.remove(&subject);
        self.cancel_timer(&subject);
        Some(subject)
    }

    fn cancel_timer(&mut self, subject: &Subject) {
        if let Some((subject, at)) = self.timer_of.remove_entry(subject) {
            self.timers.remove(&(at, subject));
        }
    }

    pub fn schedule(&mut self, subject: Subject, next: Next) {
        if let Some(place) = next.parked {
            self.parked.entry(place).or_default().insert(subject.clone());
        }
        if let Some(at) = next.at {
            self.timers.insert((at, subject.clone()));
            self.timer_of.insert(subject, at);
        }
    }

    pub fn set_aside(&mut self, subject: Subject) {
        self.set_aside.insert(subject);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        match self.queue.is_empty() {
            true => self.timers.first().map(|(at, _)| *at),
            false => Some(Timestamp(0)),
        }
    }
}
