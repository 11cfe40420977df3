use aws::logs;

use super::{make, set_retention};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Logs::LogGroup",
    request: Call::of::<logs::CreateLogGroup>(),
    passed: "KmsKeyId LogGroupClass LogGroupName",
    own: "RetentionInDays",
    refused: "BearerTokenAuthenticationEnabled DataProtectionPolicy FieldIndexPolicies ResourcePolicyDocument",
    replacing: "LogGroupName",
    naming: "LogGroupName",
    attributes: "Arn",
    tagging: Some(Tagging {
        add: Call::of::<logs::TagResource>(),
        remove: Call::of::<logs::UntagResource>(),
        target: |cx| json!({"ResourceArn": arn(cx)}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn arn(cx: &Context) -> String {
    cx.arn("logs", format_args!("log-group:{}", cx.id()))
}

async fn create(cx: &mut Context) -> Result<()> {
    let input = cx.request(json!({"LogGroupName": cx.name(), "Tags": cx.tags()}));
    let listed = (Call::of::<logs::DescribeLogGroups>(), json!({"LogGroupNamePrefix": cx.name(), "Limit": 1}));
    make(cx, (TYPE.request, input), listed, "logGroups/0/logGroupName").await?;
    cx.set("Arn", arn(cx) + ":*");
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed("RetentionInDays") { set_retention(cx, &cx.id()).await } else { Ok(()) }
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<logs::DeleteLogGroup>(json!({"LogGroupName": cx.id()})).await
}
