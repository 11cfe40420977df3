//! The store's records in memory: loaded whole, and on a standby kept up to date.

use control::{State, stored};
use store::postgres::Follower;
use store::{Record, Revision};

use crate::Fatal;

pub struct Replica {
    pub state: State,
    pub revision: Revision,
}

#[derive(Debug, thiserror::Error)]
pub enum Unloaded {
    /// It may answer at the next try.
    #[error("cannot read the store: {0}")]
    Outage(String),
    /// This server cannot work with what is stored.
    #[error("{0}")]
    Unfit(String),
}

impl Replica {
    /// All or nothing: with a record missing, we might start a task twice or forget a service.
    pub fn load(
        read: impl FnOnce(&mut dyn FnMut(Record<'_>)) -> Result<Revision, store::Error>,
    ) -> Result<Self, Unloaded> {
        let (mut state, mut unreadable) = (State::default(), None);
        let revision = read(&mut |Record { kind, key, body }| {
            if let Err(cause) = stored::load(&mut state, kind, body) {
                unreadable.get_or_insert(format!("cannot read the stored {kind} {key}: {cause}"));
            }
        })?;
        unreadable.map_or(Ok(Self { state, revision }), |cause| Err(Unloaded::Unfit(cause)))
    }

    /// After an error it is as it was.
    pub fn catch_up(&mut self, follower: &Follower) -> Result<(), Unloaded> {
        if let Some((revision, changes)) = follower.changes_since(self.revision)? {
            let (mut state, changes) = (self.state.clone(), changes.iter());
            if stored::follow(&mut state, changes.map(|it| (&*it.kind, &*it.body, it.is_deleted)))
                .is_ok()
            {
                *self = Self { state, revision };
                return Ok(());
            }
        }
        Self::load(|visit| follower.load(visit)).map(|fresh| *self = fresh)
    }
}

impl From<store::Error> for Unloaded {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Newer { .. } => Self::Unfit(error.to_string()),
            _ => Self::Outage(error.to_string()),
        }
    }
}

impl From<Unloaded> for Fatal {
    fn from(cause: Unloaded) -> Self {
        Self(cause.to_string())
    }
}
