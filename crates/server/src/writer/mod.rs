//! The way to the one writer, and to what it has committed.

mod committer;
mod main_loop;

use std::sync::{Arc, mpsc};

use arc_swap::ArcSwap;
use control::{Change, Control, Policy, State, Tx};
use model::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

pub use committer::Committer;
use main_loop::{MainLoop, Message};

use crate::Fatal;
use crate::agents::Wakers;

/// Commands of API callers that may be unanswered. Agents' calls and our chores have as many again.
const MOST_UNANSWERED: usize = 1024;
/// Agents' sockets have their own, so none can starve another. With less than two full batches, tasks
/// would be placed faster than their reports are taken.
const MOST_OF_SOCKETS: usize = 8192;

type Command = Box<dyn FnOnce(&mut Control, Timestamp) -> (Vec<Change>, Reply) + Send>;
/// Called once the command's batch is durable, or with the reason why it is not.
type Reply = Box<dyn FnOnce(Result<(), &str>) + Send>;

pub struct Writer {
    inbox: mpsc::Sender<Message>,
    snapshot: Arc<ArcSwap<State>>,
    callers: Arc<Semaphore>,
    agents: Arc<Semaphore>,
    sockets: Arc<Semaphore>,
}

/// A command's result, and the state as that command left it.
pub type Written<T> = Result<(T, State), Refused>;

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error(transparent)]
    ByControl(control::Error),
    #[error("The server has too many writes waiting.")]
    Busy,
    #[error("The server could not store the change: {0}.")]
    NotStored(String),
    #[error("The server has stopped taking writes. This one may have been stored.")]
    Ended,
}

impl Writer {
    pub fn start(
        state: State,
        policy: Policy,
        committer: Committer,
        wakers: Arc<Wakers>,
    ) -> Result<(Self, WriterThread), Fatal> {
        let (inbox, messages) = mpsc::channel();
        let snapshot = Arc::new(ArcSwap::from_pointee(state.clone()));
        let main_loop =
            MainLoop::new(state, policy, committer, inbox.clone(), snapshot.clone(), wakers)?;
        let (tell, outcome) = watch::channel(None);
        spawn("writer", move || {
            tell.send_replace(Some(main_loop.run(&messages).map_err(|fatal| fatal.0)));
        })?;
        let thread = WriterThread { inbox: inbox.clone(), outcome };
        let [callers, agents, sockets] =
            [MOST_UNANSWERED, MOST_UNANSWERED, MOST_OF_SOCKETS].map(Semaphore::new).map(Arc::new);
        Ok((Self { inbox, snapshot, callers, agents, sockets }, thread))
    }

    /// It holds every write that has been acknowledged.
    pub fn snapshot(&self) -> Arc<State> {
        self.snapshot.load_full()
    }

    /// Runs an API caller's command, unless too many are waiting.
    pub async fn write<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Written<T> {
        let permit = self.callers.clone().try_acquire_owned().map_err(|_| Refused::Busy)?;
        self.enqueue(Some(permit), |tx| Ok((command(tx)?, State::clone(tx)))).await
    }

    /// As `write`, from the agents' share.
    pub async fn write_for_agent<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    ) -> Written<T> {
        let permit = self.agents.clone().try_acquire_owned().map_err(|_| Refused::Busy)?;
        self.enqueue(Some(permit), |tx| Ok((command(tx)?, State::clone(tx)))).await
    }

    /// Waits for room for an agent's command, which slows its socket. The outcome comes apart, so
    /// that an agent's next commands can join the same commit.
    pub async fn queue_for_agent<T, C>(
        &self,
        command: C,
    ) -> impl Future<Output = Result<T, Refused>> + use<T, C>
    where
        T: Send + 'static,
        C: FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    {
        self.enqueue(self.sockets.clone().acquire_owned().await.ok(), command)
    }

    /// For cleaning up after a socket. Each socket does so once, which bounds these.
    pub fn clean_up(&self, command: impl FnOnce(&mut Tx<'_>) + Send + 'static) {
        drop(self.enqueue(None, |tx| {
            command(tx);
            Ok(())
        }));
    }

    /// The command runs whether or not the future is polled.
    fn enqueue<T, C>(
        &self,
        permit: Option<OwnedSemaphorePermit>,
        command: C,
    ) -> impl Future<Output = Result<T, Refused>> + use<T, C>
    where
        T: Send + 'static,
        C: FnOnce(&mut Tx<'_>) -> control::Result<T> + Send + 'static,
    {
        let (tell, outcome) = oneshot::channel();
        let command: Command = Box::new(move |control, now| {
            let (written, changes) = match control.execute(now, command) {
                Ok((value, changes)) => (Ok(value), changes),
                Err(error) => (Err(Refused::ByControl(error)), Vec::new()),
            };
            let reply: Reply = Box::new(move |stored| {
                drop(permit);
                let stored = stored.map_err(|cause| Refused::NotStored(cause.to_owned()));
                // The caller may have hung up.
                let _ = tell.send(stored.and(written));
            });
            (changes, reply)
        });
        // If the writer has ended, `tell` is dropped, which the caller hears.
        let _ = self.inbox.send(Message::Command(command));
        async { outcome.await.unwrap_or_else(|_| Err(Refused::Ended)) }
    }
}

pub struct WriterThread {
    inbox: mpsc::Sender<Message>,
    outcome: watch::Receiver<Option<Result<(), String>>>,
}

impl WriterThread {
    /// Unless it was stopped, the writer has failed.
    pub async fn ended(&mut self) -> Result<(), Fatal> {
        let outcome = self.outcome.wait_for(Option::is_some).await.ok().and_then(|o| o.clone());
        outcome.unwrap_or_else(|| Err("the server hit a bug; start it again".into())).map_err(Fatal)
    }

    /// Commits what is queued, and closes the store.
    pub async fn stop(&mut self) -> Result<(), Fatal> {
        let _ = self.inbox.send(Message::Stop);
        self.ended().await
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        let _ = self.inbox.send(Message::Stop);
    }
}

pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> Result<std::thread::JoinHandle<()>, Fatal> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(body);
    spawned.map_err(|error| Fatal(format!("cannot start a thread: {error}")))
}

#[cfg(test)]
mod tests;
