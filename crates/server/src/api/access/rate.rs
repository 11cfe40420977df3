//! How often one caller may call.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Principal;

/// A caller that has rested may use this much of its allowance at once.
const BURST: Duration = Duration::from_secs(5);

pub struct Rates {
    cost: Duration,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// When each caller will have paid for its calls.
    debts: HashMap<String, Instant>,
    sweep_at_size: usize,
}

impl Rates {
    pub fn new(calls_a_second: u32) -> Self {
        Self { cost: Duration::from_secs(1) / calls_a_second.max(1), ledger: Mutex::default() }
    }

    /// The root has no limit, since whole fleets of agents may sign with its key.
    pub fn admit(&self, principal: &Principal, now: Instant) -> bool {
        // A new session must not bring a new allowance, but a role's tasks each have their own.
        let caller = match principal {
            Principal::Root => return true,
            Principal::Role(role, session) => {
                session.task.map_or_else(|| role.head.id.clone(), |id| id.to_string())
            }
            Principal::User(user) => user.head.id.clone(),
            Principal::Host(key) => key.id.to_string(),
            Principal::Joiner(token) => token.id.to_string(),
        };
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        if ledger.debts.len() > ledger.sweep_at_size {
            ledger.debts.retain(|_, until| *until > now);
            ledger.sweep_at_size = 2 * ledger.debts.len() + 1000;
        }
        let until = ledger.debts.entry(caller).or_insert(now);
        let after = now.max(*until) + self.cost;
        (after <= now + BURST).then(|| *until = after).is_some()
    }
}
