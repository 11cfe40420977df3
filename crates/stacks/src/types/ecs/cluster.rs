use aws::ecs;

use super::{associate, finish_providers, providers_of, tagging};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: crate::types::CLUSTER,
    request: Call::of::<ecs::CreateCluster>(),
    passed: "CapacityProviders ClusterName ClusterSettings=Settings Configuration DefaultCapacityProviderStrategy ServiceConnectDefaults",
    replacing: "ClusterName",
    naming: "ClusterName",
    attributes: "Arn",
    tagging: tagging(|cx| json!({"ResourceArn": cx.attribute("Arn")})),
    holds: Some(|id, own| own.get("CapacityProviders").map(|_| providers_of(id)).into_iter().chain([format!("cluster {id}")]).collect()),
    create: step!(create),
    update: step!(update),
    finish: step!(finish_providers),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("", json!({"ClusterName": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("Arn", cx.arn("ecs", format_args!("cluster/{}", cx.id())));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let settings = json!([{"Name": "containerInsights", "Value": "disabled"}]);
    let defaults = json!({"ClusterSettings": settings, "Configuration": {}, "ServiceConnectDefaults": {"Namespace": ""}});
    if let Some(mut changes) = cx.changes(&defaults) {
        let settings = changes["ClusterSettings"].take();
        cx.call::<ecs::UpdateCluster>(merge(changes, json!({"Cluster": cx.id(), "Settings": settings}))).await?;
    }
    let is_anothers = cx.get("CapacityProviders").is_null() && cx.held_by_others.contains(&providers_of(&cx.id()));
    if cx.changed("CapacityProviders DefaultCapacityProviderStrategy") && !is_anothers { associate(cx, &cx.id()).await } else { Ok(()) }
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ecs::DeleteCluster>(json!({"Cluster": cx.id()})).await
}
