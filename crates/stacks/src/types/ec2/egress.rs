use aws::ec2;

use super::rules::{EGRESS, all_traffic, essence};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::SecurityGroupEgress",
    own: "CidrIp CidrIpv6 Description DestinationSecurityGroupId FromPort GroupId IpProtocol ToPort",
    refused: "DestinationPrefixListId",
    required: "GroupId IpProtocol",
    replacing: "CidrIp CidrIpv6 DestinationSecurityGroupId FromPort GroupId IpProtocol ToPort",
    attributes: "Id",
    holds: Some(|_, own| vec![EGRESS.holding(&text(&own["GroupId"]), own)]),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

const REPLACED_DEFAULT: &str = "Replaced the default";

fn is_like_default(cx: &Context) -> bool {
    essence(cx.properties()) == essence(&all_traffic())
}

/// Only its lack of a description tells a group's default rule from one that is asked for.
fn rule(cx: &Context) -> Value {
    merge(json!({"Description": is_like_default(cx).then_some("All traffic")}), cx.properties().clone())
}

/// As on AWS, it takes the place of the default rule.
async fn create(cx: &mut Context) -> Result<()> {
    if is_like_default(cx) {
        revoke_default(cx).await?;
    }
    EGRESS.create(cx, &rule(cx)).await?;
    revoke_default(cx).await
}

async fn revoke_default(cx: &mut Context) -> Result<()> {
    let group = cx.text("GroupId");
    if let Some(default) = EGRESS.find(cx, &group, &all_traffic()).await?.filter(|it| it["Description"].is_null()) {
        cx.pass(REPLACED_DEFAULT).await?;
        let input = json!({"GroupId": group, "SecurityGroupRuleIds": [default["SecurityGroupRuleId"]]});
        cx.remove::<ec2::RevokeSecurityGroupEgress>(input).await?;
    }
    cx.set(REPLACED_DEFAULT, cx.has_passed(REPLACED_DEFAULT)?);
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    EGRESS.put(cx, &cx.text("GroupId"), &rule(cx)).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    EGRESS.revoke(cx, &cx.text("GroupId"), &rule(cx)).await?;
    match cx.is_rolling_back() && cx.attribute(REPLACED_DEFAULT) == true {
        true => unless_gone(EGRESS.put(cx, &cx.text("GroupId"), &all_traffic()).await),
        false => Ok(()),
    }
}
