//! The log store, off the async threads, and news of what has been added to it.

use std::sync::Arc;
use std::time::Duration;

use model::Timestamp;
use store::logs::Logs;
use tokio::sync::{Semaphore, watch};

use crate::api::errors::Result;

const EXPIRE_EVERY: Duration = Duration::from_secs(600);
/// More threads would only queue for the store's two connections.
const MOST_THREADS: usize = 4;

pub struct LogStore {
    logs: Arc<Logs>,
    threads: Semaphore,
    pub news: watch::Sender<()>,
}

impl LogStore {
    pub fn new(logs: Logs) -> Self {
        Self {
            logs: Arc::new(logs),
            threads: Semaphore::new(MOST_THREADS),
            news: Default::default(),
        }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Logs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (logs, _permit) = (self.logs.clone(), self.threads.acquire().await);
        let done = tokio::task::spawn_blocking(move || work(&logs)).await;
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
