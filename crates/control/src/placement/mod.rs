//! Where a task goes, or why it can go nowhere.

mod demand;
mod fleet;

use std::collections::BTreeMap;

use model::{InstanceId, named_enum};

pub(crate) use demand::Demand;
use fleet::Fleet;

use crate::clusters::ClusterId;
use crate::{Change, State};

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
        Cpu = "RESOURCE:CPU",
        Memory = "RESOURCE:MEMORY",
        Gpu = "RESOURCE:GPU",
        Ports = "RESOURCE:PORTS",
    }
}

/// How many tasks of the same service each instance has.
pub(crate) type Peers = BTreeMap<InstanceId, u32>;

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
                let before = delta.before.as_deref().filter(|task| task.is_live());
                match (before, delta.after.as_deref().filter(|task| task.is_live())) {
                    (None, Some(task)) => self.fleet(task.cluster).charge(task),
                    (Some(task), None) => self.fleet(task.cluster).release(task),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// The host that fits with the fewest `peers`, then the fewest tasks.
    pub fn choose(
        &mut self,
        state: &State,
        cluster: ClusterId,
        demand: &Demand,
        peers: &Peers,
    ) -> Result<InstanceId, Failure> {
        self.fleet(cluster).choose(state, demand, peers)
    }

    pub fn check(
        &mut self,
        state: &State,
        cluster: ClusterId,
        instance: InstanceId,
        demand: &Demand,
    ) -> Result<(), Failure> {
        let refuse = |reason, detail: &str| {
            Err(Failure { instance: Some(instance), reason, detail: detail.to_owned() })
        };
        match state.instance(cluster, instance) {
            None => refuse(Reason::Missing, "The cluster has no such container instance."),
            Some(found) if found.status != crate::instances::InstanceStatus::Active => {
                refuse(Reason::Inactive, &format!("The container instance is {}.", found.status))
            }
            Some(found) => self.fleet(cluster).check(state, found, demand),
        }
    }

    pub fn free_gpus(
        &self,
        cluster: ClusterId,
        instance: InstanceId,
    ) -> impl Iterator<Item = &String> {
        self.0.get(&cluster).into_iter().flat_map(move |fleet| fleet.free_gpus(instance))
    }

    fn fleet(&mut self, cluster: ClusterId) -> &mut Fleet {
        self.0.entry(cluster).or_default()
    }
}
