//! What callers may do to a service. They say what should be; the scheduler acts.

use std::sync::Arc;

use model::network::Networking;
use model::placement::Placement;
use model::task_definition::NetworkMode;
use model::{DefinitionId, LaunchType, Tags, is_valid_name};

use super::deployment::Cause;
use super::{
    Configuration, Deployment, DeploymentId, DeploymentStatus, Kind, Service, ServiceId,
    ServiceStatus, ServiceUpdate, backoff, service_deployment,
};
use crate::automation::{self, scaling};
use crate::capacity::providers::{check_strategy, choose_strategy};
use crate::definitions::Selector;
use crate::network::NetworkingUpdate;
use crate::tasks::{self, Idempotency, Tagging};
use crate::{Error, Result, State, Tx};

#[derive(Clone, Debug)]
pub struct NewService {
    pub kind: Kind,
    pub launch_type: Option<LaunchType>,
    pub tags: Tags,
    pub idempotency: Option<Idempotency>,
    pub created_by: String,
    /// Its definition, and what differs from ECS's defaults.
    pub settings: ServiceUpdate,
}

impl NewService {
    pub fn new(kind: Kind, settings: ServiceUpdate) -> Self {
        let (tags, idempotency, created_by) = Default::default();
        Self { kind, launch_type: None, tags, idempotency, created_by, settings }
    }
}

pub fn create(tx: &mut Tx<'_>, cluster: &str, name: &str, new: NewService) -> Result<Arc<Service>> {
    let cluster = tx.open_cluster(cluster)?;
    // A daemon is for every host, whatever the cluster's default.
    let asked = new.settings.providers.clone().unwrap_or_default();
    let is_daemon = new.kind == Kind::Daemon && asked.is_empty();
    let launch_type = new.launch_type.or(is_daemon.then_some(LaunchType::Ec2));
    let (strategy, cluster) = (choose_strategy(tx, cluster, launch_type, asked)?, cluster.id);
    if !is_valid_name(name) {
        return Err(Error::invalid(
            "serviceName must be 1 to 255 letters, digits, hyphens and underscores.",
        ));
    }
    let earlier = tx.service(cluster, name).cloned();
    match earlier.as_ref().map(|service| (service.status, service)) {
        Some((ServiceStatus::Active, same))
            if same.idempotency.is_some() && same.idempotency == new.idempotency =>
        {
            return Ok(Arc::new(same.clone()));
        }
        Some((ServiceStatus::Active, _)) => {
            return Err(Error::invalid("Creation of service was not idempotent."));
        }
        Some((ServiceStatus::Draining, _)) => {
            return Err(Error::invalid("Unable to Start a service that is still Draining."));
        }
        Some((ServiceStatus::Inactive, _)) | None => {}
    }

    let definition = new.settings.definition.as_ref().map(|s| deployable(tx, s)).transpose()?;
    if definition.is_none() && new.kind != Kind::External {
        return Err(Error::invalid("taskDefinition is required."));
    }
    if new.settings.desired_count.is_none() && new.kind == Kind::Replica {
        return Err(Error::invalid("desiredCount is required."));
    }
    let mut service = Service {
        id: ServiceId(tx.rng.u64(..)),
        cluster,
        name: name.into(),
        kind: new.kind,
        status: ServiceStatus::Active,
        desired_count: 0,
        definition: definition.clone(),
        deployments: Vec::new(),
        fallback: None,
        ongoing: None,
        configuration: Configuration::usual(new.kind),
        health_check_grace_seconds: 0,
        placement: Placement::default(),
        rebalancing: None,
        moving: None,
        launch_type: launch_type.unwrap_or(LaunchType::Ec2),
        strategy,
        networking: networking(tx, &new.settings.networking, &Networking::default(), &definition),
        tagging: Tagging::default(),
        allows_exec: false,
        tags: new.tags,
        events: Vec::new(),
        conditions: Vec::new(),
        idempotency: new.idempotency,
        created_at: tx.now,
        created_by: new.created_by,
        inactive_at: None,
    };
    apply(tx, &mut service, definition.filter(|_| new.kind != Kind::External), new.settings)?;
    if let Some(earlier) = earlier {
        tx.remove::<Service>(&earlier.id);
    }
    Ok(save(tx, service))
}

pub fn update(
    tx: &mut Tx<'_>,
    cluster: &str,
    name: &str,
    update: ServiceUpdate,
) -> Result<Arc<Service>> {
    let mut service = active(tx, cluster, name)?;
    // Its own definition stays usable after it is deregistered.
    let asked = match &update.definition {
        Some(Selector::Revision(id)) if Some(id) == service.definition.as_ref() => Some(id.clone()),
        Some(selector) => Some(deployable(tx, selector)?),
        None => service.definition.clone(),
    };
    let strategy = update.providers.clone().filter(|strategy| *strategy != service.strategy);
    let networking = networking(tx, &update.networking, &service.networking, &asked);
    let deploys = asked != service.definition
        || strategy.is_some()
        || networking != service.networking
        || update.force_new_deployment;
    service.networking = networking;
    if let Some(strategy) = strategy {
        check_strategy(tx, tx.active_cluster(cluster)?, &strategy)?;
        service.strategy = strategy;
    }
    if deploys && service.kind == Kind::External {
        return Err(Error::invalid(
            "A service with the EXTERNAL deployment controller is deployed with CreateTaskSet, \
             not with taskDefinition, capacityProviderStrategy or forceNewDeployment.",
        ));
    }
    apply(tx, &mut service, asked.filter(|_| deploys), update)?;
    backoff::reset(tx, service.id);
    Ok(save(tx, service))
}

pub(super) fn networking(
    state: &State,
    update: &NetworkingUpdate,
    earlier: &Networking,
    definition: &Option<DefinitionId>,
) -> Arc<Networking> {
    let found = definition.as_ref().and_then(|id| state.definition(id));
    update.over(earlier, found.is_none_or(|it| it.document.network_mode() == NetworkMode::Awsvpc))
}

fn apply(
    tx: &mut Tx<'_>,
    service: &mut Service,
    to_deploy: Option<DefinitionId>,
    update: ServiceUpdate,
) -> Result<()> {
    let (deploys, count_before) = (to_deploy.is_some(), service.desired_count);
    if let Some(definition) = to_deploy {
        let deployment = Deployment::new(tx, definition, service);
        service.cancel_hooks(tx);
        service.supersede(tx, deployment);
    }
    service.configure(tx, update)?;
    if deploys {
        service.begin_progress(tx)?;
        service.deployments.iter().take(1).try_for_each(|new| new.check_network(tx, service))?;
        service_deployment::begin(tx, service);
    } else {
        service.grow_fallback(tx, service.desired_count.saturating_sub(count_before));
    }
    Ok(())
}

/// For auto scaling, which unlike a user does not lift a back-off.
pub(crate) fn scale(tx: &mut Tx<'_>, mut service: Service, count: u32, cause: &str) {
    let before = std::mem::replace(&mut service.desired_count, count);
    service.grow_fallback(tx, count.saturating_sub(before));
    service.announce(tx, &format!("was scaled from {before} to {count} tasks: {cause}."));
    save(tx, service);
}

pub fn delete(tx: &mut Tx<'_>, cluster: &str, name: &str, force: bool) -> Result<Arc<Service>> {
    let mut service = existing(tx, cluster, name)?;
    if service.desired_count > 0 && service.kind != Kind::Daemon && !force {
        return Err(Error::invalid("The service cannot be stopped while it is scaled above 0."));
    }
    service.desired_count = 0;
    service.status = service.status.max(ServiceStatus::Draining);
    service.tags = Tags::default();
    service.cancel_hooks(tx);
    automation::remove(tx, &scaling::target_id(cluster, name));
    Ok(save(tx, service))
}

/// StopServiceDeployment.
pub fn stop_deployment(
    tx: &mut Tx<'_>,
    cluster: &str,
    name: &str,
    id: DeploymentId,
    rolls_back: bool,
) -> Result<()> {
    let mut service = active(tx, cluster, name).map_err(|_| Error::ServiceDeploymentNotFound)?;
    let record = tx.service_deployment(service.id, id).ok_or(Error::ServiceDeploymentNotFound)?;
    let conflict = match record.status {
        DeploymentStatus::RollbackInProgress if rolls_back => return Ok(()),
        DeploymentStatus::InProgress if rolls_back && service.rollback_target().is_none() => {
            "There is no earlier deployment to roll back to. Use the stop type ABORT.".to_owned()
        }
        DeploymentStatus::InProgress => {
            service.fail(tx, Cause::User, rolls_back);
            save(tx, service);
            return Ok(());
        }
        status => format!("The service deployment is {status}, and cannot be stopped."),
    };
    Err(Error::DeploymentConflict(conflict))
}

/// Hands each deployment its share of the desired count first.
pub(super) fn save(tx: &mut Tx<'_>, mut service: Service) -> Arc<Service> {
    let whole = service.desired_count;
    for (position, deployment) in service.deployments.iter_mut().enumerate() {
        let count = match &deployment.task_set {
            Some(set) => set.share_of(whole),
            None if position == 0 => whole,
            None => deployment.desired_count.min(whole),
        };
        if count != deployment.desired_count {
            (deployment.desired_count, deployment.updated_at) = (count, tx.now);
            deployment.task_set.iter_mut().for_each(|set| set.set_steady(false, tx.now));
        }
    }
    tx.put(service)
}

fn existing(state: &State, cluster: &str, name: &str) -> Result<Service> {
    state.service(state.active_cluster(cluster)?.id, name).cloned().ok_or(Error::ServiceNotFound)
}

pub(super) fn active(state: &State, cluster: &str, name: &str) -> Result<Service> {
    let service = existing(state, cluster, name)?;
    if service.status == ServiceStatus::Active { Ok(service) } else { Err(Error::ServiceNotActive) }
}

pub(super) fn deployable(state: &State, selector: &Selector) -> Result<DefinitionId> {
    let definition = state.active_definition(selector)?;
    tasks::check_launchable(&definition.document)?;
    Ok(definition.id.clone())
}
