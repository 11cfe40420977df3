//! A group's machines, which EC2 calls instances. Each becomes one container instance.

mod joining;
mod life;
mod reports;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use joining::{admit, attach};
pub(crate) use life::reconcile;
use model::capacity::{Ec2Tags, LaunchData, check_ec2_tags};
use model::{InstanceId, MachineId, Name, StopCode, Timestamp, named_enum};
pub use reports::{Answer, interrupt, launched, listed, terminate, terminated};

use super::activities::{self, ActivityStatus};
use super::groups::Group;
pub use super::offers::{Kind, Offer, Sample, Shunned};
use crate::instances::Instance;
use crate::services;
use crate::{Error, Result, State, Tx, tasks};

/// As in ECS.
const LONGEST_DRAIN: Duration = Duration::from_secs(48 * 3600);
/// On a group, for draining without a provider.
const DRAIN_TAG: &str = "homeport:drain";

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// Also the idempotency key of its launch.
    pub id: MachineId,
    pub group: Name,
    pub offer: Offer,
    pub image_id: Option<String>,
    /// Kept until the driver has answered.
    pub launch: Option<Arc<LaunchData>>,
    pub phase: Phase,
    pub phase_at: Timestamp,
    pub instance: Option<InstanceId>,
    pub address: Option<String>,
    pub protection: Protection,
    /// Since when it has been in service with nothing but daemons.
    pub idle_since: Option<Timestamp>,
    pub departure: Option<Departure>,
    /// That of its launch, or of its termination.
    pub activity: u64,
    pub tags: Ec2Tags,
    pub requested_at: Timestamp,
}

named_enum! {
    /// It only moves forwards. `Requested` and `Terminating` wait for the driver.
    Phase {
        Requested = "REQUESTED",
        Booting = "BOOTING",
        InService = "IN_SERVICE",
        Draining = "DRAINING",
        Terminating = "TERMINATING",
        Terminated = "TERMINATED",
    }
}

named_enum! {
    /// Who has said what. A provider's own protection is not stored: it follows from the tasks, so
    /// there is no moment at which a busy host lacks it.
    Protection {
        None = "NONE",
        AtLaunch = "AT_LAUNCH",
        Asked = "ASKED",
        Waived = "WAIVED",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub cause: String,
    pub stop_code: StopCode,
    /// When the tasks that are left are stopped, whatever their services' bounds.
    pub evict_at: Timestamp,
    /// When it goes, even with tasks that have not exited.
    pub gone_at: Option<Timestamp>,
}

/// How a machine leaves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    /// Drained first, if its provider manages draining. Otherwise as `Forced`.
    Orderly,
    /// Its tasks are stopped now, and have their stop timeouts.
    Forced,
    /// Drained until it is taken away, at this time.
    Interrupted(Timestamp),
    /// There is nothing to wait for.
    Dead,
}

pub(super) fn request(
    tx: &mut Tx<'_>,
    group: &Group,
    offer: Offer,
    data: &Arc<LaunchData>,
    cause: &str,
) {
    let id = InstanceId(tx.rng.u128(..)).machine_id();
    let description = format!("Launching a new EC2 instance: {id}");
    let activity = activities::begin(tx, &group.name, description, cause);
    let mut machine = Machine::new(id, group, offer, activity, tx.now);
    machine.tags = data.instance_tags.clone().into_iter().chain(machine.tags).collect();
    tx.put(Machine { image_id: data.image_id.clone(), launch: Some(data.clone()), ..machine });
}

/// The one way out of a group. Asking again can only hurry it.
pub(crate) fn retire(tx: &mut Tx<'_>, id: MachineId, exit: Exit, cause: &str) {
    let Some(mut machine) = tx.machine(id).filter(|m| m.phase < Phase::Terminating).cloned() else {
        return;
    };
    let drains = tx.provider_of(&machine.group).is_some_and(|provider| provider.drains)
        || tx
            .group(&machine.group)
            .is_some_and(|group| group.tags.get(DRAIN_TAG).is_some_and(|it| it == "true"));
    let (evict_at, gone_at) = match exit {
        Exit::Orderly if drains => (tx.now + LONGEST_DRAIN, None),
        Exit::Orderly | Exit::Forced => (tx.now, None),
        Exit::Interrupted(at) => {
            // At least half of the notice is for replacements to start.
            let to_stop = tasks::time_to_stop(tx, tx.tasks_on(&machine));
            (at - to_stop.min((at - tx.now) / 2), Some(at))
        }
        Exit::Dead => (tx.now, Some(tx.now)),
    };
    if machine.is_member() {
        let status = ActivityStatus::Cancelled;
        activities::end(tx, &machine.group, machine.activity, status, Some(cause.to_owned()));
        let description = format!("Terminating EC2 instance: {id}");
        machine.activity = activities::begin(tx, &machine.group, description, cause);
        machine.turn(Phase::Draining, tx.now);
    }
    let stop_code = StopCode::TerminationNotice;
    let usual = Departure { cause: cause.to_owned(), stop_code, evict_at, gone_at };
    let departure = machine.departure.get_or_insert(usual);
    departure.evict_at = departure.evict_at.min(evict_at);
    departure.gone_at = departure.gone_at.into_iter().chain(gone_at).min();
    if matches!(exit, Exit::Interrupted(_)) {
        departure.stop_code = StopCode::SpotInterruption;
    }
    // At once, so that nothing is placed on a host that was chosen for being idle.
    life::close_to_tasks(tx, &machine);
    tx.put(machine);
}

pub(super) fn edit(tx: &mut Tx<'_>, id: MachineId, change: impl FnOnce(&mut Machine)) {
    if let Some(mut machine) = tx.machine(id).cloned() {
        change(&mut machine);
        tx.put(machine);
    }
}

pub fn edit_tags(tx: &mut Tx<'_>, id: MachineId, edit: impl FnOnce(&mut Ec2Tags)) -> Result<()> {
    let mut machine = tx.existing_machine(id)?.clone();
    edit(&mut machine.tags);
    check_ec2_tags(&machine.tags)?;
    tx.put(machine);
    Ok(())
}

impl Machine {
    fn new(id: MachineId, group: &Group, offer: Offer, activity: u64, now: Timestamp) -> Self {
        let mut tags = group.tags.clone();
        tags.retain(|key, _| group.propagated.contains(key));
        Self {
            id,
            group: group.name.clone(),
            offer,
            image_id: None,
            launch: None,
            phase: Phase::Requested,
            phase_at: now,
            instance: None,
            address: None,
            protection: if group.protects_new { Protection::AtLaunch } else { Protection::None },
            idle_since: None,
            departure: None,
            activity,
            tags,
            requested_at: now,
        }
    }

    /// Whether it counts towards the desired capacity.
    pub fn is_member(&self) -> bool {
        self.phase <= Phase::InService
    }

    /// Whether an operator started it, and so no driver knows it.
    pub fn is_operators(&self) -> bool {
        self.offer.kind.is_none()
    }

    pub fn awaits_driver(&self) -> bool {
        !self.is_operators() && matches!(self.phase, Phase::Requested | Phase::Terminating)
    }

    pub(super) fn is_evicted_by(&self, now: Timestamp) -> bool {
        self.phase >= Phase::Terminating
            || self.departure.as_ref().is_some_and(|d| d.evict_at <= now)
    }

    fn turn(&mut self, phase: Phase, now: Timestamp) {
        if phase > self.phase {
            (self.phase, self.phase_at, self.launch) = (phase, now, None);
        }
    }
}

impl State {
    pub fn machine(&self, id: MachineId) -> Option<&Machine> {
        self.machines.get(&id).map(Arc::as_ref)
    }

    pub fn existing_machine(&self, id: MachineId) -> Result<&Machine> {
        self.machine(id).ok_or_else(|| {
            Error::Coded(
                "InvalidInstanceID.NotFound",
                format!("The instance ID '{id}' does not exist"),
            )
        })
    }

    /// In order of id, with those that were terminated lately.
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values().map(Arc::as_ref)
    }

    /// Without the terminated.
    pub fn machines_of(&self, group: &Name) -> impl Iterator<Item = &Machine> + use<'_> {
        let range = (group.clone(), MachineId::MIN)..=(group.clone(), MachineId::MAX);
        self.indexes.machines_by_group.range(range).filter_map(|(_, id)| self.machine(*id))
    }

    pub fn members_of(&self, group: &Name) -> impl Iterator<Item = &Machine> + use<'_> {
        self.machines_of(group).filter(|machine| machine.is_member())
    }

    pub fn machines_awaiting_driver(&self) -> impl Iterator<Item = &Machine> {
        self.indexes.awaiting_driver.iter().filter_map(|id| self.machine(*id))
    }

    /// Its container instance, while that is registered.
    pub fn host_of(&self, machine: &Machine) -> Option<&Arc<Instance>> {
        self.instances.get(&machine.instance?).filter(|instance| instance.is_registered())
    }

    /// Of a member. Its host may take tasks before the driver has answered.
    pub(super) fn has_arrived(&self, machine: &Machine) -> bool {
        machine.phase == Phase::InService || self.is_busy(machine)
    }

    fn tasks_on(&self, machine: &Machine) -> impl Iterator<Item = &tasks::Task> + use<'_> {
        machine.instance.into_iter().flat_map(|id| self.live_tasks_on(id))
    }

    pub(crate) fn is_busy(&self, machine: &Machine) -> bool {
        self.tasks_on(machine).any(|task| self.kind_of_owner(task) != Some(services::Kind::Daemon))
    }

    /// From scale-in.
    pub fn is_protected(&self, machine: &Machine) -> bool {
        let is_managed = self.provider_of(&machine.group).is_some_and(|each| each.protects);
        match machine.protection {
            Protection::Asked => true,
            Protection::Waived => false,
            _ if is_managed => self.is_busy(machine),
            Protection::AtLaunch => machine.phase >= Phase::InService,
            Protection::None => false,
        }
    }
}
