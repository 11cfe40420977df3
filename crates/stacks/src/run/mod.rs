//! Takes a stack from status to status. Each is one pass over its resources.
//!
//! All that a pass goes by is stored, so one that is begun again carries on where it was.

mod apply;
mod delete;
mod job;
mod pass;
mod restore;

use std::sync::Arc;

use crate::inputs::apart;
use crate::operations::check_exports;
use crate::plan::Plan;
use crate::records::{Interruption, OnFailure, Output, Policy, Stack, Status};
use crate::storage::Storage;
use crate::{Host, Result, changes, now};
use pass::Run;

/// Returns when the stack is at rest. After an error, call it again.
pub async fn run(host: Arc<dyn Host>, stack: Stack) -> Result<()> {
    while let Some(stack) = Storage::of(&*host).again(&stack)?.filter(|it| it.status.is_busy()) {
        let (mut run, status) = (Run::new(host.clone(), stack.clone())?, stack.status);
        let (mut plan, mut trouble) = (None, None);
        match status {
            Status::CreateInProgress | Status::UpdateInProgress => {
                let revision = Storage::of(&*host).revision(&stack, &stack.settings.revision)?;
                match apart(move || {
                    Plan::read(&revision.template, revision.inputs, stack.settings.tags)
                })
                .await
                {
                    Ok(read) => apply::apply(&mut run, plan.insert(read)).await?,
                    Err(error) => trouble = Some(error.message),
                }
            }
            Status::UpdateRollbackInProgress => restore::restore(&mut run).await?,
            Status::DeleteInProgress | Status::RollbackInProgress => {
                delete::delete_all(&mut run).await?
            }
            _ => delete::clean_up(&mut run).await?,
        }
        conclude(run, plan.as_ref(), trouble).await?;
    }
    Ok(())
}

/// Gives the stack its next status, in one commit with all that goes with that.
async fn conclude(mut run: Run, plan: Option<&Plan>, trouble: Option<String>) -> Result<()> {
    use Status::*;
    let host = run.site.host.clone();
    let _held = host.lock().lock().await;
    let storage = Storage::of(&*host);
    let Some(mut stack) = storage.again(&run.site.stack)? else { return Ok(()) };
    let (status, interruption) = (stack.status, stack.operation.interruption.take());
    let mut failure = trouble.or_else(|| run.failure(interruption));
    if let Some(plan) = plan.filter(|_| failure.is_none()) {
        match outputs(&run, plan, &storage) {
            Ok(outputs) => stack.outputs = outputs,
            Err(error) => failure = Some(error.message),
        }
    }
    let next = match (status, &failure, stack.operation.on_failure) {
        (DeleteInProgress, None, _) => DeleteComplete,
        (DeleteInProgress, Some(_), _) => DeleteFailed,
        _ if interruption == Some(Interruption::Delete) => DeleteInProgress,
        (CreateInProgress, None, _) => CreateComplete,
        (CreateInProgress, Some(_), OnFailure::Rollback) => RollbackInProgress,
        (CreateInProgress, Some(_), OnFailure::DoNothing) => CreateFailed,
        (CreateInProgress, Some(_), OnFailure::Delete) => DeleteInProgress,
        (RollbackInProgress, None, _) => RollbackComplete,
        (RollbackInProgress, Some(_), _) => RollbackFailed,
        (UpdateInProgress, None, _) => UpdateCompleteCleanupInProgress,
        (UpdateInProgress, Some(_), OnFailure::DoNothing) if interruption.is_none() => UpdateFailed,
        (UpdateInProgress, Some(_), _) => UpdateRollbackInProgress,
        (UpdateRollbackInProgress, None, _) => UpdateRollbackCompleteCleanupInProgress,
        (UpdateRollbackInProgress, Some(_), _) => UpdateRollbackFailed,
        (UpdateCompleteCleanupInProgress, ..) => UpdateComplete,
        _ => UpdateRollbackComplete,
    };
    if let Some(plan) = plan.filter(|_| next == UpdateCompleteCleanupInProgress) {
        for name in Vec::from_iter(changes::leaving(plan, &run.resources).map(|it| it.0.to_owned()))
        {
            run.discard(&name, |policy| policy != Policy::Delete);
        }
    }
    run.close(
        matches!(next, CreateComplete | CreateFailed | UpdateCompleteCleanupInProgress),
        matches!(next, UpdateComplete | UpdateRollbackComplete),
    );
    match next {
        UpdateRollbackInProgress => stack.return_to_stable(),
        UpdateComplete | UpdateRollbackComplete => stack.stable = None,
        DeleteInProgress => stack.outputs.clear(),
        DeleteComplete => {
            (stack.deleted_at, stack.stable) = (Some(now()), None);
            (stack.settings.imports, stack.settings.arguments, stack.operation.owner) =
                Default::default();
            run.batch.bury(&storage, &stack)?;
        }
        _ => {}
    }
    if next != DeleteComplete {
        run.batch.keep_only(&storage, &stack, &storage.change_sets(&stack)?);
    }
    run.batch.turn(&*host, &mut stack, next, failure);
    run.commit().await
}

fn outputs(run: &Run, plan: &Plan, storage: &Storage) -> Result<Vec<Output>> {
    let outputs = plan.outputs(&|name, attribute| run.attribute(name, attribute))?;
    check_exports(storage, &run.site.stack, &outputs).and(Ok(outputs))
}

impl Stack {
    /// The failed settings are kept until the clean-up, since their imports are still in use.
    pub(crate) fn return_to_stable(&mut self) {
        self.stable.iter_mut().for_each(|stable| std::mem::swap(stable, &mut self.settings));
    }
}
