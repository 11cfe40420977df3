use aws::application_autoscaling as api;

use super::TARGET;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ApplicationAutoScaling::ScalableTarget",
    request: Call::of::<api::RegisterScalableTarget>(),
    passed: "MaxCapacity MinCapacity ResourceId RoleARN ScalableDimension ServiceNamespace SuspendedState",
    shapes: &[("ScheduledActions", &shape!([Schedule ScheduledActionName; EndTime ScalableTargetAction StartTime Timezone]))],
    required: "MaxCapacity MinCapacity ResourceId ScalableDimension ServiceNamespace",
    replacing: TARGET,
    // Its ResourceId is often spelt out.
    after: &["AWS::ECS::Service"],
    tagging: Some(Tagging {
        add: Call::of::<api::TagResource>(),
        remove: Call::of::<api::UntagResource>(),
        target: |cx| json!({"ResourceARN": cx.attribute("Arn")}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("application-autoscaling:", json!({})).await?;
    cx.identify(Vec::from_iter(TARGET.split(' ').map(|it| cx.text(it))).join("|"));
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let usual = json!({"DynamicScalingInSuspended": false, "DynamicScalingOutSuspended": false, "ScheduledScalingSuspended": false});
    let input = cx.request(json!({"SuspendedState": merge(usual, cx.get("SuspendedState").clone())}));
    let reply = cx.call::<api::RegisterScalableTarget>(input).await?;
    cx.set("Arn", text(&reply["ScalableTargetARN"]));
    for name in cx.removed(keys("ScheduledActions", "ScheduledActionName")) {
        cx.withdraw(Call::of::<api::DeleteScheduledAction>(), merge(cx.pick(TARGET), json!({"ScheduledActionName": name}))).await?;
    }
    for action in cx.added(list("ScheduledActions")) {
        cx.call::<api::PutScheduledAction>(merge(cx.pick(TARGET), action)).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeregisterScalableTarget>(cx.pick(TARGET)).await
}
