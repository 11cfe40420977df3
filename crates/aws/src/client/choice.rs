//! Which of several servers a client calls: the first to say that it is ready, until that fails.

use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Request;
use tokio::time::timeout;

use super::{Body, CallError, Client, Endpoint, unreachable};

/// Longer than a standby takes to find that it cannot forward.
const DEADLINE: Duration = Duration::from_secs(3);

impl Client {
    /// The next call looks for a server again.
    pub fn forget_server(&self) {
        *self.chosen() = None;
    }

    /// A call that was not sent goes to another server.
    pub(super) async fn at_a_server<T, F>(
        &self,
        attempt: impl Fn(Endpoint) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut may_repeat = self.chosen().is_some();
        loop {
            let Failure { error, was_sent } = match attempt(self.server().await?).await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            if error.is_outage() {
                self.forget_server();
            }
            if was_sent || !std::mem::take(&mut may_repeat) {
                return Err(error);
            }
        }
    }

    pub(super) async fn server(&self) -> Result<Endpoint, CallError> {
        let only = Some(self.endpoints.first()).filter(|_| !self.endpoints.are_several());
        if let Some(known) = only.cloned().or_else(|| self.chosen().clone()) {
            return Ok(known);
        }
        let probe = async |each: &Endpoint| (each.clone(), self.is_ready(each).await);
        let mut probes = FuturesUnordered::from_iter(self.endpoints.all().iter().map(probe));
        let (mut unready, mut causes) = (None, Vec::new());
        while let Some((server, answer)) = probes.next().await {
            match answer {
                Ok(true) => return Ok(self.chosen().insert(server).clone()),
                Ok(false) => unready = Some(server),
                Err(cause) => causes.push(format!("{server}: {cause}")),
            }
        }
        causes.sort();
        // It will say what is wrong.
        unready.ok_or_else(|| CallError::Unreachable(causes.join("; ")))
    }

    async fn is_ready(&self, server: &Endpoint) -> Result<bool, CallError> {
        let request = Request::get(format!("{server}/readyz")).body(Body::default());
        let reply = timeout(DEADLINE, self.http.request(request.map_err(unreachable)?)).await;
        Ok(reply.map_err(|_| no_answer())?.map_err(unreachable)?.status().is_success())
    }

    fn chosen(&self) -> MutexGuard<'_, Option<Endpoint>> {
        self.chosen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Failure {
    pub error: CallError,
    pub was_sent: bool,
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self { error, was_sent: true }
    }
}

pub(super) fn no_answer() -> CallError {
    CallError::Unreachable("no answer".to_owned())
}
