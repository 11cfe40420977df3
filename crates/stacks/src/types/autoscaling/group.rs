use std::time::Duration;

use aws::autoscaling;

use crate::context::tags;
use crate::types::prelude::*;

const SOURCES: &str = "LaunchConfigurationName LaunchTemplate MixedInstancesPolicy";
const LONGEST_WAIT: Duration = Duration::from_hours(3);
/// AWS's.
const USUAL_SIGNAL_TIMEOUT: Duration = Duration::from_mins(5);

pub static TYPE: Type = Type {
    name: crate::types::GROUP,
    request: Call::of::<autoscaling::CreateAutoScalingGroup>(),
    passed: "AutoScalingGroupName AvailabilityZoneDistribution AvailabilityZones CapacityRebalance Cooldown=DefaultCooldown \
        DefaultInstanceWarmup DeletionProtection DesiredCapacity DesiredCapacityType HealthCheckGracePeriod HealthCheckType \
        LaunchConfigurationName LaunchTemplate MaxInstanceLifetime MaxSize MinSize MixedInstancesPolicy \
        NewInstancesProtectedFromScaleIn ServiceLinkedRoleARN TerminationPolicies",
    own: "Tags VPCZoneIdentifier",
    shapes: &[("Tags", &shape!([Key; PropagateAtLaunch Value]))],
    refused: "MetricsCollection NotificationConfiguration NotificationConfigurations",
    required: "MaxSize MinSize",
    replacing: "AutoScalingGroupName",
    naming: "AutoScalingGroupName",
    attributes: "AutoScalingGroupARN",
    after: &[crate::types::CLUSTER, "AWS::IAM::Policy"],
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context, more: Value) -> Value {
    merge(json!({"AutoScalingGroupName": cx.id()}), more)
}

fn subnets(cx: &Context) -> Value {
    let all = Vec::from_iter(items(cx.get("VPCZoneIdentifier")).iter().map(text));
    json!((!all.is_empty()).then(|| all.join(",")))
}

/// The stack's reach the instances too.
fn own_tags(properties: &Value) -> Vec<Value> {
    let stays = |key: &String| items(&properties["Tags"]).iter().any(|it| it["Key"] == **key && !is_true(&it["PropagateAtLaunch"]));
    let tag = |(key, value)| json!({"PropagateAtLaunch": !stays(&key), "Key": key, "Value": value});
    tags(properties).into_iter().map(tag).collect()
}

async fn describe(cx: &mut Context) -> Result<Value> {
    let found = cx.call::<autoscaling::DescribeAutoScalingGroups>(json!({"AutoScalingGroupNames": [cx.id()]})).await?;
    Ok(found["AutoScalingGroups"][0].clone())
}

async fn create(cx: &mut Context) -> Result<()> {
    let more = json!({"AutoScalingGroupName": cx.name(), "VPCZoneIdentifier": subnets(cx), "Tags": own_tags(cx.properties())});
    cx.make("", more).await?;
    cx.identify(cx.name());
    let group = describe(cx).await?;
    cx.set("AutoScalingGroupARN", text(&group["AutoScalingGroupARN"]));
    await_signals(cx).await
}

/// An instance whose agent has connected counts as a signal.
async fn await_signals(cx: &mut Context) -> Result<()> {
    let Some(signal) = cx.instance.specification.creation_policy.get("ResourceSignal").cloned() else { return Ok(()) };
    let timeout = text(&signal["Timeout"]).parse::<jiff::SignedDuration>().map_or(USUAL_SIGNAL_TIMEOUT, |it| it.unsigned_abs());
    loop {
        let group = describe(cx).await?;
        let wanted = text(&signal["Count"]).parse().unwrap_or(1).min(text(&group["DesiredCapacity"]).parse().unwrap_or(0));
        let ready = items(&group["Instances"]).iter().filter(|it| it["LifecycleState"] == "InService").count();
        if ready >= wanted {
            return Ok(());
        }
        let recent = cx.call::<autoscaling::DescribeScalingActivities>(target(cx, json!({"MaxRecords": 10}))).await?;
        let failed = items(&recent["Activities"]).iter().find(|it| it["StatusCode"] == "Failed");
        let why = failed.map(|it| format!(" A launch failed: {}", text(&it["StatusMessage"]))).unwrap_or_default();
        cx.pause(&format!("{ready} of {wanted} instances are InService, which stands for their signal.{why}"), timeout).await?;
    }
}

async fn update(cx: &mut Context) -> Result<()> {
    let defaults = json!({
        "AvailabilityZoneDistribution": null, "AvailabilityZones": null, "CapacityRebalance": false, "Cooldown": 300,
        "DefaultInstanceWarmup": -1, "DeletionProtection": null, "DesiredCapacity": null, "DesiredCapacityType": null,
        "HealthCheckGracePeriod": 0, "HealthCheckType": null, "LaunchConfigurationName": null, "LaunchTemplate": null,
        "MaxInstanceLifetime": 0, "MaxSize": null, "MinSize": null, "MixedInstancesPolicy": null,
        "NewInstancesProtectedFromScaleIn": false, "ServiceLinkedRoleARN": null, "TerminationPolicies": ["Default"],
        "VPCZoneIdentifier": null,
    });
    if let Some(mut changes) = cx.changes(&defaults) {
        (changes["DefaultCooldown"], changes["VPCZoneIdentifier"]) = (changes["Cooldown"].take(), subnets(cx));
        cx.call::<autoscaling::UpdateAutoScalingGroup>(target(cx, changes)).await?;
    }
    let of_group = |cx: &Context, all: Vec<Value>| {
        let place = json!({"ResourceId": cx.id(), "ResourceType": "auto-scaling-group"});
        (!all.is_empty()).then(|| json!({"Tags": Value::from_iter(all.into_iter().map(|it| merge(it, place.clone())))}))
    };
    if let Some(input) = of_group(cx, cx.removed(|it| tags(it).keys().map(|key| json!({"Key": key})).collect())) {
        cx.withdraw(Call::of::<autoscaling::DeleteTags>(), input).await?;
    }
    if let Some(input) = of_group(cx, cx.added(own_tags)) {
        cx.call::<autoscaling::CreateOrUpdateTags>(input).await?;
    }
    let policy = &cx.instance.specification.update_policy;
    let replaces = policy.get("AutoScalingRollingUpdate").is_some() || is_true(at(policy, "AutoScalingReplacingUpdate/WillReplace"));
    if replaces && cx.changed(SOURCES) { refresh(cx).await } else { Ok(()) }
}

/// It starts each new host before it drains an old one, which serves both of AWS's policies.
async fn refresh(cx: &mut Context) -> Result<()> {
    if cx.is_in_doubt() && !cx.has_passed("cancelled")? {
        cx.remove::<autoscaling::CancelInstanceRefresh>(target(cx, json!({}))).await?;
        cx.pass("cancelled").await?;
    }
    let preferences = json!({
        "MinHealthyPercentage": 100, "MaxHealthyPercentage": 200, "InstanceWarmup": 0,
        "ScaleInProtectedInstances": "Refresh", "SkipMatching": true,
    });
    cx.once::<autoscaling::StartInstanceRefresh>(target(cx, json!({"Preferences": preferences}))).await?;
    loop {
        let found = cx.call::<autoscaling::DescribeInstanceRefreshes>(target(cx, json!({}))).await?;
        let [status, why] = ["Status", "StatusReason"].map(|name| text(&found["InstanceRefreshes"][0][name]));
        match &*status {
            "Successful" => return Ok(()),
            "Pending" | "InProgress" => cx.pause(format!("Its instances are being replaced. {why}").trim(), LONGEST_WAIT).await?,
            _ => return Err(invalid(format!("Its instance refresh is {status}. {why}"))),
        }
    }
}

/// By force, since a provider's protection would hold its instances for ever.
async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<autoscaling::DeleteAutoScalingGroup>(target(cx, json!({"ForceDelete": true}))).await?;
    while !describe(cx).await?.is_null() {
        cx.pause("Its instances are terminating.", LONGEST_WAIT).await?;
    }
    Ok(())
}
