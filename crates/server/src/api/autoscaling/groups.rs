use aws::{Empty, autoscaling};
use control::State;
use control::capacity::groups::{self, Group, GroupUpdate, TerminationPolicy};
use model::Account;
use serde_json::{Map, Value, json};

use super::{group_arn, instances, resource, sources, tags};
use crate::api::ecs::parameters::{self, convert, count};
use crate::api::ecs::views::{number, text, time};
use crate::api::errors::{Result, refuse_any, unsupported};
use crate::api::filters::{Filters, is_listed};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const USUAL_COOLDOWN: i32 = 300;

fn settings(
    asked: autoscaling::UpdateAutoScalingGroupType,
    earlier: Option<&Group>,
) -> Result<GroupUpdate> {
    let is_not =
        |setting: &Option<String>, usual| setting.as_deref().is_some_and(|text| text != usual);
    let balance = asked.availability_zone_distribution.clone().unwrap_or_default();
    refuse_any([
        (
            "a CapacityDistributionStrategy other than balanced-best-effort",
            (balance.capacity_distribution_strategy)
                .is_some_and(|how| how.as_str() != "balanced-best-effort"),
        ),
        (
            "a DeletionProtection other than none",
            asked.deletion_protection.is_some_and(|level| level.as_str() != "none"),
        ),
        ("a HealthCheckType other than EC2", is_not(&asked.health_check_type, "EC2")),
        ("a DesiredCapacityType other than units", is_not(&asked.desired_capacity_type, "units")),
    ])?;
    let policy = |name: &String| {
        TerminationPolicy::parse(name)
            .ok_or_else(|| unsupported(format_args!("the termination policy '{name}'")))
    };
    let policies = asked.termination_policies.filter(|names| !names.is_empty());
    policies
        .iter()
        .try_for_each(|names| parameters::check_batch("TerminationPolicies", names, 10))?;
    let mut dormant: Map<String, Value> = convert(&json!({
        "CapacityRebalance": asked.capacity_rebalance,
        "DefaultCooldown": count("DefaultCooldown", asked.default_cooldown)?,
        "DesiredCapacityType": asked.desired_capacity_type,
        "ServiceLinkedRoleARN": parameters::text("ServiceLinkedRoleARN", asked.service_linked_role_arn, 1600)?,
    }))?;
    dormant.retain(|_, value| !value.is_null());
    let (earlier, subnets) = (earlier.map(|group| &group.source), asked.vpc_zone_identifier);
    parameters::text("VPCZoneIdentifier", subnets.clone(), 5000)?;
    Ok(GroupUpdate {
        min_size: count("MinSize", asked.min_size)?,
        max_size: count("MaxSize", asked.max_size)?,
        desired: count("DesiredCapacity", asked.desired_capacity)?,
        source: sources::read(
            asked.launch_configuration_name,
            asked.launch_template,
            asked.mixed_instances_policy,
            earlier,
        )?,
        zones: asked.availability_zones,
        subnets,
        protects_new: asked.new_instances_protected_from_scale_in,
        termination_policies: policies
            .map(|names| names.iter().map(policy).collect())
            .transpose()?,
        health_check_grace_seconds: count(
            "HealthCheckGracePeriod",
            asked.health_check_grace_period,
        )?,
        // -1 takes it away.
        warmup_seconds: asked.default_instance_warmup.map(|seconds| seconds.try_into().ok()),
        max_lifetime_seconds: count("MaxInstanceLifetime", asked.max_instance_lifetime)?,
        dormant,
        tags: Default::default(),
    })
}

pub async fn update(call: &Call, name: String, update: GroupUpdate) -> Result<Empty> {
    call.write(move |tx| groups::update(tx, &name, update)).await.and(Ok(Empty {}))
}

impl Handler for autoscaling::CreateAutoScalingGroup {
    const TAKES: &str = "AutoScalingGroupName AvailabilityZoneDistribution AvailabilityZones \
        CapacityRebalance DefaultCooldown DefaultInstanceWarmup DeletionProtection \
        DesiredCapacity DesiredCapacityType \
        HealthCheckGracePeriod HealthCheckType LaunchConfigurationName LaunchTemplate \
        MaxInstanceLifetime MaxSize MinSize MixedInstancesPolicy \
        NewInstancesProtectedFromScaleIn ServiceLinkedRoleARN Tags TerminationPolicies \
        VPCZoneIdentifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let shared = settings(convert(&input)?, None)?;
        let settings = GroupUpdate {
            tags: input.tags.into_iter().flatten().map(tags::read).collect(),
            ..shared
        };
        let name = input.auto_scaling_group_name;
        call.write(move |tx| groups::create(tx, &name, settings)).await.and(Ok(Empty {}))
    }
}

impl Handler for autoscaling::UpdateAutoScalingGroup {
    const TAKES: &str = "AutoScalingGroupName AvailabilityZoneDistribution AvailabilityZones \
        CapacityRebalance DefaultCooldown DefaultInstanceWarmup DeletionProtection \
        DesiredCapacity DesiredCapacityType \
        HealthCheckGracePeriod HealthCheckType LaunchConfigurationName LaunchTemplate \
        MaxInstanceLifetime MaxSize MinSize MixedInstancesPolicy \
        NewInstancesProtectedFromScaleIn ServiceLinkedRoleARN TerminationPolicies \
        VPCZoneIdentifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let name = input.auto_scaling_group_name.clone();
        let settings = settings(input, call.read().group(&name))?;
        update(&call, name, settings).await
    }
}

impl Handler for autoscaling::SetDesiredCapacity {
    const TAKES: &str = "AutoScalingGroupName DesiredCapacity";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let desired = count("DesiredCapacity", Some(input.desired_capacity))?;
        update(&call, input.auto_scaling_group_name, GroupUpdate { desired, ..Default::default() })
            .await
    }
}

impl Handler for autoscaling::DeleteAutoScalingGroup {
    const TAKES: &str = "AutoScalingGroupName ForceDelete";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (name, force) = (input.auto_scaling_group_name, input.force_delete == Some(true));
        call.write(move |tx| groups::delete(tx, &name, force)).await.and(Ok(Empty {}))
    }
}

impl Handler for autoscaling::DescribeAutoScalingGroups {
    const TAKES: &str = "AutoScalingGroupNames Filters IncludeInstances IncludeManagedResources \
        MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let filters = Filters::<Group>::new(&input.filters, &[], Some(|group| &group.tags))?;
        let wanted = (state.groups()).filter(|each| {
            is_listed(&input.auto_scaling_group_names, &each.name) && filters.pass(each)
        });
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |group| group.name.to_string());
        let with_instances = input.include_instances != Some(false);
        let shown =
            found.into_iter().map(|group| show(call.account(), &state, group, with_instances));
        Ok(autoscaling::AutoScalingGroupsType {
            auto_scaling_groups: shown.collect::<Result<_>>()?,
            next_token,
        })
    }
}

fn show(
    account: &Account,
    state: &State,
    group: &Group,
    with_instances: bool,
) -> Result<autoscaling::AutoScalingGroup> {
    let size = |count: u32| number(count).unwrap_or_default();
    let dormant = |name: &str| group.dormant.get(name).unwrap_or(&Value::Null);
    let (launch_configuration_name, source) = sources::show(&group.source)?;
    let machines = state.machines_of(&group.name).filter(|_| with_instances);
    Ok(autoscaling::AutoScalingGroup {
        auto_scaling_group_name: group.name.to_string(),
        auto_scaling_group_arn: Some(group_arn(account, group)),
        status: group.is_deleting.then(|| "Delete in progress".to_owned()),
        min_size: size(group.min_size),
        max_size: size(group.max_size),
        desired_capacity: size(group.desired),
        launch_configuration_name,
        launch_template: source.launch_template,
        mixed_instances_policy: source.mixed_instances_policy,
        availability_zones: group.zones.clone(),
        vpc_zone_identifier: text(&group.subnets),
        instances: Some(machines.map(|machine| instances::show(state, machine)).collect()),
        new_instances_protected_from_scale_in: Some(group.protects_new),
        termination_policies: Some(group.termination_policies.iter().filter_map(text).collect()),
        health_check_type: "EC2".to_owned(),
        health_check_grace_period: number(group.health_check_grace_seconds),
        default_instance_warmup: group.warmup_seconds.and_then(number),
        max_instance_lifetime: number(group.max_lifetime_seconds).filter(|seconds| *seconds > 0),
        capacity_rebalance: convert(dormant("CapacityRebalance"))?,
        default_cooldown: convert::<Option<_>>(dormant("DefaultCooldown"))?
            .unwrap_or(USUAL_COOLDOWN),
        desired_capacity_type: convert(dormant("DesiredCapacityType"))?,
        service_linked_role_arn: convert(dormant("ServiceLinkedRoleARN"))?,
        tags: Some(tags::show(group).collect()),
        created_time: time(group.created_at).unwrap_or_default(),
        enabled_metrics: Some(Vec::new()),
        load_balancer_names: Some(Vec::new()),
        suspended_processes: Some(Vec::new()),
        target_group_ar_ns: Some(Vec::new()),
        traffic_sources: Some(Vec::new()),
        ..Default::default()
    })
}
