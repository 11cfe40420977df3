//! What a request needs in order to run a definition, be it as tasks, a service or a task set.

use std::sync::Arc;

use aws::{Error, ecs};
use control::definitions::{Definition, Selector};
use control::identity::presets::ECS_TASKS;
use model::{DefinitionId, TaskOverride};

use super::names::{self, Names};
use super::parameters::convert;
use crate::api::access::{Needs, Principal, roles};
use crate::api::errors::Result;
use crate::api::handler::Call;

fn find<'a>(call: &'a Call, text: &str) -> Result<Option<&'a Arc<Definition>>> {
    Ok(call.seen.select_definition(&names::definition(call.account(), text)?))
}

/// The very revision whose roles were authorized, and not one that has been registered since.
pub fn selector(call: &Call, text: &str) -> Result<Selector> {
    if matches!(call.principal, Principal::Root) {
        return names::definition(call.account(), text);
    }
    let absent = || DefinitionId { family: Default::default(), revision: 0 };
    Ok(Selector::Revision(find(call, text)?.map_or_else(absent, |found| found.id.clone())))
}

/// With its revision, since policies end in `:*`.
pub fn resource(call: &Call, text: &str) -> Result<Vec<String>> {
    match find(call, text)? {
        Some(found) => Ok(vec![call.account().definition_arn(&found.id)]),
        None => names::definition_resource(call.account(), text),
    }
}

pub fn add_needs(
    needs: &mut Needs,
    call: &Call,
    text: &str,
    overrides: &Option<ecs::TaskOverride>,
) -> Result<()> {
    if let Some(found) = find(call, text)? {
        let overrides: Option<TaskOverride> = convert(overrides)?;
        needs.key("ecs:task-definition", call.account().definition_arn(&found.id));
        roles::add_needs(needs, call, &found.document, overrides.as_ref());
    }
    Ok(())
}

/// As in ECS, RunTask says so at once. A service hears of it from its tasks.
pub fn check_task_role(
    call: &Call,
    names: &Names<'_>,
    text: &str,
    overrides: Option<&TaskOverride>,
) -> Result<()> {
    let Some(found) = find(call, text)? else { return Ok(()) };
    if let [Some(role), _] = model::roles(Some(&found.document), overrides) {
        let source = names.member_arn(names::TASK, "*")?;
        roles::trusting(&call.seen, call.account(), (role, ECS_TASKS), &source)
            .map_err(Error::client)?;
    }
    Ok(())
}
