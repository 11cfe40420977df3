//! One cluster's hosts. What every placement reads is in dense columns, since scanning records is
//! ten times slower.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use model::{InstanceId, Name, Port};

use super::filter::Lasting;
use crate::State;
use crate::instances::{Instance, Tenants};
use crate::tasks::Task;

/// Of filters, and of attributes. Each is kept up to date at every change of a host.
const MOST_CACHED: usize = 256;

/// A host is a slot: its position in every column.
#[derive(Default)]
pub struct Fleet {
    slots: BTreeMap<InstanceId, usize>,
    vacant: Vec<usize>,
    pub registered: FixedBitSet,
    pub hosts: Vec<Host>,
    pub free_cpu: Vec<u32>,
    pub free_memory: Vec<u32>,
    /// How many live tasks it has, and the start of its id: what breaks a tie.
    pub load: Vec<(u32, u32)>,
    /// For each group, the slots in which it has live tasks.
    pub groups: BTreeMap<Name, BTreeMap<usize, Members>>,
    passing: BTreeMap<Lasting, FixedBitSet>,
    columns: BTreeMap<String, Column>,
}

pub struct Members {
    live: u32,
    /// The host's tenants say the same, but a visit to each host is most of a RunTask's time.
    pub wanted: u32,
}

pub struct Host {
    pub instance: Arc<Instance>,
    pub is_connected: bool,
    pub tenants: Tenants,
    /// More than is registered, if the host has registered again with less.
    used_cpu: u32,
    used_memory: u32,
    used_ports: BTreeSet<Port>,
    used_gpus: BTreeSet<String>,
}

/// One attribute, with a small number for each of its values. Lacking it is a value too.
#[derive(Default)]
pub struct Column {
    pub value_of: Vec<usize>,
    numbers: BTreeMap<Option<String>, usize>,
}

impl Fleet {
    pub fn slot(&self, id: InstanceId) -> Option<usize> {
        self.slots.get(&id).copied()
    }

    /// Follows an instance's record and its connection.
    pub fn refresh(&mut self, state: &State, id: InstanceId) {
        let Some(instance) = state.instances.get(&id).filter(|each| each.is_registered()) else {
            if let Some(slot) = self.slots.remove(&id) {
                self.registered.remove(slot);
                self.vacant.push(slot);
            }
            return;
        };
        self.set(instance, state.connection(id).is_some());
    }

    pub fn set(&mut self, instance: &Arc<Instance>, is_connected: bool) {
        let slot = self.slot(instance.id).unwrap_or_else(|| self.occupy(instance));
        let host = &mut self.hosts[slot];
        (host.instance, host.is_connected) = (instance.clone(), is_connected);
        for (filter, passing) in &mut self.passing {
            passing.grow(self.free_cpu.len());
            passing.set(slot, filter.passes(host));
        }
        self.columns.iter_mut().for_each(|(name, column)| column.set(slot, name, host));
        self.recount(slot);
    }

    /// A vacant slot has no charges: its tasks ended before its instance left.
    fn occupy(&mut self, instance: &Arc<Instance>) -> usize {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            let (tenants, used_cpu, used_memory, used_ports, used_gpus) = Default::default();
            let (instance, is_connected) = (instance.clone(), false);
            self.hosts.push(Host {
                instance,
                is_connected,
                tenants,
                used_cpu,
                used_memory,
                used_ports,
                used_gpus,
            });
            self.free_cpu.push(0);
            self.free_memory.push(0);
            self.load.push((0, 0));
            self.hosts.len() - 1
        });
        self.load[slot] = (0, (instance.id.0 >> 96) as u32);
        self.registered.grow_and_insert(slot);
        self.slots.insert(instance.id, slot);
        slot
    }

    /// A task is charged until it has exited, so that a new one goes where it can start now.
    pub fn follow(&mut self, before: Option<&Task>, after: Option<&Task>) {
        let Some(slot) = after.or(before).and_then(|task| self.slot(task.instance?)) else {
            return;
        };
        for (task, comes) in [(before, false), (after, true)] {
            let Some(task) = task.filter(|task| task.is_live() && task.instance.is_some()) else {
                continue;
            };
            let step = |count: u32, by: u32| if comes { count + by } else { count - by };
            let (host, charge) = (&mut self.hosts[slot], &task.resources);
            host.used_cpu = step(host.used_cpu, charge.cpu);
            host.used_memory = step(host.used_memory, charge.memory_mib);
            toggle(&mut host.used_ports, &charge.ports, comes);
            toggle(&mut host.used_gpus, &charge.gpus, comes);
            host.tenants.count(task, comes);
            self.load[slot].0 = step(self.load[slot].0, 1);

            let members = self.groups.entry(task.group.clone()).or_default();
            let wanted = host.tenants.groups.get(&task.group).copied().unwrap_or(0);
            match step(members.get(&slot).map_or(0, |each| each.live), 1) {
                0 => members.remove(&slot),
                live => members.insert(slot, Members { live, wanted }),
            };
            if members.is_empty() {
                self.groups.remove(&task.group);
            }
        }
        self.recount(slot);
    }

    fn recount(&mut self, slot: usize) {
        let host = &self.hosts[slot];
        self.free_cpu[slot] = host.instance.registered.cpu.saturating_sub(host.used_cpu);
        self.free_memory[slot] =
            host.instance.registered.memory_mib.saturating_sub(host.used_memory);
    }

    pub fn passing(&mut self, filter: &Lasting) -> &FixedBitSet {
        if !self.passing.contains_key(filter) {
            if self.passing.len() >= MOST_CACHED {
                self.passing.clear();
            }
            let passing = self.registered.ones().filter(|&slot| filter.passes(&self.hosts[slot]));
            self.passing.insert(filter.clone(), passing.collect());
        }
        &self.passing[filter]
    }

    /// Makes sure that `column` has each of these, until the next call.
    pub fn prepare_columns<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        if self.columns.len() >= MOST_CACHED {
            self.columns.clear();
        }
        // Values that no host has any more would otherwise keep their numbers for ever.
        self.columns.retain(|_, column| column.values() <= 2 * self.hosts.len());
        for name in names {
            self.columns.entry(name.to_owned()).or_insert_with(|| {
                let mut column = Column::default();
                self.hosts.iter().enumerate().for_each(|(slot, host)| column.set(slot, name, host));
                column
            });
        }
    }

    pub fn column(&self, name: &str) -> &Column {
        &self.columns[name]
    }
}

impl Host {
    pub fn free_gpus(&self) -> impl Iterator<Item = &String> {
        self.instance.registered.gpus.difference(&self.used_gpus)
    }

    pub fn is_taken(&self, port: &Port) -> bool {
        self.instance.registered.ports.contains(port) || self.used_ports.contains(port)
    }

    pub fn matches(&self, expression: &model::query::Expression) -> bool {
        self.instance.matches(expression, &self.tenants, self.is_connected)
    }
}

impl Column {
    pub fn values(&self) -> usize {
        self.numbers.len()
    }

    fn set(&mut self, slot: usize, name: &str, host: &Host) {
        let (value, next) = (host.instance.attributes.get(name).cloned().flatten(), self.values());
        self.value_of.resize(self.value_of.len().max(slot + 1), 0);
        self.value_of[slot] = *self.numbers.entry(value).or_insert(next);
    }
}

fn toggle<T: Ord + Clone>(used: &mut BTreeSet<T>, items: &BTreeSet<T>, comes: bool) {
    for item in items {
        let _ = if comes { used.insert(item.clone()) } else { used.remove(item) };
    }
}
