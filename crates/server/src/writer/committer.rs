//! The thread that owns the store, so that the writer never waits for a disk.

use std::sync::Arc;
use std::time::Instant;

use control::{Change, State, stored};
use store::{Revision, Store};

use crate::Fatal;
use crate::metrics::Metrics;
use crate::replica::Replica;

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
        reloaded: Box<State>,
    },
    /// We cannot tell what the store holds, or may no longer write to it.
    Lost(Fatal),
}

impl Committer {
    pub fn new(store: Box<dyn Store>, revision: Revision, metrics: Arc<Metrics>) -> Self {
        Self { store, revision, metrics }
    }

    pub fn commit(&mut self, changes: &[Change]) -> Outcome {
        let began = Instant::now();
        let written = self.write(changes);
        self.metrics.commit(began.elapsed(), written.is_ok());
        let cause = match written {
            Ok(()) => return Outcome::Committed,
            Err(error) if matches!(error.downcast_ref(), Some(store::Error::Stale)) => {
                return Outcome::Lost(Fatal(error.to_string()));
            }
            Err(error) => error.to_string(),
        };
        match Replica::load(|visit| self.store.load(visit)) {
            Ok(Replica { state, revision }) => {
                self.revision = revision;
                Outcome::Failed { cause, reloaded: Box::new(state) }
            }
            Err(error) => {
                Outcome::Lost(Fatal(format!("cannot write to the store: {cause}; {error}")))
            }
        }
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), Box<dyn std::error::Error>> {
        let mut writes = Vec::with_capacity(changes.len());
        for change in changes {
            let write = stored::encode(change)?;
            writes.extend(write.map(|w| store::Write { kind: w.kind, key: w.key, body: w.body }));
        }
        self.revision = self.store.commit(self.revision, &writes)?;
        Ok(())
    }
}
