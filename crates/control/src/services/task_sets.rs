//! Task sets: deployments that stand side by side, each scaled by an EXTERNAL controller.

use model::capacity::ProviderStrategy;
use model::{LaunchType, Tags, Timestamp, named_enum};

use super::commands::{active, deployable, save};
use super::{Deployment, DeploymentId, Kind, Service, backoff};
use crate::capacity::providers::choose_strategy;
use crate::definitions::Selector;
use crate::network::NetworkingUpdate;
use crate::tasks::Idempotency;
use crate::{Error, Result, State, Tx};

/// They are all in their service's record.
const MOST_TASK_SETS: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct TaskSet {
    pub status: TaskSetStatus,
    /// Of the service's desired count.
    pub percent: f64,
    pub external_id: Option<String>,
    pub tags: Tags,
    pub idempotency: Option<Idempotency>,
    pub is_steady: bool,
    pub stability_at: Timestamp,
}

named_enum! {
    TaskSetStatus {
        Primary = "PRIMARY",
        Active = "ACTIVE",
        Draining = "DRAINING",
    }
}

#[derive(Clone, Debug)]
pub struct NewTaskSet {
    pub definition: Selector,
    pub launch_type: Option<LaunchType>,
    pub strategy: ProviderStrategy,
    pub networking: NetworkingUpdate,
    pub percent: f64,
    pub external_id: Option<String>,
    pub tags: Tags,
    pub idempotency: Option<Idempotency>,
}

impl TaskSet {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is 0 to whole")]
    pub(super) fn share_of(&self, whole: u32) -> u32 {
        // Less a hair, or 1,000 × 1.1% would round up to 12.
        (f64::from(whole) * self.percent / 100.0 - 1e-9).ceil() as u32
    }

    pub(super) fn set_steady(&mut self, is_steady: bool, now: Timestamp) {
        if self.is_steady != is_steady {
            (self.is_steady, self.stability_at) = (is_steady, now);
        }
    }
}

pub fn create(tx: &mut Tx<'_>, cluster: &str, name: &str, new: NewTaskSet) -> Result<DeploymentId> {
    let NewTaskSet {
        definition,
        launch_type,
        strategy,
        networking,
        percent,
        external_id,
        tags,
        idempotency,
    } = new;
    let mut service = external(tx, cluster, name)?;
    for earlier in &service.deployments {
        let used = earlier.task_set.as_ref().and_then(|set| set.idempotency.as_ref());
        match used.zip(idempotency.as_ref()) {
            Some((used, given)) if used == given => return Ok(earlier.id),
            Some((used, given)) if used.token == given.token => {
                return Err(Error::invalid("Creation of task set was not idempotent."));
            }
            _ => {}
        }
    }
    if service.deployments.len() >= MOST_TASK_SETS {
        return Err(Error::invalid(format!(
            "A service can have {MOST_TASK_SETS} task sets at most."
        )));
    }
    let (status, is_steady, stability_at) = (TaskSetStatus::Active, false, tx.now);
    let percent = checked(percent)?;
    let set = TaskSet { status, percent, external_id, tags, idempotency, is_steady, stability_at };
    let definition = deployable(tx, &definition)?;
    let mut deployment = Deployment::new(tx, definition, &service);
    if launch_type.is_some() || !strategy.is_empty() {
        deployment.strategy =
            choose_strategy(tx, tx.active_cluster(cluster)?, launch_type, strategy)?;
        deployment.launch_type = launch_type.unwrap_or(LaunchType::Ec2);
    }
    deployment.networking = super::commands::networking(
        tx,
        &networking,
        &service.networking,
        &Some(deployment.definition.clone()),
    );
    deployment.check_network(tx, &service)?;
    let id = deployment.id;
    service.deployments.insert(0, Deployment { task_set: Some(set), ..deployment });
    service.check(tx)?;
    save(tx, service);
    Ok(id)
}

pub fn scale(
    tx: &mut Tx<'_>,
    cluster: &str,
    name: &str,
    id: DeploymentId,
    percent: f64,
) -> Result<()> {
    let mut service = external(tx, cluster, name)?;
    service.task_set_mut(id)?.percent = checked(percent)?;
    backoff::reset(tx, service.id);
    touch(tx, service, id);
    Ok(())
}

/// The service takes on the set's settings.
pub fn promote(tx: &mut Tx<'_>, cluster: &str, name: &str, id: DeploymentId) -> Result<()> {
    let mut service = external(tx, cluster, name)?;
    for set in service.deployments.iter_mut().filter_map(|each| each.task_set.as_mut()) {
        set.status = set.status.max(TaskSetStatus::Active);
    }
    service.task_set_mut(id)?.status = TaskSetStatus::Primary;
    if let Some(Deployment { definition, launch_type, strategy, networking, .. }) =
        service.deployment(id).cloned()
    {
        (service.definition, service.launch_type, service.strategy) =
            (Some(definition), launch_type, strategy);
        service.networking = networking;
    }
    touch(tx, service, id);
    Ok(())
}

/// It is DRAINING until its tasks have stopped.
pub fn delete(
    tx: &mut Tx<'_>,
    cluster: &str,
    name: &str,
    id: DeploymentId,
    force: bool,
) -> Result<()> {
    let mut service = external(tx, cluster, name)?;
    let is_scaled_up = service.deployment(id).ok_or(Error::TaskSetNotFound)?.desired_count > 0;
    if is_scaled_up && !force {
        return Err(Error::invalid("The task set is scaled above 0. Scale it to 0, or use force."));
    }
    if let Ok(set) = service.task_set_mut(id) {
        (set.status, set.percent, set.tags) = (TaskSetStatus::Draining, 0.0, Tags::default());
        touch(tx, service, id);
    }
    Ok(())
}

fn touch(tx: &mut Tx<'_>, mut service: Service, id: DeploymentId) {
    service.deployment_mut(id).into_iter().for_each(|set| set.updated_at = tx.now);
    save(tx, service);
}

fn checked(percent: f64) -> Result<f64> {
    let is_valid = (0.0..=100.0).contains(&percent);
    is_valid
        .then_some(percent)
        .ok_or_else(|| Error::invalid("scale.value must be between 0 and 100."))
}

fn external(state: &State, cluster: &str, name: &str) -> Result<Service> {
    let service = Some(active(state, cluster, name)?).filter(|each| each.kind == Kind::External);
    service.ok_or_else(|| {
        Error::invalid("Only a service with the EXTERNAL deployment controller has task sets.")
    })
}

impl Service {
    /// One that has not been deleted.
    pub(crate) fn task_set_mut(&mut self, id: DeploymentId) -> Result<&mut TaskSet> {
        let set = self.deployment_mut(id).and_then(|each| each.task_set.as_mut());
        set.filter(|set| set.status != TaskSetStatus::Draining).ok_or(Error::TaskSetNotFound)
    }
}
