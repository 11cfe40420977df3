//! The thread that owns the store, so that the writer never waits for a disk.

use std::sync::Arc;
use std::time::Instant;

use control::{Change, State, stored};
use store::{Revision, Store};

use crate::Fatal;
use crate::metrics::Metrics;

pub struct Committer {
    store: Box<dyn Store>,
    revision: Revision,
    metrics: Arc<Metrics>,
}

pub enum Outcome {
    Committed,
    /// The commit may have been applied all the same: only the store knows.
    Failed {
        cause: String,
        reloaded: Result<Box<State>, Fatal>,
    },
}

impl Committer {
    pub fn load(mut store: Box<dyn Store>, metrics: Arc<Metrics>) -> Result<(Self, State), Fatal> {
        let (state, revision) = load(&mut *store)?;
        Ok((Self { store, revision, metrics }, state))
    }

    pub fn commit(&mut self, changes: &[Change]) -> Outcome {
        let began = Instant::now();
        let written = self.write(changes);
        self.metrics.commit(began.elapsed(), written.is_ok());
        let Err(cause) = written else { return Outcome::Committed };
        let reloaded = load(&mut *self.store).map(|(state, revision)| {
            self.revision = revision;
            Box::new(state)
        });
        Outcome::Failed { cause, reloaded }
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), String> {
        let mut writes = Vec::with_capacity(changes.len());
        for change in changes {
            let write = stored::encode(change).map_err(|error| error.to_string())?;
            writes.extend(write.map(|w| store::Write { kind: w.kind, key: w.key, body: w.body }));
        }
        self.revision = self.store.commit(self.revision, &writes).map_err(|e| e.to_string())?;
        Ok(())
    }
}

/// All or nothing: with a record missing, we might start a task twice or forget a service.
fn load(store: &mut dyn Store) -> Result<(State, Revision), Fatal> {
    let (mut state, mut unreadable) = (State::default(), None);
    let revision = store.load(&mut |store::Record { kind, key, body }| {
        if let Err(cause) = stored::load(&mut state, kind, body) {
            unreadable
                .get_or_insert(Fatal(format!("cannot read the stored {kind} {key}: {cause}")));
        }
    });
    let revision = revision.map_err(|error| Fatal(format!("cannot read the store: {error}")))?;
    unreadable.map_or(Ok((state, revision)), Err)
}
