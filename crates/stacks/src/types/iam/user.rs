use aws::iam;

use super::{POLICIES, USER, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::User",
    request: Call::of::<iam::CreateUser>(),
    passed: "Path UserName",
    own: "ManagedPolicyArns",
    shapes: &[POLICIES],
    refused: "Groups LoginProfile",
    replacing: "Path UserName",
    naming: "UserName",
    longest_name: 64,
    attributes: "Arn",
    tagging: Some(Tagging { add: Call::of::<iam::TagUser>(), remove: Call::of::<iam::UntagUser>(), target }),
    holds: Some(|id, own| USER.holdings(id, own)),
    create: step!(create),
    update: step!(|cx| USER.furnish(cx)),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context) -> Value {
    json!({"UserName": cx.id()})
}

async fn create(cx: &mut Context) -> Result<()> {
    let arn = make(cx, "user", "UserName").await?;
    cx.set("Arn", arn);
    USER.furnish(cx).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    USER.strip(cx).await?;
    cx.remove::<iam::DeleteUser>(target(cx)).await
}
