//! What EC2's calls on network resources have in common.

use aws::{Error, ec2};
use model::capacity::Ec2Tags;
use model::network::vpc::Ipv4Net;
use serde_json::{Value, json};

use super::tags;
use crate::api::access::needs;
use crate::api::errors::{Result, invalid};
use crate::api::filters::{Facts, Filters, is_listed};
use crate::api::handler::Call;
use crate::api::paging::PageSize;

/// A resource's id, its JSON and its tags.
pub type Shown = (String, Value, Ec2Tags);

/// Filters, each with the path of its values in the JSON.
macro_rules! facts {
    ($($name:literal => $path:literal),+ $(,)?) => {
        &[$(($name, |shown| $crate::api::ec2::listing::fact(shown, $path))),+]
    };
}

/// Answers a Describe call. An id that is asked for must exist.
macro_rules! describe {
    ($call:ident, $input:ident, $ids:ident, $member:literal, $missing:expr, $all:expr, $facts:expr) => {{
        let asked = ($missing, &$input.$ids, &$input.filters);
        let page = ($input.max_results, &$input.next_token);
        let (found, token) = $crate::api::ec2::listing::list(&$call, asked, page, $all.collect(), $facts)?;
        $crate::api::reply(serde_json::json!({$member: found, "NextToken": token}))
    }};
}
pub(super) use {describe, facts};

pub fn shown(id: &str, tags: &Ec2Tags, mut json: Value) -> Shown {
    json["Tags"] = json!(tags::show(tags));
    (id.to_owned(), json, tags.clone())
}

pub fn fact((_, json, _): &Shown, path: &str) -> Option<String> {
    let values: Vec<_> =
        needs::at(json, path).into_iter().filter(|it| !it.is_null()).map(needs::text).collect();
    (!values.is_empty()).then(|| values.join("\n"))
}

pub fn list(
    call: &Call,
    (missing, ids, filters): (&str, &Option<Vec<String>>, &Option<Vec<ec2::Filter>>),
    (most, token): (Option<i32>, &Option<String>),
    mut all: Vec<Shown>,
    facts: &Facts<Shown>,
) -> Result<(Vec<Value>, Option<String>)> {
    all.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some(id) =
        ids.iter().flatten().find(|id| all.binary_search_by(|it| it.0.cmp(id)).is_err())
    {
        let local: Vec<_> = all.iter().take(5).map(|it| &*it.0).collect();
        let message =
            format!("The ID '{id:.200}' does not exist. Homeport has [{}].", local.join(", "));
        return Err(Error::new(missing, message).into());
    }
    let filters = Filters::new(filters, facts, Some(|it: &Shown| &it.2))?;
    let wanted = all.into_iter().filter(|it| is_listed(ids, &it.0) && filters.pass(it));
    let (page, token) = call.page(PageSize::THOUSAND, most, token)?.of(wanted, |it| it.0.clone());
    Ok((page.into_iter().map(|it| it.1).collect(), token))
}

/// The ARN of each id. One that ends in `-` stands for a new resource.
pub fn arns<const N: usize>(call: &Call, ids: [&str; N]) -> Result<Vec<String>> {
    let arn = |id: &str| {
        let name = if id.ends_with('-') { "*" } else { id };
        call.account().arn("ec2", format_args!("{}/{name}", tags::kind(id).unwrap_or("vpc")))
    };
    Ok(ids.map(arn).into())
}

/// The id of something that there is one of for `id`, such as a VPC's network ACL.
pub fn twin(prefix: &str, id: &str) -> String {
    format!("{prefix}-{}", id.rsplit('-').next().unwrap_or_default())
}

pub fn range(text: Option<&str>) -> Result<Ipv4Net> {
    let text = text.unwrap_or_default();
    text.parse()
        .map_err(|_| invalid(format!("'{text:.100}' is not a CIDR block such as 10.0.0.0/16.")))
}
