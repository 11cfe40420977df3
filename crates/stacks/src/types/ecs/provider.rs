//! A group has one provider, so no replacement on it could be created first. It is renamed instead.

use aws::{ecs, homeport};

use super::tagging;
use crate::types::prelude::*;

const GROUP: &str = "AutoScalingGroupProvider/AutoScalingGroupArn";

pub static TYPE: Type = Type {
    name: crate::types::PROVIDER,
    request: Call::of::<ecs::CreateCapacityProvider>(),
    passed: "AutoScalingGroupProvider Name",
    refused: "ClusterName",
    required: "AutoScalingGroupProvider",
    replacing: GROUP,
    naming: "Name",
    following: &[("Name", "Ref")],
    claim: GROUP,
    tagging: tagging(|cx| json!({"ResourceArn": cx.arn("ecs", format_args!("capacity-provider/{}", cx.id()))})),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let made_up = cx.new_name();
    let is_reserved = ["aws", "ecs", "fargate"].iter().any(|it| made_up.to_lowercase().starts_with(it));
    let name = cx.text_or("Name", &if is_reserved { format!("cp-{made_up}") } else { made_up });
    cx.make("", json!({"Name": name})).await?;
    cx.identify(name);
    cx.set("First name", cx.id());
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let name = cx.text_or("Name", &text(&cx.attribute("First name")));
    if name != cx.id() {
        cx.once::<homeport::RenameCapacityProvider>(json!({"Name": cx.id(), "NewName": name})).await?;
        cx.identify(&name);
    }
    if cx.changed("AutoScalingGroupProvider") {
        let usual = json!({"ManagedDraining": "ENABLED", "ManagedTerminationProtection": "DISABLED"});
        let scaling = json!({
            "Status": "DISABLED", "TargetCapacity": 100, "InstanceWarmupPeriod": 300,
            "MinimumScalingStepSize": 1, "MaximumScalingStepSize": 10_000,
        });
        let mut settings = merge(usual, cx.get("AutoScalingGroupProvider").clone());
        settings["ManagedScaling"] = merge(scaling, settings["ManagedScaling"].take());
        settings["AutoScalingGroupArn"].take();
        cx.call::<ecs::UpdateCapacityProvider>(json!({"Name": name, "AutoScalingGroupProvider": settings})).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ecs::DeleteCapacityProvider>(json!({"CapacityProvider": cx.id()})).await
}
