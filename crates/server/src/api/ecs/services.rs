use crate::api::access::Needs;
use aws::ecs;
use control::network::NetworkingUpdate;
use control::services::{self, Breaker, Kind, NewService, ServiceStatus, ServiceUpdate, Threshold};
use control::tasks::Launch;
use model::LaunchType;
use model::placement::Placement;

use super::names::{Names, SERVICE, member_resources};
use super::parameters::{self, check_batch, convert, count, includes};
use super::views::{self, Batch};
use super::{launching, networking, placement, releases};
use crate::api::errors::{Result, invalid, refuse_any, unsupported};
use crate::api::handler::{Call, Handler, Route, any_resource};
use crate::api::paging::PageSize;

/// CreateService and UpdateService have these parameters in common, but not a type.
macro_rules! settings {
    ($call:ident, $names:expr, $input:ident) => {{
        let connect =
            $input.service_connect_configuration.map(|it| networking::connect(&$call, $names, it));
        let vpc = ($input.network_configuration, $input.platform_version);
        let networking =
            networking::of_service(&$call, vpc, $input.load_balancers, $input.service_registries)?;
        let definition = $input.task_definition.map(|text| launching::selector(&$call, &text));
        let rebalancing = $input.availability_zone_rebalancing;
        let grace = $input.health_check_grace_period_seconds;
        ServiceUpdate {
            definition: definition.transpose()?,
            is_external: $input.deployment_controller.map(is_external).transpose()?,
            rebalancing: rebalancing
                .map(|asked| asked == ecs::AvailabilityZoneRebalancing::Enabled),
            desired_count: count("desiredCount", $input.desired_count)?,
            health_check_grace_seconds: count("healthCheckGracePeriodSeconds", grace)?,
            propagate_tags: parameters::propagate_tags($input.propagate_tags),
            constraints: placement::constraints($input.placement_constraints)?,
            strategies: placement::strategies($input.placement_strategy)?,
            providers: parameters::strategy($call.account(), $input.capacity_provider_strategy)?,
            managed_tags: $input.enable_ecs_managed_tags,
            allows_exec: $input.enable_execute_command,
            networking: NetworkingUpdate { connect: connect.transpose()?, ..networking },
            ..deployment_settings(&$call, $input.deployment_configuration.unwrap_or_default())?
        }
    }};
}

fn is_external(controller: ecs::DeploymentController) -> Result<bool> {
    match controller.r#type {
        ecs::DeploymentControllerType::Ecs => Ok(false),
        ecs::DeploymentControllerType::External => Ok(true),
        other => Err(unsupported(format_args!("deploymentController {}", other.as_str()))),
    }
}

fn breaker(asked: &ecs::DeploymentCircuitBreaker) -> Result<Breaker> {
    let threshold = asked.threshold_configuration.as_ref().map(|threshold| -> Result<_> {
        let value = count("thresholdConfiguration.value", Some(threshold.value))?;
        Ok(Threshold { kind: convert(&threshold.r#type)?, value: value.unwrap_or_default() })
    });
    Ok(Breaker {
        enable: asked.enable,
        rollback: asked.rollback,
        reset_on_healthy_task: asked.reset_on_healthy_task,
        threshold: threshold.transpose()?,
    })
}

fn deployment_settings(
    call: &Call,
    configuration: ecs::DeploymentConfiguration,
) -> Result<ServiceUpdate> {
    // All are named, so that one which a newer model adds is not ignored.
    let ecs::DeploymentConfiguration {
        alarms: _,
        bake_time_in_minutes: _,
        canary_configuration: _,
        deployment_circuit_breaker,
        early_success_criteria,
        lifecycle_hooks,
        linear_configuration: _,
        maximum_percent,
        minimum_healthy_percent,
        strategy: _,
    } = &configuration;
    refuse_any([(
        "deploymentConfiguration.earlySuccessCriteria",
        early_success_criteria.is_some(),
    )])?;
    releases::check_hooks(call, lifecycle_hooks)?;
    Ok(ServiceUpdate {
        minimum_healthy_percent: count("minimumHealthyPercent", *minimum_healthy_percent)?,
        maximum_percent: count("maximumPercent", *maximum_percent)?,
        breaker: deployment_circuit_breaker.as_ref().map(breaker).transpose()?,
        other_configuration: convert(&ecs::DeploymentConfiguration {
            deployment_circuit_breaker: None,
            maximum_percent: None,
            minimum_healthy_percent: None,
            ..configuration.clone()
        })?,
        ..Default::default()
    })
}

fn new_service(
    call: &Call,
    names: &Names<'_>,
    mut input: ecs::CreateServiceRequest,
) -> Result<NewService> {
    let token = parameters::client_token(input.client_token.take(), 36)?;
    let idempotency = parameters::idempotency(token, &input);
    let is_daemon = input.scheduling_strategy == Some(ecs::SchedulingStrategy::Daemon);
    let settings = settings!(call, names, input);
    let kind = match (is_daemon, settings.is_external == Some(true)) {
        (false, false) => Kind::Replica,
        (true, false) => Kind::Daemon,
        (false, true) => Kind::External,
        (true, true) => {
            return Err(invalid("A DAEMON service needs the ECS deploymentController."));
        }
    };
    Ok(NewService {
        kind,
        launch_type: parameters::launch_type(input.launch_type)?,
        tags: parameters::tags(input.tags)?,
        created_by: call.caller_arn(),
        idempotency,
        settings,
    })
}

/// Checks the JSON of a CreateService request, and gives what its tasks would be launched with.
pub fn rehearse(call: &Call, names: &Names<'_>, json: &str) -> Result<Launch> {
    let mut input = serde_json::from_str(json)
        .map_err(|error| invalid(format!("serviceDocument: {error}.")))?;
    Route::to::<ecs::CreateService>().check(&mut input)?;
    let NewService { kind, launch_type, settings, .. } =
        new_service(call, names, convert(&input)?)?;
    let strategy = settings.providers.unwrap_or_default();
    let for_every_host = (kind == Kind::Daemon && strategy.is_empty()).then_some(LaunchType::Ec2);
    let placement = Placement {
        constraints: settings.constraints.unwrap_or_default(),
        strategies: settings.strategies.unwrap_or_default(),
    };
    Ok(Launch {
        launch_type: launch_type.or(for_every_host),
        strategy,
        placement,
        networking: settings.networking.over(&Default::default(), true),
        ..Launch::default()
    })
}

impl Handler for ecs::CreateService {
    const TAKES: &str = "availabilityZoneRebalancing capacityProviderStrategy clientToken cluster \
        deploymentConfiguration deploymentController desiredCount enableECSManagedTags \
        enableExecuteCommand healthCheckGracePeriodSeconds launchType placementConstraints \
        loadBalancers networkConfiguration platformVersion serviceConnectConfiguration \
        serviceRegistries role placementStrategy propagateTags schedulingStrategy serviceName tags taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service_name])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        releases::add_needs(
            needs,
            call,
            (&names, &input.service_name),
            &input.deployment_configuration,
            &input.load_balancers,
        )?;
        input
            .task_definition
            .iter()
            .try_for_each(|text| launching::add_needs(needs, call, text, &None))
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.take().as_deref())?;
        let (cluster, name) = (names.cluster.clone(), input.service_name.clone());
        let new = new_service(&call, &names, input)?;
        let (service, state) =
            call.write(move |tx| services::create(tx, &cluster, &name, new)).await?;
        let service = Some(views::service(&names, &state, &service, true)?);
        Ok(ecs::CreateServiceResponse { service })
    }
}

impl Handler for ecs::UpdateService {
    const TAKES: &str = "availabilityZoneRebalancing capacityProviderStrategy cluster \
        deploymentConfiguration deploymentController desiredCount enableECSManagedTags \
        enableExecuteCommand forceNewDeployment healthCheckGracePeriodSeconds placementConstraints \
        loadBalancers networkConfiguration platformVersion serviceConnectConfiguration \
        serviceRegistries placementStrategy propagateTags service taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        releases::add_needs(
            needs,
            call,
            (&names, &input.service),
            &input.deployment_configuration,
            &input.load_balancers,
        )?;
        input
            .task_definition
            .iter()
            .try_for_each(|text| launching::add_needs(needs, call, text, &None))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let update = ServiceUpdate {
            force_new_deployment: input.force_new_deployment.unwrap_or(false),
            ..settings!(call, &names, input)
        };
        let (cluster, name) =
            (names.cluster.clone(), names.member(SERVICE, &input.service)?.to_owned());
        let (service, state) =
            call.write(move |tx| services::update(tx, &cluster, &name, update)).await?;
        let service = Some(views::service(&names, &state, &service, false)?);
        Ok(ecs::UpdateServiceResponse { service })
    }
}

impl Handler for ecs::DeleteService {
    const TAKES: &str = "cluster force service";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, [&input.service])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let (cluster, name) =
            (names.cluster.clone(), names.member(SERVICE, &input.service)?.to_owned());
        let force = input.force.unwrap_or(false);
        let (service, state) =
            call.write(move |tx| services::delete(tx, &cluster, &name, force)).await?;
        let service = Some(views::service(&names, &state, &service, false)?);
        Ok(ecs::DeleteServiceResponse { service })
    }
}

impl Handler for ecs::DescribeServices {
    const TAKES: &str = "cluster include services";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, SERVICE, &input.services)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("services", &input.services, 10)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let cluster = names.cluster(&state)?.id;
        let with_tags = includes(&input.include, ecs::ServiceField::Tags);
        let mut batch = Batch::default();
        for text in &input.services {
            let found = state.service(cluster, names.member(SERVICE, text)?);
            let view = found.map(|service| views::service(&names, &state, service, with_tags));
            batch.add(names.member_arn(SERVICE, text)?, view.transpose()?);
        }
        Ok(ecs::DescribeServicesResponse {
            services: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::ListServices {
    const TAKES: &str =
        "cluster launchType maxResults nextToken resourceManagementType schedulingStrategy";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        needs.key(
            "ecs:cluster",
            Names::new(call.account(), input.cluster.as_deref())?.cluster_arn(),
        );
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let size = PageSize { usual: 10, most: 100 };
        let page = call.page::<String>(size, input.max_results, &input.next_token)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        // Every service is managed by its owner.
        let any_can_match =
            input.resource_management_type != Some(ecs::ResourceManagementType::Ecs);
        let services = state
            .services_in(names.cluster(&state)?.id, page.after.as_deref().map(Into::into))
            .filter(|service| any_can_match && service.status == ServiceStatus::Active)
            .filter(|s| {
                input.launch_type.is_none_or(|kind| {
                    kind.as_str() == s.strategy.launch_type(s.launch_type).as_str()
                })
            })
            .filter(|s| input.scheduling_strategy.is_none_or(|kind| kind == views::strategy(s)))
            .map(|service| service.name.to_string());
        let (service_arns, next_token) =
            page.fill(services, |name| names.account.service_arn(&names.cluster, name));
        Ok(ecs::ListServicesResponse { service_arns, next_token })
    }
}
