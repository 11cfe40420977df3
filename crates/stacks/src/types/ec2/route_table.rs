use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::RouteTable",
    request: Call::of::<ec2::CreateRouteTable>(),
    passed: "VpcId",
    required: "VpcId",
    replacing: "*",
    attributes: "RouteTableId",
    tagging: TAGGING,
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("route-table", "rtb-"), json!({})).await?;
    cx.set("RouteTableId", id);
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteRouteTable>(json!({"RouteTableId": cx.id()})).await
}
