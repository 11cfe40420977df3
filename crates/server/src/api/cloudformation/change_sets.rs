use aws::{Error, cloudformation as api};
use serde_json::json;
use stacks::operations;
use stacks::records::{ChangeSet, Operation, Stack};

use super::{on_failure, pass_role, request, views};
use crate::api::access::Needs;
use crate::api::ecs::parameters::{client_token, convert, text};
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;
use crate::api::reply;

/// An ARN needs no stack's name.
pub fn find(
    call: &Call,
    stack_name: &Option<String>,
    name: &str,
) -> Result<Option<(Stack, ChangeSet)>> {
    let (storage, id) =
        (call.stacks(), name.rsplit('/').next().filter(|_| name.starts_with("arn:")));
    let stacks = match (stack_name, id) {
        (Some(stack), None) => vec![storage.stack(stack)?],
        (None, None) => {
            return Err(invalid(
                "StackName must be specified if ChangeSetName is not specified as an ARN.",
            ));
        }
        (_, Some(_)) => storage.stacks()?,
    };
    for stack in stacks {
        if let Some(own) = storage
            .change_sets(&stack)?
            .into_iter()
            .find(|it| it.name == name || Some(&*it.id) == id)
        {
            return Ok(Some((stack, own)));
        }
    }
    Ok(None)
}

pub fn existing(
    call: &Call,
    stack_name: &Option<String>,
    name: &str,
) -> Result<(Stack, ChangeSet)> {
    let absent = || Error::new("ChangeSetNotFound", format!("ChangeSet [{name}] does not exist"));
    Ok(find(call, stack_name, name)?.ok_or_else(absent)?)
}

pub fn resource(call: &Call, stack_name: &Option<String>, name: &str) -> Result<Vec<String>> {
    match find(call, stack_name, name).ok().flatten() {
        Some((stack, _)) => Ok(vec![call.stack_arn(&stack)]),
        None => call.stack_resource(stack_name.as_deref().unwrap_or_default()),
    }
}

impl Handler for api::CreateChangeSet {
    const TAKES: &str = "Capabilities ChangeSetName ChangeSetType ClientToken Description IncludeNestedStacks OnStackFailure \
        Parameters RoleARN StackName Tags TemplateBody UsePreviousTemplate";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_creation = input.change_set_type == Some(api::ChangeSetType::Create);
        refuse_any([
            ("importing resources", input.change_set_type == Some(api::ChangeSetType::Import)),
            (
                "OnStackFailure DELETE in an update",
                !is_creation && input.on_stack_failure == Some(api::OnStackFailure::Delete),
            ),
        ])?;
        let draft = ChangeSet {
            name: input.change_set_name,
            description: text("Description", input.description, 1024)?,
            token: client_token(input.client_token, 128)?,
            on_failure: input.on_stack_failure.map(|it| convert(&it)).transpose()?,
            ..ChangeSet::default()
        };
        let request = request!(call, input, input.use_previous_template, None);
        let (stack, own) =
            operations::create_change_set(&call.leader(), request, is_creation, draft).await?;
        reply(json!({"Id": views::change_set_arn(&call, &own), "StackId": call.stack_arn(&stack)}))
    }
}

impl Handler for api::DescribeChangeSet {
    const TAKES: &str = "ChangeSetName NextToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.stack_name, &input.change_set_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (stack, own) = existing(&call, &input.stack_name, &input.change_set_name)?;
        let page = call.page(PageSize::THOUSAND, None, &input.next_token)?;
        let (changes, token) = page.of(own.changes.iter().flatten().enumerate(), |it| it.0);
        let mut shown = views::change_set(&call, &stack, &own);
        shown["Changes"] = changes.iter().map(|it| views::change(it.1)).collect();
        (shown["NextToken"], shown["OnStackFailure"]) = (json!(token), json!(own.on_failure));
        reply(views::with_settings(shown, &own.settings))
    }
}

impl Handler for api::ListChangeSets {
    const TAKES: &str = "NextToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (storage, page) =
            (call.stacks(), call.page(PageSize::HUNDRED, None, &input.next_token)?);
        let stack = storage.stack(&input.stack_name)?;
        let (all, token) = page.of(storage.change_sets(&stack)?, |it| it.name.clone());
        let all = Vec::from_iter(all.iter().map(|it| views::change_set(&call, &stack, it)));
        reply(json!({"Summaries": all, "NextToken": token}))
    }
}

impl Handler for api::ExecuteChangeSet {
    const TAKES: &str =
        "ChangeSetName ClientRequestToken DisableRollback RetainExceptOnCreate StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.stack_name, &input.change_set_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (stack, own) = existing(&call, &input.stack_name, &input.change_set_name)?;
        let operation = Operation {
            on_failure: on_failure(input.disable_rollback),
            retains_except_on_create: input.retain_except_on_create == Some(true),
            ..call.operation(&stack.name, own.settings.role.as_ref(), input.client_request_token)?
        };
        operations::execute_change_set(&call.leader(), &stack, &own.id, operation).await?;
        Ok(Default::default())
    }
}

impl Handler for api::DeleteChangeSet {
    const TAKES: &str = "ChangeSetName StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.stack_name, &input.change_set_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        if let Some((stack, own)) = find(&call, &input.stack_name, &input.change_set_name)? {
            operations::delete_change_set(&call.leader(), &stack, &own.id).await?;
        }
        Ok(Default::default())
    }
}
