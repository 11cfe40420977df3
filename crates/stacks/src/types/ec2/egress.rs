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
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

/// Only its lack of a description tells a group's default rule from one that is asked for.
fn rule(cx: &Context) -> Value {
    let is_like_default = essence(cx.properties()) == essence(&all_traffic());
    merge(json!({"Description": is_like_default.then_some("All traffic")}), cx.properties().clone())
}

/// As on AWS, it takes the place of the default rule.
async fn create(cx: &mut Context) -> Result<()> {
    let group = cx.text("GroupId");
    if let Some(default) = EGRESS.find(cx, &group, &all_traffic()).await?.filter(|it| it["Description"].is_null()) {
        let input = json!({"GroupId": group, "SecurityGroupRuleIds": [default["SecurityGroupRuleId"]]});
        cx.remove::<ec2::RevokeSecurityGroupEgress>(input).await?;
    }
    EGRESS.create(cx, &rule(cx)).await
}

async fn update(cx: &mut Context) -> Result<()> {
    EGRESS.put(cx, &cx.text("GroupId"), &rule(cx)).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    EGRESS.revoke(cx, &cx.text("GroupId"), &rule(cx)).await
}
