use aws::ec2;

use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::LaunchTemplate",
    request: Call::of::<ec2::CreateLaunchTemplate>(),
    passed: "LaunchTemplateData LaunchTemplateName TagSpecifications VersionDescription",
    required: "LaunchTemplateData",
    replacing: "LaunchTemplateName",
    naming: "LaunchTemplateName",
    attributes: "DefaultVersionNumber LatestVersionNumber LaunchTemplateId",
    following: &[("LaunchTemplateData", "LatestVersionNumber"), ("VersionDescription", "LatestVersionNumber")],
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let more = json!({"LaunchTemplateName": cx.name(), "LaunchTemplateData": data(cx)});
    make(cx, ("launch-template", "lt-"), more).await?;
    read(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    const VERSIONED: &str = "LaunchTemplateData VersionDescription";
    if !cx.changed(VERSIONED) {
        return Ok(());
    }
    let more = json!({"LaunchTemplateId": cx.id(), "LaunchTemplateData": data(cx)});
    cx.once::<ec2::CreateLaunchTemplateVersion>(merge(cx.pick(VERSIONED), more)).await?;
    read(cx).await
}

fn data(cx: &mut Context) -> Value {
    let script = crate::user_data::adapt(cx, "LaunchTemplateData/UserData");
    merge(cx.get("LaunchTemplateData").clone(), json!({"UserData": script}))
}

async fn read(cx: &mut Context) -> Result<()> {
    let found = cx.call::<ec2::DescribeLaunchTemplates>(json!({"LaunchTemplateIds": [cx.id()]})).await?;
    TYPE.attributes.split(' ').for_each(|name| cx.set(name, text(&found["LaunchTemplates"][0][name])));
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteLaunchTemplate>(json!({"LaunchTemplateId": cx.id()})).await
}
