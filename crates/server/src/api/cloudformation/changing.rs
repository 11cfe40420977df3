use aws::{Empty, cloudformation as api};
use model::Timestamp;
use serde_json::json;
use stacks::operations;
use stacks::records::Operation;

use super::{on_failure, pass_role, request};
use crate::api::access::Needs;
use crate::api::ecs::parameters::{convert, count};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::reply;

impl Handler for api::CreateStack {
    const TAKES: &str = "Capabilities ClientRequestToken DisableRollback EnableTerminationProtection OnFailure Parameters \
        RetainExceptOnCreate RoleARN StackName Tags TemplateBody TimeoutInMinutes";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        if input.on_failure.is_some() && input.disable_rollback == Some(true) {
            return Err(invalid("You cannot specify both DisableRollback and OnFailure."));
        }
        let minutes = count("TimeoutInMinutes", input.timeout_in_minutes)?.filter(|it| *it > 0);
        let mut request = request!(call, input, None, input.client_request_token);
        request.operation = Operation {
            on_failure: input
                .on_failure
                .map_or(Ok(on_failure(input.disable_rollback)), |it| convert(&it))?,
            deadline: minutes
                .map(|it| (Timestamp::now() + std::time::Duration::from_mins(it.into())).0),
            retains_except_on_create: input.retain_except_on_create == Some(true),
            ..request.operation
        };
        let stack = operations::create(
            &call.leader(),
            request,
            input.enable_termination_protection == Some(true),
        )
        .await?;
        reply(json!({"StackId": call.stack_arn(&stack)}))
    }
}

impl Handler for api::UpdateStack {
    const TAKES: &str = "Capabilities ClientRequestToken DisableRollback Parameters RetainExceptOnCreate RoleARN StackName Tags \
        TemplateBody UsePreviousTemplate";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let mut request =
            request!(call, input, input.use_previous_template, input.client_request_token);
        request.operation.on_failure = on_failure(input.disable_rollback);
        request.operation.retains_except_on_create = input.retain_except_on_create == Some(true);
        reply(
            json!({"StackId": call.stack_arn(&operations::update(&call.leader(), request).await?)}),
        )
    }
}

impl Handler for api::DeleteStack {
    const TAKES: &str = "ClientRequestToken DeletionMode RetainResources RoleARN StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let Some(stack) = call.stacks().find(&input.stack_name)? else { return Ok(Empty {}) };
        let operation = Operation {
            left_alone: input.retain_resources.into_iter().flatten().collect(),
            is_forced: input.deletion_mode == Some(api::DeletionMode::ForceDeleteStack),
            ..call.operation(
                &input.stack_name,
                input.role_arn.as_ref(),
                input.client_request_token,
            )?
        };
        Ok(operations::delete(&call.leader(), &stack, operation).await.map(|()| Empty {})?)
    }
}

impl Handler for api::CancelUpdateStack {
    const TAKES: &str = "ClientRequestToken StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let stack = call.stacks().stack(&input.stack_name)?;
        Ok(operations::cancel_update(&call.leader(), &stack).await.map(|()| Empty {})?)
    }
}

impl Handler for api::RollbackStack {
    const TAKES: &str = "ClientRequestToken RetainExceptOnCreate RoleARN StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let stack = call.stacks().stack(&input.stack_name)?;
        let operation = Operation {
            retains_except_on_create: input.retain_except_on_create == Some(true),
            ..call.operation(
                &input.stack_name,
                input.role_arn.as_ref(),
                input.client_request_token,
            )?
        };
        operations::roll_back(&call.leader(), &stack, false, operation).await?;
        reply(json!({"StackId": call.stack_arn(&stack)}))
    }
}

impl Handler for api::ContinueUpdateRollback {
    const TAKES: &str = "ClientRequestToken ResourcesToSkip RoleARN StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        pass_role(needs, call, &input.role_arn)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let stack = call.stacks().stack(&input.stack_name)?;
        let operation = Operation {
            left_alone: input.resources_to_skip.into_iter().flatten().collect(),
            ..call.operation(
                &input.stack_name,
                input.role_arn.as_ref(),
                input.client_request_token,
            )?
        };
        operations::roll_back(&call.leader(), &stack, true, operation).await?;
        Ok(Default::default())
    }
}

impl Handler for api::UpdateTerminationProtection {
    const TAKES: &str = "EnableTerminationProtection StackName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        call.stack_resource(&input.stack_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let stack = call.stacks().stack(&input.stack_name)?;
        operations::protect(&call.leader(), &stack, input.enable_termination_protection).await?;
        reply(json!({"StackId": call.stack_arn(&stack)}))
    }
}
