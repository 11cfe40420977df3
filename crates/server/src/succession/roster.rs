//! Which servers there are, as each tells the database every second.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws::sigv4::AccessKey;
use aws::tls::Pin;
use model::{Timestamp, named_enum};
use serde::{Deserialize, Serialize};
use store::postgres::{self, Database};
use tokio::sync::oneshot;

use super::Seat;
use crate::Fatal;

const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);
const SILENT_AFTER: Duration = Duration::from_secs(5);
const ANNOUNCEMENTS_A_TIDYING: u64 = 30;

/// Servers of different versions read it, so members are only added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub url: String,
    pub version: String,
    pub started_at: Timestamp,
    pin: Option<Pin>,
    root_key_id: String,
    /// Why it cannot lead.
    fault: Option<String>,
}

named_enum! {
    Status {
        Leader = "LEADER",
        Standby = "STANDBY",
        Unfit = "UNFIT",
        Silent = "SILENT",
    }
}

pub struct Roster {
    pub is_shared: bool,
    own: Mutex<Card>,
    /// Each with how long it had been silent, the least first.
    others: Mutex<Vec<(Card, Duration)>>,
}

pub struct Announcer {
    stop: mpsc::Sender<()>,
    left: oneshot::Receiver<()>,
}

impl Roster {
    pub fn new(seat: &Seat, root_key: &AccessKey, is_shared: bool) -> Self {
        let own = Card {
            id: seat.id.clone(),
            url: seat.url.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: Timestamp::now(),
            pin: seat.pin,
            root_key_id: root_key.id.clone(),
            fault: None,
        };
        Self { is_shared, own: Mutex::new(own), others: Mutex::default() }
    }

    /// As the leader sees them, itself first, each with what is wrong with it.
    pub fn describe(&self) -> Vec<(Card, Status, Option<String>)> {
        let own = lock(&self.own).clone();
        let (mut urls, mut all) = (BTreeSet::from([own.url.clone()]), Vec::new());
        for (card, silence) in lock(&self.others).iter().cloned() {
            let (is_new, seconds) = (urls.insert(card.url.clone()), silence.as_secs());
            let (status, note) = match &card.fault {
                // It has been started again.
                _ if silence > SILENT_AFTER && !is_new => continue,
                _ if silence > SILENT_AFTER => {
                    (Status::Silent, Some(format!("last heard {seconds} s ago")))
                }
                Some(fault) => (Status::Unfit, Some(fault.clone())),
                None => (Status::Standby, own.mismatch(&card).map(Into::into)),
            };
            all.push((card, status, note));
        }
        all.sort_by(|a, b| a.0.url.cmp(&b.0.url));
        all.insert(0, (own, Status::Leader, None));
        all
    }

    /// Of the servers that are there now, this one's first.
    pub fn urls(&self) -> Vec<String> {
        let present =
            self.describe().into_iter().filter(|(_, status, _)| *status != Status::Silent);
        let mut seen = BTreeSet::new();
        present.map(|(card, ..)| card.url).filter(|url| seen.insert(url.clone())).collect()
    }

    pub fn has_others(&self) -> bool {
        lock(&self.others).iter().any(|(_, silence)| *silence <= SILENT_AFTER)
    }

    pub fn can_lead(&self) -> bool {
        lock(&self.own).fault.is_none()
    }

    pub fn set_fault(&self, fault: Option<String>) {
        match (std::mem::replace(&mut lock(&self.own).fault, fault.clone()), fault) {
            (earlier, fault) if earlier == fault => {}
            (_, Some(fault)) => tracing::error!("this server cannot lead: {fault}"),
            (_, None) => tracing::info!("this server can lead again"),
        }
    }

    pub fn announce(self: &Arc<Self>, database: &Database) -> Result<Announcer, Fatal> {
        let ((stop, stopped), (tell, left)) = (mpsc::channel(), oneshot::channel());
        let (roster, store) = (self.clone(), database.roster(SILENT_AFTER));
        crate::writer::spawn("roster", move || {
            roster.keep_up(&store, &stopped);
            let _ = tell.send(());
        })?;
        Ok(Announcer { stop, left })
    }

    /// The keeper tells of outages.
    fn keep_up(&self, store: &postgres::Roster, stopped: &mpsc::Receiver<()>) {
        let (id, mut warned) = (lock(&self.own).id.clone(), BTreeSet::new());
        for count in 1_u64.. {
            let own = lock(&self.own).clone();
            if let Ok(all) = store.announce(&id, &serde_json::json!(own).to_string()) {
                let cards = all
                    .into_iter()
                    .filter_map(|(text, age)| Some((serde_json::from_str(&text).ok()?, age)));
                let others = Vec::from_iter(cards.filter(|(card, _): &(Card, _)| card.id != id));
                // One that we have just replaced is not silent yet.
                let fresh =
                    others.iter().filter(|(_, silence)| count > 3 && *silence < ANNOUNCE_EVERY * 2);
                for (card, mismatch) in
                    fresh.filter_map(|(card, _)| Some((card, own.mismatch(card)?)))
                {
                    if warned.insert(card.id.clone()) {
                        tracing::warn!(server = card.url, "another server {mismatch}");
                    }
                }
                *lock(&self.others) = others;
            }
            if count % ANNOUNCEMENTS_A_TIDYING == 0 {
                drop(store.tidy());
            }
            if stopped.recv_timeout(ANNOUNCE_EVERY) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        drop(store.leave(&id));
    }
}

impl Card {
    /// What would go wrong when the other took over.
    fn mismatch(&self, other: &Self) -> Option<&'static str> {
        let all = [
            (self.url == other.url, "has the same address: give each its own --advertise"),
            (
                self.root_key_id != other.root_key_id,
                "has a different root key, which is the only one that works while it leads",
            ),
            (
                self.pin != other.pin,
                "has a different authority, which hosts will refuse: copy ca.pem and ca-key.pem",
            ),
        ];
        all.into_iter().find_map(|(is_so, what)| is_so.then_some(what))
    }
}

impl Announcer {
    pub async fn leave(self) {
        drop(self.stop);
        let _ = self.left.await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
