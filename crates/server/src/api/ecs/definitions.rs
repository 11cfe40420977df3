use std::ops::Bound;

use aws::{Error, ecs};
use control::State;
use control::definitions::{self, Definition, DefinitionStatus};
use model::{DefinitionId, Name, TaskDefinition};
use serde_json::Value;

use super::names::{self, definition_resource};
use super::parameters::{self, check_batch, typed};
use super::views;
use crate::api::access::{Needs, roles};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, Untyped, any_resource};
use crate::api::paging::PageSize;

impl Handler for Untyped<ecs::RegisterTaskDefinition> {
    const TAKES: &str = "containerDefinitions cpu enableFaultInjection ephemeralStorage \
        executionRoleArn family inferenceAccelerators ipcMode memory networkMode pidMode \
        placementConstraints proxyConfiguration requiresCompatibilities runtimePlatform tags \
        taskRoleArn trustedExecutionConfiguration volumes";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        definition_resource(call.account(), &format!("{}:*", text(input, "family")))
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        roles::add_needs(needs, call, &document(input.clone())?, None);
        Ok(())
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let tags = parameters::tags(typed(input["tags"].take())?)?;
        let document =
            document(input)?.into_registered().map_err(|invalid| Error::client(invalid.0))?;
        let caller = call.caller_arn();
        let (definition, _) =
            call.write(|tx| Ok(definitions::register(tx, document, tags, caller))).await?;
        views::definition_reply(call.account(), &definition, true)
    }
}

fn text<'a>(input: &'a Value, name: &str) -> &'a str {
    input[name].as_str().unwrap_or_default()
}

fn document(mut request: Value) -> Result<TaskDefinition> {
    request.as_object_mut().and_then(|members| members.remove("tags"));
    typed(request)
}

impl Handler for Untyped<ecs::DescribeTaskDefinition> {
    const TAKES: &str = "include taskDefinition";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let found = call
            .seen
            .select_definition(&names::definition(call.account(), text(input, "taskDefinition"))?);
        found
            .iter()
            .for_each(|it| crate::api::lambda::guard_definition(needs, call, &it.id.family));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = &call.seen;
        let selector = names::definition(call.account(), text(&input, "taskDefinition"))?;
        let definition = (state.select_definition(&selector))
            .ok_or_else(|| Error::client("Unable to describe task definition."))?;
        let with_tags = input["include"].as_array().is_some_and(|all| all.contains(&"TAGS".into()));
        views::definition_reply(call.account(), definition, with_tags)
    }
}

impl Handler for ecs::DeregisterTaskDefinition {
    const TAKES: &str = "taskDefinition";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = names::revision(call.account(), &input.task_definition)?;
        let (definition, _) = call.write(move |tx| definitions::deregister(tx, &id)).await?;
        let task_definition = Some(views::definition(call.account(), &definition)?);
        Ok(ecs::DeregisterTaskDefinitionResponse { task_definition })
    }
}

impl Handler for ecs::DeleteTaskDefinitions {
    const TAKES: &str = "taskDefinitions";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let each =
            input.task_definitions.iter().map(|text| definition_resource(call.account(), text));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("taskDefinitions", &input.task_definitions, 10)?;
        let (mut ids, mut deleted, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for text in input.task_definitions {
            match names::revision(call.account(), &text) {
                Ok(id) => ids.push(id),
                Err(error) => failures.push(views::failure(text, &error.0.message)),
            }
        }
        let delete = move |tx: &mut control::Tx<'_>| {
            Ok(ids.into_iter().map(|id| (definitions::delete(tx, &id), id)).collect::<Vec<_>>())
        };
        for (outcome, id) in call.write(delete).await?.0 {
            let arn = call.account().definition_arn(&id);
            match outcome {
                Ok(definition) => deleted.push(views::definition(call.account(), &definition)?),
                Err(error) => failures.push(views::failure(arn, &error.to_string())),
            }
        }
        Ok(ecs::DeleteTaskDefinitionsResponse {
            task_definitions: Some(deleted),
            failures: Some(failures),
        })
    }
}

impl Handler for ecs::ListTaskDefinitions {
    const TAKES: &str = "familyPrefix maxResults nextToken sort status";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        // Despite its name, ECS takes this for a whole family.
        let family = input.family_prefix.filter(|family| !family.is_empty()).map(Name::from);
        let status = input.status.unwrap_or(ecs::TaskDefinitionStatus::Active);
        let state = call.read();
        let descending = input.sort == Some(ecs::SortOrder::Desc);
        let ids = in_order(&state, family, page.after.clone(), descending)
            .filter(|definition| views::definition_status(definition) == status)
            .map(|definition| definition.id.clone());
        let (task_definition_arns, next_token) =
            page.fill(ids, |id| call.account().definition_arn(id));
        Ok(ecs::ListTaskDefinitionsResponse { task_definition_arns, next_token })
    }
}

fn in_order(
    state: &State,
    family: Option<Name>,
    after: Option<DefinitionId>,
    descending: bool,
) -> impl Iterator<Item = &Definition> {
    let edge = DefinitionId {
        family: family.clone().unwrap_or_default(),
        revision: if descending { u32::MAX } else { 0 },
    };
    let start =
        after.or(family.is_some().then_some(edge)).map_or(Bound::Unbounded, Bound::Excluded);
    let definitions: Box<dyn Iterator<Item = _>> = match descending {
        true => Box::new(state.definitions_between(Bound::Unbounded, start).rev()),
        false => Box::new(state.definitions_between(start, Bound::Unbounded)),
    };
    (definitions.map(AsRef::as_ref))
        .take_while(move |each: &&Definition| family.as_ref().is_none_or(|f| each.id.family == *f))
}

impl Handler for ecs::ListTaskDefinitionFamilies {
    const TAKES: &str = "familyPrefix maxResults nextToken status";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page::<String>(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let prefix = input.family_prefix.unwrap_or_default();
        let start = match page.after.as_deref() {
            Some(after) => Bound::Excluded(after.into()),
            None => Bound::Included(prefix.as_str().into()),
        };
        let state = call.read();
        let is_wanted = |family: &&Name| {
            let is_active =
                || state.revisions(family).any(|d| d.status() == DefinitionStatus::Active);
            state.revisions(family).next().is_some()
                && match input.status {
                    Some(ecs::TaskDefinitionFamilyStatus::Active) => is_active(),
                    Some(ecs::TaskDefinitionFamilyStatus::Inactive) => !is_active(),
                    Some(ecs::TaskDefinitionFamilyStatus::All) | None => true,
                }
        };
        let families = state.families_from(start).take_while(|family| family.starts_with(&prefix));
        let families = families.filter(is_wanted).map(ToString::to_string);
        let (families, next_token) = page.fill(families, String::clone);
        Ok(ecs::ListTaskDefinitionFamiliesResponse { families, next_token })
    }
}

#[cfg(test)]
mod tests {
    use aws::Operation;
    use aws::shape::Shape;
    use serde_json::json;

    use super::*;

    /// A value with every member, which has the `choice`th value of each enum.
    fn sample(shape: &Shape, choice: usize) -> Value {
        match shape {
            Shape::Boolean => json!(true),
            Shape::Integer | Shape::Long => json!(7),
            Shape::Double | Shape::Timestamp => json!(7.5),
            Shape::Blob | Shape::Document | Shape::String => json!("text"),
            Shape::Enum(values) => json!(values[choice % values.len()]),
            Shape::List { item, .. } => json!([sample(item, choice)]),
            Shape::Map(value) => json!({"key": sample(value, choice)}),
            Shape::Structure(members) => {
                members.iter().map(|each| (each.name, sample(each.shape, choice))).collect()
            }
        }
    }

    #[test]
    fn every_field_of_the_api_model_survives_the_domain_type() {
        for choice in 0..16 {
            let mut sent = sample(ecs::RegisterTaskDefinition::INPUT, choice);
            sent.as_object_mut().unwrap().remove("tags");
            let document = document(sent.clone()).unwrap();
            assert_eq!(json!(document), sent);
            assert_eq!(json!(parameters::convert::<ecs::TaskDefinition>(&document).unwrap()), sent);
        }
    }
}
