use aws::{Empty, autoscaling};
use control::capacity::groups::{self, Group, GroupUpdate};

use crate::api::ecs::parameters::check_batch;
use crate::api::ecs::views::text;
use crate::api::errors::{Result, invalid};
use crate::api::filters::{Facts, Filters};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const KIND: &str = "auto-scaling-group";
const FACTS: &Facts<autoscaling::TagDescription> = &[
    (KIND, |tag| tag.resource_id.clone()),
    ("key", |tag| tag.key.clone()),
    ("propagate-at-launch", |tag| text(tag.propagate_at_launch?)),
    ("value", |tag| tag.value.clone()),
];

pub fn read(tag: autoscaling::Tag) -> (String, Option<(String, bool)>) {
    (tag.key, Some((tag.value.unwrap_or_default(), tag.propagate_at_launch != Some(false))))
}

pub fn show(group: &Group) -> impl Iterator<Item = autoscaling::TagDescription> {
    group.tags.iter().map(|(key, value)| autoscaling::TagDescription {
        resource_id: text(&group.name),
        resource_type: text(KIND),
        key: text(key),
        value: text(value),
        propagate_at_launch: Some(group.propagated.contains(key)),
    })
}

fn resources(call: &Call, tags: &[autoscaling::Tag]) -> Result<Vec<String>> {
    check_batch("Tags", tags, 100)?;
    let arn = |tag: &autoscaling::Tag| match (&tag.resource_id, tag.resource_type.as_deref()) {
        (Some(name), None | Some(KIND)) => Ok(super::arn_of(call, name)),
        _ => Err(invalid(format!("Each tag needs a ResourceId, and its ResourceType is {KIND}."))),
    };
    tags.iter().map(arn).collect()
}

async fn edit(call: &Call, tags: Vec<autoscaling::Tag>, deletes: bool) -> Result<Empty> {
    let edit_all = move |tx: &mut control::Tx<'_>| {
        tags.into_iter().try_for_each(|tag| {
            let (name, (key, value)) = (tag.resource_id.clone().unwrap_or_default(), read(tag));
            let tags = [(key, value.filter(|_| !deletes))].into();
            groups::update(tx, &name, GroupUpdate { tags, ..Default::default() })
        })
    };
    call.write(edit_all).await.and(Ok(Empty {}))
}

impl Handler for autoscaling::CreateOrUpdateTags {
    const TAKES: &str = "Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call, &input.tags)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        edit(&call, input.tags, false).await
    }
}

impl Handler for autoscaling::DeleteTags {
    const TAKES: &str = "Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call, &input.tags)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        edit(&call, input.tags, true).await
    }
}

impl Handler for autoscaling::DescribeTags {
    const TAKES: &str = "Filters IncludeManagedResources MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, filters) = (call.read(), Filters::new(&input.filters, FACTS, None)?);
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        // The separator sorts before any character of a name.
        let position = |tag: &autoscaling::TagDescription| {
            [&tag.resource_id, &tag.key].map(|part| part.as_deref().unwrap_or_default()).join("\n")
        };
        let (found, next_token) =
            page.of(state.groups().flat_map(show).filter(|tag| filters.pass(tag)), position);
        Ok(autoscaling::TagsType { tags: Some(found), next_token })
    }
}
