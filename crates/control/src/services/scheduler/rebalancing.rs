//! Evens out a steady service over the zones, one task at a time.
//!
//! It only marks a task as moving. The replica rules then start another, which the spread sends to
//! the emptiest zone, and stop the first once that is healthy.

use std::collections::BTreeMap;

use model::TaskId;

use super::census::{Fitness, Role};
use super::pass::Pass;
use crate::agenda::Until;
use crate::placement::Placer;
use crate::services::events;

impl Pass<'_, '_> {
    /// Returns whether a task is to move.
    pub fn rebalance(&mut self) -> bool {
        let was_moving = self.service.moving.take().is_some();
        if !self.service.rebalances() || self.desired < 2 {
            return false;
        }
        let mut zones: BTreeMap<_, _> =
            self.snapshot.zones(self.service.cluster).map(|z| (z, 0)).collect();
        self.census
            .members
            .iter()
            .for_each(|each| *zones.entry(each.host.zone()).or_default() += 1);
        let (fewest, most) = (zones.values().min(), zones.values().max());
        let is_even = fewest.zip(most).is_none_or(|(fewest, most)| most - fewest < 2);
        self.park(if is_even { Until::Zones } else { Until::Capacity });

        self.service.moving = if is_even { None } else { self.choose_move(&zones) };
        let is_moving = self.service.moving.is_some();
        if is_moving != was_moving && (is_moving || is_even) {
            self.service.announce(self.tx, &events::balance(&zones, is_moving));
        }
        is_moving
    }

    fn choose_move(&mut self, zones: &BTreeMap<&str, usize>) -> Option<TaskId> {
        if self.room() == 0 || self.census.members.iter().any(|m| m.fitness != Fitness::Healthy) {
            return None;
        }
        let (cluster, template) = (self.service.cluster, self.template(self.target)?);
        let peers = self.census.peers(Role::Current);
        let mut placer = Placer::new(self.tx, cluster, &template.demand, Some(&peers));
        let to = self.snapshot.instance(cluster, placer.next(self.tx, &template.demand).ok()?)?;
        let victim = self.scale_in_order(1).pop().filter(|each| !each.is_protected)?;
        (*zones.get(victim.host.zone())? >= zones.get(to.zone())? + 2).then_some(victim.task.id)
    }
}
