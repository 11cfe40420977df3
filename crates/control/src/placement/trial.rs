//! Placement on paper, on hosts that need not exist, by the filters that judge real ones.

use std::sync::Arc;

use super::Demand;
use super::filter::{Filter, Lasting};
use super::fleet::Fleet;
use crate::instances::Instance;
use crate::tasks::{Task, Template};

/// Hosts are numbered as they are added.
#[derive(Default)]
pub struct Trial {
    fleet: Fleet,
    /// Whether all of each host's attributes and GPUs are known.
    is_known: Vec<bool>,
}

impl Trial {
    pub fn hosts(&self) -> usize {
        self.is_known.len()
    }

    pub fn add<'a>(
        &mut self,
        host: Instance,
        is_known: bool,
        tasks: impl Iterator<Item = &'a Task>,
    ) -> usize {
        self.fleet.set(&Arc::new(host), true);
        tasks.for_each(|task| self.fleet.follow(None, Some(task)));
        self.is_known.push(is_known);
        self.hosts() - 1
    }

    /// What is not known of a host is taken to be as the task needs it.
    pub fn refusal<'d>(&self, demand: &'d Demand, slot: usize) -> Option<&'d Filter> {
        let attributes = &self.fleet.hosts[slot].instance.attributes;
        let is_open = |filter: &Filter| match filter {
            Filter::Lasting(Lasting::Requirement(_)) | Filter::Gpus(_) => {
                filter.unsupported().is_none()
            }
            Filter::Lasting(Lasting::MemberOf(test)) | Filter::Neighbours(test) => {
                test.asks_about_agent() || test.attributes().any(|n| !attributes.contains_key(n))
            }
            _ => false,
        };
        let mut refusing = demand.filters.iter().filter(|each| !each.passes(&self.fleet, slot));
        refusing.find(|filter| self.is_known[slot] || !is_open(filter))
    }

    /// By what is known of the host.
    pub fn surely_takes(&self, demand: &Demand, slot: usize) -> bool {
        demand.filters.iter().all(|each| match each {
            // Any agent has the capabilities of an ordinary task.
            Filter::Lasting(Lasting::Requirement(_)) if !self.is_known[slot] => {
                each.unsupported().is_none()
            }
            _ => each.passes(&self.fleet, slot),
        })
    }

    pub fn place(&mut self, template: &Template, slot: usize) {
        let (host, mut task) = (&self.fleet.hosts[slot], template.task.clone());
        task.assign(host.instance.id, host.free_gpus());
        self.fleet.follow(None, Some(&task));
    }
}
