use aws::ecs;
use aws::ecs::ServiceDeploymentRollbackMonitorsStatus as Monitor;
use control::State;
use control::services::{DeploymentId, HookRun, Progress, Service, ServiceDeployment};
use model::release::{Hook, WHOLE};

use super::provider::{launch_type, shares};
use super::service::configuration;
use super::{number, text, time};
use crate::api::ecs::names::{Names, SERVICE_DEPLOYMENT, SERVICE_REVISION};
use crate::api::ecs::networking::{
    show_balancers, show_connect, show_registries, show_version, show_vpc,
};
use crate::api::ecs::parameters::convert;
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
    let progress = record.progress.as_deref();
    let is_under_way = record.finished_at.is_none() && record.rollback.is_none();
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
        lifecycle_stage: convert(&progress.filter(|_| is_under_way).map(|it| it.stage))?,
        lifecycle_hook_details: progress.map(hooks).transpose()?,
        alarms: progress.map(|it| alarms(it, is_under_way)),
    })
}

fn hooks(progress: &Progress) -> Result<Vec<ecs::DeploymentLifecycleHookDetail>> {
    let all = progress
        .hooks
        .iter()
        .filter_map(|run| Some((run, progress.release.lifecycle_hooks.get(run.position)?)));
    let show = |(run, hook): (&HookRun, &Hook)| {
        Ok(ecs::DeploymentLifecycleHookDetail {
            hook_id: text(&run.id),
            status: convert(&run.status)?,
            target_type: convert(&hook.target_type)?,
            target_arn: hook.hook_target_arn.clone(),
            expires_at: time(run.expires_at),
            timeout_action: convert(&hook.timeout_configuration.action)?,
        })
    };
    all.map(show).collect()
}

fn alarms(progress: &Progress, is_under_way: bool) -> ecs::ServiceDeploymentAlarms {
    let watched = progress.release.watched_alarms();
    let status = match is_under_way {
        _ if watched.is_empty() => Monitor::Disabled,
        _ if !progress.triggered_alarms.is_empty() => Monitor::Triggered,
        true => Monitor::Monitoring,
        false => Monitor::MonitoringComplete,
    };
    ecs::ServiceDeploymentAlarms {
        status: Some(status),
        alarm_names: Some(watched.to_vec()),
        triggered_alarm_names: Some(progress.triggered_alarms.clone()),
    }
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
    let is_primary = service.deployments.first().is_some_and(|it| it.id == id);
    let is_blue = service.blue().is_some_and(|it| it.id == id);
    let is_staged = service.progress().is_some_and(|it| it.release.is_staged());
    let percent = |share: u32| {
        let own = if is_primary { share } else { u32::from(is_blue) * (WHOLE - share) };
        is_staged.then(|| f64::from(own) / 10.0)
    };
    ecs::ServiceRevisionSummary {
        arn: revision_arn(names, service, id),
        requested_task_count: number(service.deployment(id).map_or(0, |each| each.desired_count)),
        running_task_count: number(counts.running),
        pending_task_count: number(counts.pending),
        requested_production_traffic_weight: percent(service.shares().0),
        requested_test_traffic_weight: percent(service.shares().1),
    }
}

/// OpenTofu finds its deployment by the digits that the two have in common.
fn revision_arn(names: &Names<'_>, service: &Service, id: DeploymentId) -> Option<String> {
    Some(names.part_arn(SERVICE_REVISION, &service.name, id.digits()))
}
