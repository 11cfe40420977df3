//! Deletes what has been discarded, each before what it refers to.

use super::job::{Job, Work};
use super::pass::{Pass, Run};
use crate::Result;
use crate::changes::current;
use crate::order::Order;
use crate::records::{Instance, OnFailure, Policy, Status};

pub async fn delete_all(run: &mut Run) -> Result<()> {
    let stack = run.site.stack.clone();
    let was_never_whole = stack.status == Status::RollbackInProgress
        || stack.operation.on_failure == OnFailure::Delete;
    for name in Vec::from_iter(run.resources.keys().cloned()) {
        run.edit(&name).undo = None;
        run.discard(&name, |policy| match policy {
            Policy::Delete => false,
            Policy::Retain => !(was_never_whole && stack.operation.retains_except_on_create),
            Policy::RetainExceptOnCreate => !was_never_whole,
        });
    }
    delete(run, stack.operation.is_forced).await
}

/// After an update or its rollback. What fails here is reported, and is the stack's no longer.
pub async fn clean_up(run: &mut Run) -> Result<()> {
    let unfinished =
        run.resources.iter().filter(|it| it.1.current.as_ref().is_some_and(|it| it.is_unfinished));
    let (names, none) = (Vec::from_iter(unfinished.map(|it| it.0.clone())), Default::default());
    run.drive(Order::of_creation(&vec![("", "", &none); names.len()]), &mut Finish(names)).await?;
    delete(run, true).await
}

async fn delete(run: &mut Run, gives_up: bool) -> Result<()> {
    let all = run
        .resources
        .iter()
        .flat_map(|(name, own)| own.discarded.iter().map(|it| (name.clone(), it.clone())));
    let doomed = Vec::from_iter(all);
    let subjects = Vec::from_iter(
        doomed.iter().map(|(name, it)| (&**name, &*it.specification.kind, &it.specification.needs)),
    );
    run.drive(Order::of_deletion(&subjects), &mut Delete { doomed, gives_up }).await
}

struct Finish(Vec<String>);

impl Pass for Finish {
    fn begin(&mut self, run: &mut Run, subject: usize) -> Result<Option<Job>> {
        let name = &self.0[subject];
        Ok(current(&run.resources, name).map(|own| {
            Job::on(Work::Finish, name, own.serial.clone(), own, own.specification.clone())
        }))
    }

    fn end(&mut self, run: &mut Run, job: Job, outcome: Result<()>) -> bool {
        run.edit(&job.name).current.iter_mut().for_each(|it| it.is_unfinished = outcome.is_err());
        match outcome {
            Ok(()) => run.turn(&job.name, "UPDATE_COMPLETE", None, None),
            Err(error) => run.fail(&job.name, "UPDATE_FAILED", None, error.message),
        }
        true
    }
}

struct Delete {
    doomed: Vec<(String, Instance)>,
    gives_up: bool,
}

impl Pass for Delete {
    fn begin(&mut self, run: &mut Run, subject: usize) -> Result<Option<Job>> {
        let (name, own) = &self.doomed[subject];
        let is_it = |other: &Instance| {
            other.id == own.id && other.specification.kind == own.specification.kind
        };
        // Another logical id, or a replacement, may have come to stand for the same thing.
        let is_in_use = run.resources.values().filter_map(|it| it.current.as_ref()).any(is_it);
        if is_in_use || own.is_retained || run.site.stack.operation.left_alone.contains(name) {
            run.turn(name, "DELETE_SKIPPED", Some(&own.id), None);
            forget(run, name, own);
            return Ok(None);
        }
        if !run.may_begin(name) {
            return Ok(None);
        }
        run.turn(name, "DELETE_IN_PROGRESS", Some(&own.id), None);
        Ok(Some(Job::on(Work::Delete, name, own.serial.clone(), own, own.specification.clone())))
    }

    fn end(&mut self, run: &mut Run, Job { name, instance, .. }: Job, outcome: Result<()>) -> bool {
        let is_called_off = outcome.as_ref().is_err_and(|it| it.code == crate::context::CANCELLED);
        let is_over = outcome.is_ok() || (self.gives_up && !is_called_off);
        match outcome {
            Ok(()) => run.turn(&name, "DELETE_COMPLETE", Some(&instance.id), None),
            Err(error) if is_over && run.site.stack.status == Status::DeleteInProgress => {
                run.turn(&name, "DELETE_SKIPPED", Some(&instance.id), Some(error.message));
            }
            Err(error) => run.fail(&name, "DELETE_FAILED", Some(&instance.id), error.message),
        }
        if is_over {
            forget(run, &name, &instance);
        }
        is_over
    }
}

fn forget(run: &mut Run, name: &str, instance: &Instance) {
    run.edit(name).discarded.retain(|it| it.serial != instance.serial);
}
