use super::{arn, arns, id_of, show_tags, tags};
use crate::api::ecs::parameters::check_batch;
use aws::elbv2;
use model::network::balancing::*;
use serde_json::{Value, json};

use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::network::{self};
use model::Name;
use model::capacity::Ec2Tags;
use model::network::Kind;

fn existing(call: &Call, texts: &[String]) -> Result<Vec<Name>> {
    check_batch("ResourceArns", texts, 20)?;
    let find = |text: &String| {
        let (id, state) = (id_of(call, text)?, &call.seen);
        match id.split_inclusive('/').next().unwrap_or_default() {
            Listener::PREFIX => _ = state.find::<Listener>(&id)?,
            Rule::PREFIX => _ = state.find::<Rule>(&id)?,
            TargetGroup::PREFIX => _ = state.find::<TargetGroup>(&id)?,
            _ => _ = state.find::<LoadBalancer>(&id)?,
        }
        Ok(id)
    };
    texts.iter().map(find).collect()
}

impl Handler for elbv2::AddTags {
    const TAKES: &str = "ResourceArns Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.resource_arns)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let ids = existing(&call, &input.resource_arns)?;
        let added = tags(Some(input.tags));
        let change = move |own: &mut Ec2Tags| own.extend(added.clone());
        call.write(move |tx| ids.iter().try_for_each(|id| network::edit_tags(tx, id, &change)))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for elbv2::RemoveTags {
    const TAKES: &str = "ResourceArns TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.resource_arns)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let ids = existing(&call, &input.resource_arns)?;
        let change = move |own: &mut Ec2Tags| own.retain(|key, _| !input.tag_keys.contains(key));
        call.write(move |tx| ids.iter().try_for_each(|id| network::edit_tags(tx, id, &change)))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeTags {
    const TAKES: &str = "ResourceArns";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let ids = existing(&call, &input.resource_arns)?;
        let all = ids
            .iter()
            .filter_map(|id| call.seen.network_resource(id))
            .map(|it| json!({"ResourceArn": arn(&call, &it.id), "Tags": show_tags(&it.tags)}));
        reply(json!({"TagDescriptions": Value::from_iter(all)}))
    }
}
