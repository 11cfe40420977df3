//! `aws:ResourceTag`: the tags of whatever an ARN names.

use control::State;
use control::identity::entities::Kind;
use model::capacity::{Ec2Tags, TemplateReference};
use model::{Arn, Tags};

use crate::api::errors::Result;
use crate::api::handler::Call;
use crate::api::{ecs, logs};

pub async fn anywhere(call: &Call, arn: &str) -> Result<Option<Ec2Tags>> {
    if let Some(name) = arn.strip_prefix(&logs::group_arn(call.account(), "")) {
        return logs::tags_of_group(call, name.to_owned()).await;
    }
    let found = in_state(&call.seen, arn);
    match Arn::parse(arn).filter(|arn| found.is_none() && arn.kind == ecs::names::TASK) {
        Some(Arn { parent: Some(cluster), name, .. }) if let Ok(id) = name.parse() => {
            Ok(call.history().find(cluster, id).await?.map(|task| plain(&task.tags)))
        }
        _ => Ok(found),
    }
}

pub fn in_state(state: &State, arn: &str) -> Option<Ec2Tags> {
    let last = arn.rsplit('/').next()?;
    let tags = match (arn.split(':').nth(2)?, Arn::parse(arn).map(|arn| arn.kind)) {
        ("ecs", _) => return ecs::tags::of(state, arn).map(plain),
        ("autoscaling", _) => &state.group(arn.split_once(":autoScalingGroupName/")?.1)?.tags,
        ("ec2", Some("instance")) => &state.machine(last.parse().ok()?)?.tags,
        ("ec2", Some("launch-template")) => {
            let by_id = TemplateReference { id: Some(last.into()), ..Default::default() };
            &state.launch_template(&by_id).ok()?.tags
        }
        ("ec2" | "servicediscovery", _) => &state.network_resource(last)?.tags,
        ("acm" | "elasticloadbalancing", _) => {
            &state.network_resource(arn.splitn(6, ':').nth(5)?)?.tags
        }
        ("iam", Some("instance-profile")) => &state.profile(last).ok()?.head.tags,
        ("iam", Some("policy")) => &state.policy_at(arn).ok()?.head.tags,
        ("iam", Some(kind)) => &state.entity(Kind::parse(kind)?, last).ok()?.head.tags,
        (
            service
            @ ("application-autoscaling" | "cloudwatch" | "events" | "lambda" | "scheduler"),
            _,
        ) => &state.automation(&format!("{service}:{}", arn.splitn(6, ':').nth(5)?))?.tags,
        ("secretsmanager", _) => &state.secret(arn).ok()?.tags,
        ("ssm", _) => &state.parameter(arn).ok()?.tags,
        _ => return None,
    };
    Some(tags.clone())
}

fn plain(tags: &Tags) -> Ec2Tags {
    tags.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
