//! The thread that owns the store, so that the writer never waits for a disk.

use std::sync::Arc;
use std::time::Instant;

use control::automation::deliveries;
use control::{Change, Delta, State, stored};
use model::automation::{Delivery, Lane};
use store::{Revision, Store};

use crate::Fatal;
use crate::automation::Influences;
use crate::automation::changes::Herald;
use crate::metrics::Metrics;
use crate::replica::Replica;

pub struct Committer {
    store: Box<dyn Store>,
    revision: Revision,
    metrics: Arc<Metrics>,
    herald: Herald,
}

/// What has come of the events that a commit amounts to.
pub struct Told {
    /// They were stored with it.
    pub deliveries: Vec<Arc<Delivery>>,
    /// For lack of room.
    pub dropped: Vec<Lane>,
}

pub enum Outcome {
    Committed(Told),
    /// The commit may have been applied all the same: only the store knows.
    Failed {
        cause: String,
        reloaded: Box<State>,
    },
    /// We cannot tell what the store holds, or may no longer write to it.
    Lost(Fatal),
}

impl Told {
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let all = self.deliveries.iter().cloned();
        all.map(|it| Change::Delivery(Delta { before: None, after: Some(it) }))
    }
}

impl Committer {
    pub fn new(store: Box<dyn Store>, revision: Revision, metrics: Arc<Metrics>) -> Self {
        Self { store, revision, metrics, herald: Herald::default() }
    }

    pub fn influences(&self) -> Arc<Influences> {
        self.herald.influences.clone()
    }

    /// `state` is as the changes have left it. Events are made here, to keep that from the writer.
    pub fn commit(&mut self, mut changes: Vec<Change>, state: &State) -> Outcome {
        let began = Instant::now();
        let (admitted, dropped) = deliveries::admit(state, self.herald.tell(state, &changes));
        let told = Told { deliveries: admitted.into_iter().map(Arc::new).collect(), dropped };
        changes.extend(told.changes());
        let written = self.write(&changes);
        self.metrics.commit(began.elapsed(), written.is_ok());
        let cause = match written {
            Ok(()) => return Outcome::Committed(told),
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
        let write = |stored::Write { kind, key, body }| store::Write { kind, key, body };
        let writes = Vec::from_iter(stored::encode_all(changes)?.into_iter().map(write));
        if !writes.is_empty() {
            self.revision = self.store.commit(self.revision, &writes)?;
        }
        Ok(())
    }
}
