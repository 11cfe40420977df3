use aws::autoscaling;

use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::AutoScaling::LaunchConfiguration",
    request: Call::of::<autoscaling::CreateLaunchConfiguration>(),
    passed: "AssociatePublicIpAddress BlockDeviceMappings EbsOptimized IamInstanceProfile ImageId InstanceType KernelId KeyName \
        LaunchConfigurationName MetadataOptions PlacementTenancy RamDiskId SecurityGroups SpotPrice UserData",
    shapes: &[("InstanceMonitoring", &aws::shape::Shape::Boolean)],
    required: "ImageId InstanceType",
    replacing: "*",
    naming: "LaunchConfigurationName",
    create: step!(create),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let monitoring = json!({"Enabled": cx.text_or("InstanceMonitoring", "true")});
    let script = crate::user_data::adapt(cx, "UserData");
    let more = json!({"LaunchConfigurationName": cx.name(), "InstanceMonitoring": monitoring, "UserData": script});
    cx.make("", more).await?;
    cx.identify(cx.name());
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<autoscaling::DeleteLaunchConfiguration>(json!({"LaunchConfigurationName": cx.id()})).await
}
