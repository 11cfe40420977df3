use aws::scheduler;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Scheduler::ScheduleGroup",
    request: Call::of::<scheduler::CreateScheduleGroup>(),
    passed: "Name",
    replacing: "Name",
    naming: "Name",
    longest_name: 64,
    attributes: "Arn",
    tagging: Some(Tagging {
        add: Call::of::<scheduler::TagResource>(),
        remove: Call::of::<scheduler::UntagResource>(),
        target: |cx| json!({"ResourceArn": cx.attribute("Arn")}),
    }),
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("scheduler:", json!({"Name": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("Arn", cx.arn("scheduler", format_args!("schedule-group/{}", cx.id())));
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<scheduler::DeleteScheduleGroup>(json!({"Name": cx.id()})).await
}
