//! Tokens that wait for their clients, and clients that wait for their agents.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws::Error;
use aws::exec::Order;
use axum::extract::ws::WebSocket;
use model::{InstanceId, Timestamp};
use ring::digest::{SHA256, digest};
use tokio::sync::oneshot;

const TOKEN_LIFE: Duration = Duration::from_secs(60);
const MOST_TOKENS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Dialect {
    Native,
    SessionManager,
}

#[derive(Clone)]
pub struct Ticket {
    pub instance: InstanceId,
    pub order: Order,
    pub dialect: Dialect,
}

#[derive(Default)]
pub struct Sessions(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// By digest, so that the time of a search tells nothing of a token.
    tickets: HashMap<Vec<u8>, (Timestamp, Ticket)>,
    summonses: Vec<Summons>,
}

struct Summons {
    ticket: Ticket,
    is_sent: bool,
    answer: oneshot::Sender<WebSocket>,
}

impl Sessions {
    pub fn issue(&self, ticket: Ticket, now: Timestamp) -> Result<String, Error> {
        let (token, tickets) = (crate::secret()?, &mut self.waiting().tickets);
        tickets.retain(|_, (issued_at, _)| now - *issued_at < TOKEN_LIFE);
        if tickets.len() >= MOST_TOKENS {
            return Err(Error::throttling());
        }
        tickets.insert(key(&token), (now, ticket));
        Ok(token)
    }

    pub(super) fn redeem(&self, token: &str, now: Timestamp) -> Option<Ticket> {
        let (issued_at, ticket) = self.waiting().tickets.remove(&key(token))?;
        (now - issued_at < TOKEN_LIFE).then_some(ticket)
    }

    /// Gives the socket with which the agent answers. Dropping that withdraws the order.
    pub(super) fn summon(&self, ticket: Ticket) -> oneshot::Receiver<WebSocket> {
        let (answer, socket) = oneshot::channel();
        self.waiting().summonses.push(Summons { ticket, is_sent: false, answer });
        socket
    }

    /// Each is given once, since a command must not run twice.
    pub fn take_orders(&self, instance: InstanceId) -> Vec<Order> {
        let summonses = &mut self.waiting().summonses;
        summonses.retain(|each| !each.answer.is_closed());
        let own = summonses.iter_mut().filter(|each| each.ticket.instance == instance);
        own.filter_map(|each| {
            (!std::mem::replace(&mut each.is_sent, true)).then(|| each.ticket.order.clone())
        })
        .collect()
    }

    pub(super) fn summoned(&self, session: &str) -> Option<Ticket> {
        let summonses = &self.waiting().summonses;
        summonses.iter().map(|each| &each.ticket).find(|it| it.order.session_id == session).cloned()
    }

    pub(super) fn answer(&self, session: &str) -> Option<oneshot::Sender<WebSocket>> {
        let summonses = &mut self.waiting().summonses;
        let position = summonses.iter().position(|each| each.ticket.order.session_id == session)?;
        Some(summonses.swap_remove(position).answer)
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

#[test]
fn a_token_works_once_and_for_a_minute() {
    let order = serde_json::json!({
        "sessionId": "s", "taskArn": "t", "container": "c", "command": [], "terminal": false,
    });
    let order = serde_json::from_value(order).unwrap();
    let ticket = Ticket { instance: InstanceId(1), order, dialect: Dialect::Native };
    let sessions = Sessions::default();
    let [prompt, late] = [(); 2].map(|()| sessions.issue(ticket.clone(), Timestamp(0)).unwrap());
    assert!(sessions.redeem(&prompt, Timestamp(59_999)).is_some());
    assert!(sessions.redeem(&prompt, Timestamp(59_999)).is_none());
    assert!(sessions.redeem(&late, Timestamp(60_000)).is_none());
}
