//! Scaling activities: what a group did, why, and what came of it.

use std::sync::Arc;

use model::{Name, Timestamp, named_enum};

use crate::{State, Tx};

/// For each group, besides those in progress.
const MOST_KEPT: u64 = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub group: Name,
    pub number: u64,
    pub id: u128,
    pub description: String,
    pub cause: String,
    pub status: ActivityStatus,
    /// What it waits for, or why it failed.
    pub message: Option<String>,
    /// The end of what the driver or the machine printed.
    pub output: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

named_enum! {
    ActivityStatus {
        InProgress = "InProgress",
        Successful = "Successful",
        Failed = "Failed",
        Cancelled = "Cancelled",
    }
}

/// Returns its number.
pub(super) fn begin(tx: &mut Tx<'_>, group: &Name, description: String, cause: &str) -> u64 {
    let number = tx.activities_of(group).next_back().map_or(1, |latest| latest.number + 1);
    expire(tx, group, number.saturating_sub(MOST_KEPT));
    let id = tx.rng.u128(..);
    tx.put(Activity {
        group: group.clone(),
        number,
        id,
        description,
        cause: cause.to_owned(),
        status: ActivityStatus::InProgress,
        message: None,
        output: None,
        started_at: tx.now,
        ended_at: None,
    });
    number
}

pub(super) fn edit(tx: &mut Tx<'_>, group: &Name, number: u64, edit: impl FnOnce(&mut Activity)) {
    if let Some(mut activity) = tx.activity(group, number).cloned() {
        edit(&mut activity);
        tx.put(activity);
    }
}

/// The first outcome stands.
pub(super) fn end(
    tx: &mut Tx<'_>,
    group: &Name,
    number: u64,
    status: ActivityStatus,
    message: Option<String>,
) {
    let now = tx.now;
    edit(tx, group, number, |activity| {
        if activity.ended_at.is_none() {
            (activity.status, activity.message, activity.ended_at) = (status, message, Some(now));
        }
    });
    if tx.activities_of(group).next_back().is_some_and(|last| last.number >= number + MOST_KEPT) {
        expire(tx, group, number);
    }
}

fn expire(tx: &mut Tx<'_>, group: &Name, number: u64) {
    if tx.activity(group, number).is_some_and(|activity| activity.ended_at.is_some()) {
        tx.remove::<Activity>(&(group.clone(), number));
    }
}

/// Of what could not even begin. It is not said twice in a row.
pub(super) fn explain(
    tx: &mut Tx<'_>,
    group: &Name,
    description: &str,
    cause: &str,
    status: ActivityStatus,
    why: &str,
) {
    if tx.activities_of(group).next_back().is_none_or(|last| last.message.as_deref() != Some(why)) {
        let number = begin(tx, group, description.to_owned(), cause);
        end(tx, group, number, status, Some(why.to_owned()));
    }
}

pub(super) fn forget_all(tx: &mut Tx<'_>, group: &Name) {
    let numbers: Vec<_> = tx.activities_of(group).map(|each| each.number).collect();
    numbers.into_iter().for_each(|number| tx.remove::<Activity>(&(group.clone(), number)));
}

impl State {
    pub fn activity(&self, group: &Name, number: u64) -> Option<&Activity> {
        self.activities.get(&(group.clone(), number)).map(Arc::as_ref)
    }

    /// Oldest first.
    pub fn activities_of(
        &self,
        group: &Name,
    ) -> impl DoubleEndedIterator<Item = &Activity> + use<'_> {
        self.activities.range((group.clone(), 0)..=(group.clone(), u64::MAX)).map(|(_, a)| &**a)
    }
}
