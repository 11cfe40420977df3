//! Blue/green, linear and canary deployments, and the alarms that any deployment may watch.

use std::time::Duration;

use model::automation::AlarmState;
use model::release::{Stage, WHOLE};

use super::census::{Fitness, Member, Role};
use super::pass::Pass;
use crate::services::deployment::Cause;
use crate::services::hooks::HookStatus;
use crate::services::{DeploymentId, Progress, Rollout, events};

/// As in ECS, which does not count waiting for a hook or baking.
const LONGEST_SCALE_UP: Duration = Duration::from_hours(24);
/// For gateways to hear of new weights, before a hook tests them or old tasks stop.
const TIME_TO_SHIFT: Duration = Duration::from_secs(1);

impl<'a> Pass<'a, '_> {
    fn progress(&self) -> Option<&Progress> {
        self.target().progress.as_deref().filter(|_| self.target().rollout == Rollout::InProgress)
    }

    /// The old version is being stopped, so a failure would only halt the one that serves.
    pub fn is_past_return(&self) -> bool {
        self.progress().is_some_and(|it| it.stage == Stage::CleanUp)
            && self.service.fallback == Some(self.target)
    }

    /// Why its alarms or its hooks end it, and whether it then rolls back.
    pub fn verdict(&mut self) -> Option<(Cause, bool)> {
        let (mut own, now) =
            (self.progress().filter(|_| !self.is_past_return())?.clone(), self.tx.now);
        for run in own.hooks.iter_mut().filter(|it| it.is_open() && it.expires_at <= now) {
            run.status = HookStatus::TimedOut;
        }
        own.ignored_alarms.retain(|name| {
            self.snapshot.alarm(name).is_some_and(|it| it.state == AlarmState::Alarm)
        });
        own.triggered_alarms = own.firing_alarms(self.tx);
        let failed =
            own.hooks.iter().find(|it| it.has_failed(&own.release.lifecycle_hooks[it.position]));
        let verdict = if !own.triggered_alarms.is_empty() {
            Some((Cause::Alarms(own.triggered_alarms.join(", ")), own.release.alarms.rollback))
        } else if let Some(run) = failed {
            let why = run.trouble.as_deref().unwrap_or("It timed out.").trim_end_matches('.');
            Some((Cause::Stage(format!("the {} hook {} failed. {why}", run.stage, run.id)), true))
        } else if own.is_side_by_side() && own.stage == Stage::ScaleUp {
            self.outcome.next.no_later_than(own.since + LONGEST_SCALE_UP);
            let cause = Cause::Stage("its tasks were not healthy within 24 hours".to_owned());
            (now - own.since >= LONGEST_SCALE_UP).then_some((cause, true))
        } else {
            None
        };
        for name in
            own.release.watched_alarms().iter().filter(|it| self.snapshot.alarm(it).is_none())
        {
            self.note(format!("cannot watch the alarm {name}, which does not exist."));
        }
        self.target_mut().progress = Some(own.into());
        verdict
    }

    /// Whether the stages are in charge of the tasks, and not the rolling rules.
    pub fn follow_stages(&mut self) -> bool {
        let Some(own) = self.target().progress.clone().filter(|it| it.is_side_by_side()) else {
            return false;
        };
        let (blue, target) = (self.service.blue().map(|it| it.id), self.target);
        match blue {
            Some(blue) => {
                let is_stale = |it: &Member<'_>| !it.task.is_of(blue) && !it.task.is_of(target);
                self.stop(self.census.worst_first(is_stale), usize::MAX);
                self.cancel(self.census.queued(Role::Outgoing).collect());
                let count = self.service.desired_count;
                self.service
                    .deployment_mut(blue)
                    .into_iter()
                    .for_each(|it| it.desired_count = count);
                self.keep_whole(blue, Role::Kept);
                if own.stage >= Stage::ScaleUp && (!self.has_failed() || own.share > 0) {
                    self.keep_whole(target, Role::Current);
                }
                self.tell_of_lost_hosts();
            }
            None if own.stage >= Stage::ScaleUp => self.schedule_replicas(),
            None => {}
        }
        if !self.has_failed() {
            self.advance(&own, blue.is_some());
            if let Err(error) = self.service.direct_traffic(self.tx) {
                self.note(format!("is unable to shift traffic. {error}"));
            }
        }
        true
    }

    /// Neither version makes room for the other.
    fn keep_whole(&mut self, of: DeploymentId, role: Role) {
        let queued = self.desired.saturating_sub(self.census.each(role).count());
        self.cancel(self.census.queued(role).skip(queued).collect());
        self.keep_best(role, self.desired);
        let mut leaving =
            self.census.worst_first(|it| it.role == Role::Outgoing && it.task.is_of(of));
        let is_ailing = |it: &Member<'_>| it.fitness <= Fitness::Pending;
        let useful = leaving.iter().filter(|it| !is_ailing(it)).count();
        let needed = self.desired.saturating_sub(self.census.healthy(role));
        // The old version's ailing tasks may be all that it has.
        leaving.truncate(leaving.len().saturating_sub(if role == Role::Kept {
            needed
        } else {
            needed.min(useful)
        }));
        self.stop(leaving, usize::MAX);
        if let Some((super::replica::Blocked::ByPlacement(failure, _), _)) =
            self.start(of, role, self.desired)
        {
            self.note(events::unplaced(&failure));
        }
        if role == Role::Current
            && let Some((failure, ..)) = self.attend_to_queue()
        {
            self.note(events::unplaced(&failure));
        }
    }

    /// At most one stage. The change wakes it for the next.
    fn advance(&mut self, own: &Progress, has_blue: bool) {
        let (now, target) = (self.tx.now, self.target);
        let is_shift = matches!(own.stage, Stage::TestTrafficShift | Stage::ProductionTrafficShift);
        let is_stale = |it: &Member<'_>| {
            it.role == Role::Outgoing && self.service.fallback.is_none_or(|id| !it.task.is_of(id))
        };
        let is_ready = match own.stage {
            Stage::ReconcileService => !has_blue || !self.census.members.iter().any(is_stale),
            Stage::ScaleUp => self.census.healthy(Role::Current) >= self.desired,
            _ => true,
        };
        if !is_ready || (is_shift && self.waits_until(own.since + TIME_TO_SHIFT)) {
            return;
        }
        if !own.hooks.iter().any(|it| it.stage == own.stage) {
            self.service.start_hooks(self.tx);
        }
        let open = self.progress().into_iter().flat_map(|it| &it.hooks).filter(|it| it.is_open());
        let open = Vec::from_iter(open.cloned());
        for run in &open {
            self.outcome.next.no_later_than(run.expires_at);
            self.note(events::awaiting_hook(target, run));
        }
        let wait = match own.stage {
            _ if !open.is_empty() => return,
            Stage::ProductionTrafficShift if own.share < WHOLE => own.release.step_time(),
            Stage::BakeTime if has_blue => own.release.bake_time().unwrap_or_default(),
            _ => Duration::ZERO,
        };
        if self.waits_until(own.since + wait) {
            return self.note(events::baking(target, own.share, own.since + wait));
        }
        let stage = match own.stage {
            Stage::ProductionTrafficShift if own.share < WHOLE => Stage::PreProductionTrafficShift,
            stage => Stage::ALL.iter().copied().find(|it| *it > stage).unwrap_or(stage),
        };
        // Its tasks may have failed since they were counted.
        if stage >= Stage::TestTrafficShift && self.census.healthy(Role::Current) < self.desired {
            return self.note(format!(
                "(deployment {target}) is waiting until all of its tasks are healthy."
            ));
        }
        let share = match stage {
            Stage::ProductionTrafficShift if has_blue => own.release.next_share(own.share),
            Stage::ProductionTrafficShift => WHOLE,
            _ => own.share,
        };
        if share != own.share && has_blue {
            self.service.announce(self.tx, &events::shifted(target, share));
        }
        if stage == Stage::CleanUp && has_blue {
            // The old version is no longer one to go back to.
            self.service.fallback = Some(target);
        }
        self.service.cancel_hooks(self.tx);
        if let Some(progress) = self.service.progress_mut() {
            // Each step of a shift has its own.
            progress.hooks.retain(|it| it.stage != stage);
            (progress.stage, progress.since, progress.share) = (stage, now, share);
        }
    }

    /// A rolling deployment that is whole gives its alarms time to see it.
    pub fn has_baked(&mut self) -> bool {
        let (now, state) = (self.tx.now, self.snapshot);
        let Some(own) = self.service.progress_mut().filter(|it| !it.release.is_staged()) else {
            return true;
        };
        if own.stage != Stage::BakeTime {
            (own.stage, own.since) = (Stage::BakeTime, now);
        }
        let alarms = own.release.watched_alarms().iter().filter_map(|name| state.alarm(name));
        let spans = alarms
            .map(|it| u64::from(it.criterion.period_seconds) * u64::from(it.criterion.periods + 1));
        let usual = Duration::from_secs(spans.max().unwrap_or(0));
        let end = own.since + own.release.bake_time().filter(|it| !it.is_zero()).unwrap_or(usual);
        let is_baking = self.waits_until(end);
        if is_baking {
            self.note(events::baking(self.target, WHOLE, end));
        }
        !is_baking
    }

    fn waits_until(&mut self, end: model::Timestamp) -> bool {
        let is_early = self.tx.now < end;
        if is_early {
            self.outcome.next.no_later_than(end);
        }
        is_early
    }
}
