//! Which machine a registering agent is on. A container instance's id begins with its machine's.

use model::attributes::{GROUP, INSTANCE_TYPE, LIFECYCLE, LIFECYCLES, MACHINE, ZONE};
use model::{Attributes, MachineId};

use super::{Machine, Offer, Phase, edit};
use crate::capacity::activities;
use crate::instances::Instance;
use crate::{Error, Result, State, Tx};

/// The launched machine that the agent says it is, whose facts are added to what it declares.
/// One that we have never heard of is an ordinary host: the store may have gone backwards.
pub fn admit<'a>(state: &'a State, declared: &mut Attributes) -> Result<Option<&'a Machine>> {
    let id = declared.remove(MACHINE).flatten().map(|id| id.parse::<MachineId>()).transpose()?;
    let Some(machine) = id.and_then(|id| state.machine(id)) else { return Ok(None) };
    if machine.phase >= Phase::Terminating {
        return Err(Error::invalid(format!("The instance {} is terminated.", machine.id)));
    }
    for (name, value) in machine.offer.attributes() {
        declared.entry(name).or_insert(value);
    }
    declared.insert(GROUP.to_owned(), Some(machine.group.to_string()));
    Ok(Some(machine))
}

/// Ties a container instance to its machine, or makes one for a host that names a group.
pub fn attach(tx: &mut Tx<'_>, host: &Instance) -> Result<()> {
    let id = host.id.machine_id();
    match (tx.machine(id).filter(|machine| machine.phase != Phase::Terminated), host.group()) {
        (Some(machine), group) if group != Some(&machine.group) => Err(Error::invalid(format!(
            "This host is in the Auto Scaling group {}. Deregister it before it leaves the group.",
            machine.group
        ))),
        (Some(_), _) => {
            edit(tx, id, |machine| machine.instance = Some(host.id));
            Ok(())
        }
        (None, Some(group)) => join(tx, host, group),
        (None, None) => Ok(()),
    }
}

fn join(tx: &mut Tx<'_>, host: &Instance, name: &str) -> Result<()> {
    let mut group = tx.active_group(name)?.clone();
    let members = u32::try_from(tx.members_of(&group.name).count()).unwrap_or(u32::MAX);
    if members >= group.max_size {
        let message = format!("The Auto Scaling group {name} is at its MaxSize of {members}.");
        return Err(Error::invalid(message));
    }
    let (id, lifecycle) = (host.id.machine_id(), host.attributes.get(LIFECYCLE));
    let is_spot = lifecycle.and_then(Option::as_deref) == Some(LIFECYCLES[1]);
    let offer = Offer { kind: None, zone: host.zone().to_owned(), is_spot };
    let description = format!("Attaching an existing EC2 instance: {id}");
    let activity = activities::begin(tx, &group.name, description, "Its agent named the group.");
    let machine = Machine::new(id, &group, offer, activity, tx.now);
    tx.put(Machine { phase: Phase::Booting, instance: Some(host.id), ..machine });
    group.resize(group.desired.max(members + 1), "A host that joined", tx.now);
    tx.put(group);
    Ok(())
}

impl Offer {
    /// What its host is known to have before it has registered.
    pub(crate) fn attributes(&self) -> Attributes {
        let instance_type = self.kind.as_ref().map(|kind| (INSTANCE_TYPE, &*kind.instance_type));
        let facts = [(ZONE, &*self.zone), (LIFECYCLE, LIFECYCLES[usize::from(self.is_spot)])];
        let facts = facts.into_iter().chain(instance_type);
        facts.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).collect()
    }
}
