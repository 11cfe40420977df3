//! What a deployment learns from its tasks: its images' digests, and whether it is failing.

use super::census::{Fitness, Role};
use super::pass::{Pass, checker};
use crate::services::deployment::PROBATION;
use crate::services::{Rollout, backoff};
use crate::tasks;

impl Pass<'_, '_> {
    pub fn draw_lessons(&mut self) {
        self.pin_digests();
        let ailing = self.census.members.iter().filter(|each| each.fitness == Fitness::Ailing);
        for task in ailing.map(|each| each.task).filter(|task| !task.has_failed) {
            tasks::edit(self.tx, task.id, |task, _| task.has_failed = true);
            self.service.announce(
                self.tx,
                &format!("(task {}) failed {} health checks.", task.id, checker(task)),
            );
            if task.healthy_at.is_none() {
                backoff::note_failure(self.tx, self.service, task);
            }
            if let Some(own) = task.owner.and_then(|o| self.service.deployment_mut(o.deployment)) {
                own.count_failure(self.tx.now);
            }
        }
    }

    fn pin_digests(&mut self) {
        let Some(definition) = self.snapshot.definition(&self.target().definition) else { return };
        for (position, container) in definition.document.container_definitions.iter().enumerate() {
            let is_open = container.version_consistency.as_deref() != Some("disabled")
                && !self.target().digests.contains_key(container.name.as_str());
            let resolved = self.census.each(Role::Current).filter(|_| is_open).filter_map(|each| {
                let digest = each.task.containers.get(position)?.image_digest.as_ref()?;
                Some((each.task.started_at.is_none(), each.task.started_at, digest))
            });
            if let Some((.., digest)) = resolved.min() {
                let (name, digest) = (container.name.as_str().into(), digest.clone());
                self.target_mut().digests.insert(name, digest);
            }
        }
    }

    pub fn has_tripped(&self) -> bool {
        let (breaker, target) = (self.service.configuration.breaker, self.target());
        breaker.enable
            && target.rollout == Rollout::InProgress
            && target.failed_tasks >= breaker.threshold(target.desired_count)
    }

    /// Each task can do so once, at the moment that it proves itself: one good task among ten must
    /// not excuse the others for ever. A check that has not passed proves nothing, however slow.
    pub fn reset_breaker(&mut self) {
        let resets = self.service.configuration.breaker.reset_on_healthy_task != Some(false);
        let (target, now) = (self.target(), self.tx.now);
        if !resets || target.failed_tasks == 0 || self.has_failed() {
            return;
        }
        let healthy = self.census.each(Role::Current).filter(|m| m.fitness == Fitness::Healthy);
        let proofs = healthy.filter_map(|each| match each.task.overall_health() {
            Some(_) => each.task.healthy_at,
            None => Some(each.task.started_at? + PROBATION),
        });
        match proofs.filter(|at| Some(*at) > target.last_failure_at).min() {
            Some(at) if at <= now => self.target_mut().failed_tasks = 0,
            Some(at) => self.outcome.next.no_later_than(at),
            None => {}
        }
    }
}
