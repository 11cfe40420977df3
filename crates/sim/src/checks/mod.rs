//! The rules that must hold. They read records and changes, and call none of the controllers' code.

mod bounds;
pub mod capacity;
pub mod convergence;
mod progress;
pub mod promises;

use std::collections::BTreeSet;

pub use bounds::Bounds;
use control::instances::Instance;
use control::services::Service;
use model::placement::Constraint;
pub use progress::Progress;

use crate::host::Host;
use crate::operator::BARRED_ZONE;

/// What really runs there, if anything has happened since its history was `before` long.
pub fn machine(host: &Host, before: usize) {
    let (earlier, news) = host.runtime.history.split_at(before);
    if news.is_empty() {
        return;
    }
    assert!(news.iter().all(|each| !earlier.contains(each)), "a container ran twice: {news:?}");
    let memory: u32 = host.running().filter_map(|(_, each)| each.memory_mib).sum();
    assert!(memory <= host.capacity.memory_mib, "{} runs more than it can hold", host.token());
    let mut taken = BTreeSet::new();
    let mut ports = host.running().flat_map(|(_, each)| &each.ports);
    assert!(ports.all(|port| taken.insert(port.host)), "{} has a port bound twice", host.token());
}

/// What the operator's two expressions mean.
fn is_allowed_on(service: &Service, host: &Instance) -> bool {
    service.placement.constraints.iter().all(|constraint| match constraint {
        Constraint::MemberOf(test) if test.to_string().contains(BARRED_ZONE) => {
            host.zone() != BARRED_ZONE
        }
        Constraint::MemberOf(_) => host.attributes.contains_key("roomy"),
        Constraint::DistinctInstance => true,
    })
}

/// Of a task set, in whole percent.
fn share(service: &Service, percent: f64) -> usize {
    (0..)
        .find(|count: &u32| f64::from(*count * 100) >= f64::from(service.desired_count) * percent)
        .unwrap() as usize
}
