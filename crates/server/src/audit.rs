//! Who changed what, and who was refused. A call is answered only once its entry is on disk.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use model::Timestamp;
use serde::{Deserialize, Serialize};
use store::{Entry, Series};
use tokio::sync::{mpsc, oneshot};

use crate::Fatal;

pub const DENIED: &str = "denied";
const KEPT_FOR: Duration = Duration::from_hours(400 * 24);
const BATCH: usize = 1000;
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

pub struct Audit {
    series: Arc<Series>,
    queue: mpsc::Sender<(Event, oneshot::Sender<()>)>,
}

impl Audit {
    pub fn start(series: Series, limit: u32) -> Result<Self, Fatal> {
        let series = Arc::new(series);
        let (queue, mut events) = mpsc::channel(BATCH);
        let mut scribe = Scribe { series: series.clone(), limit, last: 0, untrimmed: usize::MAX };
        crate::writer::spawn("audit", move || {
            let mut batch = Vec::new();
            while events.blocking_recv_many(&mut batch, BATCH) > 0 {
                // Dropping these tells their callers.
                let (all, _waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                scribe.write(&all);
            }
        })?;
        Ok(Self { series, queue })
    }

    pub async fn record(&self, event: Event) {
        let (tell, written) = oneshot::channel();
        let _ = self.queue.send((event, tell)).await;
        let _ = written.await;
    }

    /// The newest `most` that are wanted, from just past the key `after`, each with its key.
    pub async fn read(
        &self,
        after: String,
        since: Timestamp,
        most: usize,
        is_wanted: impl Fn(&Event) -> bool + Send + 'static,
    ) -> Result<Vec<(String, Event)>, aws::Error> {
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
            found.sort_by(|a, b| a.0.cmp(&b.0));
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
    /// The latest entry's time, in microseconds. Each has its own.
    last: i64,
    untrimmed: usize,
}

impl Scribe {
    /// A full disk must not keep an operator from making room, so a failure stops no call.
    fn write(&mut self, events: &[Event]) {
        let entry = |event: &Event| {
            self.last = (self.last + 1).max(event.at.0.saturating_mul(1000));
            let kind = match event {
                Event { principal: None, .. } => 2,
                _ if event.outcome == DENIED => 1,
                _ if event.error_code.is_some()
                    || USES.iter().any(|it| event.action.contains(it)) =>
                {
                    3
                }
                _ => 0,
            };
            let body = serde_json::to_string(event).unwrap_or_default();
            Entry { kind: KINDS[kind], key: key(self.last), at: self.last, body }
        };
        let entries: Vec<_> = events.iter().map(entry).collect();
        if let Err(error) = self.series.append(&entries) {
            entries.iter().for_each(|it| tracing::error!(event = it.body, "cannot audit: {error}"));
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
    }
}

/// The newest sorts first.
fn key(micros: i64) -> String {
    format!("{:019}", i64::MAX - micros)
}
