//! The thread that owns the state.
//!
//! Each turn runs some commands and a slice of the controllers, then hands what they changed to
//! the committer if that is free. When a commit succeeds we publish its snapshot, wake the agents'
//! sessions, and only then reply. When one fails, everything since the last success is refused,
//! and we go on from what the store holds.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use arc_swap::ArcSwap;
use control::automation::deliveries;
use control::pipeline::{Batch, Pipeline, Step};
use control::{Change, Control, Policy, State};
use model::Timestamp;

use super::committer::{Committer, Outcome, Told};
use super::{Command, Reply};
use crate::agents::Wakers;
use crate::{Fatal, journal};

const MESSAGES_IN_A_TURN: usize = 256;
/// After a failed commit the controllers would at once try the same again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Timers are in wall-clock time, which may step while we wait.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub enum Message {
    Command(Command),
    Outcome(Outcome),
    Stop,
}

pub struct MainLoop {
    control: Control,
    policy: Policy,
    pipeline: Pipeline<Reply>,
    commits: Sender<(Vec<Change>, State)>,
    committer: JoinHandle<()>,
    snapshot: Arc<ArcSwap<State>>,
    wakers: Arc<Wakers>,
    /// When and why the latest commit failed, if it did.
    failure: Option<(Timestamp, String)>,
    is_stopping: bool,
}

impl MainLoop {
    pub fn new(
        state: State,
        policy: Policy,
        mut committer: Committer,
        inbox: Sender<Message>,
        snapshot: Arc<ArcSwap<State>>,
        wakers: Arc<Wakers>,
    ) -> Result<Self, Fatal> {
        let (commits, batches) = mpsc::channel();
        let committer = super::spawn("committer", move || {
            for (changes, state) in batches {
                let _ = inbox.send(Message::Outcome(committer.commit(changes, &state)));
            }
        })?;
        Ok(Self {
            control: control(state, policy.clone())?,
            policy,
            pipeline: Pipeline::default(),
            commits,
            committer,
            snapshot,
            wakers,
            failure: None,
            is_stopping: false,
        })
    }

    pub fn run(mut self, messages: &Receiver<Message>) -> Result<(), Fatal> {
        while !(self.is_stopping && self.pipeline.is_empty()) {
            let wait = self.controllers_due().map_or(LONGEST_WAIT, |due| due - Timestamp::now());
            let first = messages.recv_timeout(wait.min(LONGEST_WAIT)).ok();
            for message in first.into_iter().chain(messages.try_iter()).take(MESSAGES_IN_A_TURN) {
                self.handle(message)?;
            }
            self.reconcile();
            self.advance();
            if self.committer.is_finished() {
                return Err(Fatal("the store hit a bug; start the server again".to_owned()));
            }
        }
        drop(self.commits);
        let _ = self.committer.join();
        Ok(())
    }

    fn handle(&mut self, message: Message) -> Result<(), Fatal> {
        match message {
            Message::Command(command) => {
                let (changes, reply) = command(&mut self.control, Timestamp::now());
                self.pipeline.push(changes, Some(reply));
            }
            Message::Outcome(Outcome::Committed(told)) => {
                if self.failure.take().is_some() {
                    tracing::info!("the store takes writes again");
                }
                if let Some(batch) = self.pipeline.committed() {
                    self.release_with(batch, &told);
                }
            }
            Message::Outcome(Outcome::Failed { cause, reloaded }) => {
                self.recover(cause, *reloaded)?;
            }
            Message::Outcome(Outcome::Lost(cause)) => return Err(cause),
            Message::Stop => self.is_stopping = true,
        }
        Ok(())
    }

    fn controllers_due(&self) -> Option<Timestamp> {
        let due = self.control.next_due().filter(|_| self.pipeline.has_room() && !self.is_stopping);
        let pause = self.failure.as_ref().filter(|(at, _)| *at <= Timestamp::now());
        Some(due?.max(pause.map(|(at, _)| *at + PAUSE_AFTER_FAILURE).unwrap_or_default()))
    }

    fn reconcile(&mut self) {
        let now = Timestamp::now();
        if self.controllers_due().is_some_and(|due| due <= now) {
            let done = self.control.reconcile(now);
            for record in done.set_aside {
                tracing::error!(record, "a controller hit a bug; the record is set aside");
            }
            self.pipeline.push(done.changes, None);
        }
    }

    fn advance(&mut self) {
        match self.pipeline.advance(self.control.state()) {
            // `run` notices if the committer has gone.
            Some(Step::Commit(changes)) => {
                drop(self.commits.send((changes, self.control.state().clone())))
            }
            Some(Step::Release(batch)) => self.release(*batch),
            None => {}
        }
    }

    fn release_with(&mut self, mut batch: Batch<Reply>, told: &Told) {
        self.control.adopt(&told.deliveries);
        batch.state.adopt(&told.deliveries);
        batch.changes.extend(told.changes());
        self.release(batch);
        let has_orphans = told.deliveries.iter().any(|it| !self.control.state().has_target_of(it));
        if has_orphans || !told.dropped.is_empty() {
            let reported = self.control.execute(Timestamp::now(), |tx| {
                deliveries::cancel_orphans(tx, &told.deliveries);
                deliveries::report_dropped(tx, &told.dropped);
                Ok(())
            });
            self.pipeline.push(reported.map(|it| it.1).unwrap_or_default(), None);
        }
    }

    fn release(&self, batch: Batch<Reply>) {
        self.snapshot.store(Arc::new(batch.state));
        self.wakers.wake_for(&batch.changes);
        batch.replies.into_iter().for_each(|reply| reply(Ok(())));
        batch.changes.iter().for_each(journal::log);
    }

    fn recover(&mut self, cause: String, mut state: State) -> Result<(), Fatal> {
        if self.failure.as_ref().is_none_or(|(_, earlier)| *earlier != cause) {
            tracing::error!("cannot write to the store: {cause}; writes fail until that is mended");
        }
        state.keep_volatile_of(self.control.state());
        self.snapshot.store(Arc::new(state.clone()));
        self.control = control(state, self.policy.clone())?;
        self.wakers.wake_all();
        self.pipeline.failed().into_iter().for_each(|reply| reply(Err(&cause)));
        self.failure = Some((Timestamp::now(), cause));
        Ok(())
    }
}

/// A new seed at each load, or ids would repeat.
fn control(state: State, policy: Policy) -> Result<Control, Fatal> {
    let seed = crate::random().and_then(|bits| u64::try_from(bits >> 64).ok());
    Ok(Control::new(state, policy, seed.ok_or_else(|| Fatal("no random numbers".to_owned()))?))
}
