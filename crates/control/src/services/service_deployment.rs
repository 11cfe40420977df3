//! The lasting record of each deployment, which is also the record of its service revision.

use std::cmp::Reverse;
use std::sync::Arc;

use model::capacity::ProviderStrategy;
use model::network::Networking;
use model::{DefinitionId, LaunchType, Timestamp, named_enum};

use super::{Configuration, DeploymentId, Digests, Progress, Service, ServiceId};
use crate::{State, Tx};

/// For each service.
const MOST_KEPT: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceDeployment {
    pub service: ServiceId,
    pub id: DeploymentId,
    /// Counts the service's deployments, two of which may begin in one millisecond.
    pub number: u64,
    pub definition: DefinitionId,
    pub launch_type: LaunchType,
    pub strategy: ProviderStrategy,
    pub networking: Arc<Networking>,
    pub digests: Digests,
    /// The deployments that it set out to replace.
    pub sources: Vec<DeploymentId>,
    pub configuration: Configuration,
    pub desired_count: u32,
    pub failed_tasks: u32,
    /// Of the circuit breaker.
    pub has_tripped: bool,
    pub progress: Option<Box<Progress>>,
    pub status: DeploymentStatus,
    pub reason: Option<String>,
    pub rollback: Option<Rollback>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

named_enum! {
    /// ECS has three more, for requests that we carry out as we take them.
    DeploymentStatus {
        InProgress = "IN_PROGRESS",
        Successful = "SUCCESSFUL",
        Stopped = "STOPPED",
        RollbackInProgress = "ROLLBACK_IN_PROGRESS",
        RollbackSuccessful = "ROLLBACK_SUCCESSFUL",
        RollbackFailed = "ROLLBACK_FAILED",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    pub to: DeploymentId,
    pub reason: String,
    pub started_at: Timestamp,
}

/// For the PRIMARY deployment, which has just been made.
pub(super) fn begin(tx: &mut Tx<'_>, service: &mut Service) {
    finish(tx, service, |record| {
        record.status = DeploymentStatus::Stopped;
        record.reason = Some("Service deployment stopped: a newer one replaced it.".to_owned());
    });
    let Some((primary, older)) = service.deployments.split_first() else { return };
    let earlier = tx.service_deployments(service.id);
    let number = earlier.first().map_or(1, |latest| latest.number + 1);
    let expired = earlier.iter().skip(MOST_KEPT - 1).map(|record| record.id);
    for id in expired.filter(|id| service.deployment(*id).is_none()).collect::<Vec<_>>() {
        tx.remove::<ServiceDeployment>(&(service.id, id));
    }
    service.ongoing = Some(primary.id);
    tx.put(ServiceDeployment {
        service: service.id,
        id: primary.id,
        number,
        definition: primary.definition.clone(),
        launch_type: primary.launch_type,
        strategy: primary.strategy.clone(),
        networking: primary.networking.clone(),
        digests: Digests::new(),
        sources: older.iter().map(|each| each.id).collect(),
        configuration: service.configuration.clone(),
        desired_count: service.desired_count,
        failed_tasks: 0,
        has_tripped: false,
        progress: primary.progress.clone(),
        status: DeploymentStatus::InProgress,
        reason: None,
        rollback: None,
        created_at: tx.now,
        updated_at: tx.now,
        finished_at: None,
    });
}

/// Copies what the service has learnt into its records.
pub(super) fn follow(tx: &mut Tx<'_>, service: &Service) {
    for deployment in &service.deployments {
        let Some(record) = tx.service_deployment(service.id, deployment.id) else { continue };
        let mut record =
            ServiceDeployment { digests: deployment.digests.clone(), ..record.clone() };
        if record.status == DeploymentStatus::InProgress {
            record.configuration.clone_from(&service.configuration);
            record.desired_count = service.desired_count;
            record.failed_tasks = deployment.failed_tasks;
            record.progress.clone_from(&deployment.progress);
        }
        tx.put(record);
    }
}

/// Changes the ongoing one, if there is one.
pub(super) fn edit(
    tx: &mut Tx<'_>,
    service: &Service,
    change: impl FnOnce(&mut ServiceDeployment),
) {
    if let Some(record) = service.ongoing.and_then(|id| tx.service_deployment(service.id, id)) {
        let mut record = ServiceDeployment { updated_at: tx.now, ..record.clone() };
        change(&mut record);
        tx.put(record);
    }
}

pub(super) fn finish(
    tx: &mut Tx<'_>,
    service: &mut Service,
    change: impl FnOnce(&mut ServiceDeployment),
) {
    follow(tx, service);
    edit(tx, service, |record| {
        record.finished_at = Some(record.updated_at);
        change(record);
    });
    service.ongoing = None;
}

pub(super) fn forget_all(tx: &mut Tx<'_>, service: ServiceId) {
    let ids: Vec<_> = tx.service_deployments(service).iter().map(|record| record.id).collect();
    ids.into_iter().for_each(|id| tx.remove::<ServiceDeployment>(&(service, id)));
}

impl State {
    pub fn service_deployment(
        &self,
        service: ServiceId,
        id: DeploymentId,
    ) -> Option<&ServiceDeployment> {
        self.service_deployments.get(&(service, id)).map(AsRef::as_ref)
    }

    /// Newest first.
    pub fn service_deployments(&self, service: ServiceId) -> Vec<&ServiceDeployment> {
        let range = (service, DeploymentId(0))..=(service, DeploymentId(u64::MAX));
        let mut records: Vec<_> =
            self.service_deployments.range(range).map(|(_, r)| &**r).collect();
        records.sort_by_key(|record| Reverse(record.number));
        records
    }
}
