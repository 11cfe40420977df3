//! The service controller: makes a service's tasks what its deployments say.
//!
//! A pass takes a census, draws its lessons, lets the `replica` or the `daemon` rules start and
//! stop tasks, and concludes. Every stop goes through [`Pass::stop`], which holds the floor.

mod census;
mod daemon;
mod lessons;
mod pass;
mod providers;
mod rebalancing;
mod replica;
mod stages;

use census::{Census, Fitness, Role};
use model::network::balancing::Gateway;
use model::{HealthStatus, StopCode, TaskId};
use pass::Pass;

use super::deployment::{Cause, PROBATION};
use super::task_sets::TaskSetStatus;
use super::{
    Deployment, Kind, Rollout, Service, ServiceId, ServiceStatus, commands, events,
    service_deployment,
};
use crate::agenda::Next;
use crate::clusters::ClusterId;
use crate::instances::Presence;
use crate::network::publishing;
use crate::placement::{self, Explanation};
use crate::tasks::{self, Owner, Template};
use crate::{Error, Result, State, Tx, retention};

/// Starts or stops at most `most` tasks at each step.
pub fn reconcile(tx: &mut Tx<'_>, id: ServiceId, most: usize) -> Next {
    let snapshot = tx.state.clone();
    let Some(mut service) = snapshot.services.get(&id).map(|each| Service::clone(each)) else {
        return Next::default();
    };
    let (mut outcome, latest) = (Outcome::default(), service.events.first().cloned());
    match (service.status, service.kind) {
        (ServiceStatus::Inactive, _) => {
            return retention::expire::<Service>(tx, &id, service.inactive_at);
        }
        (ServiceStatus::Draining, _) => wind_up(tx, &mut service, most),
        (_, Kind::External) => {
            let ids: Vec<_> = service.deployments.iter().map(|set| set.id).collect();
            for target in ids {
                Pass::new(tx, &snapshot, &mut service, target, most, &mut outcome).for_task_set();
            }
            let mut sets = service.deployments.iter().filter_map(|each| each.task_set.as_ref());
            if !service.deployments.is_empty() && sets.all(|set| set.is_steady) {
                outcome.conditions.push(events::STEADY.to_owned());
            }
        }
        (_, Kind::Replica | Kind::Daemon) => {
            if let Some(primary) = service.deployments.first().map(|primary| primary.id) {
                Pass::new(tx, &snapshot, &mut service, primary, most, &mut outcome).for_primary();
            }
        }
    }
    let has_news = service.events.first() != latest.as_ref();
    service.set_conditions(tx, &outcome.conditions, has_news);
    service_deployment::follow(tx, &service);
    commands::save(tx, service);
    outcome.next
}

/// What the passes over one service add up to.
#[derive(Default)]
struct Outcome {
    conditions: Vec<String>,
    next: Next,
}

/// A deleted service waits for no protection, and for no task to exit.
fn wind_up(tx: &mut Tx<'_>, service: &mut Service, most: usize) {
    let wanted = tx.live_tasks_of(service.id).filter(|task| task.stop.is_none());
    let wanted: Vec<_> =
        wanted.filter_map(|t| Some((t.id, t.owner?.deployment))).take(most).collect();
    for (task, deployment) in &wanted {
        let reason = format!("Scaling activity initiated by (deployment {deployment})");
        tasks::request_stop(tx, *task, StopCode::ServiceSchedulerInitiated, &reason);
    }
    if !wanted.is_empty() {
        let ids: Vec<TaskId> = wanted.into_iter().map(|(task, _)| task).collect();
        return service.announce(tx, &events::stopped(&ids));
    }
    (service.status, service.inactive_at) = (ServiceStatus::Inactive, Some(tx.now));
    (service.deployments, service.fallback, service.ongoing, service.moving) = Default::default();
    service_deployment::forget_all(tx, service.id);
    if let Some(cluster) = tx.clusters.get(&service.cluster).cloned() {
        publishing::retract(tx, &cluster.name, &service.name);
    }
}

impl Pass<'_, '_> {
    fn for_primary(mut self) {
        self.draw_lessons();
        if self.has_tripped() && !self.is_past_return() {
            let rolls_back = self.service.configuration.breaker.rollback;
            // The change wakes us again, with the roles as they then are.
            return self.service.fail(self.tx, Cause::Breaker, rolls_back);
        }
        if let Some((cause, rolls_back)) = self.verdict() {
            return self.service.fail(self.tx, cause, rolls_back);
        }
        self.reset_breaker();
        let is_in_stages = self.follow_stages();
        match self.service.kind {
            _ if is_in_stages => {}
            Kind::Daemon => self.schedule_daemons(),
            Kind::Replica | Kind::External => self.schedule_replicas(),
        }
        let is_unchecked = |m: &census::Member<'_>| {
            m.fitness == Fitness::Unproven && m.task.target_health() == Some(HealthStatus::Unknown)
        };
        if self.census.members.iter().any(is_unchecked) && self.tx.all::<Gateway>().next().is_none()
        {
            self.note("is waiting for a `homeport gateway` to check its targets.");
        }
        let rollout = self.target().rollout;
        let is_whole = self.is_whole() && !is_in_stages;
        if rollout == Rollout::InProgress
            && is_whole
            && self.has_proved_itself()
            && self.has_baked()
        {
            self.service.complete(self.tx);
            self.service.conditions.clear();
        }
        if rollout == Rollout::Failed {
            self.note(events::HALTED);
        }
        if is_whole && self.target().rollout == Rollout::Completed && !self.rebalance() {
            self.outcome.conditions.insert(0, events::STEADY.to_owned());
        }
        self.retire_deployments();
    }

    fn for_task_set(mut self) {
        self.draw_lessons();
        self.reset_breaker();
        self.schedule_replicas();
        let (id, now, is_whole) = (self.target, self.tx.now, self.is_whole());
        let is_empty = is_whole && !self.census.stopping.iter().any(|each| each.is_reachable());
        let Some(set) = self.target_mut().task_set.as_mut() else { return };
        set.set_steady(is_whole, now);
        if set.status == TaskSetStatus::Draining && is_empty {
            self.service.deployments.retain(|each| each.id != id);
        }
    }

    /// Whether it has just the tasks that it should. A short silence changes nothing.
    fn is_whole(&self) -> bool {
        let Census { members, queue, started, .. } = &self.census;
        (members.len(), queue.len() + started) == (self.desired, 0)
            && members.iter().all(|each| {
                each.role == Role::Current && each.is_proven && each.presence != Presence::Lost
            })
    }

    /// Asks to be woken when it will have.
    fn has_proved_itself(&mut self) -> bool {
        let is_old = |each: &&census::Member<'_>| !each.task.is_of(self.target);
        let old_are_exiting = self.census.stopping.iter().filter(is_old).any(|m| m.is_reachable());
        let unchecked =
            self.census.members.iter().filter(|each| each.task.overall_health().is_none());
        let probation =
            unchecked.filter_map(|each| each.task.started_at).max().map(|at| at + PROBATION);
        let breaker = self.service.configuration.breaker;
        if let Some(end) = probation.filter(|end| breaker.enable && *end > self.tx.now) {
            self.outcome.next.no_later_than(end);
            self.note(events::on_probation(self.target));
            return false;
        }
        if let Some(unheard) = self.census.members.iter().find(|m| m.fitness != Fitness::Healthy) {
            self.note(events::awaiting_agent(unheard.host.id));
            return false;
        }
        !old_are_exiting
    }

    /// Clients wait for a superseded deployment to leave the list.
    fn retire_deployments(&mut self) {
        let Census { members, stopping, .. } = &self.census;
        let tasks = || members.iter().chain(stopping.iter().filter(|each| each.is_reachable()));
        let (primary, fallback) = (self.target, self.service.fallback);
        self.service.deployments.retain_mut(|each| {
            if each.id == primary || Some(each.id) == fallback {
                return true;
            }
            each.desired_count = members.iter().map(|m| u32::from(m.task.is_of(each.id))).sum();
            tasks().any(|member| member.task.is_of(each.id))
        });
    }
}

/// Where the service's next task could go.
pub fn explain(tx: &mut Tx<'_>, cluster: &str, name: &str) -> Result<Explanation> {
    let (snapshot, service) = (tx.state.clone(), commands::active(tx, cluster, name)?);
    let newest = service.deployments.first();
    let (newest, mut template) = (newest
        .and_then(|each| Some((each, template(tx, &service, each)?))))
    .ok_or_else(|| Error::invalid("The service has no task set."))?;
    let census = Census::take(&snapshot, &service, newest, tx.policy, tx.now);
    let waiting = census.queued(Role::Current).find_map(|task| task.provider.clone());
    let next = || newest.strategy.split(|name| census.count_on(name, Role::Current)).add();
    template.confine_to(tx, waiting.or_else(next).as_ref());
    Ok(placement::explain(
        tx,
        service.cluster,
        &template.demand,
        Some(&census.peers(Role::Current)),
    ))
}

/// What a new host of the cluster would run before anything else.
pub fn daemon_templates(state: &State, cluster: ClusterId) -> Vec<Template> {
    let services = state.services_in(cluster, None);
    let daemons = services.filter(|s| s.kind == Kind::Daemon && s.status == ServiceStatus::Active);
    daemons.filter_map(|service| template(state, service, service.deployments.first()?)).collect()
}

fn template(state: &State, service: &Service, deployment: &Deployment) -> Option<Template> {
    let (cluster, definition) =
        (state.clusters.get(&service.cluster)?, state.definition(&deployment.definition)?);
    // All that could be invalid was checked when the service was created or updated.
    let template =
        Template::new(state, cluster, definition, deployment.launch(service), Some(service))
            .ok()?;
    let owner = Owner { service: service.id, deployment: deployment.id };
    Some(template.owned_by(owner, &deployment.digests))
}
