use aws::elbv2;

use super::{ATTRIBUTES, TAGGING, make, set_attributes};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ElasticLoadBalancingV2::TargetGroup",
    request: Call::of::<elbv2::CreateTargetGroup>(),
    passed: "HealthCheckEnabled HealthCheckIntervalSeconds HealthCheckPath HealthCheckPort HealthCheckProtocol \
        HealthCheckTimeoutSeconds HealthyThresholdCount IpAddressType Matcher Name Port Protocol ProtocolVersion TargetType \
        UnhealthyThresholdCount VpcId",
    shapes: &[("TargetGroupAttributes", ATTRIBUTES), ("Targets", &shape!([Id; AvailabilityZone Port]))],
    replacing: "IpAddressType Name Port Protocol ProtocolVersion TargetType VpcId",
    naming: "Name",
    longest_name: 32,
    attributes: "TargetGroupArn TargetGroupFullName TargetGroupName",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let resource = make(cx, "targetgroup/", json!({"Name": cx.name()})).await?;
    cx.set("TargetGroupArn", cx.id());
    cx.set("TargetGroupFullName", resource);
    cx.set("TargetGroupName", cx.name());
    configure(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let protocol = if cx.text("Protocol").starts_with("HTTP") { "HTTP" } else { "TCP" };
    let is_http = cx.text_or("HealthCheckProtocol", protocol) != "TCP";
    let (path, matcher) = match &*cx.text("ProtocolVersion") {
        "GRPC" => ("/AWS.ALB/healthcheck", json!({"GrpcCode": "12"})),
        _ => ("/", json!({"HttpCode": "200"})),
    };
    let defaults = json!({
        "HealthCheckEnabled": true, "HealthCheckIntervalSeconds": 30, "HealthCheckPath": is_http.then_some(path),
        "HealthCheckPort": "traffic-port", "HealthCheckProtocol": protocol, "HealthCheckTimeoutSeconds": 5,
        "HealthyThresholdCount": 5, "Matcher": is_http.then_some(matcher), "UnhealthyThresholdCount": 2,
    });
    if let Some(changes) = cx.changes(&defaults) {
        cx.call::<elbv2::ModifyTargetGroup>(merge(changes, json!({"TargetGroupArn": cx.id()}))).await?;
    }
    configure(cx).await
}

async fn configure(cx: &mut Context) -> Result<()> {
    let (removed, added) = (cx.removed(list("Targets")), cx.added(list("Targets")));
    if !removed.is_empty() {
        cx.withdraw(Call::of::<elbv2::DeregisterTargets>(), json!({"TargetGroupArn": cx.id(), "Targets": removed})).await?;
    }
    if !added.is_empty() {
        cx.call::<elbv2::RegisterTargets>(json!({"TargetGroupArn": cx.id(), "Targets": added})).await?;
    }
    set_attributes(cx, "TargetGroupAttributes", Call::of::<elbv2::ModifyTargetGroupAttributes>(), "TargetGroupArn").await
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<elbv2::DeleteTargetGroup>(json!({"TargetGroupArn": cx.id()})).await
}
