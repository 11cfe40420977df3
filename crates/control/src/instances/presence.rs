//! Whether an instance's agent is there, and when its silence means that the host is lost.

use std::time::Duration;

use model::{InstanceId, Timestamp};

use super::{Instance, registered, save};
use crate::agenda::{Next, Until};
use crate::clusters::ClusterId;
use crate::{Result, State, Tx, retention};

/// For an agent that has come back to report what happened while it was away.
const CATCH_UP: Duration = Duration::from_secs(2);
/// A deadline that we notice this late passed while we were not listening.
const OVERSLEPT: Duration = Duration::from_secs(10);
/// In a smaller cluster, half of the hosts may well fail together.
const FEWEST_FOR_AN_OUTAGE: u32 = 5;

/// An agent's open socket. It is in snapshots but never in the store.
#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub instance: InstanceId,
    /// Tells a socket from the one that it replaced.
    pub session: u64,
}

/// Never stored either, so each start of the server gives every agent a fresh grace.
#[derive(Clone, Debug, PartialEq)]
pub struct Absence {
    pub(crate) instance: InstanceId,
    pub(crate) cluster: ClusterId,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Silent { until: Timestamp },
    Held,
    Returning { until: Timestamp },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// What we know of its tasks is fresh.
    Heard,
    Silent,
    /// It would be lost, but so many are silent that the fault is more likely ours.
    Held,
    Lost,
}

/// The newest connection wins.
pub fn connect(tx: &mut Tx<'_>, cluster: ClusterId, connection: Connection) -> Result<()> {
    let instance = registered(tx, cluster, connection.instance)?;
    tx.put(connection);
    let has_tasks = tx.live_tasks_on(instance.id).next().is_some();
    match has_tasks {
        true => set_phase(tx, &instance, Phase::Returning { until: tx.now + CATCH_UP }),
        false => welcome(tx, instance),
    }
    Ok(())
}

/// `silent_for` is how long the agent had said nothing before its socket was given up.
pub fn disconnect(tx: &mut Tx<'_>, connection: &Connection, silent_for: Duration) {
    if tx.connection(connection.instance) != Some(connection) {
        return;
    }
    tx.remove::<Connection>(&connection.instance);
    if let Some(instance) = tx.instances.get(&connection.instance).cloned() {
        fall_silent(tx, &instance, silent_for);
    }
}

pub(crate) fn reconcile(tx: &mut Tx<'_>, id: InstanceId) -> Next {
    let Some(instance) = tx.instances.get(&id).filter(|each| each.is_registered()).cloned() else {
        tx.remove::<Absence>(&id);
        let ended = tx.instances.get(&id).and_then(|instance| instance.deregistered_at);
        return retention::expire::<Instance>(tx, &id, ended);
    };
    let (phase, is_outage) =
        (tx.absences.get(&id).map(|a| a.phase), tx.has_outage(instance.cluster));
    match phase {
        Some(Phase::Silent { until } | Phase::Returning { until }) if until > tx.now => {
            return Next::at(until);
        }
        Some(Phase::Held) if is_outage => return Next::parked(instance.cluster, Until::OutageEnds),
        _ if tx.connection(id).is_some() => welcome(tx, Instance::clone(&instance)),
        Some(Phase::Silent { .. }) if is_outage => set_phase(tx, &instance, Phase::Held),
        Some(Phase::Silent { until }) if !overslept(until, tx.now) => {
            tx.remove::<Absence>(&id);
            save(tx, Instance { lost_at: Some(tx.now), ..Instance::clone(&instance) });
        }
        // After an outage too, since the others are about to come back.
        _ => fall_silent(tx, &instance, Duration::ZERO),
    }
    Next::default()
}

pub(crate) fn overslept(deadline: Timestamp, now: Timestamp) -> bool {
    now - deadline >= OVERSLEPT
}

fn fall_silent(tx: &mut Tx<'_>, instance: &Instance, already: Duration) {
    let until = tx.now + tx.policy.lost_after.saturating_sub(already);
    match instance.lost_at {
        Some(_) => tx.remove::<Absence>(&instance.id),
        None => set_phase(tx, instance, Phase::Silent { until }),
    }
}

fn welcome(tx: &mut Tx<'_>, instance: Instance) {
    tx.remove::<Absence>(&instance.id);
    save(tx, Instance { lost_at: None, ..instance });
}

fn set_phase(tx: &mut Tx<'_>, instance: &Instance, phase: Phase) {
    tx.put(Absence { instance: instance.id, cluster: instance.cluster, phase });
}

impl Absence {
    pub(crate) fn is_silence(&self) -> bool {
        !matches!(self.phase, Phase::Returning { .. })
    }

    pub fn is_held(&self) -> bool {
        self.phase == Phase::Held
    }

    pub fn instance(&self) -> InstanceId {
        self.instance
    }
}

impl State {
    pub fn connection(&self, instance: InstanceId) -> Option<&Connection> {
        self.connections.get(&instance).map(AsRef::as_ref)
    }

    pub fn connected_agents(&self) -> usize {
        self.connections.len()
    }

    pub fn presence(&self, instance: &Instance) -> Presence {
        match self.absences.get(&instance.id) {
            _ if instance.lost_at.is_some() => Presence::Lost,
            Some(absence) if absence.is_held() => Presence::Held,
            None if self.connections.contains_key(&instance.id) => Presence::Heard,
            _ => Presence::Silent,
        }
    }

    /// Whether over half of the hosts are silent. Those that were lost earlier do not count.
    pub(crate) fn has_outage(&self, cluster: ClusterId) -> bool {
        let [hosts, silent] = [&self.indexes.hosts_not_lost, &self.indexes.silent_hosts]
            .map(|counts| counts.get(&cluster).copied().unwrap_or(0));
        hosts >= FEWEST_FOR_AN_OUTAGE && silent * 2 > hosts
    }
}
