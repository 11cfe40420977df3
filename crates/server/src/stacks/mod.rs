//! The leader's side of CloudFormation: it runs each stack that has work to do.

mod host;
mod owner;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use host::{Leader, keep_receipt};
pub use owner::{CLOUDFORMATION, Owner};
use stacks::storage::Storage;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Shared;

const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// Of all stacks together, so that they leave room in the writer's queue.
const MOST_CALLS: usize = 128;

pub struct Stacks {
    heads: tokio::sync::Mutex<()>,
    calls: tokio::sync::Semaphore,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { heads: Default::default(), calls: tokio::sync::Semaphore::new(MOST_CALLS) }
    }
}

/// Runs for ever. Dropping it ends every run.
pub async fn tend(shared: &Arc<Shared>) {
    let (host, mut runs, mut running) =
        (Arc::new(Leader(shared.clone())), JoinSet::new(), HashMap::new());
    loop {
        let all = Storage::of(&*host)
            .stacks()
            .inspect_err(|error| tracing::error!("cannot read the stacks: {error}"));
        for stack in all.into_iter().flatten().filter(|it| it.status.is_busy()) {
            if !running.values().any(|id| *id == stack.id) {
                let id = stack.id.clone();
                running.insert(runs.spawn(stacks::run::run(host.clone(), stack)).id(), id);
            }
        }
        tokio::select! {
            () = shared.wakers.for_stacks() => {}
            Some(ended) = runs.join_next_with_id() => {
                let (task, failure) = match ended {
                    Ok((task, outcome)) => (task, outcome.err().map(|it| it.message)),
                    Err(bug) => (bug.id(), Some(bug.to_string())),
                };
                let stack = running.remove(&task);
                if let Some(why) = failure {
                    tracing::error!(stack, "a stack's run failed, and will be taken up again: {why}");
                    sleep(AFTER_A_FAILURE).await;
                }
            }
        }
    }
}
