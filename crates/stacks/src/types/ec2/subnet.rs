use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::Subnet",
    request: Call::of::<ec2::CreateSubnet>(),
    passed: "AvailabilityZone AvailabilityZoneId CidrBlock VpcId",
    own: "MapPublicIpOnLaunch",
    refused: "AssignIpv6AddressOnCreation EnableDns64 PrivateDnsNameOptionsOnLaunch",
    required: "CidrBlock VpcId",
    replacing: "*",
    attributes: "AvailabilityZone AvailabilityZoneId CidrBlock SubnetId VpcId",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("subnet", "subnet-"), json!({})).await?;
    let found = cx.call::<ec2::DescribeSubnets>(json!({"SubnetIds": [id]})).await?;
    TYPE.attributes.split(' ').for_each(|name| cx.set(name, text(&found["Subnets"][0][name])));
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed("MapPublicIpOnLaunch") {
        let value = json!({"Value": cx.text_or("MapPublicIpOnLaunch", "false")});
        cx.call::<ec2::ModifySubnetAttribute>(json!({"SubnetId": cx.id(), "MapPublicIpOnLaunch": value})).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteSubnet>(json!({"SubnetId": cx.id()})).await
}
