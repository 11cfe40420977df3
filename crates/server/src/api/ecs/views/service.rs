use aws::ecs;
use control::State;
use control::services::{Configuration, Deployment, Kind, Rollout, Service};

use super::provider::{launch_type, shares};
use super::service_deployment::revision_summary;
use super::{number, tags, text, time};
use crate::api::ecs::names::{Names, SERVICE_DEPLOYMENT, TASK_SET};
use crate::api::ecs::networking::{
    show_balancers, show_connect, show_registries, show_version, show_vpc,
};
use crate::api::ecs::parameters::convert;
use crate::api::ecs::placement::{show_constraint, show_strategy};
use crate::api::errors::Result;

pub fn service(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    with_tags: bool,
) -> Result<ecs::Service> {
    let (counts, is_external) =
        (state.service_counts(service.id, None), service.kind == Kind::External);
    let deployments = service.deployments.iter().filter(|_| !is_external);
    let revisions = deployments.clone().map(|each| {
        let summary = revision_summary(names, state, service, each.id);
        ecs::ServiceCurrentRevisionSummary {
            arn: summary.arn,
            requested_task_count: summary.requested_task_count,
            running_task_count: summary.running_task_count,
            pending_task_count: summary.pending_task_count,
        }
    });
    let deployments = deployments.map(|each| deployment(names, state, service, each));
    let task_sets =
        service.deployments.iter().filter_map(|set| task_set(names, state, service, set, false));
    let latest = state.service_deployments(service.id).first().map(|record| record.id.digits());
    let events = service.events.iter().map(|event| ecs::ServiceEvent {
        id: Some(model::uuid(event.id)),
        created_at: time(event.at),
        message: text(&event.message),
    });
    Ok(ecs::Service {
        service_arn: Some(names.service_arn(&service.name)),
        service_name: text(&service.name),
        cluster_arn: Some(names.cluster_arn()),
        status: text(service.status),
        task_definition: service.definition.as_ref().map(|id| names.account.definition_arn(id)),
        desired_count: number(service.desired_count),
        running_count: number(counts.running),
        pending_count: number(counts.pending),
        launch_type: launch_type(service.launch_type, &service.strategy),
        capacity_provider_strategy: shares(&service.strategy),
        scheduling_strategy: Some(strategy(service)),
        deployment_controller: Some(ecs::DeploymentController {
            r#type: match is_external {
                true => ecs::DeploymentControllerType::External,
                false => ecs::DeploymentControllerType::Ecs,
            },
        }),
        deployment_configuration: Some(configuration(&service.configuration)?),
        deployments: Some(deployments.collect()),
        task_sets: is_external.then(|| task_sets.collect()),
        current_service_deployment: latest
            .map(|id| names.part_arn(SERVICE_DEPLOYMENT, &service.name, id)),
        current_service_revisions: (!is_external).then(|| revisions.collect()),
        events: Some(events.collect()),
        health_check_grace_period_seconds: number(service.health_check_grace_seconds),
        availability_zone_rebalancing: Some(match service.rebalances() {
            true => ecs::AvailabilityZoneRebalancing::Enabled,
            false => ecs::AvailabilityZoneRebalancing::Disabled,
        }),
        enable_ecs_managed_tags: Some(service.tagging.managed),
        propagate_tags: ecs::PropagateTags::parse(service.tagging.propagate.as_str()),
        enable_execute_command: Some(service.allows_exec),
        load_balancers: show_balancers(names.account, &service.networking),
        service_registries: show_registries(names.account, &service.networking),
        network_configuration: show_vpc(&service.networking),
        platform_version: show_version(
            service.strategy.launch_type(service.launch_type),
            &service.networking,
        ),
        placement_constraints: Some(
            service.placement.constraints.iter().map(show_constraint).collect(),
        ),
        placement_strategy: Some(service.placement.strategies.iter().map(show_strategy).collect()),
        tags: tags(&service.tags, with_tags),
        created_at: time(service.created_at),
        created_by: text(&service.created_by),
        ..Default::default()
    })
}

pub fn strategy(service: &Service) -> ecs::SchedulingStrategy {
    match service.kind {
        Kind::Daemon => ecs::SchedulingStrategy::Daemon,
        Kind::Replica | Kind::External => ecs::SchedulingStrategy::Replica,
    }
}

pub(super) fn configuration(own: &Configuration) -> Result<ecs::DeploymentConfiguration> {
    let threshold = own.breaker.threshold.map(|threshold| -> Result<_> {
        let value = number(threshold.value).unwrap_or_default();
        Ok(ecs::ThresholdConfiguration { r#type: convert(&threshold.kind)?, value })
    });
    Ok(ecs::DeploymentConfiguration {
        minimum_healthy_percent: number(own.minimum_healthy_percent),
        maximum_percent: number(own.maximum_percent),
        deployment_circuit_breaker: Some(ecs::DeploymentCircuitBreaker {
            enable: own.breaker.enable,
            rollback: own.breaker.rollback,
            reset_on_healthy_task: own.breaker.reset_on_healthy_task,
            threshold_configuration: threshold.transpose()?,
        }),
        ..convert(&own.document)?
    })
}

fn deployment(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    deployment: &Deployment,
) -> ecs::Deployment {
    let counts = state.service_counts(service.id, Some(deployment.id));
    let is_primary = service.deployments.first().is_some_and(|first| first.id == deployment.id);
    ecs::Deployment {
        id: text(deployment.id),
        status: text(if is_primary { "PRIMARY" } else { "ACTIVE" }),
        task_definition: Some(names.account.definition_arn(&deployment.definition)),
        desired_count: number(deployment.desired_count),
        running_count: number(counts.running),
        pending_count: number(counts.pending),
        network_configuration: show_vpc(&deployment.networking),
        service_connect_configuration: show_connect(&deployment.networking),
        failed_tasks: number(deployment.failed_tasks),
        launch_type: launch_type(deployment.launch_type, &deployment.strategy),
        capacity_provider_strategy: shares(&deployment.strategy),
        rollout_state: ecs::DeploymentRolloutState::parse(deployment.rollout.as_str()),
        rollout_state_reason: Some(rollout_reason(deployment)),
        created_at: time(deployment.created_at),
        updated_at: time(deployment.updated_at),
        ..Default::default()
    }
}

pub fn rollout_reason(deployment: &Deployment) -> String {
    let progress = match deployment.rollout {
        Rollout::InProgress => "in progress",
        Rollout::Completed => "completed",
        Rollout::Failed => "failed",
    };
    let usual = || format!("ECS deployment {} {progress}.", deployment.id);
    deployment.rollout_reason.clone().unwrap_or_else(usual)
}

/// `None` for a deployment that is not one.
pub fn task_set(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    deployment: &Deployment,
    with_tags: bool,
) -> Option<ecs::TaskSet> {
    let set = deployment.task_set.as_ref()?;
    let counts = state.service_counts(service.id, Some(deployment.id));
    Some(ecs::TaskSet {
        id: text(deployment.id),
        task_set_arn: Some(names.part_arn(TASK_SET, &service.name, deployment.id)),
        service_arn: Some(names.service_arn(&service.name)),
        cluster_arn: Some(names.cluster_arn()),
        external_id: set.external_id.clone(),
        status: text(set.status),
        task_definition: Some(names.account.definition_arn(&deployment.definition)),
        scale: Some(ecs::Scale { unit: Some(ecs::ScaleUnit::Percent), value: Some(set.percent) }),
        computed_desired_count: number(deployment.desired_count),
        running_count: number(counts.running),
        pending_count: number(counts.pending),
        launch_type: launch_type(deployment.launch_type, &deployment.strategy),
        capacity_provider_strategy: shares(&deployment.strategy),
        load_balancers: show_balancers(names.account, &deployment.networking),
        service_registries: show_registries(names.account, &deployment.networking),
        network_configuration: show_vpc(&deployment.networking),
        platform_version: show_version(
            deployment.strategy.launch_type(deployment.launch_type),
            &deployment.networking,
        ),
        stability_status: Some(match set.is_steady {
            true => ecs::StabilityStatus::SteadyState,
            false => ecs::StabilityStatus::Stabilizing,
        }),
        stability_status_at: time(set.stability_at),
        tags: tags(&set.tags, with_tags),
        created_at: time(deployment.created_at),
        updated_at: time(deployment.updated_at),
        ..Default::default()
    })
}
