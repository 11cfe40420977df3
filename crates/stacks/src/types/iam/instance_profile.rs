use aws::iam;

use super::make;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::InstanceProfile",
    request: Call::of::<iam::CreateInstanceProfile>(),
    passed: "InstanceProfileName Path",
    own: "Roles",
    required: "Roles",
    replacing: "*",
    naming: "InstanceProfileName",
    attributes: "Arn",
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let arn = make(cx, "instance-profile", "InstanceProfileName").await?;
    cx.set("Arn", arn);
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    take(cx, cx.removed(list("Roles"))).await?;
    let found = cx.call::<iam::GetInstanceProfile>(json!({"InstanceProfileName": cx.id()})).await?;
    let there = keys("Roles", "RoleName")(&found["InstanceProfile"]);
    for role in cx.added(list("Roles")).iter().filter(|it| !there.contains(&text(it))) {
        cx.call::<iam::AddRoleToInstanceProfile>(json!({"InstanceProfileName": cx.id(), "RoleName": role})).await?;
    }
    Ok(())
}

async fn take(cx: &mut Context, roles: Vec<Value>) -> Result<()> {
    for role in roles {
        cx.remove::<iam::RemoveRoleFromInstanceProfile>(json!({"InstanceProfileName": cx.id(), "RoleName": role})).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    take(cx, cx.held(list("Roles"))).await?;
    cx.remove::<iam::DeleteInstanceProfile>(json!({"InstanceProfileName": cx.id()})).await
}
