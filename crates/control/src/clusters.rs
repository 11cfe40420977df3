use std::ops::Bound;
use std::sync::Arc;

use model::capacity::ProviderStrategy;
use model::{DesiredStatus, Name, Status, Tags, Timestamp, is_valid_name};
use serde_json::Value;

use crate::capacity::providers;
use crate::error::some_of;
use crate::network::discovery::ensure_namespace;
use crate::services::ServiceStatus;
use crate::settings::{self, CONTAINER_INSIGHTS};
use crate::teardown::Teardown;
use crate::{Counts, Error, Result, State, Tx};

pub const DEFAULT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterId(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub id: ClusterId,
    pub name: Name,
    pub tags: Tags,
    /// Recorded only.
    pub container_insights: String,
    /// Recorded only.
    pub configuration: Option<Value>,
    pub providers: Vec<Name>,
    pub default_strategy: ProviderStrategy,
    /// For Service Connect.
    pub default_namespace: Option<Name>,
    pub teardown: Option<Teardown>,
    /// A deleted cluster is INACTIVE.
    pub deleted_at: Option<Timestamp>,
}

/// What CreateCluster and UpdateCluster set. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct ClusterSpec {
    pub name: String,
    pub tags: Tags,
    pub container_insights: Option<String>,
    pub providers: Option<Vec<Name>>,
    pub default_strategy: Option<ProviderStrategy>,
    /// A name or an ARN. An empty one takes the default away.
    pub default_namespace: Option<String>,
    pub configuration: Option<Value>,
}

impl ClusterSpec {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

/// Creating what exists is no error, unless the request asks for something else.
pub fn create(tx: &mut Tx<'_>, spec: ClusterSpec) -> Result<Arc<Cluster>> {
    if !is_valid_name(&spec.name) {
        return Err(Error::invalid(
            "Cluster name must be 1 to 255 letters, digits, hyphens and underscores.",
        ));
    }
    if tx.active_cluster(&spec.name).is_ok() {
        let existing = tx.open_cluster(&spec.name)?.clone();
        if changed(tx, &existing, spec)? != *existing {
            return Err(Error::invalid(
                "Arguments on this idempotent request are inconsistent with arguments used in \
                 previous request(s). Use UpdateCluster or TagResource to change a cluster.",
            ));
        }
        return Ok(existing);
    }
    // An INACTIVE cluster of this name has the same ARN, so its stopped tasks stay in view.
    let earlier = tx.cluster(&spec.name).map(|cluster| cluster.id);
    let fresh = Cluster {
        id: earlier.unwrap_or_else(|| ClusterId(tx.rng.u64(..))),
        name: spec.name.as_str().into(),
        tags: Tags::default(),
        container_insights: tx.account_setting(CONTAINER_INSIGHTS).to_owned(),
        configuration: None,
        providers: Vec::new(),
        default_strategy: ProviderStrategy::default(),
        default_namespace: None,
        teardown: None,
        deleted_at: None,
    };
    let cluster = changed(tx, &fresh, spec)?;
    providers::check_cluster(tx, &cluster)?;
    Ok(tx.put(cluster))
}

pub fn update(tx: &mut Tx<'_>, spec: ClusterSpec) -> Result<Arc<Cluster>> {
    let cluster = changed(tx, &tx.active_cluster(&spec.name)?.clone(), spec)?;
    Ok(tx.put(cluster))
}

fn changed(tx: &mut Tx<'_>, cluster: &Cluster, spec: ClusterSpec) -> Result<Cluster> {
    let mut cluster = cluster.clone();
    if let Some(text) = spec.default_namespace {
        cluster.default_namespace =
            (!text.is_empty()).then(|| ensure_namespace(tx, &text)).transpose()?;
    }
    if let Some(value) = spec.container_insights {
        settings::check(CONTAINER_INSIGHTS, &value)?;
        cluster.container_insights = value;
    }
    cluster.configuration = spec.configuration.or(cluster.configuration);
    cluster.providers = spec.providers.unwrap_or(cluster.providers);
    cluster.default_strategy = spec.default_strategy.unwrap_or(cluster.default_strategy);
    cluster.tags = cluster.tags.with(&spec.tags)?;
    Ok(cluster)
}

pub fn delete(tx: &mut Tx<'_>, name: &str) -> Result<Arc<Cluster>> {
    let mut cluster = Cluster::clone(tx.cluster(name).ok_or(Error::ClusterNotFound)?);
    let services = tx.services_in(cluster.id, None).filter(|s| s.status != ServiceStatus::Inactive);
    if let Some(services) = some_of(services.map(|service| &service.name)) {
        return Err(Error::ClusterContainsServices(services));
    }
    let hosts = tx.instances_in(cluster.id, None).filter(|instance| instance.is_registered());
    let named = |host: &crate::instances::Instance| match host.group() {
        Some(group) => format!("{} of the Auto Scaling group {group}", host.id),
        None => host.id.to_string(),
    };
    if let Some(hosts) = some_of(hosts.map(named)) {
        return Err(Error::ClusterContainsContainerInstances(hosts));
    }
    // These are queued or in the pool, since no other task outlives its instance's registration.
    let tasks = tx.tasks_in(cluster.id, DesiredStatus::Running, None);
    if let Some(tasks) = some_of(tasks.map(|task| task.id)) {
        return Err(Error::ClusterContainsTasks(tasks));
    }
    cluster.deleted_at.get_or_insert(tx.now);
    (cluster.tags, cluster.providers, cluster.default_strategy, cluster.teardown) =
        Default::default();
    Ok(tx.put(cluster))
}

impl State {
    pub fn cluster(&self, name: &str) -> Option<&Arc<Cluster>> {
        self.clusters.get(self.indexes.cluster_by_name.get(name)?)
    }

    pub fn cluster_with_id(&self, id: ClusterId) -> Option<&Arc<Cluster>> {
        self.clusters.get(&id)
    }

    /// For what would only be deleted again by a teardown that is under way.
    pub(crate) fn open_cluster(&self, name: &str) -> Result<&Arc<Cluster>> {
        match self.active_cluster(name)? {
            cluster if cluster.teardown.is_none() => Ok(cluster),
            _ => Err(Error::client(format!(
                "The cluster {name} is being deleted. Wait until it is INACTIVE."
            ))),
        }
    }

    pub fn active_cluster(&self, name: &str) -> Result<&Arc<Cluster>> {
        self.cluster(name).filter(|c| c.deleted_at.is_none()).ok_or(Error::ClusterNotFound)
    }

    /// In order of name.
    pub fn active_clusters(&self, after: Option<Name>) -> impl Iterator<Item = &Cluster> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        (self.indexes.cluster_by_name.range::<_, Name>((start, Bound::Unbounded)))
            .filter_map(|(_, id)| self.clusters.get(id).map(Arc::as_ref))
            .filter(|cluster| cluster.deleted_at.is_none())
    }

    pub fn count_tasks(&self, cluster: ClusterId, status: Status) -> u32 {
        self.indexes.task_counts.get(&(cluster, status)).copied().unwrap_or(0)
    }

    pub fn cluster_counts(&self, cluster: ClusterId) -> Counts {
        Counts {
            pending: self.count_tasks(cluster, Status::Pending),
            running: self.count_tasks(cluster, Status::Running),
        }
    }
}
