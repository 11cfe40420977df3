//! Instance refresh: replacing a group's machines a few at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use model::capacity::LaunchSource;
use model::{MachineId, Timestamp, named_enum};

use super::groups::Group;
use super::machines::{self, Exit, Machine, Phase};
use super::offers;
use crate::agenda::Next;
use crate::{Error, Result, Tx};

const MOST_KEPT: usize = 20;
/// As in EC2.
const GIVES_UP_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Refresh {
    pub id: u128,
    pub status: RefreshStatus,
    pub reason: Option<String>,
    pub preferences: Preferences,
    /// It becomes the group's on success.
    pub source: Option<LaunchSource>,
    /// Those that are still to be retired, of `total`.
    pub outdated: BTreeSet<MachineId>,
    pub total: usize,
    pub started_at: Timestamp,
    pub progressed_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preferences {
    pub min_healthy_percent: u32,
    pub max_healthy_percent: u32,
    pub warmup_seconds: Option<u32>,
    pub skips_matching: bool,
    pub protected: WhenProtected,
}

named_enum! {
    RefreshStatus {
        InProgress = "InProgress",
        Successful = "Successful",
        Failed = "Failed",
        Cancelled = "Cancelled",
    }
}

named_enum! {
    WhenProtected {
        Refresh = "Refresh",
        Ignore = "Ignore",
        Wait = "Wait",
    }
}

impl Default for Preferences {
    fn default() -> Self {
        Self {
            min_healthy_percent: 90,
            max_healthy_percent: 100,
            warmup_seconds: None,
            skips_matching: false,
            protected: WhenProtected::Wait,
        }
    }
}

impl Preferences {
    /// How many of `desired` machines must stay in service.
    fn floor(self, desired: usize) -> usize {
        (desired * self.min_healthy_percent as usize).div_ceil(100)
    }
}

/// Returns its id.
pub fn start(
    tx: &mut Tx<'_>,
    name: &str,
    source: Option<LaunchSource>,
    preferences: Preferences,
) -> Result<u128> {
    let mut group = tx.active_group(name)?.clone();
    if group.refresh().is_some() {
        let message = format!("An Instance Refresh is already in progress for {name}.");
        return Err(Error::Coded("InstanceRefreshInProgress", message));
    }
    let (least, most) = (preferences.min_healthy_percent, preferences.max_healthy_percent);
    if least > 100 || !(100..=least + 100).contains(&most) {
        return Err(Error::invalid(
            "MinHealthyPercentage is at most 100, and MaxHealthyPercentage is at least 100 and at \
             most 100 more than it.",
        ));
    }
    let source = source.map(|source| offers::checked(tx, source)).transpose()?;
    let kinds = offers::kinds(tx, source.as_ref().unwrap_or(&group.source))?;
    let is_outdated = |machine: &&Machine| {
        let matches = |kind| kinds.iter().any(|(each, _)| each == kind);
        machine.offer.kind.as_ref().is_some_and(|k| !(preferences.skips_matching && matches(k)))
    };
    let outdated: BTreeSet<_> =
        tx.members_of(&group.name).filter(is_outdated).map(|machine| machine.id).collect();
    let id = tx.rng.u128(..);
    let refresh = Refresh {
        id,
        status: RefreshStatus::InProgress,
        reason: None,
        preferences,
        source,
        total: outdated.len(),
        outdated,
        started_at: tx.now,
        progressed_at: tx.now,
        ended_at: None,
    };
    group.refreshes.insert(0, refresh);
    group.refreshes.truncate(MOST_KEPT);
    tx.put(group);
    Ok(id)
}

/// Machines that have begun to leave still do.
pub fn cancel(tx: &mut Tx<'_>, name: &str) -> Result<u128> {
    let mut group = tx.active_group(name)?.clone();
    let id = group.refresh().map(|refresh| refresh.id).ok_or_else(|| {
        let message = format!("No in progress or pending Instance Refresh found for {name}.");
        Error::Coded("ActiveInstanceRefreshNotFound", message)
    })?;
    group.refreshes[0].end(RefreshStatus::Cancelled, None, tx.now);
    tx.put(group);
    Ok(id)
}

/// Retires what the floor allows. `sizing` then launches the replacements.
pub(super) fn advance(tx: &mut Tx<'_>, group: &mut Group, most: usize, next: &mut Next) {
    let Some(mut refresh) = group.refresh().cloned() else { return };
    let (snapshot, preferences, before) = (tx.state.clone(), refresh.preferences, refresh.left());
    let member = |id: &MachineId| snapshot.machine(*id).filter(|machine| machine.is_member());
    let is_spared = |machine: &Machine, when: WhenProtected| {
        preferences.protected == when && snapshot.is_protected(machine)
    };
    refresh.outdated.retain(|id| member(id).is_some_and(|m| !is_spared(m, WhenProtected::Ignore)));

    let warmup = preferences.warmup_seconds.or(group.warmup_seconds);
    let warmup = Duration::from_secs(warmup.unwrap_or(group.health_check_grace_seconds).into());
    let mut ready = 0;
    for machine in snapshot.members_of(&group.name).filter(|m| m.phase == Phase::InService) {
        match machine.phase_at + warmup {
            warm if warm > tx.now && machine.requested_at >= refresh.started_at => {
                refresh.progressed_at = refresh.progressed_at.max(warm);
                next.no_later_than(warm);
            }
            _ => ready += 1_usize,
        }
    }

    let desired = group.desired as usize;
    let floor = preferences.floor(desired);
    let due = refresh.outdated.iter().filter_map(member);
    let mut due: Vec<_> = due.filter(|each| !is_spared(each, WhenProtected::Wait)).collect();
    let is_waiting_for_protection = due.is_empty() && refresh.left() > 0;
    due.sort_by_key(|machine| (snapshot.is_busy(machine), machine.requested_at));
    for machine in due.into_iter().take(ready.saturating_sub(floor).min(most)) {
        machines::retire(tx, machine.id, Exit::Orderly, "An instance refresh replaced it.");
        refresh.outdated.remove(&machine.id);
    }

    let is_draining = || tx.machines_of(&group.name).any(|machine| !machine.is_member());
    let reason = match refresh.left() {
        _ if is_waiting_for_protection => {
            "Waiting for instances that are protected from scale-in. Set \
             ScaleInProtectedInstances to Refresh to drain them."
        }
        0 if ready >= desired && before == 0 && !is_draining() => {
            group.source = refresh.source.clone().unwrap_or(group.source.clone());
            return group.refreshes[0].end(RefreshStatus::Successful, None, tx.now);
        }
        0 if ready >= desired => "Waiting for the old instances to drain and terminate.",
        _ if group.failures > 0 => "Launches are failing. The scaling activities say why.",
        _ => "Waiting for new instances to join and warm up.",
    };
    if refresh.left() != before {
        refresh.progressed_at = refresh.progressed_at.max(tx.now);
    }
    refresh.reason = Some(reason.to_owned());
    // A drain has a deadline of its own.
    let deadline = Some(refresh.progressed_at + GIVES_UP_AFTER);
    match deadline.filter(|_| refresh.left() > 0 || ready < desired) {
        Some(at) if at <= tx.now => {
            let reason = format!("It made no progress for an hour. {reason}");
            refresh.end(RefreshStatus::Failed, Some(reason), tx.now);
        }
        at => at.into_iter().for_each(|at| next.no_later_than(at)),
    }
    group.refreshes[0] = refresh;
}

impl Refresh {
    pub fn left(&self) -> usize {
        self.outdated.len()
    }

    fn end(&mut self, status: RefreshStatus, reason: Option<String>, now: Timestamp) {
        (self.status, self.reason, self.ended_at) = (status, reason, Some(now));
    }
}

impl Group {
    /// The one in progress.
    pub fn refresh(&self) -> Option<&Refresh> {
        self.refreshes.first().filter(|refresh| refresh.ended_at.is_none())
    }

    /// How many machines it keeps above its desired capacity.
    pub(super) fn surge(&self) -> usize {
        let Some(refresh) = self.refresh() else { return 0 };
        let (desired, preferences) = (self.desired as usize, refresh.preferences);
        let room = (desired * (preferences.max_healthy_percent as usize - 100)).div_ceil(100);
        // With no room above or below, the maximum gives way, as that costs no availability.
        let is_tight = desired > 0 && preferences.floor(desired) == desired;
        room.max(usize::from(is_tight)).min(refresh.left())
    }
}
