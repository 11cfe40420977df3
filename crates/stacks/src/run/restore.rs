//! Undoes an update, from what was recorded of each resource. No template is needed.

use std::collections::BTreeSet;

use super::job::{Job, Work};
use super::pass::{Pass, Run};
use crate::Result;
use crate::changes::{differences, needs_calls};
use crate::order::Order;
use crate::records::{Instance, Policy, Resource, Undo};

pub async fn restore(run: &mut Run) -> Result<()> {
    let (mut names, mut earlier) = (Vec::new(), Vec::<(String, String, BTreeSet<_>)>::new());
    for (name, own) in &run.resources {
        let undo = own.undo.as_ref();
        let instance = undo.map_or(own.current.as_ref(), |it| it.to.as_ref());
        let home = undo.and_then(|it| it.home.as_ref()).unwrap_or(name);
        names.push(name.clone());
        earlier.push((
            home.clone(),
            own.kind.clone(),
            instance.map(|it| it.specification.needs.clone()).unwrap_or_default(),
        ));
    }
    let order =
        Order::of_creation(&Vec::from_iter(earlier.iter().map(|it| (&*it.0, &*it.1, &it.2))));
    run.drive(order, &mut Restore(names)).await
}

struct Restore(Vec<String>);

impl Pass for Restore {
    fn begin(&mut self, run: &mut Run, subject: usize) -> Result<Option<Job>> {
        let (name, operation) = (&self.0[subject], run.site.stack.operation.clone());
        let undo =
            run.resources.get(name).filter(|it| !it.has_failed).and_then(|it| it.undo.clone());
        let Some(Undo { to, .. }) = undo.filter(|_| run.may_begin(name)) else { return Ok(None) };
        let Some(target) = to else {
            run.edit(name).undo = None;
            run.discard(name, |policy| {
                policy == Policy::Retain && !operation.retains_except_on_create
            });
            return Ok(None);
        };
        let own = bring_back(run.edit(name), &target).clone();
        if operation.left_alone.contains(name) {
            settle(run, name, own, Some("It was skipped, and may differ from the template."));
        } else if needs_calls(&differences(&own, &target.specification)) {
            let seed = run.attempt(name, "UPDATE_IN_PROGRESS", None)?;
            return Ok(Some(Job::on(Work::Update, name, seed, &own, target.specification)));
        } else {
            settle(run, name, own, None);
        }
        Ok(None)
    }

    fn end(&mut self, run: &mut Run, job: Job, outcome: Result<()>) -> bool {
        match (outcome, &mut run.edit(&job.name).current) {
            (Err(error), Some(current)) => {
                current.absorb_failure(job.instance);
                run.fail(&job.name, "UPDATE_FAILED", None, error.message);
            }
            _ => settle(run, &job.name, job.instance, None),
        }
        true
    }
}

/// Makes what was replaced the current instance again.
fn bring_back<'a>(own: &'a mut Resource, target: &Instance) -> &'a Instance {
    if let Some(new) = own.current.take_if(|it| it.serial != target.serial) {
        let position = own.discarded.iter().position(|it| it.serial == target.serial);
        let old = own
            .current
            .insert(position.map_or_else(|| target.clone(), |at| own.discarded.remove(at)));
        // The two were one after all, as when a policy is put under the same name.
        old.doubts.extend((old.id == new.id).then(|| new.specification.properties.clone()));
        own.discarded.push(new);
    }
    own.current.get_or_insert_with(|| target.clone())
}

/// It gets its old attributes back too, which are those that the others were restored to.
fn settle(run: &mut Run, name: &str, now: Instance, note: Option<&str>) {
    let own = run.edit(name);
    let (kind, Some(Undo { to: Some(target), home })) = (own.kind.clone(), own.undo.take()) else {
        return;
    };
    own.current = None;
    let home = home.as_deref().unwrap_or(name);
    let own = run.edit(home);
    (own.kind, own.current) =
        (kind, Some(Instance { id: now.id, is_unfinished: now.is_unfinished, ..target }));
    run.turn(home, "UPDATE_COMPLETE", None, note.map(Into::into));
}
