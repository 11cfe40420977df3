use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::InternetGateway",
    request: Call::of::<ec2::CreateInternetGateway>(),
    attributes: "InternetGatewayId",
    tagging: TAGGING,
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("internet-gateway", "igw-"), json!({})).await?;
    cx.set("InternetGatewayId", id);
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteInternetGateway>(json!({"InternetGatewayId": cx.id()})).await
}
