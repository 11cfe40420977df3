use aws::ec2;
use control::capacity::{machines, templates};
use control::network;
use model::Account;
use model::capacity::Ec2Tags;

use crate::api::ecs::parameters::check_batch;
use crate::api::ecs::views::text;
use crate::api::errors::{Result, unsupported};
use crate::api::filters::{Facts, Filters};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

pub const INSTANCE: &str = "instance";
pub const TEMPLATE: &str = "launch-template";

const FACTS: &Facts<ec2::TagDescription> = &[
    ("key", |tag| tag.key.clone()),
    ("resource-id", |tag| tag.resource_id.clone()),
    ("resource-type", |tag| tag.resource_type.clone()),
    ("value", |tag| tag.value.clone()),
];

fn read(tags: impl IntoIterator<Item = ec2::Tag>) -> Ec2Tags {
    let pair = |tag: ec2::Tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default());
    tags.into_iter().map(pair).collect()
}

pub fn specified(specifications: Option<Vec<ec2::TagSpecification>>, kind: &str) -> Ec2Tags {
    let own =
        specifications.into_iter().flatten().filter(|s| s.resource_type.as_deref() == Some(kind));
    read(own.flat_map(|specification| specification.tags).flatten())
}

/// EC2 leaves out an empty list.
pub fn show(tags: &Ec2Tags) -> Option<Vec<ec2::Tag>> {
    let tag = |(key, value)| ec2::Tag { key: text(key), value: text(value) };
    (!tags.is_empty()).then(|| tags.iter().map(tag).collect())
}

pub fn kind(id: &str) -> Result<&'static str> {
    match id.split_once('-') {
        Some(("i", _)) => Ok(INSTANCE),
        Some(("lt", _)) => Ok(TEMPLATE),
        Some(("acl", _)) => Ok("network-acl"),
        Some(("eipalloc", _)) => Ok("elastic-ip"),
        Some(("nat", _)) => Ok("natgateway"),
        Some(("igw", _)) => Ok("internet-gateway"),
        Some(("rtb", _)) => Ok("route-table"),
        Some(("sg", _)) => Ok("security-group"),
        Some(("sgr", _)) => Ok("security-group-rule"),
        Some(("subnet", _)) => Ok("subnet"),
        Some(("vpc", _)) => Ok("vpc"),
        Some(("vpce", _)) => Ok("vpc-endpoint"),
        _ => Err(unsupported(format_args!("tags on '{id}'"))),
    }
}

fn resources(account: &Account, ids: &[String]) -> Result<Vec<String>> {
    check_batch("Resources", ids, 1000)?;
    ids.iter()
        .map(|id| Ok(account.arn("ec2", format_args!("{}/{}", kind(id)?, id.to_lowercase()))))
        .collect()
}

async fn edit(
    call: &Call,
    ids: Vec<String>,
    edit: impl Fn(&mut Ec2Tags) + Send + 'static,
) -> Result<aws::Empty> {
    let (of_machines, others): (Vec<_>, Vec<_>) =
        ids.into_iter().partition(|id| id.starts_with("i-"));
    let of_machines = super::instance_ids(&of_machines)?;
    let edit_all = move |tx: &mut control::Tx<'_>| {
        of_machines.iter().try_for_each(|id| machines::edit_tags(tx, *id, &edit))?;
        others.iter().try_for_each(|id| match id.split('-').next() {
            Some("lt") => templates::edit_tags(tx, id, &edit),
            Some("sgr") => network::security_groups::edit_rule_tags(tx, id, &edit),
            Some("acl") => {
                network::vpcs::store_acl(tx, id).and_then(|()| network::edit_tags(tx, id, &edit))
            }
            _ => network::edit_tags(tx, id, &edit),
        })
    };
    call.write(edit_all).await.and(Ok(aws::Empty {}))
}

impl Handler for ec2::CreateTags {
    const TAKES: &str = "Resources Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call.account(), &input.resources)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let added = read(input.tags);
        edit(&call, input.resources, move |tags| tags.extend(added.clone())).await
    }
}

impl Handler for ec2::DeleteTags {
    const TAKES: &str = "Resources Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call.account(), &input.resources)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        // A tag with no value stands for any, and no list for all.
        let is_named = move |key: &String, value: &String| {
            let is_it = |tag: &ec2::Tag| {
                tag.key.as_ref() == Some(key) && tag.value.as_ref().is_none_or(|v| v == value)
            };
            input.tags.as_ref().is_none_or(|named| named.iter().any(is_it))
        };
        edit(&call, input.resources, move |tags| tags.retain(|key, value| !is_named(key, value)))
            .await
    }
}

impl Handler for ec2::DescribeTags {
    const TAKES: &str = "Filters MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, filters) = (call.read(), Filters::new(&input.filters, FACTS, None)?);
        let of_machines = state
            .machines()
            .map(|each| (INSTANCE, each.id.to_string(), super::instances::tags(each)));
        let of_templates =
            state.launch_templates().map(|each| (TEMPLATE, each.id.to_string(), each.tags.clone()));
        let of_network = state.network_resources().filter_map(|each| {
            Some((kind(&each.id).ok()?, each.id.to_string(), each.tags.clone()))
        });
        let mut all: Vec<_> = of_machines.chain(of_templates).chain(of_network).collect();
        all.sort_by(|a, b| a.1.cmp(&b.1));
        let all = all.into_iter().flat_map(|(kind, id, tags)| {
            tags.into_iter().map(move |(key, value)| {
                let position = format!("{id} {key}");
                let (key, value) = (Some(key), Some(value));
                (
                    position,
                    ec2::TagDescription {
                        resource_type: text(kind),
                        resource_id: text(&id),
                        key,
                        value,
                    },
                )
            })
        });
        let page = call.page(PageSize::THOUSAND, input.max_results, &input.next_token)?;
        let (found, next_token) =
            page.of(all.filter(|(_, tag)| filters.pass(tag)), |each| each.0.clone());
        Ok(ec2::DescribeTagsResult {
            tags: Some(found.into_iter().map(|(_, tag)| tag).collect()),
            next_token,
        })
    }
}
