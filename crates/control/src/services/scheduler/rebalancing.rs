//! Evens out a steady service over the zones, one task at a time.
//!
//! It only marks a task as moving. The replica rules then start another, which the spread sends to
//! the emptiest zone, and stop the first once that is healthy.

use std::collections::{BTreeMap, BTreeSet};

use model::TaskId;

use super::census::{Fitness, Role};
use super::pass::Pass;
use crate::agenda::Until;
use crate::placement;
use crate::services::events;

impl<'a> Pass<'a, '_> {
    /// Returns whether a task is to move.
    pub fn rebalance(&mut self) -> bool {
        let was_moving = self.service.moving.take().is_some();
        let is_guest = self.census.members.iter().any(|each| each.task.pool.is_some());
        if !self.service.rebalances() || self.desired < 2 || is_guest {
            return false;
        }
        // The first count is cheap, and nearly always the last.
        let mut zones = self.count_in(self.snapshot.zones(self.service.cluster));
        self.park(Until::Zones);
        if let Some(template) = self.template(self.target).filter(|_| !is_even(&zones)) {
            self.park(Until::Hosts);
            let hosts = placement::matching(
                self.tx,
                self.service.cluster,
                &template.demand,
                &BTreeSet::new(),
            );
            let open: BTreeSet<_> =
                hosts.iter().filter(|h| h.is_usable()).map(|h| h.zone()).collect();
            zones.retain(|zone, count| *count > 0 || open.contains(zone));
            if !is_even(&zones) {
                self.park(Until::Capacity);
                self.service.moving = self.choose_move(&zones);
            }
        }
        let is_moving = self.service.moving.is_some();
        if is_moving != was_moving && (is_moving || is_even(&zones)) {
            self.service.announce(self.tx, &events::balance(&zones, is_moving));
        }
        is_moving
    }

    fn count_in(&self, zones: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
        let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone, 0)).collect();
        self.census
            .members
            .iter()
            .for_each(|each| *counts.entry(each.host.zone()).or_default() += 1);
        counts
    }

    fn choose_move(&mut self, zones: &BTreeMap<&str, usize>) -> Option<TaskId> {
        if self.room() == 0 || self.census.members.iter().any(|m| m.fitness != Fitness::Healthy) {
            return None;
        }
        let victim = self.scale_in_order(1).pop().filter(|each| !each.is_protected)?;
        // Its replacement must be for the same provider, or it might not go where we expect.
        let provider = victim.task.provider.as_ref();
        let has = |name: &_| {
            self.census.count_on(name, Role::Current) - usize::from(Some(name) == provider)
        };
        if self.target().strategy.split(has).add().as_ref() != provider {
            return None;
        }
        let to = self.launcher(self.target, Role::Current)?.place(self.tx, provider).ok()?;
        let to = self.snapshot.instance(self.service.cluster, to)?;
        (*zones.get(victim.host.zone())? >= zones.get(to.zone())? + 2).then_some(victim.task.id)
    }
}

fn is_even(zones: &BTreeMap<&str, usize>) -> bool {
    zones.values().min().zip(zones.values().max()).is_none_or(|(fewest, most)| most - fewest < 2)
}
