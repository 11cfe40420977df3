use aws::elbv2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ElasticLoadBalancingV2::ListenerRule",
    request: Call::of::<elbv2::CreateRule>(),
    passed: "Actions Conditions ListenerArn Priority",
    required: "Actions Conditions ListenerArn Priority",
    replacing: "ListenerArn",
    attributes: "IsDefault RuleArn",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    make(cx, "listener-rule/", json!({})).await?;
    cx.set("RuleArn", cx.id());
    cx.set("IsDefault", false);
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let target = json!({"RuleArn": cx.id()});
    if let Some(changes) = cx.changes(&json!({"Actions": null, "Conditions": null})) {
        cx.call::<elbv2::ModifyRule>(merge(changes, target.clone())).await?;
    }
    if cx.changed("Priority") {
        cx.call::<elbv2::SetRulePriorities>(json!({"RulePriorities": [merge(cx.pick("Priority"), target)]})).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<elbv2::DeleteRule>(json!({"RuleArn": cx.id()})).await
}
