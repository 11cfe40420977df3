use std::time::Duration;

use aws::ecs;

use super::{last_part, tagging};
use crate::types::prelude::*;

/// AWS's.
const LONGEST_DEPLOYMENT: Duration = Duration::from_hours(3);
/// Then its tasks are taken to be on a host that is away.
const LONGEST_STOP: Duration = Duration::from_mins(10);

pub static TYPE: Type = Type {
    name: "AWS::ECS::Service",
    request: Call::of::<ecs::CreateService>(),
    passed: "AvailabilityZoneRebalancing CapacityProviderStrategy Cluster DeploymentConfiguration DeploymentController \
        DesiredCount EnableECSManagedTags EnableExecuteCommand HealthCheckGracePeriodSeconds LaunchType LoadBalancers \
        NetworkConfiguration PlacementConstraints PlacementStrategies PlatformVersion PropagateTags Role SchedulingStrategy \
        ServiceConnectConfiguration ServiceName ServiceRegistries TaskDefinition",
    shapes: &[("ForceNewDeployment", &shape!(EnableForceNewDeployment; ForceNewDeploymentNonce))],
    replacing: "Cluster LaunchType? Role SchedulingStrategy ServiceName",
    naming: "ServiceName",
    attributes: "Name ServiceArn",
    after: &[
        crate::types::GROUP, "AWS::CloudWatch::Alarm", "AWS::EC2::SecurityGroupEgress", "AWS::EC2::SecurityGroupIngress",
        "AWS::ECS::ClusterCapacityProviderAssociations", "AWS::ElasticLoadBalancingV2::Listener",
        "AWS::ElasticLoadBalancingV2::ListenerRule", "AWS::IAM::ManagedPolicy", "AWS::IAM::Policy", "AWS::IAM::RolePolicy",
        "AWS::Logs::LogGroup", "AWS::SSM::Parameter", "AWS::SecretsManager::Secret", "AWS::ServiceDiscovery::HttpNamespace",
        "AWS::ServiceDiscovery::PrivateDnsNamespace",
    ],
    tagging: tagging(|cx| json!({"ResourceArn": cx.id()})),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context) -> Value {
    json!({"Cluster": cx.get("Cluster"), "Service": cx.id()})
}

async fn create(cx: &mut Context) -> Result<()> {
    let (name, cluster) = (cx.name(), cx.text_or("Cluster", "default"));
    let count = (cx.text("SchedulingStrategy") != "DAEMON").then(|| cx.text_or("DesiredCount", "1"));
    let input = cx.request(json!({"ServiceName": name, "DesiredCount": count, "Tags": cx.tags()}));
    let created = cx.once::<ecs::CreateService>(input).await?;
    cx.identify(cx.arn("ecs", format_args!("service/{}/{name}", last_part(&cluster))));
    cx.set("Name", name);
    cx.set("ServiceArn", cx.id());
    await_deployment(cx, &created).await
}

/// An unchanged DesiredCount is not sent, so an update does not undo auto scaling.
async fn update(cx: &mut Context) -> Result<()> {
    let defaults = json!({
        "AvailabilityZoneRebalancing": null, "CapacityProviderStrategy": [], "DeploymentConfiguration": {},
        "DeploymentController": null, "DesiredCount": null, "EnableECSManagedTags": false, "EnableExecuteCommand": false,
        "HealthCheckGracePeriodSeconds": 0, "LoadBalancers": [], "NetworkConfiguration": {}, "PlacementConstraints": [],
        "PlacementStrategies": [], "PlatformVersion": null, "PropagateTags": "NONE",
        "ServiceConnectConfiguration": {"Enabled": false}, "ServiceRegistries": [], "TaskDefinition": null,
        "ForceNewDeployment": null,
    });
    let Some(mut changes) = cx.changes(&defaults) else { return Ok(()) };
    if let Some(given) = changes.get_mut("DeploymentConfiguration") {
        *given = merge(usual_deployments(cx), given.take());
    }
    let is_forced = is_true(&changes["ForceNewDeployment"]["EnableForceNewDeployment"]);
    // The call changes the answer, and must be the same if the step runs again.
    if cx.is_in_doubt() && !cx.has_passed("asked")? {
        if has_failed(&describe(cx).await?) {
            cx.pass("had failed").await?;
        }
        cx.pass("asked").await?;
    }
    changes["ForceNewDeployment"] = (is_forced || cx.has_passed("had failed")?).into();
    let created = cx.once::<ecs::UpdateService>(merge(changes, target(cx))).await?;
    await_deployment(cx, &created).await
}

/// UpdateService merges, so what the template no longer says must be said.
fn usual_deployments(cx: &Context) -> Value {
    let is_daemon = cx.text("SchedulingStrategy") == "DAEMON";
    let usual = json!({
        "MaximumPercent": if is_daemon { 100 } else { 200 }, "MinimumHealthyPercent": if is_daemon { 0 } else { 100 },
        "DeploymentCircuitBreaker": {"Enable": false, "Rollback": false}, "LifecycleHooks": [], "Strategy": "ROLLING",
        "Alarms": {"AlarmNames": [], "Enable": false, "Rollback": false},
    });
    let given = |own: &Value| own["DeploymentConfiguration"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect();
    Value::Object(cx.removed(given).into_iter().map(|name: String| (name.clone(), usual[name].clone())).collect())
}

async fn describe(cx: &mut Context) -> Result<Value> {
    let input = json!({"Cluster": cx.get("Cluster"), "Services": [cx.id()]});
    Ok(cx.call::<ecs::DescribeServices>(input).await?["services"][0].clone())
}

fn has_failed(service: &Value) -> bool {
    service["deployments"][0]["rolloutState"] == "FAILED"
}

/// `created` has the id of the deployment, if the call began one.
async fn await_deployment(cx: &mut Context, created: &[String]) -> Result<()> {
    let deployment = created.iter().find_map(|it| Some(it.split_once('/')?.1));
    while cx.text("DeploymentController/Type") != "EXTERNAL" {
        let service = describe(cx).await?;
        let (latest, mut is_done) = (text(at(&service, "events/0/message")), service["runningCount"] == service["desiredCount"]);
        if service["status"] != "ACTIVE" {
            return Err(invalid("The service has been deleted."));
        }
        if let Some(id) = deployment {
            let all = cx.call::<ecs::ListServiceDeployments>(target(cx)).await?;
            let own = items(&all["serviceDeployments"]).iter().find(|it| text(&it["serviceDeploymentArn"]).ends_with(id));
            let (status, why) = own.map(|it| (text(&it["status"]), text(&it["statusReason"]))).unwrap_or_default();
            if !["PENDING", "IN_PROGRESS", "SUCCESSFUL"].contains(&&*status) {
                return Err(invalid(format!("Its deployment did not succeed. {why}{}", last_failure(cx).await)));
            }
            is_done = status == "SUCCESSFUL";
        } else if has_failed(&service) {
            return Err(invalid(format!("Its deployment has failed. {}", text(at(&service, "deployments/0/rolloutStateReason")))));
        } else {
            is_done &= items(&service["deployments"]).len() == 1;
        }
        if is_done {
            break;
        }
        let reason = if latest.is_empty() { "Its deployment has begun.".to_owned() } else { latest + &last_failure(cx).await };
        cx.pause(&reason, LONGEST_DEPLOYMENT).await?;
    }
    Ok(())
}

/// Of a task of its definition. A rollback takes the tasks away, so the events must say it.
async fn last_failure(cx: &mut Context) -> String {
    let (cluster, name) = (cx.pick("Cluster"), cx.attribute("Name"));
    let listed = cx.call::<ecs::ListTasks>(merge(json!({"ServiceName": name, "DesiredStatus": "STOPPED"}), cluster.clone())).await;
    let Some(arns) = listed.ok().map(|mut it| it["taskArns"].take()).filter(|it| !items(it).is_empty()) else { return String::new() };
    let found = cx.call::<ecs::DescribeTasks>(merge(json!({"Tasks": arns}), cluster)).await.unwrap_or_default();
    let has_failed = |it: &&Value| {
        let is_by_itself = ["EssentialContainerExited", "TaskFailedToStart"].contains(&&*text(&it["stopCode"]));
        text(&it["taskDefinitionArn"]).contains(&cx.text("TaskDefinition")) && (is_by_itself || text(&it["stoppedReason"]).contains("health"))
    };
    let Some(task) = items(&found["tasks"]).iter().filter(has_failed).max_by_key(|it| text(&it["createdAt"])) else { return String::new() };
    let ending = |it: &Value| match (it["reason"].as_str(), it["exitCode"].as_i64()) {
        (Some(reason), _) if task["stoppedReason"] != reason => Some(format!("; {}: {reason}", text(&it["name"]))),
        (_, code) => code.map(|code| format!("; {} exited with {code}", text(&it["name"]))),
    };
    format!(" A task stopped: {}{}", text(&task["stoppedReason"]), String::from_iter(items(&task["containers"]).iter().filter_map(ending)))
}

/// What its tasks use can go only when they have.
async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ecs::DeleteService>(merge(target(cx), json!({"Force": true}))).await?;
    while !cx.has_taken(LONGEST_STOP) {
        let service = unless_gone(describe(cx).await)?;
        let is_left = |count: &str| service[count].as_i64().is_some_and(|it| it > 0);
        if service["status"] != "DRAINING" && !is_left("runningCount") && !is_left("pendingCount") {
            break;
        }
        cx.pause("Its tasks are stopping.", Duration::MAX).await?;
    }
    Ok(())
}
