//! Keeps a number of tasks running, and replaces older ones within the two percentages.

use std::collections::BTreeMap;

use model::{InstanceId, TaskId};

use super::census::{Fitness, Member, Role};
use super::pass::Pass;
use crate::agenda::Until;
use crate::instances::{InstanceStatus, Presence};
use crate::placement::{self, Failure, Reason};
use crate::services::{DeploymentId, events};
use crate::tasks::Template;

/// Why missing tasks were not started.
pub(super) enum Blocked {
    ByMaximumPercent,
    ByPlacement(Failure, Box<Template>),
}

impl<'a> Pass<'a, '_> {
    pub fn schedule_replicas(&mut self) {
        self.cancel_surplus();
        self.scale_in();
        self.stop_replaced();
        // What is known to work has the first claim on room only once the new has begun to fail.
        let is_failing = self.target().failed_tasks > 0;
        if is_failing {
            self.keep_up_fallback();
        }
        let missing = if self.has_failed() { 0 } else { self.desired };
        let blocked = self.start(self.target, Role::Current, missing);
        if !is_failing {
            self.keep_up_fallback();
        }
        let stuck = self.attend_to_queue().map(|(failure, template, count)| {
            (Blocked::ByPlacement(failure, Box::new(template)), count)
        });
        if let Some((blocked, missing)) = stuck.or(blocked) {
            self.make_room(&blocked, missing);
        }
        self.tell_of_lost_hosts();
    }

    fn scale_in(&mut self) {
        let surplus = self.census.each(Role::Current).count().saturating_sub(self.desired);
        if surplus > 0 {
            let victims = self.scale_in_order(surplus.min(self.most));
            self.stop(victims, surplus);
        }
    }

    /// The first `count` current tasks that the service would give up.
    pub(super) fn scale_in_order(&mut self, count: usize) -> Vec<Member<'a>> {
        let Some(template) = self.template(self.target) else { return Vec::new() };
        let members: Vec<_> = self.census.each(Role::Current).copied().collect();
        let surplus = self.beyond_their_share(&template, &members, count);
        let worth = |m: &Member<'_>| (m.is_protected, !surplus.contains(&m.task.id), m.fitness);
        let tasks: Vec<_> = members.iter().map(|each| (each.task, worth(each))).collect();
        let order = placement::victims(self.tx, &template.demand, &tasks, count);
        order.into_iter().map(|position| members[position]).collect()
    }

    /// Leaves only as many older tasks as the healthy current ones fall short by.
    fn stop_replaced(&mut self) {
        let relied_on = if self.has_failed() { 0 } else { self.census.healthy(Role::Current) };
        let short_by = self.desired.saturating_sub(relied_on);
        let keep = self.lower_fallback(|count| count.min(short_by));
        let still_useful = keep.saturating_sub(self.census.each(Role::Kept).count());
        self.cancel(self.census.queued(Role::Kept).skip(still_useful).collect());
        self.keep_best(Role::Kept, keep);

        // An outgoing task that is still pending serves nobody.
        let pending = |m: &Member<'_>| m.role == Role::Outgoing && m.fitness == Fitness::Pending;
        self.stop(self.census.worst_first(pending), usize::MAX);
        self.keep_best(Role::Outgoing, short_by.saturating_sub(self.census.healthy(Role::Kept)));
    }

    pub(super) fn keep_best(&mut self, role: Role, count: usize) {
        let mut victims = self.census.worst_first(|member| member.role == role);
        let surplus = victims.len().saturating_sub(count);
        if let Some(fallback) = self.fallback().filter(|_| role == Role::Kept && surplus > 0) {
            self.order_by_share(fallback, &mut victims, surplus);
        }
        victims.truncate(surplus);
        self.stop(victims, usize::MAX);
    }

    fn fallback(&self) -> Option<DeploymentId> {
        self.service.fallback.filter(|id| *id != self.target)
    }

    /// Returns how many tasks the fallback deployment then keeps.
    fn lower_fallback(&mut self, lower: impl FnOnce(usize) -> usize) -> usize {
        let Some(fallback) = self.fallback().and_then(|id| self.service.deployment_mut(id)) else {
            return 0;
        };
        let count = lower(fallback.desired_count as usize);
        fallback.desired_count = count.try_into().unwrap_or(u32::MAX);
        count
    }

    /// An old task that dies while a deployment is under way is replaced by its like.
    fn keep_up_fallback(&mut self) {
        if let Some(fallback) = self.fallback() {
            let count = self.lower_fallback(|count| count);
            self.start(fallback, Role::Kept, count);
        }
    }

    /// Brings a role up to `count`. If it cannot, it tells why, and how many are missing.
    pub(super) fn start(
        &mut self,
        of: DeploymentId,
        role: Role,
        count: usize,
    ) -> Option<(Blocked, usize)> {
        let missing = count.saturating_sub(self.census.count(role));
        if missing == 0 || self.is_backing_off(of, None) {
            return None;
        }
        let (mut launcher, room) = (self.launcher(of, role)?, self.room());
        if room == 0 {
            return Some((Blocked::ByMaximumPercent, missing));
        }
        let (mut started, mut refusal) = (Vec::new(), None);
        for _ in 0..missing {
            match launcher.start(self.tx) {
                Ok(task) => started.push(task),
                Err(refused) => refusal = refusal.or(Some(refused)),
            }
            if started.len() == room.min(self.most) || launcher.is_exhausted() {
                break;
            }
        }
        self.count_started(&started);
        // If it started any, they wake it, and it finds what is left in its way then.
        let (provider, failure) = refusal.filter(|_| started.is_empty())?;
        let template = launcher.into_template(self.tx, provider.as_ref());
        self.park(if template.demand.follows_tasks() { Until::AnyTask } else { Until::Capacity });
        Some((Blocked::ByPlacement(failure, Box::new(template)), missing))
    }

    /// How many more tasks `maximumPercent` allows.
    pub(super) fn room(&self) -> usize {
        let (census, configuration) = (&self.census, &self.service.configuration);
        if self.service.blue().is_some()
            && self.service.progress().is_some_and(|it| it.is_side_by_side())
        {
            return usize::MAX;
        }
        // 100% is how people ask for "never more than this", so there a stopping task counts.
        let stopping = if configuration.maximum_percent == 100 { census.stopping.len() } else { 0 };
        let wanted = census.members.iter().filter(|each| each.fitness != Fitness::Lost).count();
        configuration
            .ceiling(self.desired)
            .saturating_sub(wanted + stopping + census.queue.len() + census.started)
    }

    /// Stops older tasks before they are replaced, as far as the floor allows and as that helps.
    fn make_room(&mut self, blocked: &Blocked, missing: usize) {
        // A move between zones is never worth a stop.
        if self.service.moving.take().is_some() {
            return;
        }
        let is_under_way = self.census.started > 0
            || self.census.queued(Role::Current).any(|task| !task.is_stuck())
            || self.census.stopping.iter().any(Member::is_reachable)
            || (self.census.each(Role::Current)).any(|m| !m.is_proven && m.is_reachable());
        let (mut candidates, mut bundles) = self.obstacles(blocked);
        if !(candidates.is_empty() && bundles.is_empty()) && self.is_pulling_ahead() {
            // Those serve nobody meanwhile.
            candidates.retain(|each| each.fitness == Fitness::Ailing);
            bundles.clear();
            if candidates.is_empty() {
                return;
            }
        }
        // As in ECS, one at a time: the fault may lie elsewhere, and a new task do no better.
        let (target, mut may_go) = (self.target, !is_under_way);
        candidates.retain(|each| {
            each.fitness != Fitness::Ailing
                || !each.task.is_of(target)
                || std::mem::take(&mut may_go)
        });
        let is_ceiling = matches!(blocked, Blocked::ByMaximumPercent);
        let about_to_free = match is_ceiling && self.service.configuration.maximum_percent > 100 {
            true => 0,
            false => self.census.stopping.iter().filter(|m| is_ceiling || m.is_reachable()).count(),
        };
        let mut stopped = self.stop(candidates, missing.saturating_sub(about_to_free));
        if !is_under_way && stopped.members.is_empty() && !bundles.is_empty() {
            stopped = self.stop_together(bundles);
        }
        let kept = stopped.members.iter().filter(|each| each.role == Role::Kept).count();
        self.lower_fallback(|count| count.saturating_sub(kept));

        let is_stuck = !is_under_way && stopped.members.is_empty();
        let is_freeing = self.census.stopping.iter().any(Member::is_reachable);
        let cut_off = self.census.stopping.iter().find(|each| each.presence != Presence::Lost);
        let unheard = self.census.members.iter().find(|each| each.presence == Presence::Silent);
        let unheard = unheard.map(|each| each.host.id);
        match (blocked, cut_off.map(|each| each.host.id)) {
            (Blocked::ByPlacement(failure, _), _)
                if is_freeing && failure.reason > Reason::MemberOf => {}
            (Blocked::ByPlacement(failure, _), _) => {
                self.note(events::unplaced(failure));
                if stopped.met_floor && is_stuck && unheard.is_none() {
                    self.note(events::FLOOR_HOLDS_ROOM);
                }
            }
            (Blocked::ByMaximumPercent, Some(host)) if is_stuck => self.note(events::cut_off(host)),
            (Blocked::ByMaximumPercent, _) if is_stuck && stopped.met_floor => {
                self.note(unheard.map_or(events::NO_ROOM.to_owned(), events::awaiting_agent));
            }
            (Blocked::ByMaximumPercent, _) => {}
        }
    }

    /// The older tasks whose stop would help, worst first: those that would do so each by itself,
    /// and those that would only together.
    fn obstacles(&mut self, blocked: &Blocked) -> (Vec<Member<'a>>, Vec<Vec<Member<'a>>>) {
        let mut older =
            self.census.worst_first(|m| m.role != Role::Current && m.fitness != Fitness::Lost);
        let Blocked::ByPlacement(failure, template) = blocked else { return (older, Vec::new()) };
        let mut hosts = BTreeMap::<InstanceId, (Vec<Member<'a>>, Vec<TaskId>)>::new();
        older.iter().for_each(|each| hosts.entry(each.host.id).or_default().0.push(*each));
        for each in &self.census.stopping {
            hosts.entry(each.host.id).and_modify(|(_, gone)| gone.push(each.task.id));
        }
        let mut bundles = Vec::new();
        hosts.retain(|_, (members, gone)| {
            // The operator wants it emptied, even with nowhere to go. Absent agents may be back soon.
            if members[0].host.status == InstanceStatus::Draining {
                return failure.reason != Reason::Agent;
            }
            let last = members.iter().position(|each| {
                gone.push(each.task.id);
                placement::check_without(self.tx, each.host, &template.demand, gone).is_ok()
            });
            bundles.extend(
                last.filter(|&at| at > 0 && !members[at].is_protected)
                    .map(|at| members[..=at].to_vec()),
            );
            last == Some(0)
        });
        older.retain(|each| hosts.contains_key(&each.host.id));
        (older, bundles)
    }

    pub(super) fn tell_of_lost_hosts(&mut self) {
        let all = || self.census.members.iter().chain(&self.census.stopping);
        let is_held = all().any(|each| each.presence == Presence::Held);
        let is_short = self.census.healthy(Role::Current) < self.desired;
        let lost = all().filter(|each| each.presence == Presence::Lost && is_short);
        match lost.map(|each| (each.host.id, each.fitness)).min() {
            Some((host, Fitness::Lost)) => self.note(events::replacing_lost(host)),
            Some((host, _)) => {
                self.note(events::awaiting_lost(host, self.service.tags.replaces_lost().is_some()));
            }
            None => {}
        }
        if is_held {
            self.note(events::PAUSED);
        }
    }
}
