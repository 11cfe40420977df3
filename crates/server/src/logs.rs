//! The log store, off the async threads, and news of what has been added to it.

use std::sync::Arc;
use std::time::Duration;

use model::Timestamp;
use store::logs::Logs;
use tokio::sync::{Semaphore, watch};

use crate::api::errors::Result;

const EXPIRE_EVERY: Duration = Duration::from_secs(600);

/// The store has a connection for searches and one for the rest. More threads would only queue.
pub struct LogStore {
    logs: Arc<Logs>,
    turns: Arc<Semaphore>,
    search_turns: Arc<Semaphore>,
    pub news: watch::Sender<()>,
}

impl LogStore {
    pub fn new(logs: Logs) -> Self {
        let [turns, search_turns] = [2, 1].map(|threads| Arc::new(Semaphore::new(threads)));
        Self { logs: Arc::new(logs), turns, search_turns, news: Default::default() }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.in_turn(&self.turns, work).await
    }

    /// For reading that may be long, which must not delay shipping.
    pub async fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.in_turn(&self.search_turns, work).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (logs, turn) = (self.logs.clone(), turns.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&logs)
        })
        .await;
        done.map_err(|error| aws::Error::server(error.to_string()))?
    }

    /// Runs for ever.
    pub async fn tend(&self) {
        loop {
            if let Err(error) = self.with(|logs| Ok(logs.expire(Timestamp::now().0)?)).await {
                tracing::error!("cannot expire log events: {}", error.0.message);
            }
            tokio::time::sleep(EXPIRE_EVERY).await;
        }
    }
}
