use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::EIP",
    request: Call::of::<ec2::AllocateAddress>(),
    passed: "Domain",
    refused: "InstanceId TransferAddress",
    attributes: "AllocationId PublicIp",
    tagging: TAGGING,
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let id = make(cx, ("elastic-ip", "eipalloc-"), json!({})).await?;
    cx.set("AllocationId", &*id);
    let found = cx.call::<ec2::DescribeAddresses>(json!({"AllocationIds": [id]})).await?;
    cx.identify(text(at(&found, "Addresses/0/PublicIp")));
    cx.set("PublicIp", cx.id());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::ReleaseAddress>(json!({"AllocationId": cx.attribute("AllocationId")})).await
}
