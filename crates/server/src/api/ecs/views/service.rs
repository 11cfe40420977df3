use aws::ecs;
use control::services::{Deployment, Rollout, Service};
use control::{Counts, State};
use model::DesiredStatus;

use super::{number, tags, text, time};
use crate::api::ecs::names::Names;
use crate::api::ecs::parameters::convert;
use crate::api::ecs::placement::{show_constraint, show_strategy};
use crate::api::errors::Result;

pub fn service(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    with_tags: bool,
) -> Result<ecs::Service> {
    let counts: Counts = state.live_tasks_of(service.id).collect();
    let deployments =
        service.deployments.iter().map(|each| deployment(names, state, service, each));
    let events = service.events.iter().map(|event| ecs::ServiceEvent {
        id: Some(model::uuid(event.id)),
        created_at: time(event.at),
        message: text(&event.message),
    });
    Ok(ecs::Service {
        service_arn: Some(names.account.service_arn(&names.cluster, &service.name)),
        service_name: text(&service.name),
        cluster_arn: Some(names.cluster_arn()),
        status: text(service.status),
        task_definition: Some(names.account.definition_arn(&service.definition)),
        desired_count: number(service.desired_count),
        running_count: number(counts.running),
        pending_count: number(counts.pending),
        launch_type: ecs::LaunchType::parse(service.launch_type.as_str()),
        scheduling_strategy: Some(ecs::SchedulingStrategy::Replica),
        deployment_controller: Some(ecs::DeploymentController {
            r#type: ecs::DeploymentControllerType::Ecs,
        }),
        deployment_configuration: Some(configuration(service)?),
        deployments: Some(deployments.collect()),
        events: Some(events.collect()),
        health_check_grace_period_seconds: number(service.health_check_grace_seconds),
        availability_zone_rebalancing: Some(ecs::AvailabilityZoneRebalancing::Disabled),
        enable_ecs_managed_tags: Some(service.tagging.managed),
        propagate_tags: ecs::PropagateTags::parse(service.tagging.propagate.as_str()),
        enable_execute_command: Some(false),
        load_balancers: Some(Vec::new()),
        service_registries: Some(Vec::new()),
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

fn configuration(service: &Service) -> Result<ecs::DeploymentConfiguration> {
    let mut configuration: ecs::DeploymentConfiguration = convert(&service.dormant_configuration)?;
    configuration.minimum_healthy_percent = number(service.minimum_healthy_percent);
    configuration.maximum_percent = number(service.maximum_percent);
    configuration.deployment_circuit_breaker.get_or_insert(ecs::DeploymentCircuitBreaker {
        enable: false,
        rollback: false,
        reset_on_healthy_task: None,
        threshold_configuration: None,
    });
    Ok(configuration)
}

fn deployment(
    names: &Names<'_>,
    state: &State,
    service: &Service,
    deployment: &Deployment,
) -> ecs::Deployment {
    let tasks = || {
        let tasks = state.live_tasks_of(service.id);
        tasks.filter(|task| task.owner.is_some_and(|owner| owner.deployment == deployment.id))
    };
    let counts: Counts = tasks().collect();
    let is_primary = service.deployments.first().is_some_and(|first| first.id == deployment.id);
    let progress = match deployment.rollout {
        Rollout::InProgress => "in progress",
        Rollout::Completed => "completed",
    };
    ecs::Deployment {
        id: text(deployment.id),
        status: text(if is_primary { "PRIMARY" } else { "ACTIVE" }),
        task_definition: Some(names.account.definition_arn(&deployment.definition)),
        desired_count: match is_primary {
            true => number(service.desired_count),
            false => {
                number(tasks().filter(|task| task.desired() == DesiredStatus::Running).count())
            }
        },
        running_count: number(counts.running),
        pending_count: number(counts.pending),
        failed_tasks: number(deployment.failed_tasks),
        launch_type: ecs::LaunchType::parse(service.launch_type.as_str()),
        rollout_state: ecs::DeploymentRolloutState::parse(deployment.rollout.as_str()),
        rollout_state_reason: Some(format!("ECS deployment {} {progress}.", deployment.id)),
        created_at: time(deployment.created_at),
        updated_at: time(deployment.updated_at),
        ..Default::default()
    }
}
