use aws::lambda;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Lambda::Permission",
    request: Call::of::<lambda::AddPermission>(),
    passed: "Action FunctionName Principal SourceAccount SourceArn",
    required: "Action FunctionName Principal",
    replacing: "*",
    longest_name: 100,
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.once::<lambda::AddPermission>(cx.request(json!({"StatementId": cx.new_name()}))).await?;
    cx.identify(cx.new_name());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<lambda::RemovePermission>(json!({"FunctionName": cx.get("FunctionName"), "StatementId": cx.id()})).await
}
