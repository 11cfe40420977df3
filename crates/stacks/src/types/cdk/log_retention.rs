use aws::logs;

use crate::types::logs::set_retention;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "Custom::LogRetention",
    own: "LogGroupName LogGroupRegion RemovalPolicy RetentionInDays SdkRetry ServiceToken",
    required: "LogGroupName",
    replacing: "LogGroupName",
    attributes: "LogGroupName",
    create: step!(update),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn update(cx: &mut Context) -> Result<()> {
    cx.note("Homeport sets the retention by itself, with no function.");
    unless_there(cx.call::<logs::CreateLogGroup>(cx.pick("LogGroupName")).await)?;
    cx.identify(cx.text("LogGroupName"));
    cx.set("LogGroupName", cx.id());
    set_retention(cx, &cx.id()).await
}

async fn delete(cx: &mut Context) -> Result<()> {
    if cx.text("RemovalPolicy") == "destroy" { cx.remove::<logs::DeleteLogGroup>(cx.pick("LogGroupName")).await } else { Ok(()) }
}
