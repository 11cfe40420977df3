//! A capacity provider and its group, as one thing.

use crate::api::access::Needs;
use crate::api::autoscaling;
use aws::{ec2, homeport};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::State;
use control::capacity::pools::{self, NewPool};
use control::capacity::templates::NewVersion;
use control::clusters::Cluster;
use model::Name;

use crate::api::ec2::launch_data;
use crate::api::ecs::names::{self, Names, cluster_resource};
use crate::api::ecs::{parameters, views};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler};

const MOST_ACTIVITIES: usize = 10;

impl Handler for homeport::AddCapacity {
    const TAKES: &str =
        "cluster imageId instanceType makeDefault maxSize minSize name spot userData";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let account = call.account();
        needs.also("ec2:CreateLaunchTemplate", account.arn("ec2", "launch-template/*"));
        needs.key("autoscaling:MinSize", input.min_size.unwrap_or(0));
        needs.key("autoscaling:MaxSize", input.max_size);
        needs.key("autoscaling:InstanceType", &input.instance_type);
        needs.also("autoscaling:CreateAutoScalingGroup", autoscaling::arn_of(call, &input.name));
        needs.also("ecs:CreateCapacityProvider", names::provider_arn(account, &input.name));
        needs.also(
            "ecs:PutClusterCapacityProviders",
            Names::new(account, input.cluster.as_deref())?.cluster_arn(),
        );
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let cluster = Names::new(call.account(), input.cluster.as_deref())?.cluster;
        let joining = format!("#!/bin/sh\necho ECS_CLUSTER={cluster} >> /etc/ecs/ecs.config\n");
        let spot = ec2::LaunchTemplateInstanceMarketOptionsRequest {
            market_type: Some(ec2::MarketType::Spot),
            ..Default::default()
        };
        let data = launch_data::read(&ec2::RequestLaunchTemplateData {
            instance_type: Some(input.instance_type),
            image_id: input.image_id,
            user_data: Some(BASE64.encode(input.user_data.unwrap_or(joining))),
            instance_market_options: (input.spot == Some(true)).then_some(spot),
            ..Default::default()
        })?;
        let pool = NewPool {
            launch: NewVersion { data, created_by: call.caller_arn(), ..Default::default() },
            min_size: parameters::count("minSize", input.min_size)?.unwrap_or(0),
            max_size: parameters::count("maxSize", Some(input.max_size))?.unwrap_or(0),
            is_default: input.make_default == Some(true),
        };
        let capacity_provider_arn = names::provider_arn(call.account(), &input.name);
        call.write(move |tx| pools::add(tx, &cluster, &input.name, pool)).await?;
        Ok(homeport::AddCapacityResponse {
            capacity_provider_arn,
            has_driver: call.policy().has_driver,
        })
    }
}

impl Handler for homeport::RemoveCapacity {
    const TAKES: &str = "cluster force name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let group =
            call.seen.provider(&input.name).map_or(&*input.name, |provider| &provider.group);
        needs.also("autoscaling:DeleteAutoScalingGroup", autoscaling::arn_of(call, group));
        needs.also("ecs:DeleteCapacityProvider", names::provider_arn(call.account(), &input.name));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let cluster = Names::new(call.account(), input.cluster.as_deref())?.cluster;
        let force = input.force == Some(true);
        let (count, _) =
            call.write(move |tx| pools::remove(tx, &cluster, &input.name, force)).await?;
        Ok(homeport::RemoveCapacityResponse { instance_count: number(count) })
    }
}

impl Handler for homeport::DescribeCapacity {
    const TAKES: &str = "cluster";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let cluster = names.cluster(&state)?;
        let providers = cluster.providers.iter().filter_map(|name| show(&state, cluster, name));
        Ok(homeport::DescribeCapacityResponse { providers: providers.collect() })
    }
}

fn show(state: &State, cluster: &Cluster, name: &Name) -> Option<homeport::Capacity> {
    let provider = state.provider(name)?;
    let own = homeport::Capacity {
        name: name.to_string(),
        group_name: provider.group.to_string(),
        is_default: cluster.default_strategy.shares().iter().any(|share| share.provider == *name),
        is_managed: provider.scaling.is_enabled,
        queued_tasks_count: number(state.queued_on(name).count()),
        obstacle: views::text("Its Auto Scaling group has been deleted."),
        ..Default::default()
    };
    let Some(group) = state.group(&provider.group) else { return Some(own) };
    let activities = state.activities_of(&group.name).rev().take(MOST_ACTIVITIES);
    let activities = activities.map(|each| homeport::Activity {
        at: aws::EpochSeconds::from_millis(each.started_at.0),
        description: each.description.clone(),
        status: each.status.to_string(),
        message: each.message.clone(),
    });
    let hosts = state.members_of(&group.name).filter_map(|machine| state.host_of(machine));
    let types: std::collections::BTreeSet<_> =
        group.kinds.iter().map(|kind| kind.instance_type.to_string()).collect();
    Some(homeport::Capacity {
        min_size: number(group.min_size),
        max_size: number(group.max_size),
        desired_capacity: number(group.desired),
        in_service_count: number(hosts.filter(|host| host.is_registered()).count()),
        instance_types: types.into_iter().collect(),
        obstacle: group.obstacle.clone(),
        activities: activities.collect(),
        ..own
    })
}

fn number(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
