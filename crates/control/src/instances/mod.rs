//! Container instances: the hosts of a cluster, and their agents' connections.

mod attributes;
mod health;
mod presence;
mod query;

use std::ops::Bound;
use std::sync::Arc;

pub use attributes::edit_attributes;
pub use health::{RuntimeHealth, report_runtime};
use model::attributes::{ADDRESS, ASSUMED_ZONE, FARGATE, OVERLAY};
use model::{
    Attributes, HealthStatus, InstanceId, Name, Resources, StopCode, Tags, Timestamp, named_enum,
};
pub use presence::{Absence, Connection, Presence, connect, disconnect};
pub(crate) use presence::{overslept, reconcile};
pub(crate) use query::Tenants;

use crate::capacity::machines;
use crate::clusters::{self, ClusterId, ClusterSpec};
use crate::identity::hosts;
use crate::{Error, Result, State, Tx, tasks};

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub cluster: ClusterId,
    pub status: InstanceStatus,
    /// Finds the instance again for an agent that never learned its ARN.
    pub client_token: Option<String>,
    pub registered: Resources,
    pub attributes: Attributes,
    /// Those that its agent last registered with.
    pub declared: Attributes,
    pub runtime: RuntimeHealth,
    pub agent: AgentVersions,
    pub tags: Tags,
    pub registered_at: Timestamp,
    /// The id of the user or the role that it first signed as, if it did.
    pub registered_by: Option<String>,
    /// Stored, or after a restart its tasks would count again, beside their replacements.
    pub lost_at: Option<Timestamp>,
    pub deregistered_at: Option<Timestamp>,
    pub version: i64,
}

named_enum! {
    InstanceStatus {
        Active = "ACTIVE",
        Draining = "DRAINING",
        Inactive = "INACTIVE",
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentVersions {
    pub version: Option<String>,
    pub hash: Option<String>,
    pub docker: Option<String>,
}

impl Instance {
    pub(crate) fn new(id: InstanceId, cluster: ClusterId, now: Timestamp) -> Self {
        Self {
            id,
            cluster,
            status: InstanceStatus::Active,
            client_token: None,
            registered: Resources::default(),
            attributes: Attributes::new(),
            declared: Attributes::new(),
            runtime: RuntimeHealth { status: HealthStatus::Unknown, reason: None, since: now },
            agent: AgentVersions::default(),
            tags: Tags::default(),
            registered_at: now,
            registered_by: None,
            lost_at: None,
            deregistered_at: None,
            version: 0,
        }
    }

    /// Its Auto Scaling group.
    pub fn group(&self) -> Option<&str> {
        self.attributes.get(model::attributes::GROUP)?.as_deref()
    }

    pub fn has_our_agent(&self) -> bool {
        self.attributes.contains_key(model::AGENT_ATTRIBUTE)
    }

    /// Whether it takes tasks, or will once its agent has connected again.
    pub(crate) fn is_usable(&self) -> bool {
        self.status == InstanceStatus::Active
            && self.lost_at.is_none()
            && self.runtime.status != HealthStatus::Unhealthy
    }

    /// Empty if it has none.
    pub fn zone(&self) -> &str {
        self.attributes.get(model::attributes::ZONE).and_then(Option::as_deref).unwrap_or_default()
    }

    /// A host that was never given a zone is in all of them.
    pub(crate) fn is_in_zone(&self, zone: &str) -> bool {
        self.zone() == zone || self.attribute(ASSUMED_ZONE) == Some(self.zone())
    }

    pub(crate) fn is_in_pool(&self) -> bool {
        self.attributes.contains_key(FARGATE)
    }

    pub fn address(&self) -> Option<std::net::Ipv4Addr> {
        self.attribute(ADDRESS)?.parse().ok()
    }

    pub(crate) fn overlay_endpoint(&self) -> Option<std::net::SocketAddr> {
        self.attribute(OVERLAY)?.parse().ok().filter(std::net::SocketAddr::is_ipv4)
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)?.as_deref()
    }

    pub(crate) fn active_zone(&self) -> Option<(ClusterId, String)> {
        (self.status == InstanceStatus::Active).then(|| (self.cluster, self.zone().to_owned()))
    }

    pub fn is_registered(&self) -> bool {
        self.status != InstanceStatus::Inactive
    }
}

#[derive(Clone, Debug, Default)]
pub struct Registration {
    pub signer: Signer,
    pub cluster: String,
    /// The instance that the agent was before, if it knows.
    pub instance: Option<InstanceId>,
    pub client_token: Option<String>,
    pub resources: Resources,
    pub attributes: Attributes,
    pub agent: AgentVersions,
    pub tags: Tags,
}

/// Whose key an agent signs with, which says what instances it may be.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Signer {
    #[default]
    Root,
    /// Those that the entity with this id registered, unless they have a key of their own.
    UserOrRole(String),
    /// Only that of the host key with this id.
    Host(Name),
}

impl Signer {
    pub fn may_be(&self, state: &State, instance: InstanceId) -> bool {
        match self {
            Self::Root => true,
            Self::UserOrRole(id) => {
                let registrar = state.instances.get(&instance).map(|it| it.registered_by.as_ref());
                !state.has_host_key(instance) && registrar.is_none_or(|entity| entity == Some(id))
            }
            Self::Host(id) => {
                state.host_key(id).is_some_and(|key| key.berth.instance == Some(instance))
            }
        }
    }
}

/// Agents call this at every start.
pub fn register(tx: &mut Tx<'_>, mut request: Registration) -> Result<Arc<Instance>> {
    if let Signer::Host(key) = request.signer.clone() {
        hosts::confine(tx, &key, &mut request)?;
    }
    // The pool is given every cluster's secrets, so a host cannot put itself in it.
    if request.signer != Signer::Root {
        request.attributes.remove(FARGATE);
    }
    let cluster = match request.cluster.as_str() {
        clusters::DEFAULT if tx.active_cluster(clusters::DEFAULT).is_err() => {
            clusters::create(tx, ClusterSpec::named(clusters::DEFAULT))?.id
        }
        name => tx.active_cluster(name)?.id,
    };
    let machine = machines::admit(tx, &mut request.attributes)?.map(|m| (m.id, m.instance));
    let earlier = machine.and_then(|(_, instance)| instance).or(request.instance).or_else(|| {
        tx.indexes.instance_by_token.get(&(cluster, request.client_token.clone()?)).copied()
    });
    let mut instance = match earlier {
        Some(id) => registered(tx, cluster, id)?,
        None => {
            let id = InstanceId(tx.rng.u128(..));
            let id = machine.map_or(id, |(machine, _)| id.on(machine));
            let registered_by = match &request.signer {
                Signer::UserOrRole(entity) => Some(entity.clone()),
                Signer::Root | Signer::Host(_) => None,
            };
            Instance {
                client_token: request.client_token,
                registered_by,
                ..Instance::new(id, cluster, tx.now)
            }
        }
    };
    match &request.signer {
        Signer::Host(key) => hosts::bind(tx, key, &instance, &request.cluster, earlier.is_none())?,
        signer if signer.may_be(tx, instance.id) => {}
        _ => return Err(Error::client("This container instance joined with another key.")),
    }
    instance.declare(request.attributes, tx.account());
    instance.registered = request.resources;
    instance.agent = request.agent;
    instance.tags = instance.tags.with(&request.tags)?;
    machines::attach(tx, &instance)?;
    Ok(save(tx, instance))
}

/// With `force`, its tasks count as stopped, although their containers may run on.
pub fn deregister(
    tx: &mut Tx<'_>,
    cluster: &str,
    id: InstanceId,
    force: bool,
) -> Result<Arc<Instance>> {
    let instance = registered(tx, tx.active_cluster(cluster)?.id, id)?;
    if tx.live_tasks_on(id).next().is_some() && !force {
        return Err(Error::invalid(
            "The specified instance has one or more tasks running on it. Stop them, or use force.",
        ));
    }
    let reason = "Container instance deregistration forced by user";
    Ok(remove(tx, instance, StopCode::TerminationNotice, reason))
}

pub(crate) fn remove(
    tx: &mut Tx<'_>,
    mut instance: Instance,
    code: StopCode,
    reason: &str,
) -> Arc<Instance> {
    let id = instance.id;
    for task in tx.live_tasks_on(id).map(|task| task.id).collect::<Vec<_>>() {
        tasks::abandon(tx, task, code, reason);
    }
    instance.status = InstanceStatus::Inactive;
    instance.deregistered_at = Some(tx.now);
    instance.client_token = None;
    instance.tags = Tags::default();
    hosts::revoke(tx, id);
    tx.remove::<Connection>(&id);
    tx.remove::<Absence>(&id);
    save(tx, instance)
}

pub fn set_draining(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    id: InstanceId,
    draining: bool,
) -> Result<Arc<Instance>> {
    let status = if draining { InstanceStatus::Draining } else { InstanceStatus::Active };
    let instance = Instance { status, ..registered(tx, cluster, id)? };
    if !draining && tx.machine(id.machine_id()).is_some_and(|machine| !machine.is_member()) {
        return Err(Error::invalid(format!("Container instance {id} is being terminated.")));
    }
    Ok(save(tx, instance))
}

/// Amazon's agent gives these only when it connects.
pub fn set_versions(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    id: InstanceId,
    agent: AgentVersions,
) -> Result<()> {
    let instance = Instance { agent, ..registered(tx, cluster, id)? };
    save(tx, instance);
    Ok(())
}

fn registered(state: &State, cluster: ClusterId, id: InstanceId) -> Result<Instance> {
    match state.instance(cluster, id) {
        Some(instance) if instance.is_registered() => Ok(instance.clone()),
        _ => Err(Error::invalid(format!("Referenced container instance {id} not registered."))),
    }
}

pub(crate) fn save(tx: &mut Tx<'_>, mut instance: Instance) -> Arc<Instance> {
    if tx.instance(instance.cluster, instance.id) != Some(&instance) {
        instance.version += 1;
    }
    tx.put(instance)
}

impl State {
    pub fn instance(&self, cluster: ClusterId, id: InstanceId) -> Option<&Instance> {
        self.instances.get(&id).map(Arc::as_ref).filter(|instance| instance.cluster == cluster)
    }

    pub fn instance_anywhere(&self, id: InstanceId) -> Option<&Instance> {
        self.instances.get(&id).map(Arc::as_ref)
    }

    pub fn host_of_task(&self, task: &tasks::Task) -> Option<&Instance> {
        self.instance(task.host_cluster(), task.instance?)
    }

    pub fn instances_in(
        &self,
        cluster: ClusterId,
        after: Option<InstanceId>,
    ) -> impl Iterator<Item = &Instance> {
        let start = after.map_or(Bound::Included(InstanceId::MIN), Bound::Excluded);
        let range = (start.map(|id| (cluster, id)), Bound::Included((cluster, InstanceId::MAX)));
        (self.indexes.instances_by_cluster.range(range))
            .filter_map(move |(_, id)| self.instance(cluster, *id))
    }

    /// Those of its ACTIVE instances.
    pub(crate) fn zones(&self, cluster: ClusterId) -> impl Iterator<Item = &str> {
        let zones = self.indexes.zones.range((cluster, String::new())..).map(|(key, _)| key);
        zones.take_while(move |(of, _)| *of == cluster).map(|(_, zone)| zone.as_str())
    }

    /// Free CPU, memory and GPUs but, as in ECS, the ports that are taken.
    pub fn remaining_resources(&self, instance: &Instance) -> Resources {
        let mut remaining = instance.registered.clone();
        for task in self.live_tasks_on(instance.id) {
            remaining.cpu = remaining.cpu.saturating_sub(task.resources.cpu);
            remaining.memory_mib = remaining.memory_mib.saturating_sub(task.resources.memory_mib);
            remaining.gpus.retain(|gpu| !task.resources.gpus.contains(gpu));
            remaining.ports.extend(&task.resources.ports);
        }
        remaining
    }
}
