use aws::ssm;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::SSM::Parameter",
    request: Call::of::<ssm::PutParameter>(),
    passed: "DataType Description Name Tier Type Value",
    shapes: &[("Type", &aws::shape::Shape::Enum(&["String", "StringList"]))],
    required: "Type Value",
    replacing: "Name",
    naming: "Name",
    attributes: "Arn Type Value",
    following: &[("Type", "Type"), ("Value", "Value")],
    tagging: Some(Tagging {
        add: Call::of::<ssm::AddTagsToResource>(),
        remove: Call::of::<ssm::RemoveTagsFromResource>(),
        target: |cx| json!({"ResourceType": "Parameter", "ResourceId": cx.id()}),
    }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    // A name cannot begin with `aws` or `ssm`, as a stack's can.
    let name = cx.text_or("Name", &format!("CFN-{}", cx.new_name()));
    cx.make("", json!({"Name": name})).await?;
    cx.set("Arn", cx.arn("ssm", format_args!("parameter/{}", name.trim_start_matches('/'))));
    cx.identify(name);
    echo(cx);
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    if cx.changed(TYPE.passed) {
        let more = json!({"Name": cx.id(), "Description": cx.text("Description"), "Overwrite": true});
        cx.once::<ssm::PutParameter>(cx.request(more)).await?;
    }
    echo(cx);
    Ok(())
}

fn echo(cx: &mut Context) {
    ["Type", "Value"].iter().for_each(|name| cx.set(name, cx.text(name)));
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ssm::DeleteParameter>(json!({"Name": cx.id()})).await
}
