//! CloudFormation. The work is the `stacks` crate's.

mod change_sets;
mod changing;
mod reading;
mod templates;
mod views;

use aws::cloudformation as api;
use serde_json::json;
use stacks::operations::Request;
use stacks::records::{OnFailure, Operation, Stack};
use stacks::storage::Storage;

use super::access::{Needs, roles};
use super::ecs::parameters::client_token;
use super::errors::{Result, invalid, refuse_any};
use super::handler::{Call, Route};
use crate::stacks::{CLOUDFORMATION, Leader, Owner};

const MOST_PARAMETERS: usize = 200;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<api::CancelUpdateStack>(),
        Route::to::<api::ContinueUpdateRollback>(),
        Route::to::<api::CreateChangeSet>(),
        Route::to::<api::CreateStack>(),
        Route::to::<api::DeleteChangeSet>(),
        Route::to::<api::DeleteStack>(),
        Route::to::<api::DescribeChangeSet>(),
        Route::to::<api::DescribeStackEvents>(),
        Route::to::<api::DescribeStackResource>(),
        Route::to::<api::DescribeStackResources>(),
        Route::to::<api::DescribeStacks>(),
        Route::to::<api::ExecuteChangeSet>(),
        Route::to::<api::GetTemplate>(),
        Route::to::<api::GetTemplateSummary>(),
        Route::to::<api::ListChangeSets>(),
        Route::to::<api::ListExports>(),
        Route::to::<api::ListImports>(),
        Route::to::<api::ListStackResources>(),
        Route::to::<api::ListStacks>(),
        Route::to::<api::RollbackStack>(),
        Route::to::<api::UpdateStack>(),
        Route::to::<api::UpdateTerminationProtection>(),
        Route::to::<api::ValidateTemplate>(),
    ]
}

impl Call {
    fn leader(&self) -> Leader {
        Leader(self.shared.clone())
    }

    fn stacks(&self) -> Storage {
        Storage::of(&self.leader())
    }

    fn stack_arn(&self, stack: &Stack) -> String {
        stack.arn(&stacks::Host::place(&self.leader()))
    }

    /// That of one which does not exist ends in a star.
    fn stack_resource(&self, name: &str) -> Result<Vec<String>> {
        let absent = || self.account().arn("cloudformation", format_args!("stack/{name}/*"));
        Ok(vec![self.stacks().find(name)?.map_or_else(absent, |it| self.stack_arn(&it))])
    }

    /// A stack that has been given a role goes on using it, whoever calls.
    fn operation(
        &self,
        stack_name: &str,
        role: Option<&String>,
        token: Option<String>,
    ) -> Result<Operation> {
        let kept = self.stacks().find(stack_name)?.and_then(|it| it.settings.role);
        let owner = Owner::of(
            self,
            role.or(kept.as_ref()).map(|it| &**it),
            &self.stack_resource(stack_name)?.concat(),
        )?;
        Ok(Operation {
            owner: json!(owner),
            token: client_token(token, 128)?,
            ..Operation::default()
        })
    }
}

fn pass_role(needs: &mut Needs, call: &Call, role: &Option<String>) -> Result<()> {
    role.iter().for_each(|it| needs.pass_role(roles::role_arn(call, it), CLOUDFORMATION));
    Ok(())
}

/// CreateStack, UpdateStack and CreateChangeSet have these parameters in common, but not a type.
macro_rules! request {
    ($call:ident, $input:ident, $uses_previous:expr, $token:expr) => {{
        let operation = $call.operation(&$input.stack_name, $input.role_arn.as_ref(), $token)?;
        stacks::operations::Request {
            stack_name: $input.stack_name,
            role: $input.role_arn,
            capabilities: $input
                .capabilities
                .iter()
                .flatten()
                .map(|it| it.as_str().to_owned())
                .collect(),
            operation,
            ..super::contents($input.template_body, $uses_previous, $input.parameters, $input.tags)?
        }
    }};
}

use request;

fn contents(
    template: Option<String>,
    uses_previous: Option<bool>,
    parameters: Option<Vec<api::Parameter>>,
    tags: Option<Vec<api::Tag>>,
) -> Result<Request> {
    if template.is_some() == uses_previous.unwrap_or(false) {
        return Err(invalid("Give a TemplateBody or, to update a stack, UsePreviousTemplate."));
    }
    let parameters = parameters.unwrap_or_default();
    if parameters.len() > MOST_PARAMETERS {
        return Err(invalid(format!("A stack can have {MOST_PARAMETERS} parameters.")));
    }
    refuse_any([(
        "a ParameterValue together with UsePreviousValue",
        parameters.iter().any(|it| {
            it.use_previous_value == Some(true)
                && it.parameter_value.as_ref().is_some_and(|it| !it.is_empty())
        }),
    )])?;
    let pair = |it: api::Parameter| {
        (
            it.parameter_key.unwrap_or_default(),
            (it.use_previous_value != Some(true)).then(|| it.parameter_value.unwrap_or_default()),
        )
    };
    Ok(Request {
        template,
        parameters: parameters.into_iter().map(pair).collect(),
        tags: tags.map(|all| all.into_iter().map(|it| (it.key, it.value)).collect()),
        ..Request::default()
    })
}

fn on_failure(is_rollback_disabled: Option<bool>) -> OnFailure {
    if is_rollback_disabled == Some(true) { OnFailure::DoNothing } else { OnFailure::Rollback }
}
