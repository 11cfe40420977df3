use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::NatGateway",
    request: Call::of::<ec2::CreateNatGateway>(),
    passed: "AllocationId AvailabilityMode ConnectivityType SubnetId",
    refused: "MaxDrainDurationSeconds",
    required: "SubnetId",
    replacing: "*",
    attributes: "NatGatewayId",
    tagging: TAGGING,
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("natgateway", "nat-"), json!({})).await?;
    cx.set("NatGatewayId", id);
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteNatGateway>(json!({"NatGatewayId": cx.id()})).await
}
