//! A service's live tasks, each judged once: what it is for, and how far it can be relied on.

use std::time::Duration;

use model::{HealthStatus, Name, Status, Timestamp};

use crate::instances::{Instance, InstanceStatus, Presence};
use crate::placement::Peers;
use crate::services::{Deployment, Service};
use crate::tasks::Task;
use crate::{Policy, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Wanted only until something replaces it.
    Outgoing,
    /// Of the fallback deployment, and staying for now.
    Kept,
    /// Of the deployment that the pass works towards, and staying.
    Current,
}

/// Worst first, which is the order in which tasks are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// Its host is lost, and the service counts it as gone.
    Lost,
    /// Unhealthy, after its grace.
    Ailing,
    Pending,
    /// Running, but not yet proven, or on a host that has not been heard lately.
    Unproven,
    Healthy,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub task: &'a Task,
    pub host: &'a Instance,
    pub presence: Presence,
    pub role: Role,
    pub fitness: Fitness,
    /// By the last that was heard of it, however long ago that was.
    pub is_proven: bool,
    pub is_protected: bool,
}

#[derive(Default)]
pub struct Census<'a> {
    /// Those that are meant to run. A task that the pass stops moves to `stopping`.
    pub members: Vec<Member<'a>>,
    /// Without the lost.
    pub stopping: Vec<Member<'a>>,
    /// Those that wait for a capacity provider.
    pub queue: Vec<(&'a Task, Role)>,
    /// By this pass, and so in no list.
    pub started: usize,
    /// When time alone next changes a judgement.
    pub expires_at: Option<Timestamp>,
}

impl<'a> Census<'a> {
    /// A task set answers only for its own tasks.
    pub fn take(
        state: &'a State,
        service: &Service,
        target: &Deployment,
        policy: &Policy,
        now: Timestamp,
    ) -> Self {
        let (settle, gives_up) = (service.settle(policy), service.gives_up_lost_tasks());
        let grace = Duration::from_secs(service.health_check_grace_seconds.into());
        let fallback = service.fallback.and_then(|id| service.deployment(id));
        let mut census = Self::default();
        let tasks = state.live_tasks_of(service.id);
        for task in tasks.filter(|task| target.task_set.is_none() || task.is_of(target.id)) {
            let role = match belongs(task, target) {
                true => Role::Current,
                false if fallback.is_some_and(|fallback| belongs(task, fallback)) => Role::Kept,
                false => Role::Outgoing,
            };
            let Some(host) = state.host_of_task(task) else {
                census.queue.push((task, role));
                continue;
            };
            let (presence, health) = (state.presence(host), task.overall_health());
            let proven_at = task.started_at.and_then(|at| match health {
                None => Some(at + settle),
                Some(health) => (health == HealthStatus::Healthy).then_some(at),
            });
            let condemned_at = task
                .started_at
                .filter(|_| health == Some(HealthStatus::Unhealthy))
                .map(|at| at + grace);
            let is_proven = proven_at.is_some_and(|at| at <= now);
            let fitness = match task.status {
                _ if presence == Presence::Lost && gives_up => Fitness::Lost,
                _ if condemned_at.is_some_and(|at| at <= now) => Fitness::Ailing,
                Status::Pending => Fitness::Pending,
                _ if is_proven && presence == Presence::Heard => Fitness::Healthy,
                _ => Fitness::Unproven,
            };
            // A lost host that is drained keeps its tasks too, unless the service gives them up.
            let is_staying = fitness > Fitness::Ailing
                && (host.status == InstanceStatus::Active || presence == Presence::Lost)
                && service.moving != Some(task.id);
            let role = if is_staying { role } else { Role::Outgoing };
            let protection = task.protection(now).filter(|_| fitness > Fitness::Ailing);
            let is_protected = protection.is_some();
            let member = Member { task, host, presence, role, fitness, is_proven, is_protected };
            if task.stop.is_none() {
                let due = [proven_at, condemned_at, protection, census.expires_at];
                census.expires_at = due.into_iter().flatten().filter(|at| *at > now).min();
                census.members.push(member);
            } else if fitness != Fitness::Lost {
                census.stopping.push(member);
            }
        }
        census
    }

    pub fn each(&self, role: Role) -> impl Iterator<Item = &Member<'a>> + Clone {
        self.members.iter().filter(move |member| member.role == role)
    }

    pub fn queued(&self, role: Role) -> impl Iterator<Item = &'a Task> + use<'a, '_> {
        self.queue.iter().filter(move |(_, own)| *own == role).map(|(task, _)| *task)
    }

    /// With those that are queued.
    pub fn count(&self, role: Role) -> usize {
        self.each(role).count() + self.queued(role).count()
    }

    pub fn count_on(&self, provider: &Name, role: Role) -> usize {
        let tasks = self.each(role).map(|each| each.task).chain(self.queued(role));
        tasks.filter(|task| task.provider.as_ref() == Some(provider)).count()
    }

    pub fn healthy(&self, role: Role) -> usize {
        self.each(role).filter(|member| member.fitness == Fitness::Healthy).count()
    }

    /// In the order in which they are given up.
    pub fn worst_first(&self, is_wanted: impl Fn(&Member<'a>) -> bool) -> Vec<Member<'a>> {
        let mut members: Vec<_> = self.members.iter().copied().filter(is_wanted).collect();
        members.sort_by_key(|each| (each.is_protected, each.fitness, each.role));
        members
    }

    pub fn peers(&self, role: Role) -> Peers {
        let mut peers = Peers::new();
        self.each(role).for_each(|member| *peers.entry(member.host.id).or_default() += 1);
        peers
    }
}

impl Member<'_> {
    /// Whether an order to its agent would be carried out now.
    pub fn is_reachable(&self) -> bool {
        self.presence == Presence::Heard && self.host.runtime.status != HealthStatus::Unhealthy
    }

    /// The floor holds for each of three counts, and this is which of them it is in: the healthy;
    /// those and the older ones that run, which may well be serving; and all that run.
    pub fn tiers(&self) -> [bool; 3] {
        let (is_healthy, runs) =
            (self.fitness == Fitness::Healthy, self.fitness >= Fitness::Unproven);
        [is_healthy, is_healthy || (runs && self.role != Role::Current), runs]
    }
}

/// Tasks that started together may have found a tag moved, or a cache stale.
fn belongs(task: &Task, deployment: &Deployment) -> bool {
    task.is_of(deployment.id)
        && task.containers.iter().all(|container| {
            let both = container.image_digest.as_ref().zip(deployment.digests.get(&container.name));
            both.is_none_or(|(found, pinned)| found == pinned)
        })
}
