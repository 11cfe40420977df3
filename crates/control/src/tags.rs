//! Tags, on whatever can have them.

use model::{DefinitionId, InstanceId, Tags, TaskId};

use crate::capacity::providers::Provider;
use crate::clusters::Cluster;
use crate::definitions::{Definition, DefinitionStatus};
use crate::instances::Instance;
use crate::services::task_sets::TaskSetStatus;
use crate::services::{DeploymentId, Service, ServiceStatus};
use crate::tasks::Task;
use crate::{Error, Result, State, Tx};

/// The first field of all but a definition and a provider is the cluster's name.
#[derive(Clone, Debug)]
pub enum Taggable {
    Cluster(String),
    Definition(DefinitionId),
    Instance(String, InstanceId),
    Provider(String),
    Service(String, String),
    Task(String, TaskId),
    TaskSet(String, String, DeploymentId),
}

enum Tagged<'a> {
    Cluster(&'a Cluster),
    Definition(&'a Definition),
    Instance(&'a Instance),
    Provider(&'a Provider),
    Service(&'a Service),
    Task(&'a Task),
    TaskSet(&'a Service, DeploymentId, &'a Tags),
}

pub fn list<'a>(state: &'a State, resource: &Taggable) -> Result<&'a Tags> {
    Ok(match find(state, resource)? {
        Tagged::Cluster(cluster) => &cluster.tags,
        Tagged::Definition(definition) => &definition.tags,
        Tagged::Instance(instance) => &instance.tags,
        Tagged::Provider(provider) => &provider.tags,
        Tagged::Service(service) => &service.tags,
        Tagged::Task(task) => &task.tags,
        Tagged::TaskSet(.., tags) => tags,
    })
}

pub fn edit(
    tx: &mut Tx<'_>,
    resource: &Taggable,
    edit: impl FnOnce(&Tags) -> std::result::Result<Tags, model::Invalid>,
) -> Result<()> {
    let state = tx.state.clone();
    let tags = edit(list(&state, resource)?)?;
    match find(&state, resource)? {
        // Its agent has been given the limit, and enforces it with or without us.
        Tagged::Task(task) if task.tags.time_limit() != tags.time_limit() => {
            return Err(Error::invalid("The tag homeport:timeout of a task cannot be changed."));
        }
        Tagged::Cluster(cluster) => drop(tx.put(Cluster { tags, ..cluster.clone() })),
        Tagged::Definition(definition) => drop(tx.put(Definition { tags, ..definition.clone() })),
        Tagged::Instance(instance) => drop(tx.put(Instance { tags, ..instance.clone() })),
        Tagged::Provider(provider) => drop(tx.put(Provider { tags, ..provider.clone() })),
        Tagged::Service(service) => drop(tx.put(Service { tags, ..service.clone() })),
        Tagged::Task(task) => drop(tx.put(Task { tags, ..task.clone() })),
        Tagged::TaskSet(service, id, _) => {
            let mut service = service.clone();
            service.task_set_mut(id)?.tags = tags;
            tx.put(service);
        }
    }
    Ok(())
}

/// What has been deleted has no tags.
fn find<'a>(state: &'a State, resource: &Taggable) -> Result<Tagged<'a>> {
    let found = match resource {
        Taggable::Cluster(name) => Some(Tagged::Cluster(state.active_cluster(name)?)),
        Taggable::Definition(id) => (state.definition(id))
            .filter(|definition| definition.status() != DefinitionStatus::DeleteInProgress)
            .map(|definition| Tagged::Definition(definition)),
        Taggable::Instance(cluster, id) => (state.instance(state.active_cluster(cluster)?.id, *id))
            .filter(|instance| instance.is_registered())
            .map(Tagged::Instance),
        Taggable::Provider(name) => state.provider(name).map(|each| Tagged::Provider(each)),
        Taggable::Service(cluster, name) => (state
            .service(state.active_cluster(cluster)?.id, name))
        .filter(|service| service.status == ServiceStatus::Active)
        .map(Tagged::Service),
        Taggable::Task(cluster, id) => {
            state.task(state.active_cluster(cluster)?.id, *id).map(Tagged::Task)
        }
        Taggable::TaskSet(cluster, name, id) => {
            state.service(state.active_cluster(cluster)?.id, name).and_then(|service| {
                let set = service.deployment(*id)?.task_set.as_ref()?;
                (set.status != TaskSetStatus::Draining)
                    .then_some(Tagged::TaskSet(service, *id, &set.tags))
            })
        }
    };
    found.ok_or_else(|| Error::invalid("The specified resource does not exist or is not active."))
}
