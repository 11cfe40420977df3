use aws::ec2;

use super::{TAGGING, filters, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::VPC",
    request: Call::of::<ec2::CreateVpc>(),
    passed: "CidrBlock InstanceTenancy",
    own: "EnableDnsHostnames EnableDnsSupport",
    required: "CidrBlock",
    replacing: "*",
    attributes: "CidrBlock DefaultNetworkAcl DefaultSecurityGroup VpcId",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("vpc", "vpc-"), json!({})).await?;
    cx.set("VpcId", &*id);
    cx.set("CidrBlock", cx.text("CidrBlock"));
    let groups = cx.call::<ec2::DescribeSecurityGroups>(filters([("vpc-id", &id), ("group-name", "default")])).await?;
    cx.set("DefaultSecurityGroup", text(at(&groups, "SecurityGroups/0/GroupId")));
    let acls = cx.call::<ec2::DescribeNetworkAcls>(filters([("vpc-id", &id)])).await?;
    cx.set("DefaultNetworkAcl", text(at(&acls, "NetworkAcls/0/NetworkAclId")));
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    for (name, default) in [("EnableDnsSupport", "true"), ("EnableDnsHostnames", "false")] {
        if cx.changed(name) {
            cx.call::<ec2::ModifyVpcAttribute>(json!({"VpcId": cx.id(), name: {"Value": cx.text_or(name, default)}})).await?;
        }
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteVpc>(json!({"VpcId": cx.id()})).await
}
