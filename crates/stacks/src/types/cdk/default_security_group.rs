use crate::types::ec2::rules::{Direction, EGRESS, INGRESS, all_traffic};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "Custom::VpcRestrictDefaultSG",
    own: "Account DefaultSecurityGroupId ServiceTimeout ServiceToken",
    required: "DefaultSecurityGroupId",
    replacing: "DefaultSecurityGroupId",
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

fn default_rules(group: &str) -> [(Direction, Value); 2] {
    [(INGRESS, json!({"IpProtocol": "-1", "SourceSecurityGroupId": group})), (EGRESS, all_traffic())]
}

async fn create(cx: &mut Context) -> Result<()> {
    cx.note("Homeport revokes the default security group's rules by itself, with no function.");
    cx.identify(cx.text("DefaultSecurityGroupId"));
    for (direction, rule) in default_rules(&cx.id()) {
        direction.revoke(cx, &cx.id(), &rule).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    for (direction, rule) in default_rules(&cx.id()) {
        unless_gone(direction.put(cx, &cx.id(), &rule).await)?;
    }
    Ok(())
}
