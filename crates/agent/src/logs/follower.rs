//! Ships one container's output. The runtime's own log is the buffer, and the server keeps the place.

use std::sync::Arc;
use std::time::Duration;

use aws::client::{CallError, Client};
use aws::homeport::{SubmitTaskLogs, SubmitTaskLogsRequest, SubmitTaskLogsResponse};
use engine::runtime::CallError::Refused;
use futures_util::{StreamExt, stream};
use model::backoff;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::assembly::Assembler;
use super::position::Position;
use crate::runtime::{Records, Streams};

/// How long a line waits for others to share its request.
const LINGER: Duration = Duration::from_millis(40);
/// Reading may end when a container exits, and it may be about to start again.
const REREAD_AFTER: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

pub struct Follower {
    pub runtime: Arc<dyn Streams>,
    pub runtime_id: String,
    pub assembler: Assembler,
    pub courier: Courier,
    /// The container will not run again.
    pub has_stopped: CancellationToken,
}

/// Why one reading of the log ended.
enum End {
    Exhausted,
    /// There is no log to read.
    Refused,
    Broken,
    /// Records were passed over, or the server stands elsewhere than we thought.
    Rewound,
}

impl Follower {
    pub async fn run(mut self) {
        let address = self.courier.address.clone();
        let mut stored = match self.courier.send(&address).await {
            Ok(stored) => stored,
            Err(_) => {
                let mut records = self.open(0, true).await;
                self.insist(&address, &mut records).await
            }
        };
        while !stored.is_ended {
            let is_last = self.has_stopped.is_cancelled();
            let since = self.assembler.rewind(Position::parse(&stored.position));
            let mut records = self.open(since, !is_last).await;
            match self.read(&mut records, &mut stored, is_last).await {
                End::Exhausted | End::Refused if is_last => {
                    self.assembler.finish();
                    self.deliver(&mut records, &mut stored, true).await;
                }
                End::Rewound => {}
                End::Refused => self.has_stopped.cancelled().await,
                End::Broken if is_last => sleep(REREAD_AFTER).await,
                // Only a reading that begins after the container's end is sure to have its last lines.
                End::Exhausted | End::Broken => {
                    self.has_stopped.run_until_cancelled(sleep(REREAD_AFTER)).await;
                }
            }
        }
    }

    fn open(&self, since: i64, follow: bool) -> impl Future<Output = Records> + use<> {
        let (runtime, id) = (self.runtime.clone(), self.runtime_id.clone());
        async move {
            runtime
                .output(&id, since, follow)
                .await
                .unwrap_or_else(|error| stream::iter([Err(error)]).boxed())
        }
    }

    async fn read(
        &mut self,
        records: &mut Records,
        stored: &mut SubmitTaskLogsResponse,
        is_last: bool,
    ) -> End {
        let (mut send_at, mut close_at) = (None, None);
        loop {
            let wake_at: Option<Instant> = send_at.or(close_at);
            let end = tokio::select! {
                biased;
                record = records.next() => match record {
                    Some(Ok(record)) => { self.assembler.add(&record); None }
                    Some(Err(Refused(_))) => Some(End::Refused),
                    Some(Err(_)) => Some(End::Broken),
                    None => Some(End::Exhausted),
                },
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => None,
                () = self.has_stopped.cancelled(), if !is_last => Some(End::Broken),
            };
            let now = Instant::now();
            if close_at.is_some_and(|at| at <= now) {
                self.assembler.close_events();
            }
            close_at = self.assembler.wait().map(|wait| {
                close_at.filter(|_| !self.assembler.has_events()).unwrap_or(now + wait)
            });
            if self.assembler.has_events() {
                let is_due = *send_at.get_or_insert(now + LINGER) <= now;
                if is_due || end.is_some() || self.assembler.is_full() {
                    if !self.deliver(records, stored, false).await {
                        return End::Rewound;
                    }
                    send_at = None;
                }
            }
            if let Some(end) = end {
                return end;
            }
        }
    }

    /// Whether reading can go on from where it is.
    async fn deliver(
        &mut self,
        records: &mut Records,
        stored: &mut SubmitTaskLogsResponse,
        is_ended: bool,
    ) -> bool {
        let batch = self.assembler.take();
        let request = SubmitTaskLogsRequest {
            previous_position: Some(std::mem::take(&mut stored.position)),
            position: Some(batch.position.to_string()),
            events: Some(batch.events),
            dropped_count: batch.dropped.try_into().ok(),
            is_ended: Some(is_ended),
            ..self.courier.address.clone()
        };
        if let Ok(reply) = self.courier.send(&request).await {
            *stored = reply;
            return request.position.as_ref() == Some(&stored.position);
        }
        *stored = self.insist(&request, records).await;
        false
    }

    /// Counts what is written meanwhile, to know later how much of it has rotated away.
    async fn insist(
        &mut self,
        request: &SubmitTaskLogsRequest,
        records: &mut Records,
    ) -> SubmitTaskLogsResponse {
        let count = async {
            while let Some(Ok(record)) = records.next().await {
                self.assembler.count(&record);
            }
            std::future::pending().await
        };
        tokio::select! { reply = self.courier.insist(request) => reply, never = count => never }
    }
}

pub struct Courier {
    pub client: Client,
    /// A request that says whose output this is and where it goes, and no more.
    pub address: SubmitTaskLogsRequest,
}

impl Courier {
    async fn send(
        &self,
        request: &SubmitTaskLogsRequest,
    ) -> Result<SubmitTaskLogsResponse, CallError> {
        self.client.call::<SubmitTaskLogs>(request).await
    }

    async fn insist(&self, request: &SubmitTaskLogsRequest) -> SubmitTaskLogsResponse {
        let (mut failures, mut has_complained) = (0, false);
        loop {
            match self.send(request).await {
                Ok(reply) => return reply,
                // The link tells of a server that cannot be reached.
                Err(CallError::Refused(error)) if !std::mem::replace(&mut has_complained, true) => {
                    tracing::warn!(request.task, request.container, "cannot ship logs: {error}");
                }
                Err(_) => {}
            }
            failures += 1;
            sleep(backoff(failures, FIRST_BACKOFF, LONGEST_BACKOFF)).await;
        }
    }
}
