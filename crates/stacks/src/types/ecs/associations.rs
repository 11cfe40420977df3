use super::{PUT_PROVIDERS, associate, providers};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ECS::ClusterCapacityProviderAssociations",
    request: PUT_PROVIDERS,
    passed: "CapacityProviders Cluster DefaultCapacityProviderStrategy",
    required: "Cluster",
    replacing: "Cluster",
    claim: "Cluster",
    create: step!(update),
    update: step!(update),
    finish: step!(finish),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    associate(cx, &cx.text("Cluster")).await?;
    cx.identify(cx.text("Cluster"));
    Ok(())
}

async fn finish(cx: &mut Context) -> Result<()> {
    cx.when_free(PUT_PROVIDERS, providers(cx, &cx.id())).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    let none = json!({"Cluster": cx.id(), "CapacityProviders": [], "DefaultCapacityProviderStrategy": []});
    cx.remove_by(PUT_PROVIDERS, none).await
}
