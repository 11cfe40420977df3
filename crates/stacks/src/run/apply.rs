//! Makes each resource what the plan says. Nothing is deleted yet, so all of it can be undone.

use serde_json::json;

use super::job::{Job, Work};
use super::pass::{Pass, Run};
use crate::changes::{current, differences, leaving, needs_calls, predecessor};
use crate::order::{Order, Subject};
use crate::plan::Plan;
use crate::records::{Instance, Policy, Resource, Specification, Undo};
use crate::template::FUEL;
use crate::values::weight;
use crate::{Result, invalid};

const REPLACING: &str =
    "Requested update requires the creation of a new physical resource; hence creating one.";

pub async fn apply(run: &mut Run, plan: &Plan) -> Result<()> {
    if run.resources.values().any(|it| it.has_failed) {
        run.stop();
    }
    let subjects = plan.subjects();
    run.drive(Order::of_creation(&subjects), &mut Apply { plan, subjects, weight: 0 }).await
}

struct Apply<'a> {
    plan: &'a Plan,
    subjects: Vec<Subject<'a>>,
    /// Of what has been specified so far.
    weight: usize,
}

impl Apply<'_> {
    /// Planning could not, since attributes were unknown then.
    fn weigh(&mut self, own: Specification) -> Result<Specification> {
        self.weight += [&own.properties, &own.metadata, &own.creation_policy, &own.update_policy]
            .map(weight)
            .iter()
            .sum::<usize>();
        match self.weight > FUEL {
            true => Err(invalid(format!("The template expands to more than {} MiB.", FUEL >> 20))),
            false => Ok(own),
        }
    }
}

impl Pass for Apply<'_> {
    fn begin(&mut self, run: &mut Run, subject: usize) -> Result<Option<Job>> {
        let (name, kind, _) = self.subjects[subject];
        if !run.may_begin(name) {
            return Ok(None);
        }
        let specified = self.plan.specify(name, &|name, attribute| run.attribute(name, attribute));
        let wanted = match specified.and_then(|it| self.weigh(it)) {
            Ok(wanted) => wanted,
            Err(error) => {
                kind.clone_into(&mut run.edit(name).kind);
                fail(run, name, error.message);
                return Ok(None);
            }
        };
        if let Some(home) = predecessor(self.plan, &run.resources, name, &wanted).map(str::to_owned)
        {
            take_over(run, name, &home);
        }
        let own = current(&run.resources, name).cloned();
        if own.as_ref().is_some_and(|it| it.specification == wanted && it.doubts.is_empty()) {
            return Ok(None);
        }
        doubt_namesakes(
            run,
            self.plan,
            wanted.holdings(own.as_ref().map_or("", |it| &it.id)).unwrap_or_default(),
        );
        let record = run.edit(name);
        record.kind.clone_from(&wanted.kind);
        record.undo.get_or_insert_with(|| Undo { to: own.clone(), home: None });
        let Some(mut own) = own else {
            return Ok(Some(Job::create(
                name,
                run.attempt(name, "CREATE_IN_PROGRESS", None)?,
                wanted,
            )));
        };
        let details = differences(&own, &wanted);
        if !needs_calls(&details) {
            (own.specification, own.doubts) = (wanted, Vec::new());
            record.current = Some(own);
            if !details.is_empty() {
                run.turn(name, "UPDATE_COMPLETE", None, None);
            }
            return Ok(None);
        }
        let replaces = details.iter().any(|it| it.replaces);
        let seed =
            run.attempt(name, "UPDATE_IN_PROGRESS", replaces.then(|| REPLACING.to_owned()))?;
        Ok(Some(if replaces {
            Job::create(name, seed, wanted)
        } else {
            Job::on(Work::Update, name, seed, &own, wanted)
        }))
    }

    fn end(
        &mut self,
        run: &mut Run,
        Job { work, name, mut instance, .. }: Job,
        outcome: Result<()>,
    ) -> bool {
        let own = run.edit(&name);
        let (status, note) = (
            own.status.replace("IN_PROGRESS", "COMPLETE"),
            instance.specification.stand_in.clone(),
        );
        let Err(mut error) = outcome else {
            let on_replacement = instance.specification.on_replacement;
            if let Some(mut old) = own.current.replace(instance).filter(|_| work == Work::Create) {
                // To be skipped from now on is to be removed.
                let policy =
                    if note.is_some() { old.specification.on_deletion } else { on_replacement };
                old.is_retained = policy != Policy::Delete;
                own.discarded.push(old);
            }
            run.turn(&name, &status, None, note);
            return true;
        };
        match &mut own.current {
            Some(current) if work == Work::Update => current.absorb_failure(instance),
            Some(current) if instance.id.is_empty() => {
                error.message += advice(&current.specification, &instance.specification)
            }
            Some(_) => own.discarded.push(instance),
            None if instance.id.is_empty() => {}
            None => {
                instance.doubts.push(json!({}));
                own.current = Some(instance);
            }
        }
        fail(run, &name, error.message);
        true
    }
}

fn fail(run: &mut Run, name: &str, reason: String) {
    let own = run.edit(name);
    let is_new = own.undo.as_ref().map_or(own.current.is_none(), |it| it.to.is_none());
    run.fail(name, if is_new { "CREATE_FAILED" } else { "UPDATE_FAILED" }, None, reason);
    run.stop();
}

/// What is on its way out, and holds what is about to be written over, must be put back by a rollback.
fn doubt_namesakes(run: &mut Run, plan: &Plan, wanted: Vec<String>) {
    let shares = |own: &Instance| {
        !wanted.is_empty()
            && own
                .specification
                .holdings(&own.id)
                .into_iter()
                .flatten()
                .any(|it| wanted.contains(&it))
    };
    for name in Vec::from_iter(
        leaving(plan, &run.resources).filter(|it| shares(it.1)).map(|it| it.0.to_owned()),
    ) {
        let Resource { current, undo, .. } = run.edit(&name);
        undo.get_or_insert_with(|| Undo { to: current.clone(), home: None });
        current.iter_mut().for_each(|it| it.doubts.push(json!({})));
    }
}

/// For a replacement that could not be created.
fn advice(had: &Specification, wanted: &Specification) -> &'static str {
    let naming = wanted.of_type().map_or("", |it| it.naming);
    match wanted.properties.get(naming).is_some_and(|it| *it == had.properties[naming]) {
        true => {
            " This change replaces the resource, and two cannot have one name: give it another."
        }
        false => "",
    }
}

/// Gives a resource its new logical id.
fn take_over(run: &mut Run, name: &str, home: &str) {
    let old = run.edit(home);
    let (current, kind) = (old.current.take(), old.kind.clone());
    let undo = old.undo.take().unwrap_or_else(|| Undo { to: current.clone(), home: None });
    let own = run.edit(name);
    (own.current, own.kind) = (current, kind);
    own.undo = Some(Undo { home: undo.home.or(Some(home.to_owned())), ..undo });
    run.turn(name, "UPDATE_COMPLETE", None, Some(format!("It takes the place of {home}.")));
}

impl Instance {
    /// The update may have got some way, and may have changed the id.
    pub(super) fn absorb_failure(&mut self, attempted: Self) {
        self.id = attempted.id;
        self.doubts.retain(|it| *it != attempted.specification.properties);
        self.doubts.push(attempted.specification.properties);
    }
}
