use aws::ec2;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::Route",
    request: Call::of::<ec2::CreateRoute>(),
    passed: "DestinationCidrBlock GatewayId NatGatewayId RouteTableId",
    required: "DestinationCidrBlock RouteTableId",
    replacing: "DestinationCidrBlock RouteTableId",
    after: &["AWS::EC2::VPCGatewayAttachment"],
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.once::<ec2::CreateRoute>(cx.request(json!({}))).await?;
    cx.identify(format!("{}|{}", cx.text("RouteTableId"), cx.text("DestinationCidrBlock")));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<ec2::ReplaceRoute>(cx.request(json!({}))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteRoute>(cx.pick("DestinationCidrBlock RouteTableId")).await
}
