//! The shell around `control::automation`: it makes events, delivers them, and runs functions.

pub mod calls;
pub mod changes;
pub mod courier;
pub mod destinations;
pub mod invocations;
mod log_groups;
pub mod rights;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use control::State;
use control::automation::matching::Matcher;
use model::automation::Causes;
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

/// By ARN, the rules that led to a call that is changing it. The change's events are their doing too.
#[derive(Default)]
pub struct Influences(Mutex<HashMap<String, (Instant, Causes)>>);

impl Influences {
    /// Longer than a commit takes.
    const LAST_FOR: Duration = Duration::from_secs(1);

    pub fn note(&self, arns: &[String], causes: &Causes) {
        if !causes.is_empty() {
            let mut all = self.all();
            all.retain(|_, (at, _)| at.elapsed() < Self::LAST_FOR);
            all.extend(arns.iter().map(|arn| (arn.clone(), (Instant::now(), causes.clone()))));
        }
    }

    fn on(&self, arn: &str) -> Option<Causes> {
        self.all().get(arn).filter(|(at, _)| at.elapsed() < Self::LAST_FOR).map(|it| it.1.clone())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, (Instant, Causes)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `kind` is its source and its detail type.
pub fn event(account: &Account, kind: (&str, &str), resources: &[String], detail: Value) -> Value {
    let id = crate::random().unwrap_or_default();
    model::automation::event(account, (id, Timestamp::now()), kind, resources, detail)
}
