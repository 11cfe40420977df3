//! Keeps one task on each host. Every host is dealt with alone; only the floor links them.

use std::collections::BTreeSet;

use model::{HealthStatus, InstanceId, Status};

use super::census::{Fitness, Member, Role};
use super::pass::Pass;
use crate::agenda::Until;
use crate::instances::InstanceStatus;
use crate::placement;
use crate::services::{Kind, events};
use crate::tasks::Template;

impl<'a> Pass<'a, '_> {
    pub fn schedule_daemons(&mut self) {
        let Some(template) = self.template(self.target) else { return };
        self.park(if template.demand.follows_tasks() { Until::AnyTask } else { Until::Hosts });
        let live = self.census.members.iter().chain(&self.census.stopping);
        let occupied: BTreeSet<_> = live.map(|each| each.host.id).collect();
        let hosts = placement::matching(self.tx, self.service.cluster, &template.demand, &occupied);
        // Nothing should wait for one that is lost or sick.
        let eligible: BTreeSet<_> =
            hosts.iter().filter(|host| host.is_usable()).map(|host| host.id).collect();

        let elsewhere =
            self.census.members.extract_if(.., |m| !eligible.contains(&m.host.id)).collect();
        let left_alone = self.leave(elsewhere);
        self.desired = eligible.len();
        self.service.desired_count = (eligible.len() + left_alone).try_into().unwrap_or(u32::MAX);
        if !self.has_failed() {
            self.replace_in_place(&template);
            self.start_on(&template, eligible.difference(&occupied).copied());
        }
    }

    /// Stops the tasks on hosts that should have none. Returns how many run on for now.
    fn leave(&mut self, members: Vec<Member<'a>>) -> usize {
        let (mut victims, mut left_alone) = (Vec::new(), 0);
        for member in members.into_iter().filter(|each| each.fitness != Fitness::Lost) {
            let mut neighbours = self.snapshot.live_tasks_on(member.host.id);
            let is_replica =
                |task| self.snapshot.kind_of_owner(task).is_some_and(|k| k != Kind::Daemon);
            let is_sick = member.host.status == InstanceStatus::Active
                && member.host.runtime.status == HealthStatus::Unhealthy;
            if member.host.status == InstanceStatus::Draining && neighbours.any(is_replica) {
                self.park(Until::Capacity);
            } else if member.is_protected && !is_sick {
                self.note(events::protected(self.target, 1));
            } else if !is_sick && victims.len() < self.most {
                victims.push(member);
                continue;
            }
            left_alone += usize::from(member.task.status == Status::Running);
        }
        self.stop_regardless(&victims);
        left_alone
    }

    /// Stops what is outdated or unhealthy, where a new task could then take its place.
    fn replace_in_place(&mut self, template: &Template) {
        let mut outdated = self.census.worst_first(|m| m.role != Role::Current && m.is_reachable());
        let mut refusal = None;
        outdated.retain(|each| {
            let fit =
                placement::check_without(self.tx, each.host, &template.demand, &[each.task.id]);
            fit.map_err(|failure| refusal.get_or_insert(failure)).is_ok()
        });
        if let Some(failure) = refusal {
            self.note(events::unplaced(&failure));
            self.park(Until::Capacity);
        }
        if !outdated.is_empty() && self.is_pulling_ahead() {
            outdated.retain(|each| each.fitness != Fitness::Healthy);
        }
        let stopped = self.stop(outdated, usize::MAX);
        let is_at_rest = self.census.stopping.is_empty()
            && self.census.members.len() == self.desired
            && self.census.each(Role::Current).all(|each| each.fitness == Fitness::Healthy);
        if stopped.met_floor && is_at_rest {
            self.note(events::NO_ROOM);
        }
        let kept = self.census.each(Role::Kept).map(|_| 1).sum();
        let fallback = self.service.fallback.filter(|id| *id != self.target);
        if let Some(fallback) = fallback.and_then(|id| self.service.deployment_mut(id)) {
            fallback.desired_count = kept;
        }
    }

    fn start_on(&mut self, template: &Template, hosts: impl Iterator<Item = InstanceId>) {
        let (mut started, mut refusal) = (Vec::new(), None);
        for host in hosts {
            if started.len() == self.most {
                break;
            }
            if self.is_backing_off(self.target, Some(host)) {
                continue;
            }
            match placement::check(self.tx, self.service.cluster, host, &template.demand) {
                Ok(()) => started.push(template.start_on(self.tx, host)),
                // An agent that has registered is about to connect, or else its host will be lost.
                Err(failure) if failure.reason == placement::Reason::Agent => {}
                Err(failure) => drop(refusal.get_or_insert(failure)),
            }
        }
        self.count_started(&started);
        if let Some(failure) = refusal {
            self.note(events::unplaced(&failure));
            self.park(Until::Capacity);
        }
    }
}
