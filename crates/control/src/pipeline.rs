//! Group commit, pipelined: one batch is being written while the next fills.
//!
//! Nobody hears anything until the state that they saw is durable. That goes for refusals and for
//! commands that changed nothing too, since they may have read what is not yet committed. When a
//! commit fails, the filling batch was built on it and fails with it; the caller then reloads.

use std::mem;

use crate::{Change, State, stored};

/// Changes and replies that may wait behind the commit in flight.
const MOST_WAITING: usize = 4096;

/// `R` is whatever the shell needs to answer a caller.
pub struct Pipeline<R> {
    changes: Vec<Change>,
    replies: Vec<R>,
    in_flight: Option<Batch<R>>,
}

/// To be published and then, never before, answered.
pub struct Batch<R> {
    pub state: State,
    pub changes: Vec<Change>,
    pub replies: Vec<R>,
}

pub enum Step<R> {
    /// Write these, then call `committed` or `failed`.
    Commit(Vec<Change>),
    /// The batch has nothing to store.
    Release(Box<Batch<R>>),
}

impl<R> Default for Pipeline<R> {
    fn default() -> Self {
        Self { changes: Vec::new(), replies: Vec::new(), in_flight: None }
    }
}

impl<R> Pipeline<R> {
    pub fn has_room(&self) -> bool {
        self.changes.len() + self.replies.len() < MOST_WAITING
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_none() && self.changes.is_empty() && self.replies.is_empty()
    }

    pub fn push(&mut self, changes: Vec<Change>, reply: Option<R>) {
        self.changes.extend(changes);
        self.replies.extend(reply);
    }

    /// Closes the filling batch if the store is free. `state` must include all that was pushed.
    pub fn advance(&mut self, state: &State) -> Option<Step<R>> {
        if self.in_flight.is_some() || self.is_empty() {
            return None;
        }
        let (changes, replies) = (mem::take(&mut self.changes), mem::take(&mut self.replies));
        let batch = Batch { state: state.clone(), changes, replies };
        // An agent's coming and going is not stored, but it is an event.
        let is_event =
            |change| matches!(change, &Change::Connection(_)) && state.has_listening_rules();
        if !batch.changes.iter().any(|change| stored::is_durable(change) || is_event(change)) {
            return Some(Step::Release(Box::new(batch)));
        }
        Some(Step::Commit(self.in_flight.insert(batch).changes.clone()))
    }

    pub fn committed(&mut self) -> Option<Batch<R>> {
        self.in_flight.take()
    }

    /// Empties the pipeline, and returns everyone who must be told.
    pub fn failed(&mut self) -> Vec<R> {
        let Self { replies, in_flight, .. } = mem::take(self);
        in_flight.into_iter().flat_map(|batch| batch.replies).chain(replies).collect()
    }
}

#[cfg(test)]
mod tests {
    use model::Timestamp;

    use super::*;
    use crate::Control;
    use crate::clusters::{self, ClusterSpec};

    /// Creates a cluster, and gives the pipeline a reply of the same name.
    fn create(control: &mut Control, pipeline: &mut Pipeline<&'static str>, name: &'static str) {
        let create = |tx: &mut crate::Tx<'_>| clusters::create(tx, ClusterSpec::named(name));
        pipeline.push(control.execute(Timestamp(0), create).unwrap().1, Some(name));
    }

    fn with_one_in_flight() -> (Control, Pipeline<&'static str>) {
        let mut control = Control::new(State::default(), crate::Policy::default(), 1);
        let mut pipeline = Pipeline::default();
        create(&mut control, &mut pipeline, "first");
        assert!(matches!(pipeline.advance(control.state()), Some(Step::Commit(_))));
        (control, pipeline)
    }

    #[test]
    fn a_snapshot_holds_only_what_was_committed() {
        let (mut control, mut pipeline) = with_one_in_flight();
        create(&mut control, &mut pipeline, "second");
        create(&mut control, &mut pipeline, "third");
        assert!(pipeline.advance(control.state()).is_none());

        let batch = pipeline.committed().unwrap();
        assert_eq!(batch.replies, ["first"]);
        assert!(batch.state.cluster("first").is_some() && batch.state.cluster("second").is_none());
        assert!(matches!(pipeline.advance(control.state()), Some(Step::Commit(c)) if c.len() == 2));
    }

    #[test]
    fn a_command_that_changed_nothing_waits_for_what_it_read() {
        let (mut control, mut pipeline) = with_one_in_flight();
        create(&mut control, &mut pipeline, "first");
        assert!(pipeline.advance(control.state()).is_none());
        pipeline.committed();
        assert!(matches!(pipeline.advance(control.state()), Some(Step::Release(_))));
    }

    #[test]
    fn a_failure_takes_the_next_batch_with_it() {
        let (mut control, mut pipeline) = with_one_in_flight();
        create(&mut control, &mut pipeline, "second");
        assert_eq!(pipeline.failed(), ["first", "second"]);
        assert!(pipeline.is_empty());
    }
}
