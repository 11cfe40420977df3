use aws::ecs;

use super::tagging;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ECS::TaskSet",
    request: Call::of::<ecs::CreateTaskSet>(),
    passed: "CapacityProviderStrategy Cluster ExternalId LaunchType LoadBalancers NetworkConfiguration PlatformVersion Scale \
        Service ServiceRegistries TaskDefinition",
    own: "Scale",
    required: "Cluster Service TaskDefinition",
    replacing: "*",
    attributes: "Id",
    tagging: tagging(|cx| json!({"ResourceArn": cx.id()})),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context, more: Value) -> Value {
    merge(merge(cx.pick("Cluster Service"), json!({"TaskSet": cx.id()})), more)
}

async fn create(cx: &mut Context) -> Result<()> {
    let input = cx.request(json!({"ClientToken": cx.token("task set"), "Tags": cx.tags()}));
    let reply = cx.call::<ecs::CreateTaskSet>(input).await?;
    cx.identify(text(at(&reply, "taskSet/taskSetArn")));
    cx.set("Id", text(at(&reply, "taskSet/id")));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let Some(changes) = cx.changes(&json!({"Scale": {"Unit": "PERCENT", "Value": 100}})) else { return Ok(()) };
    cx.call::<ecs::UpdateTaskSet>(target(cx, changes)).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ecs::DeleteTaskSet>(target(cx, json!({"Force": true}))).await
}
