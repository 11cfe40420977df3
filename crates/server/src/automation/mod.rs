//! The shell around `control::automation`: it makes events, delivers them, and runs functions.

pub mod calls;
pub mod changes;
pub mod courier;
pub mod destinations;
pub mod invocations;
pub mod rights;

use std::sync::Arc;

use arc_swap::ArcSwap;
use control::State;
use control::automation::matching::Matcher;
use model::{Account, Timestamp};
use serde_json::Value;

/// The matcher of the latest state that was asked about.
#[derive(Default)]
pub struct Rules(ArcSwap<Matcher>);

impl Rules {
    /// `None` if no rule listens.
    pub fn of(&self, state: &State) -> Option<Arc<Matcher>> {
        let known = state.has_listening_rules().then(|| self.0.load_full())?;
        if known.is_of(state) {
            return Some(known);
        }
        let fresh = Arc::new(Matcher::of(state));
        self.0.store(fresh.clone());
        Some(fresh)
    }
}

/// `kind` is its source and its detail type.
pub fn event(account: &Account, kind: (&str, &str), resources: &[String], detail: Value) -> Value {
    let id = crate::random().unwrap_or_default();
    model::automation::event(account, (id, Timestamp::now()), kind, resources, detail)
}
