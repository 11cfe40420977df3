use aws::ecs;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ECS::PrimaryTaskSet",
    request: Call::of::<ecs::UpdateServicePrimaryTaskSet>(),
    passed: "Cluster Service TaskSetId=PrimaryTaskSet",
    required: "Cluster Service TaskSetId",
    replacing: "Cluster Service",
    create: step!(update),
    update: step!(update),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<ecs::UpdateServicePrimaryTaskSet>(cx.request(json!({}))).await?;
    cx.identify(format!("{}|{}", cx.text("Cluster"), cx.text("Service")));
    Ok(())
}
