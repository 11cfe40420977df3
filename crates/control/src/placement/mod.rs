//! Where a task goes, or why it can go nowhere.
//!
//! A [`Demand`] is a list of filters and of strategies. The filters narrow a set of hosts, in order,
//! and that same pass is the explanation. A [`Placer`] then picks from what is left.

mod demand;
mod explanation;
mod filter;
mod fleet;
mod placer;
mod requirement;
mod trial;
mod victims;

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use model::{InstanceId, TaskId, named_enum};

pub(crate) use demand::Demand;
pub use explanation::{Explanation, Stage};
use fleet::Fleet;
pub(crate) use placer::{Peers, Placer};
pub(crate) use trial::Trial;
pub(crate) use victims::victims;

use crate::clusters::ClusterId;
use crate::instances::Instance;
use crate::{Change, State, Tx};

/// Why a task was not placed, told of the host that came nearest.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub instance: Option<InstanceId>,
    pub reason: Reason,
    pub detail: String,
}

named_enum! {
    /// In the order in which a host is judged, so a later reason is a nearer miss.
    Reason {
        NoInstances = "NO ACTIVE INSTANCES",
        Missing = "MISSING",
        Inactive = "INACTIVE",
        Agent = "AGENT",
        Attribute = "ATTRIBUTE",
        Location = "LOCATION",
        MemberOf = "MemberOf placement constraint unsatisfied.",
        DistinctInstance = "DistinctInstance placement constraint unsatisfied.",
        Cpu = "RESOURCE:CPU",
        Memory = "RESOURCE:MEMORY",
        Gpu = "RESOURCE:GPU",
        Ports = "RESOURCE:PORTS",
    }
}

/// Each cluster's hosts, laid out for scanning. Only the writer has it.
#[derive(Default)]
pub(crate) struct Fleets(BTreeMap<ClusterId, Fleet>);

impl Fleets {
    pub fn of(state: &State) -> Self {
        let mut fleets = Self::default();
        state.replay().for_each(|change| fleets.apply(state, &change));
        fleets
    }

    pub fn apply(&mut self, state: &State, change: &Change) {
        match change {
            Change::Cluster(delta) => {
                if let (Some(cluster), None) = delta.map(|cluster| Some(cluster.id)) {
                    self.0.remove(&cluster);
                }
            }
            Change::Instance(delta) => {
                if let Some(instance) = delta.either() {
                    self.fleet(instance.cluster).refresh(state, instance.id);
                }
            }
            Change::Connection(delta) => {
                if let Some(instance) =
                    delta.either().and_then(|c| state.instances.get(&c.instance))
                {
                    self.fleet(instance.cluster).refresh(state, instance.id);
                }
            }
            Change::Task(delta) => {
                if let Some(task) = delta.either() {
                    self.fleet(task.host_cluster())
                        .follow(delta.before.as_deref(), delta.after.as_deref());
                }
            }
            _ => {}
        }
    }

    pub fn free_gpus(
        &self,
        cluster: ClusterId,
        instance: InstanceId,
    ) -> impl Iterator<Item = &String> {
        let host = self.0.get(&cluster).and_then(|fleet| Some(&fleet.hosts[fleet.slot(instance)?]));
        host.into_iter().flat_map(fleet::Host::free_gpus)
    }

    fn fleet(&mut self, cluster: ClusterId) -> &mut Fleet {
        self.0.entry(cluster).or_default()
    }
}

/// The cluster whose hosts are chosen from. For Fargate it is the first of the pool's with room.
fn home(tx: &mut Tx<'_>, own: ClusterId, demand: &Demand) -> ClusterId {
    if !demand.is_for_pool() {
        return own;
    }
    let mut pools = tx.state.indexes.pools.keys().copied();
    let first = tx.state.indexes.pools.keys().next().copied();
    let fitting =
        pools.find(|pool| !Explanation::of(tx.fleets.fleet(*pool), demand).fitting.is_empty());
    fitting.or(first).unwrap_or(own)
}

/// Judges the one host that a caller has chosen.
pub(crate) fn check(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    instance: InstanceId,
    demand: &Demand,
) -> Result<(), Failure> {
    let refuse = |reason, detail: &str| {
        Err(Failure { instance: Some(instance), reason, detail: detail.to_owned() })
    };
    let fleet = tx.fleets.fleet(cluster);
    match (fleet.slot(instance), tx.state.instance(cluster, instance)) {
        (Some(slot), _) => match demand.filters.iter().find(|filter| !filter.passes(fleet, slot)) {
            Some(filter) => Err(filter.failure(fleet, slot)),
            None => Ok(()),
        },
        (None, Some(_)) => refuse(Reason::Inactive, "The container instance is deregistered."),
        (None, None) => refuse(Reason::Missing, "The cluster has no such container instance."),
    }
}

/// As `check`, if some of the host's tasks were gone.
pub(crate) fn check_without(
    tx: &mut Tx<'_>,
    host: &Instance,
    demand: &Demand,
    gone: &[TaskId],
) -> Result<(), Failure> {
    let gone: Vec<_> = gone.iter().filter_map(|id| tx.tasks.get(id).cloned()).collect();
    gone.iter().for_each(|task| tx.fleets.fleet(host.cluster).follow(Some(task), None));
    let verdict = check(tx, host.cluster, host.id, demand);
    gone.iter().for_each(|task| tx.fleets.fleet(host.cluster).follow(None, Some(task)));
    verdict
}

/// The hosts that meet a task's constraints and are of its platform, whatever state they are in.
/// Of those that `have` one already, nothing is asked about tasks, which would count it too.
pub(crate) fn matching(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    demand: &Demand,
    have: &BTreeSet<InstanceId>,
) -> Vec<Arc<Instance>> {
    let fleet = tx.fleets.fleet(cluster);
    let mut slots = fleet.registered.clone();
    for filter in demand.filters.iter().filter(|filter| filter.is_constraint()) {
        let exempt = have.iter().filter(|_| matches!(filter, filter::Filter::Neighbours(_)));
        let exempt: Vec<_> =
            exempt.filter_map(|id| fleet.slot(*id)).filter(|slot| slots[*slot]).collect();
        filter.narrow(fleet, &mut slots);
        slots.extend(exempt);
    }
    slots.ones().map(|slot| fleet.hosts[slot].instance.clone()).collect()
}

/// Where a task could go, and why not elsewhere. It starts nothing.
pub(crate) fn explain(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    demand: &Demand,
    peers: Option<&Peers>,
) -> Explanation {
    let cluster = home(tx, cluster, demand);
    let choice = Placer::new(tx, cluster, demand, peers).next(tx, demand).ok();
    Explanation { choice, ..Explanation::of(tx.fleets.fleet(cluster), demand) }
}
