use aws::lambda;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Lambda::Function",
    request: Call::of::<lambda::CreateFunction>(),
    passed: "Architectures Code Description Environment EphemeralStorage FunctionName ImageConfig KmsKeyArn LoggingConfig \
        MemorySize PackageType Role Timeout TracingConfig",
    shapes: &[("Code", &shape!(ImageUri;))],
    refused: "RecursiveLoop ReservedConcurrentExecutions RuntimeManagementConfig",
    required: "Code Role",
    replacing: "FunctionName PackageType",
    naming: "FunctionName",
    longest_name: 64,
    attributes: "Arn",
    tagging: Some(Tagging {
        add: Call::of::<lambda::TagResource>(),
        remove: Call::of::<lambda::UntagResource>(),
        target: |cx| json!({"Resource": cx.attribute("Arn")}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("lambda:", json!({"FunctionName": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("Arn", cx.arn("lambda", format_args!("function:{}", cx.id())));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let target = json!({"FunctionName": cx.id()});
    let defaults = json!({
        "Description": "", "Environment": {"Variables": {}}, "EphemeralStorage": {"Size": 512}, "ImageConfig": {},
        "KmsKeyArn": "", "LoggingConfig": {}, "MemorySize": 128, "Role": null, "Timeout": 3,
        "TracingConfig": {"Mode": "PassThrough"},
    });
    if let Some(changes) = cx.changes(&defaults) {
        cx.call::<lambda::UpdateFunctionConfiguration>(merge(changes, target.clone())).await?;
    }
    if cx.changed("Architectures Code") {
        cx.call::<lambda::UpdateFunctionCode>(merge(cx.pick("Architectures Code/ImageUri=ImageUri"), target)).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<lambda::DeleteFunction>(json!({"FunctionName": cx.id()})).await
}
