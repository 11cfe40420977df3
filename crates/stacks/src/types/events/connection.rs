use aws::events;

use super::make;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Events::Connection",
    request: Call::of::<events::CreateConnection>(),
    passed: "AuthParameters AuthorizationType Description Name",
    required: "AuthParameters AuthorizationType",
    replacing: "Name",
    naming: "Name",
    longest_name: 64,
    attributes: "Arn ArnForPolicy SecretArn",
    create: step!(|cx| make(cx, Call::of::<events::DescribeConnection>(), "ConnectionArn")),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<events::UpdateConnection>(cx.request(json!({"Name": cx.id(), "Description": cx.text("Description")}))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<events::DeleteConnection>(json!({"Name": cx.id()})).await
}
