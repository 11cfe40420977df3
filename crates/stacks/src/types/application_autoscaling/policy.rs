use aws::application_autoscaling as api;

use super::TARGET;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ApplicationAutoScaling::ScalingPolicy",
    request: Call::of::<api::PutScalingPolicy>(),
    passed: "PolicyName PolicyType ResourceId ScalableDimension ServiceNamespace StepScalingPolicyConfiguration \
        TargetTrackingScalingPolicyConfiguration",
    own: "ScalingTargetId",
    required: "PolicyName PolicyType",
    replacing: "PolicyName ResourceId ScalableDimension ScalingTargetId ServiceNamespace",
    attributes: "Arn",
    after: &["AWS::ApplicationAutoScaling::ScalableTarget"],
    holds: Some(|_, own| vec![["PolicyName", "ResourceId", "ScalingTargetId"].map(|name| text(&own[name])).join(" ")]),
    create: step!(put),
    update: step!(put),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context) -> Value {
    let id = cx.text("ScalingTargetId");
    let parts = TARGET.split(' ').zip(id.split_terminator('|')).map(|(name, part)| (name.to_owned(), Value::from(part)));
    merge(merge(cx.pick(TARGET), Value::Object(parts.collect())), cx.pick("PolicyName"))
}

async fn put(cx: &mut Context) -> Result<()> {
    let reply = cx.call::<api::PutScalingPolicy>(cx.request(target(cx))).await?;
    cx.identify(text(&reply["PolicyARN"]));
    cx.set("Arn", cx.id());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeleteScalingPolicy>(target(cx)).await
}
