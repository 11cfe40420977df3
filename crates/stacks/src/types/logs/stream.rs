use aws::logs;

use super::make;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Logs::LogStream",
    request: Call::of::<logs::CreateLogStream>(),
    passed: "LogGroupName LogStreamName",
    required: "LogGroupName",
    replacing: "*",
    naming: "LogStreamName",
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context, name: impl Into<Value>) -> Value {
    json!({"LogGroupName": cx.get("LogGroupName"), "LogStreamName": name.into()})
}

async fn create(cx: &mut Context) -> Result<()> {
    let asked = json!({"LogGroupName": cx.get("LogGroupName"), "LogStreamNamePrefix": cx.name(), "Limit": 1});
    let listed = (Call::of::<logs::DescribeLogStreams>(), asked);
    make(cx, (TYPE.request, target(cx, cx.name())), listed, "logStreams/0/logStreamName").await
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<logs::DeleteLogStream>(target(cx, cx.id())).await
}
