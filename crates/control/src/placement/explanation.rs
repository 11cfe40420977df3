use model::InstanceId;

use super::fleet::Fleet;
use super::{Demand, Failure, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    /// How many are registered.
    pub hosts: usize,
    /// In the order in which they were applied.
    pub stages: Vec<Stage>,
    pub fitting: Vec<InstanceId>,
    /// The one of those that the strategies prefer.
    pub choice: Option<InstanceId>,
    /// Of the hosts that do not fit, one that got furthest and missed by least.
    pub nearest_miss: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub reason: Reason,
    pub need: String,
    pub removed: usize,
}

impl Explanation {
    pub(super) fn of(fleet: &mut Fleet, demand: &Demand) -> Self {
        let (mut left, mut stages, mut nearest_miss) = (fleet.registered.clone(), Vec::new(), None);
        for filter in &demand.filters {
            let mut removed = left.clone();
            filter.narrow(fleet, &mut left);
            removed.difference_with(&left);
            let nearest = removed
                .ones()
                .min_by_key(|&slot| (filter.shortfall(fleet, slot), fleet.load[slot].1));
            nearest_miss = nearest.map(|slot| filter.failure(fleet, slot)).or(nearest_miss);
            stages.push(Stage {
                reason: filter.reason(),
                need: filter.need(),
                removed: removed.count_ones(..),
            });
        }
        let is_mismatch =
            |miss: &&mut Failure| matches!(miss.reason, Reason::Attribute | Reason::MemberOf);
        if let Some(miss) = nearest_miss.as_mut().filter(is_mismatch).filter(|_| left.is_clear()) {
            miss.detail.extend(unavailable_match(fleet, demand));
        }
        let mut fitting: Vec<_> = left.ones().map(|slot| fleet.hosts[slot].instance.id).collect();
        fitting.sort();
        Self { hosts: fleet.registered.count_ones(..), stages, fitting, choice: None, nearest_miss }
    }

    /// For when nothing fits. As in ECS, hosts that are draining might as well not be there.
    pub(super) fn into_failure(self) -> Failure {
        self.nearest_miss.filter(|miss| miss.reason > Reason::Inactive).unwrap_or_else(|| Failure {
            instance: None,
            reason: Reason::NoInstances,
            detail: "No Container Instances were found in your cluster.".to_owned(),
        })
    }
}

/// A host that would do but for being drained or away, lest the user hunt for a typo.
fn unavailable_match(fleet: &mut Fleet, demand: &Demand) -> Option<String> {
    let (availability, rest): (Vec<_>, Vec<_>) =
        demand.filters.iter().partition(|filter| filter.reason() <= Reason::Agent);
    let mut matching = fleet.registered.clone();
    rest.iter().for_each(|filter| filter.narrow(fleet, &mut matching));
    let slot = matching.ones().min_by_key(|&slot| fleet.load[slot].1)?;
    let fact = availability.iter().find(|filter| !filter.passes(fleet, slot))?.fact(fleet, slot);
    Some(format!(" Host {} does, but {fact}.", fleet.hosts[slot].instance.id))
}
