use aws::ecs;
use control::definitions::{Definition, DefinitionStatus};
use model::{Account, TaskDefinition};
use serde::Serialize;

use super::{number, tags, text, time};
use crate::api::ecs::parameters::convert;
use crate::api::errors::Result;

pub fn definition(account: &Account, definition: &Definition) -> Result<ecs::TaskDefinition> {
    Ok(with_facts(account, definition, convert(&definition.document)?))
}

/// The JSON of a reply that has one definition and its tags.
pub fn definition_reply(
    account: &Account,
    definition: &Definition,
    with_tags: bool,
) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        document: &'a TaskDefinition,
        #[serde(flatten)]
        facts: ecs::TaskDefinition,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply<'a> {
        task_definition: Shown<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tags: Option<Vec<ecs::Tag>>,
    }
    let facts = with_facts(account, definition, Default::default());
    let task_definition = Shown { document: &definition.document, facts };
    let reply = Reply { task_definition, tags: tags(&definition.tags, with_tags) };
    Ok(aws::to_json(&reply).map_err(|error| aws::Error::server(error.to_string()))?)
}

/// Adds all that its author did not write.
fn with_facts(
    account: &Account,
    definition: &Definition,
    written: ecs::TaskDefinition,
) -> ecs::TaskDefinition {
    let document = &*definition.document;
    let compatibilities = document.compatibilities().into_iter();
    let attributes = document.requires_attributes();
    let attributes: Vec<_> =
        attributes.iter().map(|name| ecs::Attribute::new(name, None)).collect();
    ecs::TaskDefinition {
        task_definition_arn: Some(account.definition_arn(&definition.id)),
        revision: number(definition.id.revision),
        status: Some(definition_status(definition)),
        compatibilities: compatibilities.map(|it| ecs::Compatibility::parse(it.as_str())).collect(),
        requires_attributes: Some(attributes).filter(|attributes| !attributes.is_empty()),
        registered_at: time(definition.registered_at),
        registered_by: text(&definition.registered_by),
        deregistered_at: time(definition.deregistered_at),
        delete_requested_at: time(definition.delete_requested_at),
        ..written
    }
}

pub fn definition_status(definition: &Definition) -> ecs::TaskDefinitionStatus {
    match definition.status() {
        DefinitionStatus::Active => ecs::TaskDefinitionStatus::Active,
        DefinitionStatus::Inactive => ecs::TaskDefinitionStatus::Inactive,
        DefinitionStatus::DeleteInProgress => ecs::TaskDefinitionStatus::DeleteInProgress,
    }
}
