//! `homeport unknown`.

use anyhow::{Result, bail, ensure};
use aws::homeport::{self, UnknownTask};
use aws::short_id;

use crate::cli::access::{Unknown, Which};
use crate::commands::context::Context;
use crate::commands::output::{count, table, warn};

pub async fn unknown(context: &Context, command: Unknown) -> Result<()> {
    let (client, out) = (&context.client, context.out);
    let all = client.call::<homeport::ListUnknownTasks>(&Default::default()).await?.tasks;
    let (chosen, done) = match &command {
        Unknown::Ls => {
            out.result(&all, || {
                table(["TASK", "CLUSTER", "HOST", "DEFINITION", "SERVICE"], all.iter().map(row))
            });
            return Ok(());
        }
        Unknown::Adopt { which, .. } => (choose(&all, which)?, "Adopted"),
        Unknown::Stop(which) => (choose(&all, which)?, "Stopping"),
    };
    let mut settled = Vec::new();
    for arn in &chosen {
        let task = (*arn).clone();
        let outcome = match &command {
            Unknown::Adopt { definition, security_group, .. } => {
                let (task_definition, security_groups) =
                    (definition.clone(), Some(security_group.clone()));
                let request =
                    homeport::AdoptUnknownTaskRequest { task, task_definition, security_groups };
                client.call::<homeport::AdoptUnknownTask>(&request).await.map(drop)
            }
            _ => client
                .call::<homeport::StopUnknownTask>(&homeport::StopUnknownTaskRequest { task })
                .await
                .map(drop),
        };
        match outcome {
            Ok(()) => settled.push(arn),
            Err(aws::client::CallError::Refused(error)) => {
                warn(format!("{}: {}", short(arn), error.message))
            }
            Err(error) => return Err(error.into()),
        }
    }
    out.result(&settled, || out.say(format!("{done} {}.", count(settled.len(), "task"))));
    ensure!(
        settled.len() == chosen.len(),
        "{} still unknown",
        count(chosen.len() - settled.len(), "task")
    );
    Ok(())
}

fn short(arn: &str) -> &str {
    short_id(arn.rsplit('/').next().unwrap_or(arn))
}

fn row(task: &UnknownTask) -> [String; 5] {
    [
        short(&task.task_arn).into(),
        task.task_arn.split('/').nth(1).unwrap_or_default().into(),
        short(&task.container_instance_arn).into(),
        task.task_definition.clone().unwrap_or_default(),
        task.service.clone().unwrap_or_default(),
    ]
}

/// Their ARNs.
fn choose<'a>(all: &'a [UnknownTask], which: &Which) -> Result<Vec<&'a String>> {
    let arns = all.iter().map(|task| &task.task_arn);
    let id = |arn: &str| arn.rsplit('/').next().unwrap_or_default().to_owned();
    let find = |word: &String| match Vec::from_iter(
        arns.clone().filter(|arn| id(arn).starts_with(&id(word))),
    )[..]
    {
        [only] if !id(word).is_empty() => Ok(only),
        [] => bail!("no unknown task is called {word:?}: see `homeport unknown ls`"),
        _ => bail!("{word:?} is ambiguous: give more of the task's id"),
    };
    if which.all { Ok(arns.clone().collect()) } else { which.tasks.iter().map(find).collect() }
}
