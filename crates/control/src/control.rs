use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use model::Timestamp;
use model::automation::Delivery;

use crate::agenda::{Agenda, Next, Subject};
use crate::placement::Fleets;
use crate::{
    Change, Error, Policy, Result, State, Tx, automation, capacity, definitions, identity,
    instances, retention, secrets, services, tasks, teardown,
};

/// How much one call of `reconcile` does. It is counted, not timed, so that runs repeat exactly.
const SLICE: usize = 50;
/// Looking at this many tasks takes about as long as changing one.
const LOOKS_IN_A_CHANGE: usize = 20;
/// A large service changes more at once, or its passes would be nearly all looking.
const LARGEST_SLICE: usize = 250;

/// The one writer.
pub struct Control {
    state: State,
    fleets: Fleets,
    agenda: Agenda,
    policy: Policy,
    rng: fastrand::Rng,
}

#[derive(Debug, Default)]
pub struct Reconciled {
    pub changes: Vec<Change>,
    /// Records whose controller failed, with the cause. They are left alone until the next load.
    pub set_aside: Vec<String>,
}

impl Control {
    /// Derives everything else from `state`, and puts every record on the agenda.
    pub fn new(state: State, policy: Policy, seed: u64) -> Self {
        let mut agenda = Agenda::default();
        state.replay().for_each(|change| agenda.notice(&state, &change, Timestamp(0)));
        Self {
            fleets: Fleets::of(&state),
            state,
            agenda,
            policy,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// See [`State::adopt`]. No controller acts on a new delivery.
    pub fn adopt(&mut self, deliveries: &[Arc<Delivery>]) {
        self.state.adopt(deliveries);
    }

    /// Runs a command whole or, if it fails or panics, not at all.
    pub fn execute<T>(
        &mut self,
        now: Timestamp,
        command: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<(T, Vec<Change>)> {
        let root = self.state.clone();
        let mut changes = Vec::new();
        let Self { state, fleets, rng, policy, .. } = self;
        let mut tx = Tx { state, fleets, rng, policy, changes: &mut changes, now };
        let outcome = catch_unwind(AssertUnwindSafe(|| command(&mut tx)));
        let panicked = outcome.is_err();
        match outcome.unwrap_or_else(|_| Err(Error::Server("Homeport hit a bug.".to_owned()))) {
            Ok(output) => {
                changes.iter().for_each(|change| self.agenda.notice(&self.state, change, now));
                Ok((output, changes))
            }
            Err(error) => {
                self.state = root;
                // Commands check before they write, so this is rare.
                if panicked || !changes.is_empty() {
                    self.fleets = Fleets::of(&self.state);
                }
                Err(error)
            }
        }
    }

    /// Runs one slice of the controllers that are due.
    pub fn reconcile(&mut self, now: Timestamp) -> Reconciled {
        self.reconcile_with(now, run_controller)
    }

    fn reconcile_with(
        &mut self,
        now: Timestamp,
        controller: fn(&mut Tx<'_>, &Subject) -> Result<Next>,
    ) -> Reconciled {
        let mut done = Reconciled::default();
        let mut work = 0;
        while work < SLICE {
            let Some(subject) = self.agenda.take_due(now) else { break };
            match self.execute(now, |tx| controller(tx, &subject)) {
                Ok((next, changes)) => {
                    let tasks = tasks_of(&self.state, &subject);
                    work += changes.len() + tasks as usize / LOOKS_IN_A_CHANGE;
                    done.changes.extend(changes);
                    self.agenda.schedule(subject, next, tasks, now);
                }
                Err(error) => {
                    done.set_aside.push(format!("{subject:?}: {error}"));
                    self.agenda.set_aside(subject);
                }
            }
            work += 1;
        }
        done
    }

    /// When `reconcile` next has work. It may be in the past.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.next_due()
    }
}

/// About how many its controller looks at.
fn tasks_of(state: &State, subject: &Subject) -> u32 {
    let (Subject::Service(id) | Subject::Daemon(id)) = subject else { return 0 };
    state.services.get(id).map_or(0, |service| service.desired_count)
}

/// A controller does at most a slice of work. Its own changes wake it for the rest.
fn run_controller(tx: &mut Tx<'_>, subject: &Subject) -> Result<Next> {
    Ok(match subject {
        Subject::Service(id) | Subject::Daemon(id) => {
            let most = (tasks_of(tx, subject) as usize / 4).clamp(SLICE, LARGEST_SLICE);
            services::reconcile(tx, *id, most)
        }
        Subject::Automation(id) => automation::reconcile(tx, id)?,
        Subject::Pull(key) => services::expire_pull(tx, key),
        Subject::Backoff(key) => services::expire_backoff(tx, key),
        Subject::Definition(id) => definitions::reconcile(tx, id),
        Subject::ClientToken(key) => tasks::expire_token(tx, key),
        Subject::Cluster(id) => retention::expire_cluster(tx, *id),
        Subject::Instance(id) => instances::reconcile(tx, *id),
        Subject::Provider(name) => capacity::reconcile_provider(tx, name, SLICE),
        Subject::Group(name) => capacity::reconcile_group(tx, name, SLICE),
        Subject::Machine(id) => capacity::machines::reconcile(tx, *id),
        Subject::Joining(id) => identity::hosts::expire(tx, id)?,
        Subject::Secret(name) => secrets::manager::expire(tx, name),
        Subject::Teardown(id) => teardown::reconcile(tx, *id, SLICE)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clusters::{self, ClusterSpec};

    fn create(tx: &mut Tx<'_>, name: &str) -> Result<()> {
        clusters::create(tx, ClusterSpec::named(name)).map(drop)
    }

    #[test]
    fn a_command_that_fails_or_panics_leaves_no_trace() {
        let mut control = Control::new(State::default(), Policy::default(), 1);
        let failed = control.execute(Timestamp(0), |tx| create(tx, "a").and(create(tx, "b c")));
        let panicked = control.execute::<()>(Timestamp(0), |tx| create(tx, "a").map(|()| panic!()));
        assert!(matches!(failed, Err(Error::InvalidParameter(_))));
        assert!(matches!(panicked, Err(Error::Server(_))));
        assert_eq!((control.state(), control.next_due()), (&State::default(), None));
    }

    #[test]
    fn a_record_that_panics_its_controller_is_set_aside() {
        let mut control = Control::new(State::default(), Policy::default(), 1);
        control.execute(Timestamp(0), |tx| create(tx, "poison")).unwrap();
        assert_eq!(control.reconcile_with(Timestamp(0), |_, _| panic!()).set_aside.len(), 1);

        control.execute(Timestamp(0), |tx| clusters::delete(tx, "poison")).unwrap();
        assert_eq!(control.next_due(), None);
        control.execute(Timestamp(0), |tx| create(tx, "sound")).unwrap();
        assert!(control.next_due().is_some());
    }
}
