//! The parameters that several operations share.

use aws::{Error, ecs};
use control::tasks::{Idempotency, PropagateTags};
use model::capacity::{ProviderStrategy, Share};
use model::{Account, LaunchType, Name, Tags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::errors::{Result, invalid, unsupported};

pub fn check_batch<T>(name: &str, items: &[T], most: usize) -> Result<()> {
    match items.len() {
        0 => Err(invalid(format!("{name} cannot be empty."))),
        count if count > most => {
            Err(invalid(format!("{name} can have at most {most} items, not {count}.")))
        }
        _ => Ok(()),
    }
}

/// An empty text is no text.
pub fn text(name: &str, text: Option<String>, most: usize) -> Result<Option<String>> {
    if text.as_ref().is_some_and(|text| text.chars().count() > most) {
        return Err(invalid(format!("{name} can have at most {most} characters.")));
    }
    Ok(text.filter(|text| !text.is_empty()))
}

pub fn count(name: &str, number: Option<i32>) -> Result<Option<u32>> {
    let count = number.map(u32::try_from).transpose();
    count.map_err(|_| invalid(format!("{name} cannot be negative.")))
}

pub fn includes<T: PartialEq>(include: &Option<Vec<T>>, field: T) -> bool {
    include.as_ref().is_some_and(|fields| fields.contains(&field))
}

pub fn tags(tags: Option<Vec<ecs::Tag>>) -> Result<Tags> {
    let pair = |tag: ecs::Tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default());
    Ok(Tags::from_user(tags.into_iter().flatten().map(pair))?)
}

pub fn launch_type(asked: Option<ecs::LaunchType>) -> Result<Option<LaunchType>> {
    let read = |name| {
        LaunchType::parse(name).ok_or_else(|| unsupported(format_args!("launchType {name}")))
    };
    asked.map(|kind| read(kind.as_str())).transpose()
}

pub fn strategy(
    account: &Account,
    asked: Option<Vec<ecs::CapacityProviderStrategyItem>>,
) -> Result<Option<ProviderStrategy>> {
    let share = |item: ecs::CapacityProviderStrategyItem| {
        Ok(Share {
            provider: super::names::provider(account, &item.capacity_provider)?,
            base: count("base", item.base)?.unwrap_or(0),
            weight: count("weight", item.weight)?.unwrap_or(0),
        })
    };
    let shares = asked.map(|items| items.into_iter().map(share).collect::<Result<_>>());
    Ok(shares.transpose()?.map(ProviderStrategy::new).transpose()?)
}

pub fn providers(account: &Account, asked: &[String]) -> Result<Vec<Name>> {
    asked.iter().map(|text| super::names::provider(account, text)).collect()
}

pub fn propagate_tags(asked: Option<ecs::PropagateTags>) -> Option<PropagateTags> {
    PropagateTags::parse(asked?.as_str())
}

pub fn client_token(token: Option<String>, most: usize) -> Result<Option<String>> {
    let token = text("clientToken", token, most)?;
    if token.iter().flat_map(|token| token.bytes()).any(|byte| !byte.is_ascii_graphic()) {
        return Err(invalid("clientToken can have only ASCII characters 33 to 126."));
    }
    Ok(token)
}

/// `request` is without its token and its cluster, which may be spelt in two ways.
pub fn idempotency(token: Option<String>, request: &impl Serialize) -> Option<Idempotency> {
    let token = token?;
    let json = serde_json::to_vec(request).unwrap_or_default();
    let digest = ring::digest::digest(&ring::digest::SHA256, &json);
    let fingerprint = digest.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    Some(Idempotency { token, fingerprint })
}

/// Between a wire type and a domain type that is spelt the same.
pub fn convert<T: DeserializeOwned>(from: &impl Serialize) -> Result<T> {
    typed(serde_json::to_value(from).map_err(unfit)?)
}

pub fn typed<T: DeserializeOwned>(json: serde_json::Value) -> Result<T> {
    Ok(serde_json::from_value(json).map_err(unfit)?)
}

fn unfit(error: serde_json::Error) -> Error {
    Error::client(format!("The request is invalid: {error}."))
}
