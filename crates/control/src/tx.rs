use std::ops::Deref;
use std::sync::Arc;

use model::{Account, Timestamp};

use crate::Policy;
use crate::placement::Fleets;
use crate::state::{Change, Record, State};

/// What a command or a controller works on: the state, the time and the generator.
pub struct Tx<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) fleets: &'a mut Fleets,
    pub(crate) rng: &'a mut fastrand::Rng,
    pub(crate) changes: &'a mut Vec<Change>,
    pub(crate) policy: &'a Policy,
    pub(crate) now: Timestamp,
}

impl Tx<'_> {
    /// Fixes the account and the region, once.
    pub fn found(&mut self, account: Account) {
        if self.account().is_none() {
            self.put(account);
        }
    }

    /// The stored keys of the records that this command has created, other than sealed values.
    pub fn created(&self) -> Vec<String> {
        let key = |change: &Change| match change {
            Change::Sealed(_) => None,
            // A deleted cluster's record is used again.
            Change::Cluster(delta) => {
                match delta.map(|it| it.deleted_at.is_none().then_some(it.id)) {
                    (None, id) => id.map(|it| it.0.to_string()),
                    _ => None,
                }
            }
            other => crate::stored::created_key(other),
        };
        self.changes.iter().filter_map(key).collect()
    }

    /// Writing what is there already is no change, so it wakes nothing and stores nothing.
    pub(crate) fn put<R: Record>(&mut self, record: R) -> Arc<R> {
        let key = record.key();
        if let Some(same) = R::table(self.state).get(&key).filter(|old| ***old == record) {
            return same.clone();
        }
        let record = Arc::new(record);
        self.set(key, Some(record.clone()));
        record
    }

    pub(crate) fn remove<R: Record>(&mut self, key: &R::Key) {
        if R::table(self.state).contains_key(key) {
            self.set::<R>(key.clone(), None);
        }
    }

    fn set<R: Record>(&mut self, key: R::Key, after: Option<Arc<R>>) {
        let change = self.state.set(key, after);
        // At once, so that the next placement in this command sees the last one.
        self.fleets.apply(self.state, &change);
        self.changes.push(change);
    }
}

impl Deref for Tx<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state
    }
}
