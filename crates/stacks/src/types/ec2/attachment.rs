use aws::ec2;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::VPCGatewayAttachment",
    request: Call::of::<ec2::AttachInternetGateway>(),
    passed: "InternetGatewayId VpcId",
    refused: "VpnGatewayId",
    required: "InternetGatewayId VpcId",
    create: step!(attach),
    // In place, since a gateway cannot be attached twice.
    update: step!(attach),
    delete: step!(delete),
    ..Type::PLAIN
};

fn pair(properties: &Value) -> Vec<Value> {
    let pair = |vpc| json!({"VpcId": vpc, "InternetGatewayId": properties["InternetGatewayId"]});
    properties.get("VpcId").map(pair).into_iter().collect()
}

async fn attach(cx: &mut Context) -> Result<()> {
    detach(cx, cx.removed(pair)).await?;
    let attached = cx.once::<ec2::AttachInternetGateway>(cx.request(json!({}))).await;
    if cx.id().is_empty() { attached.map(drop)? } else { unless_there(attached.map(Into::into))? }
    cx.identify(format!("IGW|{}", cx.text("VpcId")));
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    detach(cx, cx.held(pair)).await
}

async fn detach(cx: &mut Context, pairs: Vec<Value>) -> Result<()> {
    for pair in pairs {
        cx.withdraw(Call::of::<ec2::DetachInternetGateway>(), pair).await?;
    }
    Ok(())
}
