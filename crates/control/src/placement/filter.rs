//! Each reason to refuse a host: how it is tested, and how it is told.

use std::collections::BTreeSet;

use fixedbitset::{Block, FixedBitSet};
use model::query::Expression;
use model::{HealthStatus, Name, Port};

use super::fleet::{Fleet, Host};
use super::requirement::Requirement;
use super::{Failure, Reason};
use crate::instances::InstanceStatus;

pub enum Filter {
    Lasting(Lasting),
    /// A `memberOf` that asks about other tasks.
    Neighbours(Expression),
    /// A task that is stopping still counts.
    Distinct(Name),
    Cpu(u32),
    Memory(u32),
    Gpus(usize),
    Ports(BTreeSet<Port>),
}

/// No task changes its answer, so the hosts that pass are cached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lasting {
    /// Of a capacity provider's Auto Scaling group.
    InGroup(Name),
    InPool,
    /// Those of its subnets.
    InZones(BTreeSet<String>),
    Active,
    Connected,
    RuntimeWorks,
    Requirement(Requirement),
    MemberOf(Expression),
}

impl Lasting {
    pub fn passes(&self, host: &Host) -> bool {
        match self {
            Self::InGroup(group) => host.instance.group() == Some(group),
            Self::InPool => host.instance.is_in_pool(),
            Self::InZones(zones) => zones.iter().any(|zone| host.instance.is_in_zone(zone)),
            Self::Active => host.instance.status == InstanceStatus::Active,
            Self::Connected => host.is_connected && host.instance.lost_at.is_none(),
            Self::RuntimeWorks => host.instance.runtime.status != HealthStatus::Unhealthy,
            Self::Requirement(requirement) => requirement.is_met(&host.instance.attributes),
            Self::MemberOf(expression) => host.matches(expression),
        }
    }
}

impl Filter {
    pub fn passes(&self, fleet: &Fleet, slot: usize) -> bool {
        let host = &fleet.hosts[slot];
        match self {
            Self::Lasting(lasting) => lasting.passes(host),
            Self::Neighbours(expression) => host.matches(expression),
            Self::Distinct(group) => {
                fleet.groups.get(group).is_none_or(|members| !members.contains_key(&slot))
            }
            Self::Cpu(_) | Self::Memory(_) | Self::Gpus(_) | Self::Ports(_) => {
                self.shortfall(fleet, slot) == 0
            }
        }
    }

    /// As `passes` on each of `slots`, with short cuts.
    pub fn narrow(&self, fleet: &mut Fleet, slots: &mut FixedBitSet) {
        match self {
            Self::Lasting(lasting) => slots.intersect_with(fleet.passing(lasting)),
            Self::Cpu(units) => keep_at_least(slots, &fleet.free_cpu, *units),
            Self::Memory(mib) => keep_at_least(slots, &fleet.free_memory, *mib),
            Self::Distinct(group) => fleet
                .groups
                .get(group)
                .into_iter()
                .flatten()
                .for_each(|(slot, _)| slots.remove(*slot)),
            _ => slots
                .clone()
                .ones()
                .filter(|&slot| !self.passes(fleet, slot))
                .for_each(|slot| slots.remove(slot)),
        }
    }

    /// By how much a host misses. Zero if that is not a matter of amount.
    pub fn shortfall(&self, fleet: &Fleet, slot: usize) -> usize {
        match self {
            Self::Cpu(units) => units.saturating_sub(fleet.free_cpu[slot]) as usize,
            Self::Memory(mib) => mib.saturating_sub(fleet.free_memory[slot]) as usize,
            Self::Gpus(count) => count.saturating_sub(fleet.hosts[slot].free_gpus().count()),
            Self::Ports(ports) => {
                ports.iter().filter(|port| fleet.hosts[slot].is_taken(port)).count()
            }
            Self::Lasting(_) | Self::Neighbours(_) | Self::Distinct(_) => 0,
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Lasting(Lasting::InGroup(_) | Lasting::InPool) => Reason::Missing,
            Self::Lasting(Lasting::InZones(_)) => Reason::Location,
            Self::Lasting(Lasting::Active) => Reason::Inactive,
            Self::Lasting(Lasting::Connected | Lasting::RuntimeWorks) => Reason::Agent,
            Self::Lasting(Lasting::Requirement(_)) => Reason::Attribute,
            Self::Lasting(Lasting::MemberOf(_)) | Self::Neighbours(_) => Reason::MemberOf,
            Self::Distinct(_) => Reason::DistinctInstance,
            Self::Cpu(_) => Reason::Cpu,
            Self::Memory(_) => Reason::Memory,
            Self::Gpus(_) => Reason::Gpu,
            Self::Ports(_) => Reason::Ports,
        }
    }

    /// Whether it says which hosts a task is meant for, and not whether one can take it now.
    pub fn is_constraint(&self) -> bool {
        use Requirement::{Architecture, OperatingSystem};
        matches!(
            self,
            Self::Neighbours(_)
                | Self::Lasting(
                    Lasting::MemberOf(_)
                        | Lasting::InZones(_)
                        | Lasting::Requirement(Architecture(_) | OperatingSystem(_))
                )
        )
    }

    /// What the task needs.
    pub fn need(&self) -> String {
        match self {
            Self::Lasting(Lasting::InGroup(group)) => format!("a host of the group {group}"),
            Self::Lasting(Lasting::InPool) => "a host with homeport.fargate=true".to_owned(),
            Self::Lasting(Lasting::InZones(zones)) => format!(
                "a host in the zone of a subnet ({})",
                Vec::from_iter(zones.iter().cloned()).join(", ")
            ),
            Self::Lasting(Lasting::Active) => "an ACTIVE host".to_owned(),
            Self::Lasting(Lasting::Connected) => "a connected agent".to_owned(),
            Self::Lasting(Lasting::RuntimeWorks) => "a container runtime that works".to_owned(),
            Self::Lasting(Lasting::Requirement(requirement)) => requirement.need(),
            Self::Lasting(Lasting::MemberOf(test)) | Self::Neighbours(test) => {
                format!("a host where {test}")
            }
            Self::Distinct(group) => format!("a host with no other task of {group}"),
            Self::Cpu(units) => format!("{units} CPU units"),
            Self::Memory(mib) => format!("{mib} MiB"),
            Self::Gpus(count) => format!("{count} GPUs"),
            Self::Ports(_) => "its host ports".to_owned(),
        }
    }

    /// Says so, if no host could ever pass.
    pub fn unsupported(&self) -> Option<String> {
        let Self::Lasting(Lasting::Requirement(Requirement::Unsupported(settings))) = self else {
            return None;
        };
        Some(format!("Homeport does not support {settings}."))
    }

    /// Of a host that does not pass.
    pub fn failure(&self, fleet: &Fleet, slot: usize) -> Failure {
        let id = fleet.hosts[slot].instance.id;
        let detail = self.unsupported().unwrap_or_else(|| {
            format!("The task needs {}, and host {id} {}.", self.need(), self.fact(fleet, slot))
        });
        Failure { instance: Some(id), reason: self.reason(), detail }
    }

    /// What is so of a host that does not pass.
    pub fn fact(&self, fleet: &Fleet, slot: usize) -> String {
        let host = &fleet.hosts[slot];
        let has = |free: &dyn ToString| format!("has {} free", free.to_string());
        match self {
            Self::Lasting(Lasting::InGroup(_)) => "is not in the group".to_owned(),
            Self::Lasting(Lasting::InPool) => "is not in the pool".to_owned(),
            Self::Lasting(Lasting::InZones(_)) => format!("is in {}", host.instance.zone()),
            Self::Lasting(Lasting::Active) => format!("is {}", host.instance.status),
            Self::Lasting(Lasting::Connected) => "is not connected".to_owned(),
            Self::Lasting(Lasting::RuntimeWorks) => {
                format!(
                    "is UNHEALTHY: {}",
                    host.instance.runtime.reason.as_deref().unwrap_or("its agent says so")
                )
            }
            Self::Lasting(Lasting::MemberOf(test)) | Self::Neighbours(test) => {
                let facts =
                    test.attributes().map(|name| match host.instance.attributes.get(name) {
                        Some(value) => {
                            format!(" ({name} is '{}')", value.as_deref().unwrap_or_default())
                        }
                        None => format!(" (it has no attribute {name})"),
                    });
                format!("does not qualify{}", facts.take(3).collect::<String>())
            }
            Self::Lasting(Lasting::Requirement(_)) => "does not qualify".to_owned(),
            Self::Distinct(_) => "has one".to_owned(),
            Self::Cpu(_) => has(&fleet.free_cpu[slot]),
            Self::Memory(_) => has(&fleet.free_memory[slot]),
            Self::Gpus(_) => has(&host.free_gpus().count()),
            Self::Ports(ports) => {
                let taken = ports.iter().find(|port| host.is_taken(port));
                format!("has {} in use or reserved", taken.map(Port::to_string).unwrap_or_default())
            }
        }
    }
}

/// A word at a time and with no branch, so that the compiler can use vectors.
fn keep_at_least(slots: &mut FixedBitSet, free: &[u32], least: u32) {
    for (word, amounts) in slots.as_mut_slice().iter_mut().zip(free.chunks(Block::BITS as usize)) {
        *word &= amounts
            .iter()
            .enumerate()
            .fold(0, |bits, (at, free)| bits | Block::from(*free >= least) << at);
    }
}
