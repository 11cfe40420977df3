//! Cloud Map.

mod namespaces;
mod services;

use aws::{Error, servicediscovery};
use model::network::discovery::*;
use serde_json::{Value, json};

use super::ecs::parameters::convert;
use super::elbv2::show_tags;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, Route, any_resource};
use crate::api::paging::PageSize;
use crate::api::reply;
use control::network::{self};
use model::capacity::Ec2Tags;
use model::network::Kind;
use model::{Account, Name};
use serde::de::DeserializeOwned;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<servicediscovery::CreateHttpNamespace>(),
        Route::to::<servicediscovery::CreatePrivateDnsNamespace>(),
        Route::to::<servicediscovery::CreateService>(),
        Route::to::<servicediscovery::DeleteNamespace>(),
        Route::to::<servicediscovery::DeleteService>(),
        Route::to::<servicediscovery::DiscoverInstances>(),
        Route::to::<servicediscovery::GetNamespace>(),
        Route::to::<servicediscovery::GetOperation>(),
        Route::to::<servicediscovery::GetService>(),
        Route::to::<servicediscovery::ListInstances>(),
        Route::to::<servicediscovery::ListNamespaces>(),
        Route::to::<servicediscovery::ListServices>(),
        Route::to::<servicediscovery::ListTagsForResource>(),
        Route::to::<servicediscovery::TagResource>(),
        Route::to::<servicediscovery::UntagResource>(),
        Route::to::<servicediscovery::UpdateHttpNamespace>(),
        Route::to::<servicediscovery::UpdatePrivateDnsNamespace>(),
        Route::to::<servicediscovery::UpdateService>(),
    ]
}

pub fn arn(account: &Account, id: &str) -> String {
    let kind = if id.starts_with(Namespace::PREFIX) { "namespace" } else { "service" };
    account.arn("servicediscovery", format_args!("{kind}/{id}"))
}

/// From an id or an ARN.
pub fn id_of(text: &str) -> Name {
    text.rsplit('/').next().unwrap_or_default().into()
}

fn arns(call: &Call, text: &str) -> Result<Vec<String>> {
    Ok(vec![arn(call.account(), &id_of(text))])
}

fn existing(call: &Call, text: &str) -> Result<Name> {
    let id = id_of(text);
    let exists =
        call.seen.find::<Namespace>(&id).is_ok() || call.seen.find::<Registry>(&id).is_ok();
    Ok(exists.then_some(id).ok_or_else(|| {
        Error::new("ResourceNotFoundException", "There is no such namespace or service.")
    })?)
}

fn tags(asked: Option<Vec<servicediscovery::Tag>>) -> Ec2Tags {
    asked.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect()
}

/// A summary has fewer members than what it sums up.
fn list<T: DeserializeOwned>(
    call: &Call,
    member: &str,
    all: impl Iterator<Item = Value>,
    filters: &[(&str, Option<servicediscovery::FilterCondition>, &Vec<String>)],
    (most, token): (Option<i32>, &Option<String>),
) -> Result<T> {
    let passes = |own: &Value| {
        filters.iter().all(|(name, condition, values)| {
            let fact = match *name {
                "TYPE" => own["Type"].as_str(),
                "NAMESPACE_ID" => own["NamespaceId"].as_str(),
                "RESOURCE_OWNER" => Some("SELF"),
                _ => own["Name"].as_str(),
            };
            let (fact, is_start) = (
                fact.unwrap_or_default(),
                *condition == Some(servicediscovery::FilterCondition::BeginsWith),
            );
            values
                .iter()
                .any(|value| *fact == *id_of(value) || (is_start && fact.starts_with(value)))
        })
    };
    let (page, token) = call
        .page(PageSize::HUNDRED, most, token)?
        .of(all.filter(passes), |it| it["Id"].to_string());
    convert(&json!({member: page, "NextToken": token}))
}

impl Handler for servicediscovery::ListTagsForResource {
    const TAKES: &str = "ResourceARN";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = existing(&call, &input.resource_arn)?;
        reply(json!({"Tags": call.seen.network_resource(&id).map(|it| show_tags(&it.tags))}))
    }
}

impl Handler for servicediscovery::TagResource {
    const TAKES: &str = "ResourceARN Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.resource_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = existing(&call, &input.resource_arn)?;
        call.write(move |tx| network::edit_tags(tx, &id, |own| own.extend(tags(Some(input.tags)))))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for servicediscovery::UntagResource {
    const TAKES: &str = "ResourceARN TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, &input.resource_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = existing(&call, &input.resource_arn)?;
        call.write(move |tx| {
            network::edit_tags(tx, &id, |own| own.retain(|key, _| !input.tag_keys.contains(key)))
        })
        .await
        .and(Ok(Default::default()))
    }
}
