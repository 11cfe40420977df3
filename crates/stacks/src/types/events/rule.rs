use aws::events;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Events::Rule",
    request: Call::of::<events::PutRule>(),
    passed: "Description EventBusName EventPattern Name RoleArn ScheduleExpression State",
    own: "Targets",
    replacing: "Name",
    naming: "Name",
    longest_name: 64,
    attributes: "Arn RuleName",
    after: &["AWS::ECS::ClusterCapacityProviderAssociations", "AWS::IAM::Policy", crate::types::GROUP],
    tagging: Some(Tagging {
        add: Call::of::<events::TagResource>(),
        remove: Call::of::<events::UntagResource>(),
        target: |cx| json!({"ResourceARN": cx.attribute("Arn")}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("events:", json!({"Name": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("RuleName", cx.id());
    cx.set("Arn", cx.arn("events", format_args!("rule/{}", cx.id())));
    set_targets(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed(TYPE.passed) {
        cx.call::<events::PutRule>(cx.request(json!({"Name": cx.id(), "State": cx.text_or("State", "ENABLED")}))).await?;
    }
    set_targets(cx).await
}

async fn set_targets(cx: &mut Context) -> Result<()> {
    remove_targets(cx, cx.removed(keys("Targets", "Id"))).await?;
    let added = cx.added(list("Targets"));
    if added.is_empty() {
        return Ok(());
    }
    let reply = cx.call::<events::PutTargets>(json!({"Rule": cx.id(), "Targets": added})).await?;
    let failed = items(&reply["FailedEntries"]).first();
    failed.map_or(Ok(()), |it| Err(invalid(format!("The target {}: {}", text(&it["TargetId"]), text(&it["ErrorMessage"])))))
}

async fn remove_targets(cx: &mut Context, ids: Vec<String>) -> Result<()> {
    if ids.is_empty() { Ok(()) } else { cx.withdraw(Call::of::<events::RemoveTargets>(), json!({"Rule": cx.id(), "Ids": ids})).await }
}

async fn delete(cx: &mut Context) -> Result<()> {
    remove_targets(cx, cx.held(keys("Targets", "Id"))).await?;
    cx.remove::<events::DeleteRule>(json!({"Name": cx.id()})).await
}
