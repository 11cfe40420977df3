use aws::ecs;
use aws::ecs::ServiceDeploymentRollbackMonitorsStatus as Monitor;
use control::State;
use control::services::{DeploymentId, Service, ServiceDeployment};

use super::provider::{launch_type, shares};
use super::service::configuration;
use super::{number, text, time};
use crate::api::ecs::names::{Names, SERVICE_DEPLOYMENT, SERVICE_REVISION};
use crate::api::ecs::networking::{
    show_balancers, show_connect, show_registries, show_version, show_vpc,
};
use crate::api::errors::Result;

pub fn service_deployment_brief(
    names: &Names<'_>,
    service: &Service,
    record: &ServiceDeployment,
) -> ecs::ServiceDeploymentBrief {
    ecs::ServiceDeploymentBrief {
        service_deployment_arn: Some(names.part_arn(
            SERVICE_DEPLOYMENT,
            &service.name,
            record.id.digits(),
        )),
        service_arn: Some(names.service_arn(&service.name)),
        cluster_arn: Some(names.cluster_arn()),
        target_service_revision_arn: revision_arn(names, service, record.id),
        status: ecs::ServiceDeploymentStatus::parse(record.status.as_str()),
        status_reason: record.reason.clone(),
        created_at: time(record.created_at),
        started_at: time(record.created_at),
        finished_at: time(record.finished_at),
    }
}

pub fn service_deployment(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    record: &ServiceDeployment,
) -> Result<ecs::ServiceDeployment> {
    let brief = service_deployment_brief(names, service, record);
    let breaker = record.configuration.breaker;
    let monitor = match record.finished_at {
        _ if record.has_tripped => Monitor::Triggered,
        _ if !breaker.enable => Monitor::Disabled,
        Some(_) => Monitor::MonitoringComplete,
        None => Monitor::Monitoring,
    };
    let summary = |id| revision_summary(names, state, service, id);
    let stopped_at = record.rollback.as_ref().map(|rollback| rollback.started_at);
    let is_stopped = brief.status == Some(ecs::ServiceDeploymentStatus::Stopped);
    Ok(ecs::ServiceDeployment {
        service_deployment_arn: brief.service_deployment_arn,
        service_arn: brief.service_arn,
        cluster_arn: brief.cluster_arn,
        status: brief.status,
        status_reason: brief.status_reason,
        created_at: brief.created_at,
        started_at: brief.started_at,
        finished_at: brief.finished_at,
        stopped_at: time(stopped_at.or(record.finished_at.filter(|_| is_stopped))),
        updated_at: time(record.updated_at),
        source_service_revisions: Some(record.sources.iter().copied().map(summary).collect()),
        target_service_revision: Some(summary(record.id)),
        deployment_configuration: Some(configuration(&record.configuration)?),
        deployment_circuit_breaker: Some(ecs::ServiceDeploymentCircuitBreaker {
            status: Some(monitor),
            failure_count: number(record.failed_tasks),
            threshold: number(breaker.threshold(record.desired_count)),
        }),
        rollback: record.rollback.as_ref().map(|rollback| ecs::Rollback {
            reason: text(&rollback.reason),
            started_at: time(rollback.started_at),
            service_revision_arn: revision_arn(names, service, rollback.to),
        }),
        ..Default::default()
    })
}

pub fn service_revision(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    record: &ServiceDeployment,
) -> Result<ecs::ServiceRevision> {
    let definition = state.definition(&record.definition);
    let containers = definition.iter().flat_map(|each| &each.document.container_definitions);
    let images = containers.map(|container| ecs::ContainerImage {
        container_name: text(&container.name),
        image: text(&container.image),
        image_digest: record.digests.get(container.name.as_str()).cloned(),
    });
    Ok(ecs::ServiceRevision {
        service_revision_arn: revision_arn(names, service, record.id),
        service_arn: Some(names.service_arn(&service.name)),
        cluster_arn: Some(names.cluster_arn()),
        task_definition: Some(names.account.definition_arn(&record.definition)),
        launch_type: launch_type(record.launch_type, &record.strategy),
        capacity_provider_strategy: shares(&record.strategy),
        container_images: Some(images.collect()),
        load_balancers: show_balancers(names.account, &record.networking),
        service_registries: show_registries(names.account, &record.networking),
        network_configuration: show_vpc(&record.networking),
        platform_version: show_version(
            record.strategy.launch_type(record.launch_type),
            &record.networking,
        ),
        service_connect_configuration: show_connect(&record.networking),
        guard_duty_enabled: Some(false),
        created_at: time(record.created_at),
        ..Default::default()
    })
}

/// As things are now, even of a deployment that has finished.
pub(super) fn revision_summary(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    id: DeploymentId,
) -> ecs::ServiceRevisionSummary {
    let counts = state.service_counts(service.id, Some(id));
    ecs::ServiceRevisionSummary {
        arn: revision_arn(names, service, id),
        requested_task_count: number(service.deployment(id).map_or(0, |each| each.desired_count)),
        running_task_count: number(counts.running),
        pending_task_count: number(counts.pending),
        ..Default::default()
    }
}

/// OpenTofu finds its deployment by the digits that the two have in common.
fn revision_arn(names: &Names<'_>, service: &Service, id: DeploymentId) -> Option<String> {
    Some(names.part_arn(SERVICE_REVISION, &service.name, id.digits()))
}
