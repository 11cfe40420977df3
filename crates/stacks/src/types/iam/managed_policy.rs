use aws::iam;

use super::{ROLE, USER, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::ManagedPolicy",
    request: Call::of::<iam::CreatePolicy>(),
    passed: "Description ManagedPolicyName=PolicyName Path PolicyDocument",
    own: "Roles Users",
    refused: "Groups",
    required: "PolicyDocument",
    replacing: "Description ManagedPolicyName Path",
    naming: "ManagedPolicyName",
    attributes: "PolicyArn",
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let arn = make(cx, "policy", "PolicyName").await?;
    cx.identify(&arn);
    cx.set("PolicyArn", arn);
    attach(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed("PolicyDocument") {
        delete_old_versions(cx).await?;
        let input = json!({"PolicyArn": cx.id(), "PolicyDocument": cx.get("PolicyDocument"), "SetAsDefault": true});
        cx.once::<iam::CreatePolicyVersion>(input).await?;
    }
    attach(cx).await
}

async fn attach(cx: &mut Context) -> Result<()> {
    for holder in [ROLE, USER] {
        for name in cx.added(list(holder.list)) {
            cx.send(holder.attach, json!({holder.key: name, "PolicyArn": cx.id()}), None).await?;
        }
        for name in cx.removed(list(holder.list)) {
            cx.withdraw(holder.detach, json!({holder.key: name, "PolicyArn": cx.id()})).await?;
        }
    }
    Ok(())
}

async fn delete_old_versions(cx: &mut Context) -> Result<()> {
    let found = unless_gone(cx.call::<iam::ListPolicyVersions>(json!({"PolicyArn": cx.id()})).await)?;
    for version in items(&found["Versions"]).iter().filter(|it| it["IsDefaultVersion"] != true) {
        cx.remove::<iam::DeletePolicyVersion>(json!({"PolicyArn": cx.id(), "VersionId": version["VersionId"]})).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    for holder in [ROLE, USER] {
        for name in cx.held(list(holder.list)) {
            cx.withdraw(holder.detach, json!({holder.key: name, "PolicyArn": cx.id()})).await?;
        }
    }
    delete_old_versions(cx).await?;
    cx.remove::<iam::DeletePolicy>(json!({"PolicyArn": cx.id()})).await
}
