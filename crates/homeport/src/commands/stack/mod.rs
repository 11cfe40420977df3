//! `homeport stack`.

mod deploy;
mod images;
mod progress;

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use aws::cloudformation::{self as api, StackStatus};
use serde_json::json;

use super::context::Context;
use super::exit_code;
use super::output::table;
use crate::cli::stack::StackCommand;
use crate::cli::user::Waiting;
use progress::Progress;

pub async fn stack(context: &Context, command: StackCommand) -> Result<ExitCode> {
    let is_success = match command {
        StackCommand::Deploy(args) => deploy::deploy(context, args).await?,
        StackCommand::Ls { name: None } => list(context).await.map(|()| true)?,
        StackCommand::Ls { name: Some(name) } => show(context, &name).await.map(|()| true)?,
        StackCommand::Events { name, follow } => {
            progress::events(context, &find(context, &name).await?, follow).await.map(|()| true)?
        }
        StackCommand::Rollback { name, skip, waiting } => {
            roll_back(context, &name, skip, &waiting).await?
        }
        StackCommand::Rm { names, retain, force, waiting } => {
            let mut all = Vec::new();
            for (position, name) in names.iter().enumerate() {
                let request = api::DeleteStackInput {
                    retain_resources: Some(retain.clone()),
                    deletion_mode: force.then_some(api::DeletionMode::ForceDeleteStack),
                    ..Default::default()
                };
                let removed =
                    async { remove(context, find(context, name).await?, request, &waiting).await };
                all.push(removed.await.map_err(|error| match &names[position + 1..] {
                    [] => error,
                    rest => error.context(format!("stopped before {}", rest.join(", "))),
                })?);
            }
            context.out.result(&all, || {});
            true
        }
    };
    Ok(exit_code(is_success))
}

async fn find(context: &Context, name: &str) -> Result<api::Stack> {
    if let Some(stack) = context.cluster().stack(name).await? {
        return Ok(stack);
    }
    let all = context.cluster().stacks().await?;
    let hint = document::nearest(name, all.iter().map(|it| &*it.stack_name))
        .map(|it| format!(" Did you mean {it}?"));
    Err(anyhow!("there is no stack {name:?}.{}", hint.unwrap_or_default()))
}

async fn list(context: &Context) -> Result<()> {
    let all = context.cluster().stacks().await?;
    let row = |it: &api::Stack| {
        let about = it
            .stack_status_reason
            .as_ref()
            .or(it.description.as_ref())
            .map(|it| format!("{:.80}", it.trim()));
        [
            it.stack_name.clone(),
            it.status().to_owned(),
            it.last_updated_time.unwrap_or(it.creation_time).age(),
            about.unwrap_or_default(),
        ]
    };
    context.out.result(&all, || table(["STACK", "STATE", "CHANGED", "NOTE"], all.iter().map(row)));
    Ok(())
}

async fn show(context: &Context, name: &str) -> Result<()> {
    let stack = find(context, name).await?;
    let resources = context.cluster().stack_resources(stack.arn()).await?;
    context.out.result(&json!({"stack": stack, "resources": resources}), || {
        let row = |it: &api::StackResourceSummary| {
            [
                it.logical_resource_id.clone(),
                it.resource_type.clone(),
                it.resource_status.clone(),
                it.physical_resource_id.clone().unwrap_or_default(),
            ]
        };
        table(["RESOURCE", "TYPE", "STATE", "PHYSICAL ID"], resources.iter().map(row));
        tell_outcome(context, &stack);
    });
    Ok(())
}

fn tell_outcome(context: &Context, stack: &api::Stack) {
    let why = stack.stack_status_reason.as_deref().unwrap_or_default();
    context.out.say(format!("{} is {}. {why}", stack.stack_name, stack.status()).trim_end());
    for output in stack.outputs.iter().flatten() {
        let [key, value] =
            [&output.output_key, &output.output_value].map(|it| it.as_deref().unwrap_or_default());
        context.out.say(format!("  {key} = {value}"));
    }
}

async fn roll_back(
    context: &Context,
    name: &str,
    skip: Vec<String>,
    waiting: &Waiting,
) -> Result<bool> {
    let (stack, api) = (find(context, name).await?, context.cluster());
    let (mut progress, stack_name) =
        (Progress::from_now(context, stack.arn()).await?, stack.arn().to_owned());
    ensure!(
        skip.is_empty() || stack.stack_status == StackStatus::UpdateRollbackFailed,
        "--skip is for a rollback that has failed"
    );
    match stack.stack_status {
        StackStatus::UpdateInProgress => {
            api.call::<api::CancelUpdateStack>(api::CancelUpdateStackInput {
                stack_name,
                ..Default::default()
            })
            .await?;
        }
        StackStatus::UpdateRollbackFailed => {
            let request = api::ContinueUpdateRollbackInput {
                stack_name,
                resources_to_skip: Some(skip),
                ..Default::default()
            };
            api.call::<api::ContinueUpdateRollback>(request).await?;
        }
        StackStatus::CreateFailed | StackStatus::UpdateFailed => {
            api.call::<api::RollbackStack>(api::RollbackStackInput {
                stack_name,
                ..Default::default()
            })
            .await?;
        }
        _ => bail!("{name} is {}, and has nothing to roll back", stack.status()),
    }
    let stack = progress.follow(waiting).await?;
    tell_outcome(context, &stack);
    context.out.result(&stack, || {});
    Ok(!stack.status().ends_with("_FAILED"))
}

async fn remove(
    context: &Context,
    stack: api::Stack,
    request: api::DeleteStackInput,
    waiting: &Waiting,
) -> Result<api::Stack> {
    let mut progress = Progress::from_now(context, stack.arn()).await?;
    context
        .cluster()
        .call::<api::DeleteStack>(api::DeleteStackInput {
            stack_name: stack.arn().to_owned(),
            ..request
        })
        .await?;
    let stack = progress.follow(waiting).await?;
    tell_outcome(context, &stack);
    ensure!(
        stack.stack_status != StackStatus::DeleteFailed,
        "remove what is in the way and try again, or pass --retain or --force"
    );
    Ok(stack)
}
