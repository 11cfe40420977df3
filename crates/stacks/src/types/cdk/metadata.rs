use crate::types::prelude::*;

pub static TYPE: Type = Type { name: "AWS::CDK::Metadata", own: "Analytics Modules", create: step!(create), ..Type::PLAIN };

async fn create(cx: &mut Context) -> Result<()> {
    cx.note("CDK's analytics stay in the template, and are sent nowhere.");
    cx.identify(cx.new_name());
    Ok(())
}
