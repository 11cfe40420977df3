use aws::ecs;

use super::tagging;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ECS::TaskDefinition",
    request: Call::of::<ecs::RegisterTaskDefinition>(),
    passed: "ContainerDefinitions Cpu EnableFaultInjection EphemeralStorage ExecutionRoleArn Family InferenceAccelerators \
        IpcMode Memory NetworkMode PidMode PlacementConstraints ProxyConfiguration RequiresCompatibilities RuntimePlatform \
        TaskRoleArn Volumes",
    required: "ContainerDefinitions",
    replacing: "*",
    attributes: "TaskDefinitionArn",
    tagging: tagging(|cx| json!({"ResourceArn": cx.id()})),
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let input = cx.request(json!({"Family": cx.text_or("Family", &cx.new_name()), "Tags": cx.tags()}));
    // A first revision creates its family too.
    let revision = cx.once::<ecs::RegisterTaskDefinition>(input).await?.into_iter().find(|it| it.contains(':'));
    cx.identify(cx.arn("ecs", format_args!("task-definition/{}", revision.unwrap_or_default())));
    cx.set("TaskDefinitionArn", cx.id());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ecs::DeregisterTaskDefinition>(json!({"TaskDefinition": cx.id()})).await
}
