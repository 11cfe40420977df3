use super::{PUT_PROVIDERS, associate, finish_providers, last_part, providers_of};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ECS::ClusterCapacityProviderAssociations",
    request: PUT_PROVIDERS,
    passed: "CapacityProviders Cluster DefaultCapacityProviderStrategy",
    required: "Cluster",
    replacing: "Cluster",
    claim: "Cluster",
    holds: Some(|_, own| vec![providers_of(&text(&own["Cluster"]))]),
    create: step!(create),
    update: step!(update),
    finish: step!(finish_providers),
    delete: step!(delete),
    ..Type::PLAIN
};

/// A rollback could not give another's cluster its providers back.
async fn create(cx: &mut Context) -> Result<()> {
    let cluster = last_part(&cx.text("Cluster")).to_owned();
    if !cx.held_by_others.contains(&format!("cluster {cluster}")) && !cx.has_passed("checked")? {
        let found = cx.call::<aws::ecs::DescribeClusters>(json!({"Clusters": [cluster]})).await?;
        if !items(at(&found, "clusters/0/capacityProviders")).is_empty() {
            return Err(invalid(format!("The cluster {cluster} already has capacity providers, which this stack did not attach.")));
        }
        cx.pass("checked").await?;
    }
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    associate(cx, &cx.text("Cluster")).await?;
    cx.identify(cx.text("Cluster"));
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    let none = json!({"Cluster": cx.id(), "CapacityProviders": [], "DefaultCapacityProviderStrategy": []});
    if cx.held_by_others.contains(&providers_of(&cx.id())) { Ok(()) } else { cx.remove_by(PUT_PROVIDERS, none).await }
}
