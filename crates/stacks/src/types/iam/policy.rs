use super::{Holder, ROLE, USER};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::IAM::Policy",
    own: "PolicyDocument PolicyName Roles Users",
    refused: "Groups",
    required: "PolicyDocument PolicyName",
    attributes: "Id",
    holds: Some(|_, own| [ROLE, USER].iter().flat_map(|it| copies(it)(own)).map(|it| it.to_string()).collect()),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

/// The parameters that name each of its copies.
fn copies(holder: &Holder) -> impl Fn(&Value) -> Vec<Value> {
    |own| items(&own[holder.list]).iter().map(|it| holder.copy(it, own)).collect()
}

async fn create(cx: &mut Context) -> Result<()> {
    cx.set("Id", cx.new_name());
    cx.set("Ref", cx.new_name());
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let holders = [ROLE, USER].into_iter().flat_map(|it| items(cx.get(it.list))).map(text);
    // It says which copies these are, so that they outlive a change of logical id.
    let id = format!("{}|{}", cx.text("PolicyName"), Vec::from_iter(holders).join(","));
    for holder in [ROLE, USER] {
        for copy in copies(&holder)(cx.properties()) {
            cx.send(holder.put, merge(copy, cx.pick("PolicyDocument")), None).await?;
            cx.identify(&id);
        }
        for copy in cx.removed(copies(&holder)) {
            holder.delete_policy(cx, copy).await?;
        }
    }
    if cx.id() == id { Ok(()) } else { Err(invalid("A policy needs some Roles or Users.")) }
}

async fn delete(cx: &mut Context) -> Result<()> {
    for holder in [ROLE, USER] {
        for copy in cx.held(copies(&holder)) {
            holder.delete_policy(cx, copy).await?;
        }
    }
    Ok(())
}
