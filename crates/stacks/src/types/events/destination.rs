use aws::events;

use super::make;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Events::ApiDestination",
    request: Call::of::<events::CreateApiDestination>(),
    passed: "ConnectionArn Description HttpMethod InvocationEndpoint InvocationRateLimitPerSecond Name",
    required: "ConnectionArn HttpMethod InvocationEndpoint",
    replacing: "Name",
    naming: "Name",
    longest_name: 64,
    attributes: "Arn ArnForPolicy",
    create: step!(|cx| make(cx, Call::of::<events::DescribeApiDestination>(), "ApiDestinationArn")),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    let rate = cx.text_or("InvocationRateLimitPerSecond", "300");
    let more = json!({"Name": cx.id(), "Description": cx.text("Description"), "InvocationRateLimitPerSecond": rate});
    cx.call::<events::UpdateApiDestination>(cx.request(more)).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<events::DeleteApiDestination>(json!({"Name": cx.id()})).await
}
