//! The machine controller: from a launch to a host in service, and from there to its end.

use model::{MachineId, StopCode, attributes};

use super::{Exit, Machine, Phase, Protection, Sample, retire};
use crate::agenda::Next;
use crate::capacity::activities::{self, ActivityStatus};
use crate::instances::{self, Instance, InstanceStatus};
use crate::{Tx, retention, tasks};

/// How many more times `lost_after` a lost host that may still be serving has, in which to return.
const PATIENCE: u32 = 4;

pub fn reconcile(tx: &mut Tx<'_>, id: MachineId) -> Next {
    let Some(machine) = tx.machine(id).cloned() else { return Next::default() };
    match machine.phase {
        Phase::Requested => Next::default(),
        Phase::Booting => await_agent(tx, machine),
        Phase::InService => watch(tx, machine),
        Phase::Draining => drain(tx, machine),
        Phase::Terminating => {
            close_to_tasks(tx, &machine);
            Next::default()
        }
        Phase::Terminated => retention::expire::<Machine>(tx, &id, Some(machine.phase_at)),
    }
}

fn await_agent(tx: &mut Tx<'_>, mut machine: Machine) -> Next {
    let (timeout, host) = (tx.policy.launch_timeout, tx.host_of(&machine).cloned());
    let deadline = machine.phase_at + timeout;
    if let Some(host) =
        host.filter(|host| machine.is_operators() || tx.connection(host.id).is_some())
    {
        activities::end(tx, &machine.group, machine.activity, ActivityStatus::Successful, None);
        if let Some(mut group) =
            tx.group(&machine.group).filter(|_| !machine.is_operators()).cloned()
        {
            group.forget_failures();
            tx.put(group);
        }
        learn_from(tx, &machine, &host);
        machine.turn(Phase::InService, tx.now);
    } else if machine.is_operators() {
        finish(tx, &mut machine);
    } else if deadline > tx.now {
        return Next::at(deadline);
    } else if instances::overslept(deadline, tx.now) {
        machine.phase_at = tx.now;
    } else {
        let seconds = timeout.as_secs();
        let cause = format!("The instance did not register with a cluster within {seconds} s.");
        fail_launch(tx, &mut machine, cause);
    }
    tx.put(machine);
    Next::default()
}

/// It may exist all the same, so the driver is asked to terminate it.
pub(super) fn fail_launch(tx: &mut Tx<'_>, machine: &mut Machine, cause: String) {
    activities::end(tx, &machine.group, machine.activity, ActivityStatus::Failed, Some(cause));
    if let Some(mut group) = tx.group(&machine.group).cloned() {
        group.note_failure(machine, tx.now);
        tx.put(group);
    }
    machine.turn(Phase::Terminating, tx.now);
    close_to_tasks(tx, machine);
}

fn watch(tx: &mut Tx<'_>, mut machine: Machine) -> Next {
    let mut next = Next::default();
    let Some(host) = tx.host_of(&machine).cloned() else {
        retire(tx, machine.id, Exit::Dead, "Its container instance was deregistered.");
        return next;
    };
    // An operator's host cannot be switched off, so its tasks may still be running.
    if let Some(lost_at) = host.lost_at.filter(|_| !machine.is_operators()) {
        let is_valued = tx.is_busy(&machine) || machine.protection == Protection::Asked;
        let patience = tx.policy.lost_after * if is_valued { PATIENCE } else { 0 };
        match tx
            .group(&machine.group)
            .map(|group| group.grace_ends(&machine).max(lost_at + patience))
        {
            Some(end) if end > tx.now => next.no_later_than(end),
            _ => {
                retire(tx, machine.id, Exit::Dead, "Its agent went silent, and the host is lost.");
                return next;
            }
        }
    }
    learn_from(tx, &machine, &host);
    machine.idle_since = (!tx.is_busy(&machine)).then(|| machine.idle_since.unwrap_or(tx.now));
    if machine.idle_since.is_some() && machine.protection == Protection::Waived {
        machine.protection = Protection::None;
    }
    tx.put(machine);
    next
}

fn learn_from(tx: &mut Tx<'_>, machine: &Machine, host: &Instance) {
    let Some((group, cluster)) = tx.group(&machine.group).zip(tx.clusters.get(&host.cluster))
    else {
        return;
    };
    let earlier = group.sample(&machine.offer);
    let is_newest =
        earlier.is_none_or(|s| (s.requested_at, s.machine) <= (machine.requested_at, machine.id));
    if !is_newest || !(machine.is_operators() || group.is_current(&machine.offer)) {
        return;
    }
    let mut sample = Sample {
        kind: machine.offer.kind.clone(),
        is_spot: machine.offer.is_spot,
        machine: machine.id,
        requested_at: machine.requested_at,
        cluster: cluster.name.clone(),
        resources: host.registered.clone(),
        attributes: host.declared.clone(),
        agent: host.agent.clone(),
    };
    // Unless the host has a zone of its own choosing, the next will have the one that it is given.
    if host.zone() == machine.offer.zone && !machine.is_operators() {
        sample.attributes.remove(attributes::ZONE);
    }
    if earlier != Some(&sample) {
        let mut changed = group.clone();
        changed.samples.retain(|each| Some(each) != earlier);
        changed.samples.push(sample);
        tx.put(changed);
    }
}

pub(super) fn close_to_tasks(tx: &mut Tx<'_>, machine: &Machine) {
    if let Some(host) = tx.host_of(machine) {
        let host = Instance { status: InstanceStatus::Draining, ..Instance::clone(host) };
        instances::save(tx, host);
    }
}

fn drain(tx: &mut Tx<'_>, mut machine: Machine) -> Next {
    let mut next = Next::default();
    let Some(mut departure) = machine.departure.clone() else { return next };
    close_to_tasks(tx, &machine);
    if departure.evict_at > tx.now {
        next.no_later_than(departure.evict_at);
    } else {
        let wanted = tx.tasks_on(&machine).filter(|task| task.stop.is_none()).map(|task| task.id);
        for task in wanted.collect::<Vec<_>>() {
            tasks::request_stop(tx, task, departure.stop_code, &stop_reason(&machine));
        }
        let time_to_stop = tasks::time_to_stop(tx, tx.tasks_on(&machine));
        departure.gone_at.get_or_insert(tx.now + time_to_stop);
    }

    let is_lost = tx.host_of(&machine).is_some_and(|host| host.lost_at.is_some());
    let is_empty = tx.tasks_on(&machine).next().is_none();
    if is_empty || is_lost || departure.gone_at.is_some_and(|at| at <= tx.now) {
        machine.turn(Phase::Terminating, tx.now);
    }
    let wait = (machine.phase == Phase::Draining).then(|| "Waiting for its tasks to stop.".into());
    activities::edit(tx, &machine.group, machine.activity, |activity| activity.message = wait);
    departure.gone_at.into_iter().for_each(|at| next.no_later_than(at));
    machine.departure = Some(departure);
    if machine.phase == Phase::Terminating && machine.is_operators() {
        finish(tx, &mut machine);
    }
    tx.put(machine);
    next
}

/// Only now is it certain that its tasks do not run.
pub(super) fn finish(tx: &mut Tx<'_>, machine: &mut Machine) {
    if let Some(host) = tx.host_of(machine) {
        let code = machine.departure.as_ref().map_or(StopCode::TerminationNotice, |d| d.stop_code);
        instances::remove(tx, Instance::clone(host), code, &stop_reason(machine));
    }
    activities::end(tx, &machine.group, machine.activity, ActivityStatus::Successful, None);
    machine.turn(Phase::Terminated, tx.now);
}

fn stop_reason(machine: &Machine) -> String {
    let cause = machine.departure.as_ref().map_or("Its launch failed.", |each| &each.cause);
    format!("Host EC2 (instance {}) terminated. {cause}", machine.id)
}
