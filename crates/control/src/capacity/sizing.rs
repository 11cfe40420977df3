//! The group controller: makes the number of machines the desired capacity.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::time::Duration;

use model::{MachineId, Name};

use super::activities::{self, ActivityStatus};
use super::groups::{Group, TerminationPolicy};
use super::machines::{self, Exit, Machine, Phase};
use super::offers::{self, Offers};
use super::refreshes;
use crate::agenda::Next;
use crate::{State, Tx};

pub(super) const TERMINATING: &str = "Terminating an EC2 instance";
const ALL_PROTECTED: &str = "Could not scale to desired capacity because all remaining instances \
    are protected from scale-in.";

/// Requests or retires at most `most` machines.
pub fn reconcile(tx: &mut Tx<'_>, name: &Name, most: usize) -> Next {
    let mut next = Next::default();
    let Some(mut group) = tx.group(name).cloned() else { return next };
    if group.is_deleting {
        wind_up(tx, name, most);
        return next;
    }
    follow_source(tx, &mut group);
    group.shunned.retain(|each| each.until > tx.now);
    group.shunned.iter().for_each(|each| next.no_later_than(each.until));
    refreshes::advance(tx, &mut group, most, &mut next);

    let (members, wanted) = (tx.members_of(name).count(), group.desired as usize + group.surge());
    let (obstacle, description, status) = match members.cmp(&wanted) {
        Ordering::Less => {
            let obstacle = grow(tx, &mut group, (wanted - members).min(most), &mut next).err();
            (obstacle, "Launching a new EC2 instance", ActivityStatus::Failed)
        }
        Ordering::Greater => {
            let obstacle = shrink(tx, &group, (members - wanted).min(most)).err();
            (obstacle, TERMINATING, ActivityStatus::Cancelled)
        }
        Ordering::Equal => {
            retire_the_aged(tx, &group, &mut next);
            (None, "", ActivityStatus::Successful)
        }
    };
    if let Some(why) = obstacle.as_ref().filter(|_| obstacle != group.obstacle) {
        activities::explain(tx, name, description, &cause(&group), status, why);
    }
    tx.put(Group { obstacle, ..group });
    next
}

/// What was learnt of an earlier template says nothing of a new one.
fn follow_source(tx: &Tx<'_>, group: &mut Group) {
    let kinds = offers::kinds(tx, group.launch_source()).into_iter().flatten();
    let kinds: Vec<_> = kinds.map(|(kind, _)| kind).collect();
    if kinds != group.kinds {
        group.samples.retain(|each| each.kind.as_ref().is_none_or(|kind| kinds.contains(kind)));
        group.kinds = kinds;
        group.forget_failures();
    }
}

fn cause(group: &Group) -> String {
    match group.refresh() {
        Some(_) => "An instance refresh is replacing instances.".to_owned(),
        None => format!(
            "The group's size differed from its desired capacity of {}. {}",
            group.desired, group.resize_cause
        ),
    }
}

fn grow(tx: &mut Tx<'_>, group: &mut Group, count: usize, next: &mut Next) -> Result<(), String> {
    if !tx.policy.has_driver {
        return Err(format!(
            "The server has no --instance-driver, so it cannot launch instances. Start a host \
             with `homeport agent --group {}`.",
            group.name
        ));
    }
    let mut offers = Offers::of(tx, group).map_err(|error| error.to_string())?;
    if group.retry_at > tx.now {
        next.no_later_than(group.retry_at);
        return Ok(());
    }
    // While launches fail, one at a time finds out whether they still do. One that the driver cannot
    // terminate may be a real machine, so they must not pile up.
    let is_trying = || {
        tx.machines_of(&group.name)
            .any(|each| each.phase != Phase::InService && each.departure.is_none())
    };
    let count = if group.failures > 0 { usize::from(!is_trying()) } else { count };
    let mut zones = std::mem::take(&mut group.next_zones).into_iter();
    for (offer, data) in (0..count).filter_map(|_| offers.take(zones.next().as_deref())) {
        machines::request(tx, group, offer, &data, &cause(group));
    }
    group.next_zones = zones.collect();
    Ok(())
}

fn shrink(tx: &mut Tx<'_>, group: &Group, count: usize) -> Result<(), String> {
    let victims = victims(tx, group, count, |_| true);
    victims.iter().for_each(|id| machines::retire(tx, *id, Exit::Orderly, &cause(group)));
    if victims.is_empty() { Err(ALL_PROTECTED.to_owned()) } else { Ok(()) }
}

/// Up to `count` of the members that `may_go` and are not protected. What costs least to lose goes
/// first, then what evens out the mix and the zones, and then the termination policies decide.
pub(super) fn victims(
    state: &State,
    group: &Group,
    count: usize,
    may_go: impl Fn(&Machine) -> bool,
) -> Vec<MachineId> {
    let (mut zones, mut total, mut on_demand) = (BTreeMap::<&str, usize>::new(), 0, 0);
    let mut candidates = Vec::new();
    for machine in state.members_of(&group.name) {
        *zones.entry(&machine.offer.zone).or_default() += 1;
        (total, on_demand) = (total + 1, on_demand + usize::from(!machine.offer.is_spot));
        if may_go(machine) && !state.is_protected(machine) {
            let cost = (state.is_busy(machine), machine.is_operators(), machine.phase);
            candidates.push((machine, cost, by_policy(group, machine)));
        }
    }
    let mut victims = Vec::new();
    while victims.len() < count && !candidates.is_empty() {
        let keeps_spot = group.mix().map(|mix| on_demand > mix.on_demand_of(total - 1));
        let first = (0..candidates.len()).min_by_key(|&position| {
            let (Machine { offer, .. }, cost, by_policy) = &candidates[position];
            let crowd = zones.get(offer.zone.as_str());
            let is_in_zone = group.zones.contains(&offer.zone);
            (cost, keeps_spot == Some(offer.is_spot), is_in_zone, Reverse(crowd), by_policy)
        });
        let (victim, ..) = candidates.swap_remove(first.unwrap_or_default());
        zones.entry(&victim.offer.zone).and_modify(|count| *count -= 1);
        (total, on_demand) = (total - 1, on_demand - usize::from(!victim.offer.is_spot));
        victims.push(victim.id);
    }
    victims
}

/// The least goes first.
fn by_policy(group: &Group, machine: &Machine) -> Vec<i64> {
    use TerminationPolicy::*;
    let policies = group.termination_policies.iter().chain([&OldestInstance]);
    let score = |policy: &TerminationPolicy| match policy {
        Default | OldestLaunchConfiguration | OldestLaunchTemplate => {
            group.is_current(&machine.offer).into()
        }
        OldestInstance => machine.requested_at.0,
        NewestInstance => -machine.requested_at.0,
        // Nothing here has a price.
        AllocationStrategy | ClosestToNextInstanceHour => 0,
    };
    policies.map(score).collect()
}

/// One at a time, and only from a group that is whole.
fn retire_the_aged(tx: &mut Tx<'_>, group: &Group, next: &mut Next) {
    let lifetime = Duration::from_secs(group.max_lifetime_seconds.into());
    if lifetime.is_zero() || tx.machines_of(&group.name).any(|m| m.phase != Phase::InService) {
        return;
    }
    let mortal = tx.members_of(&group.name).filter(|m| !m.is_operators() && !tx.is_protected(m));
    match mortal.map(|machine| (machine.requested_at + lifetime, machine.id)).min() {
        Some((end, _)) if end > tx.now => next.no_later_than(end),
        Some((_, id)) => {
            machines::retire(tx, id, Exit::Orderly, "The instance reached MaxInstanceLifetime.");
        }
        None => {}
    }
}

fn wind_up(tx: &mut Tx<'_>, name: &Name, most: usize) {
    let unhurried = tx.machines_of(name).filter(|machine| !machine.is_evicted_by(tx.now));
    for id in unhurried.map(|machine| machine.id).take(most).collect::<Vec<_>>() {
        machines::retire(tx, id, Exit::Forced, "The group is being deleted.");
    }
    if tx.machines_of(name).next().is_none() {
        activities::forget_all(tx, name);
        tx.remove::<Group>(name);
    }
}
