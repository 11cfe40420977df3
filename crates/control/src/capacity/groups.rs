//! Auto Scaling groups, and what callers may do to them. They say what should be; `sizing` acts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::capacity::{Ec2Tags, LaunchSource, check_ec2_tags};
use model::{MachineId, Name, Timestamp, named_enum};
use serde_json::{Map, Value};

use super::machines::{self, Exit, Machine, Phase, Protection};
use super::offers::{self, Kind, Sample, Shunned};
use super::refreshes::Refresh;
use crate::error::some_of;
use crate::{Error, Result, State, Tx};

const LARGEST: u32 = 100_000;
const SHORTEST_LIFETIME_SECONDS: u32 = 86_400;
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: Name,
    pub id: u128,
    pub min_size: u32,
    pub max_size: u32,
    pub desired: u32,
    /// Who last changed the desired capacity, for the activities that follow.
    pub resize_cause: String,
    pub grown_at: Timestamp,
    pub source: LaunchSource,
    pub zones: Vec<String>,
    /// Between commas. Only the driver knows what they are.
    pub subnets: String,
    pub protects_new: bool,
    pub termination_policies: Vec<TerminationPolicy>,
    pub health_check_grace_seconds: u32,
    pub warmup_seconds: Option<u32>,
    /// Zero is no limit.
    pub max_lifetime_seconds: u32,
    /// What means nothing off AWS, kept to be echoed.
    pub dormant: Map<String, Value>,
    pub tags: Ec2Tags,
    /// The keys of the tags that its machines get too.
    pub propagated: BTreeSet<String>,
    /// What its source last came to.
    pub kinds: Vec<Kind>,
    pub samples: Vec<Sample>,
    /// The zones in which queued tasks need its next machines.
    pub next_zones: Vec<String>,
    pub shunned: Vec<Shunned>,
    /// Rounds of launches that have failed since one succeeded.
    pub failures: u32,
    pub retry_at: Timestamp,
    /// Why it is not of its desired size, as an activity has told.
    pub obstacle: Option<String>,
    /// Newest first.
    pub refreshes: Vec<Refresh>,
    pub is_deleting: bool,
    pub created_at: Timestamp,
}

named_enum! {
    TerminationPolicy {
        Default = "Default",
        AllocationStrategy = "AllocationStrategy",
        ClosestToNextInstanceHour = "ClosestToNextInstanceHour",
        NewestInstance = "NewestInstance",
        OldestInstance = "OldestInstance",
        OldestLaunchConfiguration = "OldestLaunchConfiguration",
        OldestLaunchTemplate = "OldestLaunchTemplate",
    }
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct GroupUpdate {
    pub min_size: Option<u32>,
    pub max_size: Option<u32>,
    pub desired: Option<u32>,
    pub source: Option<LaunchSource>,
    pub zones: Option<Vec<String>>,
    pub subnets: Option<String>,
    pub protects_new: Option<bool>,
    pub termination_policies: Option<Vec<TerminationPolicy>>,
    pub health_check_grace_seconds: Option<u32>,
    pub warmup_seconds: Option<Option<u32>>,
    pub max_lifetime_seconds: Option<u32>,
    pub dormant: Map<String, Value>,
    /// Each key's value and whether it propagates. `None` deletes it.
    pub tags: BTreeMap<String, Option<(String, bool)>>,
}

pub fn create(tx: &mut Tx<'_>, name: &str, settings: GroupUpdate) -> Result<()> {
    check_name("AutoScalingGroupName", name)?;
    if let Some(earlier) = tx.group(name) {
        let note = if earlier.is_deleting { " and is pending delete" } else { "" };
        let message = format!("AutoScalingGroup by this name already exists{note} - {name}");
        return Err(Error::Coded("AlreadyExists", message));
    }
    let source = settings.source.clone().ok_or_else(|| {
        Error::invalid(
            "Give a LaunchTemplate, a LaunchConfigurationName or a MixedInstancesPolicy.",
        )
    })?;
    let group = Group {
        name: name.into(),
        id: tx.rng.u128(..),
        min_size: 0,
        max_size: 0,
        desired: 0,
        resize_cause: String::new(),
        grown_at: tx.now,
        source,
        zones: tx.policy.zones(tx.account()),
        subnets: String::new(),
        protects_new: false,
        termination_policies: vec![TerminationPolicy::Default],
        health_check_grace_seconds: 0,
        warmup_seconds: None,
        max_lifetime_seconds: 0,
        dormant: Map::new(),
        tags: Ec2Tags::new(),
        propagated: BTreeSet::new(),
        kinds: Vec::new(),
        samples: Vec::new(),
        next_zones: Vec::new(),
        shunned: Vec::new(),
        failures: 0,
        retry_at: Timestamp(0),
        obstacle: None,
        refreshes: Vec::new(),
        is_deleting: false,
        created_at: tx.now,
    };
    configure(tx, group, settings)
}

pub fn update(tx: &mut Tx<'_>, name: &str, update: GroupUpdate) -> Result<()> {
    let mut group = Group::clone(tx.active_group(name)?);
    if update.source.is_some() && group.refresh().is_some_and(|each| each.source.is_some()) {
        return Err(Error::invalid(
            "An instance refresh with a DesiredConfiguration is in progress. Cancel it first.",
        ));
    }
    // Whoever has mended something should not have to wait.
    group.retry_at = group.retry_at.min(tx.now);
    group.shunned.clear();
    group.samples.retain(|each| tx.machine(each.machine).is_some_and(Machine::is_member));
    configure(tx, group, update)
}

fn configure(tx: &mut Tx<'_>, mut group: Group, update: GroupUpdate) -> Result<()> {
    let least = update.min_size.unwrap_or(group.min_size);
    let most = update.max_size.unwrap_or(group.max_size);
    if least > most || most > LARGEST {
        return Err(Error::invalid(format!(
            "Max bound, {most}, must be between min bound, {least}, and {LARGEST}."
        )));
    }
    let desired = update.desired.unwrap_or(group.desired.clamp(least, most));
    if !(least..=most).contains(&desired) {
        return Err(Error::invalid(format!(
            "Desired capacity:{desired} must be between the specified min size:{least} and max \
             size:{most}"
        )));
    }
    (group.min_size, group.max_size) = (least, most);
    group.resize(desired, "A user request", tx.now);

    if let Some(source) = update.source {
        group.source = offers::checked(tx, source)?;
    }
    if let Some(zones) = update.zones.filter(|zones| !zones.is_empty()) {
        let known = tx.policy.zones(tx.account());
        if let Some(zone) = zones.iter().find(|zone| !known.contains(zone)) {
            return Err(Error::invalid(format!(
                "The zone '{zone}' is not one of {}. The server's --zones sets them.",
                known.join(", ")
            )));
        }
        group.zones = known.into_iter().filter(|zone| zones.contains(zone)).collect();
    }
    group.max_lifetime_seconds = update.max_lifetime_seconds.unwrap_or(group.max_lifetime_seconds);
    if (1..SHORTEST_LIFETIME_SECONDS).contains(&group.max_lifetime_seconds) {
        let message = format!("MaxInstanceLifetime is 0, or at least {SHORTEST_LIFETIME_SECONDS}.");
        return Err(Error::invalid(message));
    }
    group.subnets = update.subnets.unwrap_or(group.subnets);
    group.protects_new = update.protects_new.unwrap_or(group.protects_new);
    group.termination_policies = update.termination_policies.unwrap_or(group.termination_policies);
    group.health_check_grace_seconds =
        update.health_check_grace_seconds.unwrap_or(group.health_check_grace_seconds);
    group.warmup_seconds = update.warmup_seconds.unwrap_or(group.warmup_seconds);
    group.dormant.extend(update.dormant);
    for (key, tag) in update.tags {
        group.tags.remove(&key);
        group.propagated.remove(&key);
        if let Some((value, propagates)) = tag {
            group.propagated.extend(propagates.then(|| key.clone()));
            group.tags.insert(key, value);
        }
    }
    check_ec2_tags(&group.tags)?;
    tx.put(group);
    Ok(())
}

/// The group stays until its machines have gone. A provider does not hold it.
pub fn delete(tx: &mut Tx<'_>, name: &str, force: bool) -> Result<()> {
    let group = tx.group(name).ok_or_else(|| not_found(name))?;
    let staying = tx.machines_of(&group.name).filter(|each| each.phase < Phase::Terminating);
    let holders = some_of(staying.map(|each| each.id)).filter(|_| !force && !group.is_deleting);
    if let Some(holders) = holders {
        let message = format!(
            "You cannot delete an AutoScalingGroup while there are instances still in the group: \
             {holders}. Scale it to 0, or use ForceDelete."
        );
        return Err(Error::Coded("ResourceInUse", message));
    }
    tx.put(Group { is_deleting: true, min_size: 0, max_size: 0, desired: 0, ..group.clone() });
    Ok(())
}

pub fn set_protection(
    tx: &mut Tx<'_>,
    name: &str,
    ids: &[MachineId],
    protects: bool,
) -> Result<()> {
    let group = tx.group(name).ok_or_else(|| not_found(name))?.name.clone();
    for id in ids {
        if member(tx, *id)?.group != group {
            let message = format!("The instance {id} is not part of Auto Scaling group {name}.");
            return Err(Error::invalid(message));
        }
    }
    let protection = if protects { Protection::Asked } else { Protection::Waived };
    ids.iter().for_each(|id| machines::edit(tx, *id, |machine| machine.protection = protection));
    Ok(())
}

/// TerminateInstanceInAutoScalingGroup. Returns the group, and the activity's number.
pub fn terminate(tx: &mut Tx<'_>, id: MachineId, decrements: bool) -> Result<(Name, u64)> {
    let machine = member(tx, id)?.clone();
    if decrements && machine.is_member() {
        let mut group = Group::clone(tx.active_group(&machine.group)?);
        if group.desired == group.min_size {
            return Err(Error::invalid(format!(
                "Currently, desiredSize equals minSize ({}). Terminating instance without \
                 replacement will violate group's min size constraint.",
                group.min_size
            )));
        }
        group.resize(group.desired - 1, "A user request", tx.now);
        tx.put(group);
    }
    let cause = "An instance was taken out of service in response to a user request.";
    machines::retire(tx, id, Exit::Orderly, cause);
    Ok((machine.group, member(tx, id)?.activity))
}

/// SetInstanceHealth.
pub fn set_health(
    tx: &mut Tx<'_>,
    id: MachineId,
    is_healthy: bool,
    respects_grace: bool,
) -> Result<()> {
    let machine = member(tx, id)?;
    let grace_ends = tx.group(&machine.group).map(|group| group.grace_ends(machine));
    match is_healthy {
        true if machine.is_member() => {}
        true => return Err(Error::invalid(format!("The instance {id} is being terminated."))),
        false if respects_grace && grace_ends > Some(tx.now) => {
            return Err(Error::invalid(format!("The instance {id} is in its grace period.")));
        }
        false => machines::retire(tx, id, Exit::Orderly, "A user marked the instance unhealthy."),
    }
    Ok(())
}

fn member(state: &State, id: MachineId) -> Result<&Machine> {
    state.machine(id).filter(|machine| machine.phase != Phase::Terminated).ok_or_else(|| {
        Error::invalid(format!(
            "Instance Id not found - No managed instance found for instance ID: {id}"
        ))
    })
}

pub(super) fn check_name(parameter: &str, name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| !c.is_control() && c != ':');
    (is_plain && (1..=255).contains(&name.len())).then_some(()).ok_or_else(|| {
        Error::invalid(format!("{parameter} has 1 to 255 printable characters, and no colon."))
    })
}

fn not_found(name: &str) -> Error {
    Error::invalid(format!("AutoScalingGroup name not found - {name}"))
}

impl Group {
    pub(super) fn resize(&mut self, desired: u32, who: &str, now: Timestamp) {
        if desired > self.desired {
            self.grown_at = now;
        }
        if desired != self.desired {
            self.resize_cause =
                format!("{who} changed the desired capacity from {} to {desired}.", self.desired);
            self.desired = desired;
        }
    }

    /// Launches that began together count once.
    pub(super) fn note_failure(&mut self, of: &Machine, now: Timestamp) {
        if let Some(kind) = of.offer.kind.clone() {
            self.shunned.retain(|each| each.kind != kind || each.zone != of.offer.zone);
            self.shunned.push(Shunned {
                kind,
                zone: of.offer.zone.clone(),
                until: now + LONGEST_BACKOFF,
            });
        }
        if of.requested_at >= self.retry_at {
            self.failures = self.failures.saturating_add(1);
            self.retry_at = now + model::backoff(self.failures, FIRST_BACKOFF, LONGEST_BACKOFF);
        }
    }

    pub(super) fn forget_failures(&mut self) {
        (self.failures, self.retry_at) = (0, Timestamp(0));
    }

    pub(super) fn grace_ends(&self, machine: &Machine) -> Timestamp {
        machine.phase_at + Duration::from_secs(self.health_check_grace_seconds.into())
    }
}

impl State {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(Arc::as_ref)
    }

    pub fn active_group(&self, name: &str) -> Result<&Group> {
        match self.group(name).ok_or_else(|| not_found(name))? {
            group if group.is_deleting => {
                Err(Error::invalid(format!("AutoScalingGroup {name} is pending delete.")))
            }
            group => Ok(group),
        }
    }

    /// In order of name.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(Arc::as_ref)
    }
}
