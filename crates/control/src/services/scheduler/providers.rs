//! A service's dealings with capacity providers: its queued tasks, and each provider's share.

use std::collections::{BTreeMap, BTreeSet};

use model::capacity::ProviderStrategy;
use model::{Name, StopCode, TaskId};

use super::census::{Member, Role};
use super::pass::Pass;
use crate::agenda::Until;
use crate::placement::{self, Failure};
use crate::services::{DeploymentId, events};
use crate::tasks::{self, Launcher, Task, Template};

impl<'a> Pass<'a, '_> {
    pub(super) fn launcher(&self, of: DeploymentId, role: Role) -> Option<Launcher> {
        let strategy = self.service.deployment(of)?.strategy.clone();
        let launcher =
            Launcher::new(self.template(of)?, strategy, |name| self.census.count_on(name, role));
        Some(launcher.for_service(self.census.peers(role), self.service.tags.falls_back()))
    }

    /// How many of `count` tasks of a role each provider should give up.
    fn excess(
        &self,
        strategy: &ProviderStrategy,
        role: Role,
        count: usize,
    ) -> BTreeMap<Name, usize> {
        let mut split = strategy.split(|name| self.census.count_on(name, role));
        let mut excess = BTreeMap::new();
        for provider in std::iter::from_fn(|| split.remove()).take(count) {
            *excess.entry(provider).or_default() += 1;
        }
        excess
    }

    /// Those of `members` whose going would leave the shares as the strategy has them.
    pub(super) fn beyond_their_share(
        &mut self,
        template: &Template,
        members: &[Member<'a>],
        count: usize,
    ) -> BTreeSet<TaskId> {
        let mut chosen = BTreeSet::new();
        for (provider, count) in self.excess(&self.target().strategy, Role::Current, count) {
            let own = members.iter().filter(|each| each.task.provider.as_ref() == Some(&provider));
            let own: Vec<_> = own.map(|m| (m.task, (m.is_protected, m.fitness))).collect();
            let victims = placement::victims(self.tx, &template.demand, &own, count);
            chosen.extend(victims.into_iter().map(|position| own[position].0.id));
        }
        chosen
    }

    /// Among equally fit tasks of the fallback, those beyond their provider's share come first. So
    /// what a rollback finds has kept its base.
    pub(super) fn order_by_share(
        &self,
        fallback: DeploymentId,
        kept: &mut [Member<'a>],
        count: usize,
    ) {
        let Some(fallback) = self.service.deployment(fallback) else { return };
        let mut excess = self.excess(&fallback.strategy, Role::Kept, count);
        let mut is_beyond = |task: &Task| {
            let left = task.provider.as_ref().and_then(|name| excess.get_mut(name));
            left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        };
        kept.sort_by_cached_key(|each| (each.is_protected, each.fitness, !is_beyond(each.task)));
    }

    /// A queued task within its provider's share stays, and another goes once it runs.
    pub(super) fn cancel_surplus(&mut self) {
        if self.census.queue.is_empty() {
            return;
        }
        let surplus = self.census.count(Role::Current).saturating_sub(self.desired);
        let mut excess = self.excess(&self.target().strategy, Role::Current, surplus);
        let mut waiting: Vec<_> = self.census.queued(Role::Current).collect();
        waiting.sort_by_key(|task| std::cmp::Reverse(task.created_at));
        let mut victims: Vec<_> = (waiting.extract_if(.., |task| {
            let left = task.provider.as_ref().and_then(|name| excess.get_mut(name));
            self.has_failed() || left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        }))
        .collect();
        let more = surplus.saturating_sub(victims.len());
        victims.extend(waiting.into_iter().filter(|task| task.is_stuck()).take(more));
        victims.extend(self.census.queued(Role::Outgoing));
        self.cancel(victims);
    }

    pub(super) fn cancel(&mut self, mut victims: Vec<&Task>) {
        victims.truncate(self.most);
        let reason = format!("Scaling activity initiated by (deployment {})", self.target);
        for task in &victims {
            tasks::request_stop(self.tx, task.id, StopCode::ServiceSchedulerInitiated, &reason);
        }
        if !victims.is_empty() {
            self.census.queue.retain(|(task, _)| victims.iter().all(|gone| gone.id != task.id));
            self.service.announce(self.tx, &format!("stopped {} pending tasks.", victims.len()));
        }
    }

    /// Tells what queued tasks wait for, and moves those that may fall back. Of the rest for which
    /// no host is coming, it gives what is in the way of one, and how many there are.
    pub(super) fn attend_to_queue(&mut self) -> Option<(Failure, Template, usize)> {
        let waits = self.census.queue.iter().filter_map(|(task, _)| {
            Some((task.provider.as_ref()?, &task.queued.as_ref()?.wait.reason))
        });
        for (provider, reason) in waits.filter(|(_, why)| !why.is_empty()).collect::<BTreeSet<_>>()
        {
            self.note(events::awaiting_capacity(provider, reason));
        }
        let stuck: Vec<_> = self.census.queued(Role::Current).filter(|t| t.is_stuck()).collect();
        let provider = stuck.first()?.provider.as_ref();
        let mut launcher = self.launcher(self.target, Role::Current)?;
        self.park(Until::AnyTask);
        if self.service.tags.falls_back() {
            let moved = stuck.iter().filter(|task| launcher.relocate(self.tx, task));
            if moved.take(self.most).count() > 0 {
                return None;
            }
            let retries = stuck.iter().filter_map(|task| Some(task.queued.as_ref()?.retry_at));
            retries
                .filter(|at| *at > self.tx.now)
                .for_each(|at| self.outcome.next.no_later_than(at));
        }
        let failure = launcher.place(self.tx, provider).err()?;
        Some((failure, launcher.into_template(self.tx, provider), stuck.len()))
    }
}
