use aws::scheduler;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::Scheduler::Schedule",
    request: Call::of::<scheduler::CreateSchedule>(),
    passed: "Description EndDate FlexibleTimeWindow GroupName KmsKeyArn Name ScheduleExpression ScheduleExpressionTimezone \
        StartDate State Target",
    required: "FlexibleTimeWindow ScheduleExpression Target",
    replacing: "GroupName Name",
    naming: "Name",
    longest_name: 64,
    attributes: "Arn",
    after: &["AWS::ECS::ClusterCapacityProviderAssociations", "AWS::IAM::Policy", "AWS::Scheduler::ScheduleGroup", crate::types::GROUP],
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let resource = cx.make("scheduler:schedule/", json!({"Name": cx.name()})).await?;
    cx.identify(cx.name());
    cx.set("Arn", cx.arn("scheduler", resource.trim_start_matches("scheduler:")));
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    cx.call::<scheduler::UpdateSchedule>(cx.request(json!({"Name": cx.id()}))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<scheduler::DeleteSchedule>(json!({"Name": cx.id(), "GroupName": cx.get("GroupName")})).await
}
