//! The server's end of an agent's connection.
//!
//! Messages follow from the committed state, never from the command that changed it, so a crash
//! loses none. A new session has delivered nothing, and therefore sends everything.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{DesiredStatus, InstanceId, Status, TaskId, Timestamp};

use crate::clusters::ClusterId;
use crate::instances::{Connection, Instance};
use crate::services::DeploymentId;
use crate::tasks::Task;
use crate::{Change, Policy, State};

const LONGEST_HEARTBEAT: Duration = Duration::from_secs(10);
/// Nothing else would repeat the exchange that follows one, if a frame of it were dropped.
const MANIFEST_EVERY: Duration = Duration::from_secs(300);
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// Counted, not timed, so that a pause of ours or a step of the clock drops nobody.
const MOST_MISSED_HEARTBEATS: u32 = 3;

pub type MessageId = u64;
/// [`Session::poll`] or [`Session::tick`].
pub type Poll = fn(&mut Session, &State, Timestamp) -> Result<Vec<(MessageId, Message)>, Closed>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// One task, so that a frame that an agent cannot decode loses no other.
    Payload(TaskId),
    /// Every live task, so that the agent can tell which of its own are surplus.
    Manifest,
    Heartbeat,
    /// It is sent again until the host has answered.
    Pull(DeploymentId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("the instance was deregistered, or has a newer connection")]
    Replaced,
    #[error("the agent stopped answering heartbeats")]
    Silent,
}

/// What to do about tasks that an agent runs and the manifest did not list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub stop: Vec<TaskId>,
    /// Left running: the store may have gone backwards.
    pub unknown: Vec<TaskId>,
}

pub struct Session {
    cluster: ClusterId,
    connection: Connection,
    /// In order of task.
    deliveries: Vec<Delivery>,
    /// When each is next to be asked for.
    pulls: BTreeMap<DeploymentId, Timestamp>,
    last_message: MessageId,
    heartbeat_every: Duration,
    /// Both are `None` until the first poll.
    heartbeat_at: Option<Timestamp>,
    manifest_at: Option<Timestamp>,
    missed_heartbeats: u32,
}

struct Delivery {
    task: TaskId,
    desired: DesiredStatus,
    message: MessageId,
    /// `None` once it is acknowledged.
    resend_at: Option<Timestamp>,
}

impl Session {
    pub fn new(cluster: ClusterId, connection: Connection, policy: &Policy) -> Self {
        Self {
            cluster,
            connection,
            deliveries: Vec::new(),
            pulls: BTreeMap::new(),
            last_message: 0,
            // So that silence is noticed before it has lasted for `lost_after`.
            heartbeat_every: (policy.lost_after / (MOST_MISSED_HEARTBEATS + 1))
                .min(LONGEST_HEARTBEAT),
            heartbeat_at: None,
            manifest_at: None,
            missed_heartbeats: 0,
        }
    }

    /// What to send now. Call it first, and when the instance's records change.
    pub fn poll(
        &mut self,
        state: &State,
        now: Timestamp,
    ) -> Result<Vec<(MessageId, Message)>, Closed> {
        let instance = self.connection.instance;
        if state.connection(instance) != Some(&self.connection) {
            return Err(Closed::Replaced);
        }

        let mut messages = Vec::new();
        let fresh = Vec::with_capacity(self.deliveries.len() + 1);
        let mut earlier = std::mem::replace(&mut self.deliveries, fresh).into_iter().peekable();
        // Amazon's agent spoils its state file when it is sent a task that it has started.
        let is_ours = state.instance(self.cluster, instance).is_some_and(Instance::has_our_agent);
        let is_unstarted = |task: &Task| task.status != Status::Running && !task.is_draining();
        let is_news = |id| is_ours || state.task_anywhere(id).is_some_and(is_unstarted);
        for (task, desired) in state.orders_for(instance).filter(|(id, _)| is_news(*id)) {
            while earlier.next_if(|sent| sent.task < task).is_some() {}
            let stands = |sent: &Delivery| {
                (sent.task, sent.desired) == (task, desired)
                    && sent.resend_at.is_none_or(|at| at > now)
            };
            let delivery = earlier.next_if(stands).unwrap_or_else(|| {
                let message = self.send(&mut messages, Message::Payload(task));
                Delivery { task, desired, message, resend_at: Some(now + RESEND_AFTER) }
            });
            self.deliveries.push(delivery);
        }

        let asked = std::mem::take(&mut self.pulls);
        for (deployment, _) in state.pulls_on(instance) {
            let again_at =
                asked.get(&deployment).copied().filter(|at| *at > now).unwrap_or_else(|| {
                    self.send(&mut messages, Message::Pull(deployment));
                    now + RESEND_AFTER
                });
            self.pulls.insert(deployment, again_at);
        }

        if self.manifest_at.is_none_or(|at| is_ours && at <= now) {
            self.manifest_at = Some(now + MANIFEST_EVERY);
            self.send(&mut messages, Message::Manifest);
        }
        self.beat(now, messages)
    }

    /// As `poll`, at `next_due`. Most often only a heartbeat is due, which needs no look at the tasks.
    pub fn tick(
        &mut self,
        state: &State,
        now: Timestamp,
    ) -> Result<Vec<(MessageId, Message)>, Closed> {
        let is_quiet = self.pulls.is_empty()
            && self.manifest_at.is_some_and(|at| at > now)
            && !self.is_resending(now);
        if is_quiet { self.beat(now, Vec::new()) } else { self.poll(state, now) }
    }

    fn beat(
        &mut self,
        now: Timestamp,
        mut messages: Vec<(MessageId, Message)>,
    ) -> Result<Vec<(MessageId, Message)>, Closed> {
        // The second test is for a clock that has stepped back.
        if self.heartbeat_at.is_none_or(|at| at <= now || at > now + self.heartbeat_every) {
            self.missed_heartbeats += 1;
            if self.missed_heartbeats > MOST_MISSED_HEARTBEATS {
                return Err(Closed::Silent);
            }
            self.heartbeat_at = Some(now + self.heartbeat_every);
            self.send(&mut messages, Message::Heartbeat);
        }
        Ok(messages)
    }

    fn send(&mut self, messages: &mut Vec<(MessageId, Message)>, message: Message) -> MessageId {
        self.last_message += 1;
        messages.push((self.last_message, message));
        self.last_message
    }

    pub fn next_due(&self) -> Timestamp {
        let resends = self.deliveries.iter().filter_map(|delivery| delivery.resend_at);
        resends.fold(self.heartbeat_at.unwrap_or_default(), Timestamp::min)
    }

    /// Whether a poll would repeat a payload.
    pub fn is_resending(&self, now: Timestamp) -> bool {
        self.deliveries.iter().any(|delivery| delivery.resend_at.is_some_and(|at| at <= now))
    }

    /// At least how long the agent has said nothing for.
    pub fn silent_for(&self) -> Duration {
        self.heartbeat_every * self.missed_heartbeats.saturating_sub(1)
    }

    /// The agent answers a manifest with its surplus tasks, and is then told which to stop.
    pub fn repeat_manifest(&mut self) {
        self.manifest_at = None;
    }

    /// Any message shows that the agent is there.
    pub fn heard(&mut self) {
        self.missed_heartbeats = 0;
    }

    pub fn acknowledged(&mut self, message: MessageId) {
        if let Some(delivery) = self.deliveries.iter_mut().find(|sent| sent.message == message) {
            delivery.resend_at = None;
        }
    }

    pub fn verify_stops(&self, state: &State, candidates: impl Iterator<Item = TaskId>) -> Verdict {
        let mut verdict = Verdict::default();
        for id in candidates {
            match state
                .task_anywhere(id)
                .filter(|task| task.host_cluster() == self.cluster)
                .map(Task::ordered)
            {
                Some(DesiredStatus::Stopped) => verdict.stop.push(id),
                Some(DesiredStatus::Running) => {}
                None => verdict.unknown.push(id),
            }
        }
        verdict
    }
}

/// The instance whose session has news once this change is committed.
pub fn concerned(change: &Change) -> Option<InstanceId> {
    match change {
        Change::Connection(delta) => delta.either().map(|connection| connection.instance),
        Change::Pull(delta) => delta.after.as_ref().map(|pull| pull.key.0),
        Change::HostKey(delta) => delta.before.as_ref()?.berth.instance,
        Change::Task(delta) => {
            let (before, after) =
                delta.map(|task| task.is_live().then_some((task.instance?, task.ordered())));
            after.filter(|_| before != after).map(|(instance, _)| instance)
        }
        _ => None,
    }
}
