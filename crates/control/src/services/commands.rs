//! CreateService, UpdateService and DeleteService. They say what should be; the scheduler acts.

use std::sync::Arc;

use model::placement::{Constraint, Placement, Strategy};
use model::{DefinitionId, LaunchType, Tags, is_valid_name};
use serde_json::{Map, Value};

use super::{Deployment, DeploymentId, Rollout, Service, ServiceId, ServiceStatus};
use crate::definitions::Selector;
use crate::tasks::{self, Idempotency, PropagateTags, Tagging};
use crate::{Error, Result, State, Tx};

#[derive(Clone, Debug)]
pub struct NewService {
    pub definition: Selector,
    pub launch_type: LaunchType,
    pub tags: Tags,
    pub idempotency: Option<Idempotency>,
    pub created_by: String,
    /// What differs from ECS's defaults.
    pub settings: ServiceUpdate,
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default)]
pub struct ServiceUpdate {
    pub desired_count: Option<u32>,
    pub definition: Option<Selector>,
    pub force_new_deployment: bool,
    pub minimum_healthy_percent: Option<u32>,
    pub maximum_percent: Option<u32>,
    pub dormant_configuration: Map<String, Value>,
    pub health_check_grace_seconds: Option<u32>,
    pub constraints: Option<Vec<Constraint>>,
    pub strategies: Option<Vec<Strategy>>,
    pub propagate_tags: Option<PropagateTags>,
    pub managed_tags: Option<bool>,
}

pub fn create(tx: &mut Tx<'_>, cluster: &str, name: &str, new: NewService) -> Result<Arc<Service>> {
    let cluster = tx.active_cluster(cluster)?.id;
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

    let definition = deployable(tx, &new.definition)?;
    let mut service = Service {
        id: ServiceId(tx.rng.u64(..)),
        cluster,
        name: name.into(),
        status: ServiceStatus::Active,
        desired_count: 0,
        deployments: vec![deployment(tx, &definition)],
        definition,
        minimum_healthy_percent: 100,
        maximum_percent: 200,
        dormant_configuration: Map::new(),
        health_check_grace_seconds: 0,
        placement: Placement::default(),
        launch_type: new.launch_type,
        tagging: Tagging::default(),
        tags: new.tags,
        events: Vec::new(),
        steady: false,
        idempotency: new.idempotency,
        created_at: tx.now,
        created_by: new.created_by,
        inactive_at: None,
    };
    configure(tx, &mut service, new.settings)?;
    if let Some(earlier) = earlier {
        tx.remove::<Service>(&earlier.id);
    }
    Ok(tx.put(service))
}

pub fn update(
    tx: &mut Tx<'_>,
    cluster: &str,
    name: &str,
    update: ServiceUpdate,
) -> Result<Arc<Service>> {
    let mut service = existing(tx, cluster, name)?;
    if service.status != ServiceStatus::Active {
        return Err(Error::ServiceNotActive);
    }
    // Its own definition stays usable after it is deregistered.
    let definition = match &update.definition {
        Some(Selector::Revision(id)) if *id == service.definition => id.clone(),
        Some(selector) => deployable(tx, selector)?,
        None => service.definition.clone(),
    };
    if definition != service.definition || update.force_new_deployment {
        service.deployments.insert(0, deployment(tx, &definition));
        service.definition = definition;
    }
    configure(tx, &mut service, update)?;
    if let Some(primary) = service.deployments.first_mut() {
        primary.failed_tasks = 0;
        primary.updated_at = tx.now;
    }
    Ok(tx.put(service))
}

pub fn delete(tx: &mut Tx<'_>, cluster: &str, name: &str, force: bool) -> Result<Arc<Service>> {
    let mut service = existing(tx, cluster, name)?;
    if service.desired_count > 0 && !force {
        return Err(Error::invalid("The service cannot be stopped while it is scaled above 0."));
    }
    service.desired_count = 0;
    service.status = service.status.max(ServiceStatus::Draining);
    service.tags = Tags::default();
    Ok(tx.put(service))
}

pub(super) fn existing(state: &State, cluster: &str, name: &str) -> Result<Service> {
    state.service(state.active_cluster(cluster)?.id, name).cloned().ok_or(Error::ServiceNotFound)
}

fn deployable(state: &State, selector: &Selector) -> Result<DefinitionId> {
    let definition = state.active_definition(selector)?;
    tasks::check_launchable(&definition.document)?;
    Ok(definition.id.clone())
}

fn deployment(tx: &mut Tx<'_>, definition: &DefinitionId) -> Deployment {
    Deployment {
        // Below 2^63, for clients and databases that read it as a signed number.
        id: DeploymentId(tx.rng.u64(..1 << 63)),
        definition: definition.clone(),
        rollout: Rollout::InProgress,
        failed_tasks: 0,
        last_failure_at: None,
        created_at: tx.now,
        updated_at: tx.now,
    }
}

fn configure(state: &State, service: &mut Service, update: ServiceUpdate) -> Result<()> {
    fn set<T>(setting: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *setting = value;
        }
    }
    set(&mut service.desired_count, update.desired_count);
    set(&mut service.minimum_healthy_percent, update.minimum_healthy_percent);
    set(&mut service.maximum_percent, update.maximum_percent);
    set(&mut service.health_check_grace_seconds, update.health_check_grace_seconds);
    set(&mut service.tagging.propagate, update.propagate_tags);
    set(&mut service.tagging.managed, update.managed_tags);
    set(&mut service.placement.constraints, update.constraints);
    set(&mut service.placement.strategies, update.strategies);
    if let Some(definition) = state.definition(&service.definition) {
        service.placement.constraints_with(&definition.document)?;
    }
    service.dormant_configuration.extend(update.dormant_configuration);
    if service.minimum_healthy_percent > 100 {
        return Err(Error::invalid("minimumHealthyPercent must be at most 100."));
    }
    if service.maximum_percent < 100 {
        return Err(Error::invalid("maximumPercent must be at least 100."));
    }
    Ok(())
}
