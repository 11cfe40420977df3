//! Elastic Load Balancing, version 2.

mod attributes;
mod balancers;
mod listeners;
mod rules;
mod tags;
mod target_groups;

use crate::api::filters::is_listed;
use aws::{Error, elbv2};
use model::network::balancing::{Certificate, Protocol};
use serde_json::{Value, json};

use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Route};
use crate::api::paging::PageSize;
use control::State;
use control::network::Found;
use model::capacity::Ec2Tags;
use model::network::Kind;
use model::{Account, Name};

const PAGE: PageSize = PageSize { usual: 400, most: 400 };

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<elbv2::AddListenerCertificates>(),
        Route::to::<elbv2::AddTags>(),
        Route::to::<elbv2::CreateListener>(),
        Route::to::<elbv2::CreateLoadBalancer>(),
        Route::to::<elbv2::CreateRule>(),
        Route::to::<elbv2::CreateTargetGroup>(),
        Route::to::<elbv2::DeleteListener>(),
        Route::to::<elbv2::DeleteLoadBalancer>(),
        Route::to::<elbv2::DeleteRule>(),
        Route::to::<elbv2::DeleteTargetGroup>(),
        Route::to::<elbv2::DeregisterTargets>(),
        Route::to::<elbv2::DescribeCapacityReservation>(),
        Route::to::<elbv2::DescribeListenerAttributes>(),
        Route::to::<elbv2::DescribeListenerCertificates>(),
        Route::to::<elbv2::DescribeListeners>(),
        Route::to::<elbv2::DescribeLoadBalancerAttributes>(),
        Route::to::<elbv2::DescribeLoadBalancers>(),
        Route::to::<elbv2::DescribeRules>(),
        Route::to::<elbv2::DescribeTags>(),
        Route::to::<elbv2::DescribeTargetGroupAttributes>(),
        Route::to::<elbv2::DescribeTargetGroups>(),
        Route::to::<elbv2::DescribeTargetHealth>(),
        Route::to::<elbv2::ModifyListener>(),
        Route::to::<elbv2::ModifyLoadBalancerAttributes>(),
        Route::to::<elbv2::ModifyRule>(),
        Route::to::<elbv2::ModifyTargetGroup>(),
        Route::to::<elbv2::ModifyTargetGroupAttributes>(),
        Route::to::<elbv2::RegisterTargets>(),
        Route::to::<elbv2::RemoveListenerCertificates>(),
        Route::to::<elbv2::RemoveTags>(),
        Route::to::<elbv2::SetRulePriorities>(),
        Route::to::<elbv2::SetSecurityGroups>(),
        Route::to::<elbv2::SetSubnets>(),
    ]
}

pub fn arn(call: &Call, id: &str) -> String {
    arn_in(call.account(), id)
}

/// Of any of ELB's resources, or a certificate.
pub fn arn_in(account: &Account, id: &str) -> String {
    account
        .arn(if id.starts_with(Certificate::PREFIX) { "acm" } else { "elasticloadbalancing" }, id)
}

/// What follows our account in an ARN.
pub fn id_of(call: &Call, text: &str) -> Result<Name> {
    match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "acm" | "elasticloadbalancing", _, account, id]
            if account == call.account().id && id.len() <= 200 =>
        {
            Ok(id.into())
        }
        _ => Err(invalid(format!(
            "'{text:.300}' is not the ARN of a load balancing resource or a certificate of this account."
        ))),
    }
}

pub fn arns<'a>(call: &Call, texts: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>> {
    texts.into_iter().map(|text| Ok(arn(call, &id_of(call, text)?))).collect()
}

fn new_arn(call: &Call, path: std::fmt::Arguments<'_>) -> Result<Vec<String>> {
    Ok(vec![arn(call, &format!("{path}/*"))])
}

/// Those with these ARNs or names, each of which must exist, or else all.
fn select<'a, K: Kind>(
    call: &Call,
    state: &'a State,
    arns: &Option<Vec<String>>,
    names: &Option<Vec<String>>,
    name: fn(&K) -> &str,
) -> Result<Vec<Found<'a, K>>> {
    let ids = arns
        .iter()
        .flatten()
        .map(|text| Ok(state.find::<K>(&id_of(call, text)?)?.id))
        .collect::<Result<Vec<_>>>()?;
    let found: Vec<_> = state
        .all::<K>()
        .filter(|it| (ids.is_empty() || ids.contains(&it.id)) && is_listed(names, name(it)))
        .collect();
    match names.iter().flatten().find(|asked| found.iter().all(|it| name(it) != *asked)) {
        Some(absent) => {
            Err(Error::new(K::MISSING, format!("The {} '{absent:.100}' was not found.", K::NOUN))
                .into())
        }
        None => Ok(found),
    }
}

fn tags(asked: Option<Vec<elbv2::Tag>>) -> Ec2Tags {
    asked.into_iter().flatten().map(|tag| (tag.key, tag.value.unwrap_or_default())).collect()
}

pub fn show_tags(tags: &Ec2Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

pub fn port(number: Option<i32>) -> Result<u16> {
    number
        .and_then(|it| it.try_into().ok())
        .filter(|it| *it > 0)
        .ok_or_else(|| invalid("A port from 1 to 65535 is required."))
}

fn protocol(asked: Option<elbv2::ProtocolEnum>) -> Result<Protocol> {
    let name = asked.ok_or_else(|| invalid("A protocol is required."))?.as_str();
    Protocol::parse(name).ok_or_else(|| unsupported(format_args!("the protocol {name}")))
}
