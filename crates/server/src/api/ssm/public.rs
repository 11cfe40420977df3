//! The parameters under `/aws/service/` that ECS stacks read. They are not stored, and not listed.

use aws::ssm;
use serde_json::json;

use crate::api::ec2::images::IMAGES;
use crate::api::ecs::views::text;
use crate::api::handler::Call;

fn value(name: &str) -> Option<String> {
    let name = name.strip_prefix("/aws/service/")?;
    if let Some(tag @ ("stable" | "latest")) = name.strip_prefix("aws-for-fluent-bit/") {
        return Some(format!("public.ecr.aws/aws-observability/aws-for-fluent-bit:{tag}"));
    }
    let (path, member) = name.strip_prefix("ecs/optimized-ami/")?.split_once("/recommended")?;
    // A kernel's version may follow the system.
    let path = Vec::from_iter(path.split('/').filter(|it| !it.starts_with("kernel-"))).join("/");
    let image = IMAGES.iter().find(|it| it.path == path)?;
    let whole = json!({"schema_version": 1, "image_id": image.id, "image_name": image.name(), "os": "Linux"});
    match member {
        "" => Some(whole.to_string()),
        _ => whole[member.strip_prefix('/')?].as_str().map(str::to_owned),
    }
}

pub fn find(call: &Call, name: &str) -> Option<ssm::Parameter> {
    Some(ssm::Parameter {
        value: Some(value(name)?),
        name: text(name),
        arn: Some(format!("arn:aws:ssm:{}::parameter{name}", call.account().region)),
        data_type: text("text"),
        r#type: Some(ssm::ParameterType::String),
        version: Some(1),
        ..Default::default()
    })
}

#[test]
fn an_image_is_found_whole_or_by_member() {
    let under = |rest: &str| value(&format!("/aws/service/ecs/optimized-ami/{rest}"));
    assert_eq!(
        under("amazon-linux-2/kernel-5.10/arm64/recommended/image_id").unwrap(),
        IMAGES[4].id
    );
    assert!(under("amazon-linux-2023/recommended").unwrap().contains(IMAGES[0].id));
    assert_eq!((under("windows/recommended"), under("amazon-linux-2/recommended/x")), (None, None));
}
