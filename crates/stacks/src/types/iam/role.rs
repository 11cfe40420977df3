use aws::iam;

use super::{POLICIES, ROLE, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::Role",
    request: Call::of::<iam::CreateRole>(),
    passed: "AssumeRolePolicyDocument Description MaxSessionDuration Path RoleName",
    own: "ManagedPolicyArns",
    shapes: &[POLICIES],
    required: "AssumeRolePolicyDocument",
    replacing: "Path RoleName",
    naming: "RoleName",
    longest_name: 64,
    attributes: "Arn RoleId",
    tagging: Some(Tagging { add: Call::of::<iam::TagRole>(), remove: Call::of::<iam::UntagRole>(), target }),
    holds: Some(|id, own| ROLE.holdings(id, own)),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context) -> Value {
    json!({"RoleName": cx.id()})
}

async fn create(cx: &mut Context) -> Result<()> {
    let arn = make(cx, "role", "RoleName").await?;
    cx.set("Arn", arn);
    let found = cx.call::<iam::GetRole>(target(cx)).await?;
    cx.set("RoleId", text(at(&found, "Role/RoleId")));
    ROLE.furnish(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed("AssumeRolePolicyDocument") {
        cx.call::<iam::UpdateAssumeRolePolicy>(merge(target(cx), cx.pick("AssumeRolePolicyDocument=PolicyDocument"))).await?;
    }
    if let Some(changes) = cx.changes(&json!({"Description": "", "MaxSessionDuration": 3600})) {
        cx.call::<iam::UpdateRole>(merge(target(cx), changes)).await?;
    }
    ROLE.furnish(cx).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    ROLE.strip(cx).await?;
    cx.remove::<iam::DeleteRole>(target(cx)).await
}
