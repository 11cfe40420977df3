//! The audit log's newest entries. One is committed with its change, so that no crash parts them
//! and no caller waits for a second write. The server soon moves it to the log.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{State, Tx, stored};

/// While the log cannot take them, more would fill the memory.
const MOST_HELD: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuditEntry {
    /// In microseconds. Each has its own.
    pub at: i64,
    pub kind: String,
    pub body: String,
}

/// Whether it is held: not if the command has changed nothing, or there is no room.
pub fn hold(tx: &mut Tx<'_>, entry: AuditEntry) -> bool {
    let is_held = tx.changes.iter().any(stored::is_durable) && tx.audit_entries.len() < MOST_HELD;
    is_held.then(|| tx.put(entry)).is_some()
}

pub fn forget(tx: &mut Tx<'_>, moved: &[Arc<AuditEntry>]) {
    moved.iter().for_each(|entry| tx.remove::<AuditEntry>(&entry.at));
}

impl State {
    /// The oldest first.
    pub fn audit_entries(&self) -> impl DoubleEndedIterator<Item = &Arc<AuditEntry>> {
        self.audit_entries.values()
    }
}

#[test]
fn an_entry_is_held_only_beside_a_change_and_while_there_is_room() {
    use crate::clusters::{self, ClusterSpec};

    let mut control = crate::Control::new(State::default(), crate::Policy::default(), 1);
    let entry = |at| AuditEntry { at, kind: "change".into(), body: String::new() };
    let count = |tx: &mut Tx<'_>| {
        assert!(!hold(tx, entry(0)));
        clusters::create(tx, ClusterSpec::named("a"))?;
        Ok((0..).take_while(|at| hold(tx, entry(*at))).count())
    };
    assert_eq!(control.execute(model::Timestamp(0), count).unwrap().0, MOST_HELD);
}
