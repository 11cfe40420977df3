use aws::elbv2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ElasticLoadBalancingV2::Listener",
    request: Call::of::<elbv2::CreateListener>(),
    passed: "Certificates DefaultActions LoadBalancerArn MutualAuthentication Port Protocol SslPolicy",
    refused: "ListenerAttributes",
    required: "DefaultActions LoadBalancerArn",
    replacing: "LoadBalancerArn",
    attributes: "ListenerArn",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    make(cx, "listener/", json!({})).await?;
    cx.set("ListenerArn", cx.id());
    Ok(())
}

/// Unchanged actions are not sent, since a release may have shifted their weights.
async fn update(cx: &mut Context) -> Result<()> {
    let defaults = json!({
        "Certificates": null, "DefaultActions": null, "MutualAuthentication": null, "Port": null, "Protocol": null, "SslPolicy": null,
    });
    let Some(changes) = cx.changes(&defaults) else { return Ok(()) };
    cx.call::<elbv2::ModifyListener>(merge(changes, json!({"ListenerArn": cx.id()}))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<elbv2::DeleteListener>(json!({"ListenerArn": cx.id()})).await
}
