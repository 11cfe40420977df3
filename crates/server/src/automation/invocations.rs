//! Invocations that are in progress, and the runners that take them. All of it is only in memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws::{EpochSeconds, Error, homeport};
use control::State;
use control::automation::functions;
use control::network::Found;
use control::tasks::Task;
use http::StatusCode;
use model::automation::{self, Causes, Function};
use model::{Name, StopCode, TaskId, Timestamp};
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use crate::Shared;
use crate::api::errors::ApiError;

pub const MOST_RUNNERS: usize = 4;
const MOST_WAITING: usize = 100;
const IDLE_FOR: Duration = Duration::from_secs(60);
/// For a runner to start and ask for work, a pull included.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Answer {
    pub payload: Vec<u8>,
    /// The function itself has failed.
    pub is_error: bool,
}

#[derive(Default)]
pub struct Invocations {
    desks: Mutex<BTreeMap<Name, Desk>>,
    pub news: watch::Sender<()>,
}

/// One function's.
#[derive(Default)]
struct Desk {
    waiting: VecDeque<Job>,
    runners: BTreeMap<TaskId, Runner>,
}

enum Runner {
    /// It has not asked for work yet.
    Starting(Timestamp),
    Idle(Timestamp),
    Busy(Job, Timestamp),
    Retired,
}

struct Job {
    id: String,
    payload: String,
    causes: Causes,
    came_at: Timestamp,
    reply: oneshot::Sender<Result<Answer, Error>>,
}

pub async fn invoke(
    shared: &Shared,
    id: &Name,
    payload: String,
    causes: Causes,
) -> Result<Answer, Error> {
    shared.writer.snapshot().get::<Function>(id).map_err(|it| ApiError::from(it).0)?;
    let (own, (reply, answer)) = (&shared.invocations, oneshot::channel());
    {
        let mut desks = own.desks();
        let waiting = &mut desks.entry(id.clone()).or_default().waiting;
        if waiting.len() >= MOST_WAITING {
            let error = Error::new("TooManyRequestsException", "Too many invocations are waiting.");
            return Err(error.with_status(StatusCode::TOO_MANY_REQUESTS));
        }
        waiting.push_back(Job {
            id: crate::api::call::request_id(),
            payload,
            causes,
            came_at: Timestamp::now(),
            reply,
        });
    }
    own.news.send_replace(());
    let answered = shared.shutdown.run_until_cancelled(answer).await;
    answered.and_then(Result::ok).unwrap_or_else(|| {
        Err(Error::unavailable("The function was deleted, or the server is stopping."))
    })
}

impl Invocations {
    /// For a runner that asks. It gets the same again until it has answered.
    pub fn take(
        &self,
        shared: &Shared,
        state: &State,
        task: &Task,
    ) -> Option<homeport::Invocation> {
        let (function, now) = (state.get::<Function>(task.function()?).ok()?, Timestamp::now());
        let mut desks = self.desks();
        let Desk { waiting, runners } = desks.entry(function.id.clone()).or_default();
        let runner = runners.entry(task.id).or_insert(Runner::Idle(now));
        if let Runner::Starting(_) = runner {
            *runner = Runner::Idle(now);
        }
        if matches!(runner, Runner::Idle(_)) && is_usable(shared, &function, task) {
            waiting.retain(|job| !job.reply.is_closed());
            *runner = Runner::Busy(
                waiting.pop_front()?,
                now + Duration::from_secs(function.timeout_seconds.into()),
            );
        }
        let Runner::Busy(job, deadline) = runner else { return None };
        Some(homeport::Invocation {
            id: job.id.clone(),
            function_arn: automation::arn(&shared.account, function.id),
            deadline: EpochSeconds::from_millis(deadline.0),
            payload: job.payload.clone(),
        })
    }

    /// With no `invocation`, the runner could not start. An answer that nobody waits for is dropped.
    pub fn answer(&self, task: &Task, invocation: Option<&str>, answer: Answer) -> Option<()> {
        let mut desks = self.desks();
        let Desk { waiting, runners } = desks.get_mut(task.function()?)?;
        let runner = runners.get_mut(&task.id)?;
        let job = match (invocation, &*runner) {
            (Some(id), Runner::Busy(job, _)) if job.id == id => {
                runner.turn(Runner::Idle(Timestamp::now()))
            }
            (None, Runner::Starting(_)) => {
                runner.turn(Runner::Retired).or_else(|| waiting.pop_front())
            }
            _ => None,
        };
        self.news.send_replace(());
        job?.reply.send(Ok(answer)).ok()
    }

    /// What led to the invocation that a task is running.
    pub fn causes(&self, task: &Task) -> Option<Causes> {
        let desks = self.desks();
        let Runner::Busy(job, _) = desks.get(task.function()?)?.runners.get(&task.id)? else {
            return None;
        };
        Some(job.causes.clone())
    }

    fn desks(&self) -> MutexGuard<'_, BTreeMap<Name, Desk>> {
        self.desks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A runner may have its role's key in its environment, where it cannot be renewed.
fn is_usable(shared: &Shared, function: &Function, task: &Task) -> bool {
    let is_young = Timestamp::now() - task.created_at
        < (shared.api.settings.task_credentials_life / 2).max(LONGEST_WAIT);
    task.stop.is_none() && task.definition == function.definition && is_young
}

/// Starts and stops runners. It runs for ever.
pub async fn tend(shared: &Shared) {
    let (own, mut changes) = (&shared.invocations, shared.wakers.for_automation());
    let mut news = own.news.subscribe();
    loop {
        let state = shared.writer.snapshot();
        own.desks().retain(|id, desk| {
            state.automation(id).is_some() && !(desk.waiting.is_empty() && desk.runners.is_empty())
        });
        for function in state.each::<Function>() {
            supervise(shared, &state, &function).await;
        }
        let is_watching =
            own.desks().values().any(|it| !it.runners.is_empty() || !it.waiting.is_empty());
        drop(state);
        tokio::select! {
            _ = news.changed() => {}
            _ = changes.changed() => {}
            () = sleep(LOOK_EVERY), if is_watching => {}
        }
    }
}

async fn supervise(shared: &Shared, state: &State, function: &Found<'_, Function>) {
    let (own, id) = (&shared.invocations, function.id.clone());
    let (to_stop, needs_another) =
        own.desks().entry(id.clone()).or_default().review(shared, state, function);
    if !to_stop.is_empty() {
        let stop = shared.writer.write_for_agent(move |tx| {
            to_stop.iter().for_each(|task| {
                functions::stop_runner(tx, *task, "Its function no longer needs it")
            });
            Ok(())
        });
        drop(stop.await);
    }
    if needs_another {
        crate::agents::await_hosts(shared).await;
        let started =
            shared.writer.write_for_agent(move |tx| functions::start_runner(tx, &id)).await;
        let mut desks = own.desks();
        let desk = desks.entry(function.id.clone()).or_default();
        match started {
            Ok((task, _)) => {
                desk.runners.entry(task).or_insert(Runner::Starting(Timestamp::now()));
            }
            // Those that there are will get to them.
            Err(_) if desk.runners.values().any(|it| !matches!(it, Runner::Retired)) => {}
            Err(refused) => {
                let error = ApiError::from(refused).0;
                desk.waiting.drain(..).for_each(|job| drop(job.reply.send(Err(error.clone()))));
            }
        }
    }
}

impl Desk {
    /// Gives the runners to stop, and whether to start one.
    fn review(
        &mut self,
        shared: &Shared,
        state: &State,
        function: &Found<'_, Function>,
    ) -> (Vec<TaskId>, bool) {
        let (now, mut to_stop) = (Timestamp::now(), Vec::new());
        for task in state.live_tasks_started_by(function.id) {
            self.runners.entry(task.id).or_insert(Runner::Idle(now));
        }
        for (id, runner) in &mut self.runners {
            let task = state.task_anywhere(*id);
            let is_ending = task.is_none_or(|it| it.stop.is_some());
            let outcome = match *runner {
                Runner::Starting(_) | Runner::Busy(..) if is_ending => Some(exit(task)),
                Runner::Starting(at) if now - at > LONGEST_WAIT => {
                    Some(Err(not_ready("It did not ask for an invocation in time.")))
                }
                Runner::Busy(_, deadline) if now > deadline => {
                    let seconds = function.timeout_seconds;
                    Some(failure(
                        "Sandbox.Timedout",
                        format!("Task timed out after {seconds}.00 seconds"),
                    ))
                }
                Runner::Idle(at)
                    if now - at > IDLE_FOR
                        || task.is_none_or(|it| !is_usable(shared, function, it)) =>
                {
                    None
                }
                Runner::Retired => None,
                _ => continue,
            };
            let was_starting = matches!(runner, Runner::Starting(_));
            let job = runner
                .turn(Runner::Retired)
                .or_else(|| self.waiting.pop_front_if(|_| was_starting));
            job.zip(outcome).into_iter().for_each(|(job, outcome)| drop(job.reply.send(outcome)));
            to_stop.extend((!is_ending).then_some(*id));
        }
        self.runners.retain(|id, it| !matches!(it, Runner::Retired) || to_stop.contains(id));
        self.waiting.retain(|job| !job.reply.is_closed());
        let patience = LONGEST_WAIT * 2 + Duration::from_secs(function.timeout_seconds.into());
        while let Some(job) = self.waiting.pop_front_if(|job| now - job.came_at > patience) {
            drop(job.reply.send(Err(not_ready("None of its tasks was free in time."))));
        }
        let count =
            |is_so: fn(&Runner) -> bool| self.runners.values().filter(|it| is_so(it)).count();
        let free = count(|it| matches!(it, Runner::Starting(_) | Runner::Idle(_)));
        (
            to_stop,
            self.waiting.len() > free
                && free + count(|it| matches!(it, Runner::Busy(..))) < MOST_RUNNERS,
        )
    }
}

impl Runner {
    /// Gives the job that it had.
    fn turn(&mut self, next: Self) -> Option<Job> {
        if let Self::Busy(job, _) = std::mem::replace(self, next) { Some(job) } else { None }
    }
}

fn exit(task: Option<&Task>) -> Result<Answer, Error> {
    let (stop, container) =
        (task.and_then(|it| it.stop.as_ref()), task.and_then(|it| it.containers.first()));
    let why = container
        .and_then(|it| it.reason.as_deref())
        .or(stop.map(|it| &*it.reason))
        .unwrap_or_default();
    match (stop.map(|it| it.code), container.and_then(|it| it.exit_code)) {
        (Some(StopCode::EssentialContainerExited), Some(code)) => {
            failure("Runtime.ExitError", format!("Runtime exited with status {code}: {why}"))
        }
        _ => Err(not_ready(why)),
    }
}

fn failure(kind: &str, message: String) -> Result<Answer, Error> {
    Ok(Answer {
        payload: json!({"errorType": kind, "errorMessage": message}).to_string().into(),
        is_error: true,
    })
}

fn not_ready(why: &str) -> Error {
    Error::new("ResourceNotReadyException", format!("The function's task could not run it. {why}"))
}
