//! One look at one deployment, and the means that every kind of service acts by.

use std::collections::BTreeSet;

use model::attributes::PULLS_AHEAD;
use model::{HealthStatus, InstanceId, LaunchType, Status, StopCode, TaskId, Timestamp};

use super::Outcome;
use super::census::{Census, Fitness, Member, Role};
use crate::agenda::{ANY_CLUSTER, Until};
use crate::services::pulls::{PullKey, Stage};
use crate::services::{Deployment, DeploymentId, Rollout, Service, backoff, events, pulls};
use crate::tasks::{self, Task, Template};
use crate::{State, Tx};

pub struct Pass<'a, 'tx> {
    pub tx: &'a mut Tx<'tx>,
    /// As the pass found it.
    pub snapshot: &'a State,
    pub service: &'a mut Service,
    /// The deployment that the pass works towards.
    pub target: DeploymentId,
    position: usize,
    pub desired: usize,
    pub census: Census<'a>,
    /// How many tasks one step may start or stop.
    pub most: usize,
    pub outcome: &'a mut Outcome,
}

/// What came of a wish to stop tasks.
#[derive(Default)]
pub struct Stopped<'a> {
    pub members: Vec<Member<'a>>,
    pub met_floor: bool,
}

impl<'a, 'tx> Pass<'a, 'tx> {
    /// `target` is one of the service's.
    pub fn new(
        tx: &'a mut Tx<'tx>,
        snapshot: &'a State,
        service: &'a mut Service,
        target: DeploymentId,
        most: usize,
        outcome: &'a mut Outcome,
    ) -> Self {
        let position = service.deployments.iter().take_while(|each| each.id != target).count();
        let deployment = &service.deployments[position];
        let census = Census::take(snapshot, service, deployment, tx.policy, tx.now);
        census.expires_at.into_iter().for_each(|at| outcome.next.no_later_than(at));
        let desired = deployment.desired_count as usize;
        Self { tx, snapshot, service, target, position, desired, census, most, outcome }
    }

    pub fn target(&self) -> &Deployment {
        &self.service.deployments[self.position]
    }

    pub fn target_mut(&mut self) -> &mut Deployment {
        &mut self.service.deployments[self.position]
    }

    pub fn has_failed(&self) -> bool {
        self.target().rollout == Rollout::Failed
    }

    pub fn template(&self, deployment: DeploymentId) -> Option<Template> {
        super::template(self.tx, self.service, self.service.deployment(deployment)?)
    }

    /// A condition that holds now.
    pub fn note(&mut self, condition: impl Into<String>) {
        self.outcome.conditions.push(condition.into());
    }

    pub fn park(&mut self, until: Until) {
        let is_fargate =
            |it: &Deployment| it.strategy.launch_type(it.launch_type) == LaunchType::Fargate;
        let is_anywhere = self.service.deployments.iter().any(is_fargate);
        self.outcome.next.park(if is_anywhere { ANY_CLUSTER } else { self.service.cluster }, until);
    }

    pub fn is_backing_off(&mut self, deployment: DeploymentId, host: Option<InstanceId>) -> bool {
        let until = backoff::wait(self.tx, (self.service.id, deployment, host), self.tx.now);
        if let Some(until) = until {
            self.note(events::BACKING_OFF);
            self.outcome.next.no_later_than(until);
        }
        until.is_some()
    }

    pub fn count_started(&mut self, tasks: &[TaskId]) {
        self.census.started += tasks.len();
        if !tasks.is_empty() {
            let ailing = self.census.members.iter().filter(|m| m.fitness == Fitness::Ailing);
            self.service.announce(self.tx, &events::started(tasks, ailing.count()));
        }
    }

    /// Whether to wait before stopping tasks for room. All hosts with older tasks that serve pull at once.
    pub fn is_pulling_ahead(&mut self) -> bool {
        if self.target().rollout != Rollout::InProgress {
            return false;
        }
        let is_serving =
            |it: &&Member<'_>| it.fitness == Fitness::Healthy && !it.task.is_of(self.target);
        let hosts = self.census.members.iter().filter(is_serving).map(|it| it.host);
        let hosts = hosts.filter(|it| it.is_usable() && it.attributes.contains_key(PULLS_AHEAD));
        let keys = BTreeSet::from_iter(hosts.map(|it| (it.id, self.target)));
        let stages = Vec::from_iter(keys.iter().map(|key| pulls::ask(self.tx, self.service, *key)));
        let failed = keys.into_iter().zip(&stages).filter_map(|(key, stage)| match stage {
            Stage::Failed { retry_at } => Some((key, *retry_at)),
            _ => None,
        });
        let is_waiting = stages.iter().any(|it| matches!(it, Stage::Asked { .. }))
            || self.pulls_again(&Vec::from_iter(failed));
        if is_waiting {
            self.note(events::PULLING_AHEAD);
        }
        is_waiting
    }

    /// All try together, so that a host that fails quickly counts no more often than the rest.
    fn pulls_again(&mut self, failed: &[(PullKey, Timestamp)]) -> bool {
        let Some(retry_at) = failed.iter().map(|it| it.1).max() else { return false };
        // Once the images are known to be good, one host's trouble must not hold up all the others.
        let is_doubtful = !pulls::is_over_anywhere(self.tx, self.target)
            && self.census.each(Role::Current).all(|it| it.task.started_at.is_none());
        if is_doubtful {
            if retry_at <= self.tx.now {
                failed.iter().for_each(|it| pulls::ask_again(self.tx, it.0));
            }
            self.outcome.next.no_later_than(retry_at);
        }
        is_doubtful
    }

    /// Stops up to `count` of the candidates: the first that are neither protected nor needed for
    /// `minimumHealthyPercent`.
    pub fn stop(&mut self, candidates: Vec<Member<'a>>, count: usize) -> Stopped<'a> {
        let (mut stopped, count) = (Stopped::default(), count.min(self.most));
        if count == 0 || candidates.is_empty() {
            return stopped;
        }
        let mut spare = self.spare();
        let mut protected = Vec::new();
        for member in candidates {
            let costs = member.tiers().map(usize::from);
            if stopped.members.len() == count {
                break;
            } else if member.is_protected {
                protected.extend(member.task.owner);
            } else if costs.iter().zip(spare).any(|(cost, spare)| *cost > spare) {
                stopped.met_floor = true;
            } else {
                spare = std::array::from_fn(|tier| spare[tier] - costs[tier]);
                stopped.members.push(member);
            }
        }
        if let Some(owner) = protected.first().filter(|_| stopped.members.len() < count) {
            self.note(events::protected(owner.deployment, protected.len()));
        }
        self.stop_regardless(&stopped.members);
        stopped
    }

    /// By how much each of the counts in `Member::tiers` is above the floor.
    fn spare(&self) -> [usize; 3] {
        let floor = self.service.floor(self.desired);
        std::array::from_fn(|tier| {
            self.census
                .members
                .iter()
                .filter(|each| each.tiers()[tier])
                .count()
                .saturating_sub(floor)
        })
    }

    /// Stops the first bundle that can go whole.
    pub fn stop_together(&mut self, bundles: Vec<Vec<Member<'a>>>) -> Stopped<'a> {
        let (spare, met_floor) = (self.spare(), !bundles.is_empty());
        let can_go = |bundle: &Vec<Member<'_>>| {
            (0..3)
                .all(|tier| bundle.iter().filter(|each| each.tiers()[tier]).count() <= spare[tier])
        };
        let members = bundles.into_iter().find(can_go).unwrap_or_default();
        self.stop_regardless(&members);
        Stopped { members, met_floor }
    }

    /// For tasks that no floor counts.
    pub fn stop_regardless(&mut self, victims: &[Member<'a>]) {
        for victim in victims {
            let reason = self.reason_to_stop(victim);
            tasks::request_stop(
                self.tx,
                victim.task.id,
                StopCode::ServiceSchedulerInitiated,
                &reason,
            );
        }
        let ids: BTreeSet<_> = victims.iter().map(|each| each.task.id).collect();
        self.census.members.retain(|each| !ids.contains(&each.task.id));
        self.census.stopping.extend(victims.iter().filter(|each| each.fitness != Fitness::Lost));

        let running = victims.iter().filter(|each| each.task.status == Status::Running);
        let running: Vec<_> = running.map(|each| each.task.id).collect();
        if !running.is_empty() {
            self.service.announce(self.tx, &events::stopped(&running));
        }
        if let pending @ 1.. = victims.len() - running.len() {
            self.service.announce(self.tx, &format!("stopped {pending} pending tasks."));
        }
    }

    fn reason_to_stop(&self, member: &Member<'_>) -> String {
        let activity = match member.fitness {
            Fitness::Lost => return "Container instance lost: its agent went silent".to_owned(),
            Fitness::Ailing => {
                return format!("Task failed {} health checks", checker(member.task));
            }
            _ if self.service.moving == Some(member.task.id) => "Availability-zone rebalancing",
            _ => "Scaling activity",
        };
        format!("{activity} initiated by (deployment {})", self.target)
    }
}

/// Whose checks an unhealthy task has failed.
pub fn checker(task: &Task) -> &'static str {
    if task.health() == Some(HealthStatus::Unhealthy) { "container" } else { "ELB" }
}
