use super::rules::INGRESS;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::SecurityGroupIngress",
    own: "CidrIp CidrIpv6 Description FromPort GroupId IpProtocol SourceSecurityGroupId ToPort",
    refused: "GroupName SourcePrefixListId SourceSecurityGroupName SourceSecurityGroupOwnerId",
    required: "GroupId IpProtocol",
    replacing: "CidrIp CidrIpv6 FromPort GroupId IpProtocol SourceSecurityGroupId ToPort",
    attributes: "Id",
    holds: Some(|_, own| vec![INGRESS.holding(&text(&own["GroupId"]), own)]),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    INGRESS.create(cx, &cx.properties().clone()).await
}

async fn update(cx: &mut Context) -> Result<()> {
    INGRESS.put(cx, &cx.text("GroupId"), &cx.properties().clone()).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    INGRESS.revoke(cx, &cx.text("GroupId"), &cx.properties().clone()).await
}
