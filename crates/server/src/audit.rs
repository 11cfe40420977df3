//! Who changed what, and who was refused. A call is answered only once its entry is on disk.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use control::State;
use control::audit::AuditEntry;
use model::Timestamp;
use serde::{Deserialize, Serialize};
use store::{Entry, Series};
use tokio::sync::{mpsc, oneshot};

use crate::Fatal;
use crate::agents::Wakers;
use crate::writer::Writer;

pub const DENIED: &str = "denied";
const KEPT_FOR: Duration = Duration::from_hours(400 * 24);
const BATCH: usize = 1000;
/// So that a busy server moves many entries at once.
const GATHER_FOR: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Each has the limit to itself, so that strangers cannot push out what users did.
const KINDS: [&str; 4] = ["change", "denial", "stranger", "use"];
/// What hosts and readers may repeat at will.
const USES: [&str; 4] = [":Get", ":AssumeRole", ":CreateSignInLink", ":RotateHostKey"];

/// As it is stored.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub at: Timestamp,
    /// `None` if the signature was refused.
    pub principal: Option<String>,
    pub access_key_id: Option<String>,
    pub source_address: String,
    pub action: String,
    pub resources: Vec<String>,
    pub outcome: String,
    pub error_code: Option<String>,
    pub request_id: String,
}

/// A call's entry if all goes well. It is committed with the call's first change.
pub struct Draft {
    entry: AuditEntry,
    is_held: AtomicBool,
}

impl Draft {
    pub fn hold(&self, tx: &mut control::Tx<'_>) {
        if !self.is_held() {
            self.is_held.store(control::audit::hold(tx, self.entry.clone()), Relaxed);
        }
    }

    /// After a commit that may have failed.
    pub fn doubt(&self) {
        self.is_held.store(false, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }
}

/// With whom to tell whether they were stored.
type Request = (Vec<Entry>, oneshot::Sender<bool>);

pub struct Audit {
    series: Arc<Series>,
    queue: mpsc::Sender<Request>,
    /// The latest entry's time.
    last: AtomicI64,
}

impl Audit {
    pub fn start(series: Series, limit: u32, state: &State) -> Result<Self, Fatal> {
        let series = Arc::new(series);
        let (queue, mut requests) = mpsc::channel::<Request>(BATCH);
        let mut scribe =
            Scribe { series: series.clone(), limit, untrimmed: usize::MAX, has_complained: false };
        crate::writer::spawn("audit", move || {
            let mut batch = Vec::new();
            while requests.blocking_recv_many(&mut batch, BATCH) > 0 {
                let (all, waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let is_stored = scribe.write(&Vec::from_iter(all.into_iter().flatten()));
                waiting.into_iter().for_each(|tell| _ = tell.send(is_stored));
            }
        })?;
        let last = state.audit_entries().next_back().map_or(0, |entry| entry.at).into();
        Ok(Self { series, queue, last })
    }

    pub fn draft(&self, event: &Event) -> Draft {
        Draft { entry: self.entry(event), is_held: false.into() }
    }

    fn entry(&self, event: &Event) -> AuditEntry {
        let after = |last: i64| (last + 1).max(event.at.0.saturating_mul(1000));
        let (Ok(last) | Err(last)) = self.last.fetch_update(Relaxed, Relaxed, |it| Some(after(it)));
        let kind = match event {
            Event { principal: None, .. } => 2,
            _ if event.outcome == DENIED => 1,
            _ if event.error_code.is_some() || USES.iter().any(|it| event.action.contains(it)) => 3,
            _ => 0,
        };
        let body = serde_json::to_string(event).unwrap_or_default();
        AuditEntry { at: after(last), kind: KINDS[kind].to_owned(), body }
    }

    /// For a call whose entry no commit holds. A full disk must not keep an operator from making
    /// room, so a failure stops no call.
    pub async fn record(&self, event: Event) {
        let entry = Arc::new(self.entry(&event));
        if !self.append(std::slice::from_ref(&entry)).await {
            tracing::error!(event = entry.body, "cannot audit a call");
        }
    }

    /// Moves the entries that commits hold to the log, for ever.
    pub async fn tend(&self, writer: &Writer, wakers: &Wakers) {
        loop {
            let held = Vec::from_iter(writer.snapshot().audit_entries().cloned());
            let is_moved = if held.is_empty() {
                wakers.for_audit().await;
                true
            } else {
                let is_stored = self.append(&held).await;
                let forget = move |tx: &mut control::Tx<'_>| {
                    control::audit::forget(tx, &held);
                    Ok(())
                };
                is_stored && writer.write_for_agent(forget).await.is_ok()
            };
            tokio::time::sleep(if is_moved { GATHER_FOR } else { PAUSE_AFTER_FAILURE }).await;
        }
    }

    /// Appending one again changes nothing.
    async fn append(&self, entries: &[Arc<AuditEntry>]) -> bool {
        let row = |entry: &Arc<AuditEntry>| Entry {
            kind: KINDS.into_iter().find(|kind| *kind == entry.kind).unwrap_or(KINDS[0]),
            key: key(entry.at),
            at: entry.at,
            body: entry.body.clone(),
        };
        let (tell, is_stored) = oneshot::channel();
        let _ = self.queue.send((entries.iter().map(row).collect(), tell)).await;
        is_stored.await.unwrap_or(false)
    }

    /// The newest `most` that are wanted, from just past the key `after`, each with its key.
    pub async fn read(
        &self,
        state: &State,
        after: String,
        since: Timestamp,
        most: usize,
        is_wanted: impl Fn(&Event) -> bool + Send + 'static,
    ) -> Result<Vec<(String, Event)>, aws::Error> {
        let held = Vec::from_iter(state.audit_entries().cloned());
        let unmoved = if held.is_empty() || self.append(&held).await { Vec::new() } else { held };
        let (series, last) = (self.series.clone(), key(since.0.max(0).saturating_mul(1000)));
        let search = move || {
            let mut found = Vec::new();
            for kind in KINDS {
                let (mut from, enough) = (Some(after.clone()), found.len() + most);
                // In pieces, because entries cannot be written meanwhile.
                while let Some(first) = from.take() {
                    let mut seen = 0;
                    series.scan(kind, (&format!("{first} "), &last), &mut |key, body| {
                        let event = serde_json::from_str(body).ok().filter(&is_wanted);
                        found.extend(event.map(|event| (key.to_owned(), event)));
                        seen += 1;
                        from = (seen == BATCH && found.len() < enough).then(|| key.to_owned());
                        if seen == BATCH || found.len() == enough {
                            ControlFlow::Break(())
                        } else {
                            ControlFlow::Continue(())
                        }
                    })?;
                }
            }
            let unmoved = unmoved.iter().filter_map(|it| {
                Some((key(it.at), serde_json::from_str(&it.body).ok().filter(&is_wanted)?))
            });
            found.extend(unmoved.filter(|(key, _)| after < *key && *key <= last));
            found.sort_by(|a, b| a.0.cmp(&b.0));
            found.dedup_by(|a, b| a.0 == b.0);
            found.truncate(most);
            Ok::<_, store::Error>(found)
        };
        let failed = |cause: &dyn ToString| {
            aws::Error::server(format!("The audit log failed: {}.", cause.to_string()))
        };
        tokio::task::spawn_blocking(search).await.map_err(|e| failed(&e))?.map_err(|e| failed(&e))
    }
}

struct Scribe {
    series: Arc<Series>,
    limit: u32,
    untrimmed: usize,
    has_complained: bool,
}

impl Scribe {
    fn write(&mut self, entries: &[Entry]) -> bool {
        let appended = self.series.append(entries);
        if let (Err(error), false) = (&appended, self.has_complained) {
            tracing::error!("cannot write to the audit log: {error}");
        }
        self.has_complained = appended.is_err();
        if appended.is_err() {
            return false;
        }
        self.untrimmed = self.untrimmed.saturating_add(entries.len());
        // Trimming counts them all, so the limit may be passed by a hundredth.
        if self.untrimmed > self.limit as usize / 100 {
            self.untrimmed = 0;
            let until = (Timestamp::now() - KEPT_FOR).0.saturating_mul(1000);
            if let Err(error) =
                KINDS.iter().try_for_each(|kind| self.series.trim(kind, until, self.limit))
            {
                tracing::error!("cannot trim the audit log: {error}");
            }
        }
        true
    }
}

/// The newest sorts first.
fn key(micros: i64) -> String {
    format!("{:019}", i64::MAX - micros)
}
