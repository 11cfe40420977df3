use aws::ecs;
use control::definitions::{Definition, DefinitionStatus};
use model::Account;

use super::{number, text, time};
use crate::api::ecs::parameters::convert;
use crate::api::errors::Result;

pub fn definition(account: &Account, definition: &Definition) -> Result<ecs::TaskDefinition> {
    let document = &*definition.document;
    let attributes = document.requires_attributes();
    let attributes: Vec<_> =
        attributes.iter().map(|name| ecs::Attribute::new(name, None)).collect();
    Ok(ecs::TaskDefinition {
        task_definition_arn: Some(account.definition_arn(&definition.id)),
        revision: number(definition.id.revision),
        status: Some(definition_status(definition)),
        compatibilities: Some(convert(&document.compatibilities())?),
        requires_attributes: Some(attributes).filter(|attributes| !attributes.is_empty()),
        registered_at: time(definition.registered_at),
        registered_by: text(&definition.registered_by),
        deregistered_at: time(definition.deregistered_at),
        delete_requested_at: time(definition.delete_requested_at),
        ..convert(document)?
    })
}

pub fn definition_status(definition: &Definition) -> ecs::TaskDefinitionStatus {
    match definition.status() {
        DefinitionStatus::Active => ecs::TaskDefinitionStatus::Active,
        DefinitionStatus::Inactive => ecs::TaskDefinitionStatus::Inactive,
        DefinitionStatus::DeleteInProgress => ecs::TaskDefinitionStatus::DeleteInProgress,
    }
}
