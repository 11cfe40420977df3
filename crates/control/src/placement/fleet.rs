//! One cluster's hosts as dense columns, since scanning records is ten times slower.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use model::{InstanceId, Port, Resources};

use super::demand::Requirement;
use super::{Demand, Failure, Peers, Reason};
use crate::State;
use crate::instances::{Instance, InstanceStatus};
use crate::tasks::Task;

const MOST_CACHED: usize = 1024;

/// A host is a slot: its position in every column.
#[derive(Default)]
pub struct Fleet {
    slots: BTreeMap<InstanceId, usize>,
    vacant: Vec<usize>,
    ids: Vec<InstanceId>,
    cpu: Vec<Amount>,
    memory: Vec<Amount>,
    task_count: Vec<u32>,
    ports: Vec<Ports>,
    gpus: Vec<Gpus>,
    active: FixedBitSet,
    connected: FixedBitSet,
    meets: BTreeMap<Requirement, FixedBitSet>,
}

/// `used` exceeds `total` when a host registers again with less.
#[derive(Clone, Copy, Default)]
struct Amount {
    total: u32,
    used: u32,
}

impl Amount {
    fn free(self) -> u32 {
        self.total.saturating_sub(self.used)
    }
}

#[derive(Default)]
struct Ports {
    reserved: BTreeSet<Port>,
    used: BTreeSet<Port>,
}

#[derive(Default)]
struct Gpus {
    registered: BTreeSet<String>,
    used: BTreeSet<String>,
}

impl Gpus {
    fn free(&self) -> impl Iterator<Item = &String> {
        self.registered.difference(&self.used)
    }
}

impl Fleet {
    /// Follows an instance's registration, status and connection.
    pub fn refresh(&mut self, state: &State, id: InstanceId) {
        let Some(instance) = state.instances.get(&id).filter(|each| each.is_registered()) else {
            if let Some(slot) = self.slots.remove(&id) {
                self.active.remove(slot);
                self.vacant.push(slot);
            }
            return;
        };
        let slot = self.slots.get(&id).copied().unwrap_or_else(|| self.occupy(id));
        self.cpu[slot].total = instance.registered.cpu;
        self.memory[slot].total = instance.registered.memory_mib;
        self.ports[slot].reserved.clone_from(&instance.registered.ports);
        self.gpus[slot].registered.clone_from(&instance.registered.gpus);
        self.active.set(slot, instance.status == InstanceStatus::Active);
        self.connected.set(slot, state.connection(id).is_some());
        for (requirement, hosts) in &mut self.meets {
            hosts.grow(self.ids.len());
            hosts.set(slot, requirement.is_met(&instance.attributes));
        }
    }

    /// A vacant slot has no charges: its tasks ended before its instance left.
    fn occupy(&mut self, id: InstanceId) -> usize {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.ids.push(id);
            self.cpu.push(Amount::default());
            self.memory.push(Amount::default());
            self.task_count.push(0);
            self.ports.push(Ports::default());
            self.gpus.push(Gpus::default());
            self.active.grow(self.ids.len());
            self.connected.grow(self.ids.len());
            self.ids.len() - 1
        });
        self.ids[slot] = id;
        self.slots.insert(id, slot);
        slot
    }

    pub fn charge(&mut self, task: &Task) {
        let Some(&slot) = self.slots.get(&task.instance) else { return };
        self.cpu[slot].used += task.resources.cpu;
        self.memory[slot].used += task.resources.memory_mib;
        self.task_count[slot] += 1;
        self.ports[slot].used.extend(&task.resources.ports);
        self.gpus[slot].used.extend(task.resources.gpus.iter().cloned());
    }

    pub fn release(&mut self, task: &Task) {
        let Some(&slot) = self.slots.get(&task.instance) else { return };
        self.cpu[slot].used -= task.resources.cpu;
        self.memory[slot].used -= task.resources.memory_mib;
        self.task_count[slot] -= 1;
        self.ports[slot].used.retain(|port| !task.resources.ports.contains(port));
        self.gpus[slot].used.retain(|gpu| !task.resources.gpus.contains(gpu));
    }

    pub fn free_gpus(&self, instance: InstanceId) -> impl Iterator<Item = &String> {
        self.slots.get(&instance).into_iter().flat_map(|&slot| self.gpus[slot].free())
    }

    pub fn choose(
        &mut self,
        state: &State,
        demand: &Demand,
        peers: &Peers,
    ) -> Result<InstanceId, Failure> {
        let mut candidates = self.active.clone();
        candidates.intersect_with(&self.connected);
        for requirement in &demand.requirements {
            candidates.intersect_with(self.hosts_meeting(state, requirement));
        }
        let best = (candidates.ones())
            .filter(|&slot| self.shortage(slot, demand).is_none())
            .min_by_key(|&slot| {
                let id = self.ids[slot];
                (peers.get(&id).copied().unwrap_or(0), self.task_count[slot], id)
            });
        best.map(|slot| self.ids[slot]).ok_or_else(|| self.nearest_miss(state, demand))
    }

    fn hosts_meeting(&mut self, state: &State, requirement: &Requirement) -> &FixedBitSet {
        if self.meets.len() >= MOST_CACHED {
            self.meets.clear();
        }
        self.meets.entry(requirement.clone()).or_insert_with(|| {
            let meets =
                |id| state.instances.get(id).is_some_and(|i| requirement.is_met(&i.attributes));
            self.slots.iter().filter(|(id, _)| meets(*id)).map(|(_, slot)| *slot).collect()
        })
    }

    fn shortage(&self, slot: usize, demand: &Demand) -> Option<Reason> {
        let needs = &demand.resources;
        if self.cpu[slot].free() < needs.cpu {
            Some(Reason::Cpu)
        } else if self.memory[slot].free() < needs.memory_mib {
            Some(Reason::Memory)
        } else if demand.gpus > 0 && self.gpus[slot].free().count() < demand.gpus {
            Some(Reason::Gpu)
        } else {
            self.taken_port(slot, needs).map(|_| Reason::Ports)
        }
    }

    fn taken_port(&self, slot: usize, needs: &Resources) -> Option<Port> {
        let Ports { reserved, used } = &self.ports[slot];
        needs.ports.iter().copied().find(|port| reserved.contains(port) || used.contains(port))
    }

    fn nearest_miss(&self, state: &State, demand: &Demand) -> Failure {
        let hosts = self.active.ones().filter_map(|slot| state.instances.get(&self.ids[slot]));
        let misses = hosts.filter_map(|instance| self.check(state, instance, demand).err());
        misses.max_by_key(|miss| (miss.reason, miss.instance)).unwrap_or_else(|| Failure {
            instance: None,
            reason: Reason::NoInstances,
            detail: "No Container Instances were found in your cluster.".to_owned(),
        })
    }

    /// Judges one registered host, in words.
    pub fn check(
        &self,
        state: &State,
        instance: &Instance,
        demand: &Demand,
    ) -> Result<(), Failure> {
        let refuse = |reason, detail| Err(Failure { instance: Some(instance.id), reason, detail });
        let slot = self.slots.get(&instance.id).copied();
        let Some(slot) = slot.filter(|_| state.connection(instance.id).is_some()) else {
            return refuse(Reason::Agent, "The host's agent is not connected.".to_owned());
        };
        if let Some(unmet) = demand.requirements.iter().find(|r| !r.is_met(&instance.attributes)) {
            return refuse(Reason::Attribute, unmet.explain());
        }
        let needs = &demand.resources;
        let Some(reason) = self.shortage(slot, demand) else { return Ok(()) };
        let lacks = |need, unit, amount: Amount| {
            format!("The task needs {need} {unit}, and the host has {} free.", amount.free())
        };
        refuse(
            reason,
            match (reason, self.taken_port(slot, needs)) {
                (Reason::Ports, Some(port)) => format!("Port {port} is in use or reserved."),
                (Reason::Gpu, _) => {
                    let free = self.gpus[slot].free().count();
                    format!("The task needs {} GPUs, and the host has {free} free.", demand.gpus)
                }
                (Reason::Cpu, _) => lacks(needs.cpu, "CPU units", self.cpu[slot]),
                _ => lacks(needs.memory_mib, "MiB", self.memory[slot]),
            },
        )
    }
}
