//! What the driver, and callers of EC2, say of machines. Hearing anything twice is harmless.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{MachineId, Timestamp};

use super::life::{fail_launch, finish};
use super::{Exit, Phase, retire};
use crate::capacity::activities::{self, ActivityStatus};
use crate::{Error, Result, Tx};

/// What came of one call of the driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub failure: Option<String>,
    pub address: Option<String>,
    /// The end of what it, or the machine, printed.
    pub output: Option<String>,
}

pub fn launched(tx: &mut Tx<'_>, id: MachineId, answer: Answer) {
    let Some(mut machine) = tx.machine(id).filter(|m| m.phase == Phase::Requested).cloned() else {
        return;
    };
    activities::edit(tx, &machine.group, machine.activity, |activity| {
        activity.message = Some("Waiting for its agent to register and connect.".to_owned());
        activity.output = answer.output;
    });
    machine.address = answer.address;
    match answer.failure {
        None => machine.turn(Phase::Booting, tx.now),
        // A driver that never answered may have done its work, and the host may have tasks.
        Some(_) if tx.host_of(&machine).is_some() => machine.turn(Phase::Booting, tx.now),
        Some(cause) => fail_launch(tx, &mut machine, cause),
    }
    tx.put(machine);
}

/// After a failure the machine stays as it is, and the driver is asked again.
pub fn terminated(tx: &mut Tx<'_>, id: MachineId, answer: Answer) {
    let Some(mut machine) = tx.machine(id).filter(|m| m.phase == Phase::Terminating).cloned()
    else {
        return;
    };
    let status = tx.activity(&machine.group, machine.activity).map(|activity| activity.status);
    if answer.failure.is_some() && status != Some(ActivityStatus::InProgress) {
        let description = format!("Terminating EC2 instance: {id}");
        machine.activity = activities::begin(tx, &machine.group, description, "Its launch failed.");
    }
    activities::edit(tx, &machine.group, machine.activity, |activity| match &answer.failure {
        Some(cause) => {
            activity.message = Some(format!("{cause} It will be tried again."));
            activity.output = answer.output;
        }
        // By now a machine that never registered has had the time to say why.
        None => activity.output = answer.output.or(activity.output.take()),
    });
    if answer.failure.is_none() {
        finish(tx, &mut machine);
    }
    tx.put(machine);
}

/// `present` is all that the driver has, with the time of each interruption that it knows of.
/// `expected` were in service before it was asked.
pub fn listed(
    tx: &mut Tx<'_>,
    expected: &[MachineId],
    present: &BTreeMap<MachineId, Option<Timestamp>>,
) {
    for &id in expected.iter().filter(|id| !present.contains_key(id)) {
        // An agent that is connected outweighs a list.
        if tx.machine(id).and_then(|each| tx.connection(each.instance?)).is_none() {
            retire(tx, id, Exit::Dead, "The instance driver no longer lists it.");
        }
    }
    for (&id, at) in present.iter().filter_map(|(id, at)| Some((id, (*at)?))) {
        give_notice(tx, id, at);
    }
}

/// A drill.
pub fn interrupt(tx: &mut Tx<'_>, ids: &[MachineId], notice: Duration) -> Result<Timestamp> {
    for &id in ids {
        if !tx.existing_machine(id)?.offer.is_spot {
            return Err(Error::invalid(format!("The instance {id} is not a spot instance.")));
        }
    }
    let at = tx.now + notice;
    ids.iter().for_each(|id| give_notice(tx, *id, at));
    Ok(at)
}

fn give_notice(tx: &mut Tx<'_>, id: MachineId, at: Timestamp) {
    let known = tx.machine(id).and_then(|machine| machine.departure.as_ref()?.gone_at);
    if known.is_none_or(|known| at < known) {
        retire(tx, id, Exit::Interrupted(at), "Your Spot Instance was interrupted.");
    }
}

/// TerminateInstances, which goes round the group and so does not drain. Returns each one's phase
/// before. `force` waits for no task, and gives up on a driver that has been asked already.
pub fn terminate(tx: &mut Tx<'_>, ids: &[MachineId], force: bool) -> Result<Vec<Phase>> {
    let phases = ids.iter().map(|id| Ok(tx.existing_machine(*id)?.phase)).collect::<Result<_>>()?;
    let exit = if force { Exit::Dead } else { Exit::Forced };
    for &id in ids {
        if force {
            terminated(tx, id, Answer::default());
        }
        retire(tx, id, exit, "A user terminated the instance.");
    }
    Ok(phases)
}
