use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::VPCEndpoint",
    request: Call::of::<ec2::CreateVpcEndpoint>(),
    passed: "PolicyDocument PrivateDnsEnabled RouteTableIds SecurityGroupIds ServiceName SubnetIds VpcEndpointType VpcId",
    required: "ServiceName VpcId",
    replacing: "ServiceName VpcEndpointType VpcId",
    attributes: "Id",
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("vpc-endpoint", "vpce-"), json!({})).await?;
    cx.set("Id", id);
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let mut request = json!({
        "VpcEndpointId": cx.id(), "PolicyDocument": cx.get("PolicyDocument"),
        "ResetPolicy": cx.get("PolicyDocument").is_null(), "PrivateDnsEnabled": is_true(cx.get("PrivateDnsEnabled")),
    });
    for name in ["RouteTableIds", "SecurityGroupIds", "SubnetIds"] {
        request[format!("Add{name}")] = cx.added(list(name)).into();
        request[format!("Remove{name}")] = cx.removed(list(name)).into();
    }
    cx.call::<ec2::ModifyVpcEndpoint>(request).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteVpcEndpoints>(json!({"VpcEndpointIds": [cx.id()]})).await
}
