//! The thread that holds the lease, or watches it. `control::lease` decides, and this asks.
//!
//! It has its own thread and connection, so that a renewal waits for one commit at most.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use control::lease::{self, Answer, Ask, Tenure};
use rustix::time::{ClockId, clock_gettime};
use store::postgres::{self, Database, Epoch};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Leader;
use crate::Fatal;
use crate::node::Node;

/// A renewal that takes longer would come too late.
const DEADLINE: Duration = Duration::from_secs(2);

pub struct Keeper {
    /// Whether this server would lead.
    wishes: mpsc::Sender<bool>,
    tenure: watch::Receiver<Option<Tenure>>,
}

/// The right to lead in one epoch.
#[derive(Clone)]
pub struct Permit {
    pub epoch: i64,
    tenure: watch::Receiver<Option<Tenure>>,
}

impl Keeper {
    pub fn start(node: Arc<Node>, database: &Database) -> Result<Self, Fatal> {
        let ((wishes, inbox), (granted, tenure)) = (mpsc::channel(), watch::channel(None));
        let (holder, store) = (node.seat.spelt(), database.lease(lease::LENGTH, DEADLINE));
        let thread = Thread {
            node,
            holder,
            store,
            granted,
            lease: lease::Lease::default(),
            cannot_write: false,
        };
        crate::writer::spawn("lease", move || thread.run(&inbox))?;
        Ok(Self { wishes, tenure })
    }

    pub fn stand(&self) {
        let _ = self.wishes.send(true);
    }

    pub fn resign(&self) {
        let _ = self.wishes.send(false);
    }

    pub fn permit(&self) -> Option<Permit> {
        let epoch = self.tenure.borrow().as_ref()?.epoch;
        Some(Permit { epoch, tenure: self.tenure.clone() }).filter(Permit::is_valid)
    }

    pub async fn granted(&mut self) {
        drop(self.tenure.wait_for(|tenure| tenure.is_some_and(|it| now() < it.until)).await);
    }

    /// Returns once the lease, if it has it, is given back.
    pub async fn stop(mut self) {
        drop(self.wishes);
        while self.tenure.changed().await.is_ok() {}
    }
}

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.time_left().is_some()
    }

    pub async fn lapsed(&self) {
        let mut tenure = self.tenure.clone();
        while let Some(left) = self.time_left() {
            if let Ok(Err(_)) = timeout(left, tenure.changed()).await {
                return;
            }
        }
    }

    fn time_left(&self) -> Option<Duration> {
        self.tenure.borrow().filter(|it| it.epoch == self.epoch)?.until.checked_sub(now())
    }
}

struct Thread {
    node: Arc<Node>,
    /// This server, as the lease names it.
    holder: String,
    store: postgres::Lease,
    lease: lease::Lease,
    cannot_write: bool,
    granted: watch::Sender<Option<Tenure>>,
}

impl Thread {
    fn run(mut self, wishes: &mpsc::Receiver<bool>) {
        loop {
            match wishes.recv_timeout(self.lease.due().saturating_sub(now())) {
                Ok(true) => self.lease.stand(),
                Ok(false) => self.lease.resign(),
                Err(RecvTimeoutError::Timeout) => self.step(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.lease.resign();
        self.step();
    }

    fn step(&mut self) {
        let asked_at = now();
        let ask = self.lease.ask(asked_at);
        // Before a release is sent.
        self.publish();
        let answer = self.ask(ask);
        // A database that can only be read answers a look.
        if !(self.cannot_write && matches!(answer, Ok(Answer::Vacant))) {
            self.cannot_write = answer.is_err() && !matches!(ask, Ask::Look);
            self.note_outage(answer.as_ref().err().map(ToString::to_string));
        }
        self.lease.hear(asked_at, answer.unwrap_or(Answer::Unknown));
        self.publish();
    }

    fn ask(&self, ask: Ask) -> Result<Answer, store::Error> {
        let granted = |epoch: Option<i64>| epoch.map_or(Answer::Refused, Answer::Granted);
        Ok(match ask {
            Ask::Look => {
                let other = self.store.holder()?.filter(|holder| *holder != self.holder);
                self.note_leader(other.as_deref());
                other.map_or(Answer::Vacant, |_| Answer::Refused)
            }
            Ask::Claim => granted(self.store.claim(&self.holder)?.map(|epoch| epoch.0)),
            Ask::Renew(epoch) => granted(self.store.renew(Epoch(epoch))?.then_some(epoch)),
            Ask::Release(epoch) => self.store.release(Epoch(epoch)).and(Ok(Answer::Refused))?,
        })
    }

    fn publish(&self) {
        let tenure = self.lease.tenure();
        self.granted.send_if_modified(|known| std::mem::replace(known, tenure) != tenure);
    }

    fn note_leader(&self, holder: Option<&str>) {
        if self.node.standing.borrow().leader.as_ref().map(|leader| &*leader.holder) == holder {
            return;
        }
        let leader = holder.and_then(Leader::read).map(Arc::new);
        leader.iter().for_each(|it| tracing::info!(leader = %it.url, "this server stands by"));
        self.node.standing.send_modify(|standing| {
            let earlier = std::mem::replace(&mut standing.leader, leader);
            earlier.iter().for_each(|it| it.deposed.cancel());
        });
    }

    fn note_outage(&self, outage: Option<String>) {
        match (self.node.standing.borrow().outage.is_some(), &outage) {
            (false, None) => return,
            (false, Some(cause)) => tracing::error!("cannot use the database: {cause}"),
            (true, None) => tracing::info!("the database answers again"),
            (true, Some(_)) => {}
        }
        self.node.standing.send_modify(|standing| standing.outage = outage);
    }
}

/// Unlike `Instant`, it runs while the machine is suspended.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}
