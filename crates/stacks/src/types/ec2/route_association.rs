use aws::ec2;

use super::filters;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::SubnetRouteTableAssociation",
    request: Call::of::<ec2::AssociateRouteTable>(),
    passed: "RouteTableId SubnetId",
    required: "RouteTableId SubnetId",
    replacing: "SubnetId",
    attributes: "Id",
    following: &[("RouteTableId", "Id"), ("RouteTableId", "Ref")],
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.once::<ec2::AssociateRouteTable>(cx.request(json!({}))).await?;
    find(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let input = json!({"AssociationId": cx.id(), "RouteTableId": cx.get("RouteTableId")});
    cx.once::<ec2::ReplaceRouteTableAssociation>(input).await?;
    find(cx).await
}

async fn find(cx: &mut Context) -> Result<()> {
    let subnet = cx.text("SubnetId");
    let found = cx.call::<ec2::DescribeRouteTables>(filters([("association.subnet-id", &subnet)])).await?;
    let own = items(at(&found, "RouteTables/0/Associations")).iter().find(|it| it["SubnetId"] == subnet);
    cx.identify(text(&own.ok_or_else(|| invalid("The association has gone."))?["RouteTableAssociationId"]));
    cx.set("Id", cx.id());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DisassociateRouteTable>(json!({"AssociationId": cx.id()})).await
}
