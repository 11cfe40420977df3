//! The one owner of the engine: gives it what happens, and carries out what it decides.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws::acs::{TaskIdentifier, ToAgent, ToServer};
use aws::ecs::DesiredStatus;
use engine::runtime::{Call, CallError, ImageCall};
use engine::{Effect, Host, Input};
use futures_util::StreamExt;
use model::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::runtime::Runtime;
use crate::state_dir::StateDir;
use crate::{payload, report};

const MOST_QUEUED_EVENTS: usize = 256;
/// Events are only hints, so everything is inspected now and then.
const RESYNC_EVERY: Duration = Duration::from_secs(300);
const REWATCH_AFTER: Duration = Duration::from_millis(500);

pub enum Event {
    Engine(Input),
    Frame(ToAgent),
    Connected(mpsc::Sender<ToServer>),
    Disconnected,
    RuntimeIsUp(bool),
}

pub struct MainLoop {
    host: Host,
    runtime: Arc<dyn Runtime>,
    state: Arc<StateDir>,
    events: mpsc::Receiver<Event>,
    answers: mpsc::Sender<Event>,
    outbox: Option<mpsc::Sender<ToServer>>,
    runtime_is_up: bool,
    ready: watch::Sender<bool>,
}

impl MainLoop {
    pub fn new(
        host: Host,
        runtime: Arc<dyn Runtime>,
        state: StateDir,
        ready: watch::Sender<bool>,
    ) -> (Self, mpsc::Sender<Event>) {
        let (sender, events) = mpsc::channel(MOST_QUEUED_EVENTS);
        let (state, answers) = (Arc::new(state), sender.clone());
        (
            Self {
                host,
                runtime,
                state,
                events,
                answers,
                outbox: None,
                runtime_is_up: false,
                ready,
            },
            sender,
        )
    }

    pub async fn run(mut self) {
        loop {
            let wait = self.host.next_due().map_or(RESYNC_EVERY, |due| due - Timestamp::now());
            tokio::select! {
                Some(event) = self.events.recv() => self.handle(event),
                () = sleep(wait) => self.step(Input::Tick),
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Engine(input) => self.step(input),
            Event::Frame(frame) => self.receive(frame),
            Event::Connected(outbox) => {
                self.outbox = Some(outbox);
                self.step(Input::Connected);
            }
            Event::Disconnected => {
                self.outbox = None;
                self.step(Input::Disconnected);
            }
            Event::RuntimeIsUp(is_up) => self.runtime_is_up = is_up,
        }
        self.ready.send_replace(self.runtime_is_up && self.outbox.is_some());
    }

    fn receive(&mut self, frame: ToAgent) {
        match frame {
            ToAgent::HeartbeatMessage { message_id, .. } => {
                self.send(ToServer::HeartbeatAckRequest { message_id });
            }
            // Acknowledged before it is stored: a restart reconnects, and is sent everything.
            ToAgent::PayloadMessage { message_id, cluster_arn, container_instance_arn, tasks } => {
                for task in tasks {
                    match payload::decode(task) {
                        Some(input) => self.step(input),
                        None => tracing::warn!("ignored a task with no valid ARN"),
                    }
                }
                self.acknowledge(message_id, cluster_arn, container_instance_arn);
            }
            ToAgent::TaskManifestMessage {
                message_id,
                cluster_arn,
                container_instance_arn,
                tasks,
                ..
            } => {
                let stop_candidates = self.stop_candidates(&tasks, &cluster_arn);
                self.acknowledge(message_id.clone(), cluster_arn, container_instance_arn);
                if !stop_candidates.is_empty() {
                    self.send(ToServer::TaskStopVerificationMessage {
                        message_id,
                        stop_candidates,
                    });
                }
            }
            ToAgent::TaskStopVerificationAck { stop_tasks, .. } => {
                for TaskIdentifier { task_arn: arn, .. } in stop_tasks {
                    if let Some(task) = payload::task_id(&arn) {
                        self.step(Input::Stop(engine::TaskSpec::empty(task, arn)));
                    }
                }
            }
            ToAgent::HomeportReportAck { message_id } => {
                if let Ok(message) = message_id.parse() {
                    self.step(Input::ReportAcknowledged(message));
                }
            }
        }
    }

    fn stop_candidates(
        &self,
        manifest: &[TaskIdentifier],
        cluster_arn: &str,
    ) -> Vec<TaskIdentifier> {
        let wanted = manifest.iter().filter(|task| task.desired_status == DesiredStatus::Running);
        let wanted: BTreeSet<_> =
            wanted.filter_map(|task| payload::task_id(&task.task_arn)).collect();
        let candidates = self.host.surplus(&wanted).map(|task| TaskIdentifier {
            task_arn: task.arn().to_owned(),
            task_cluster_arn: cluster_arn.to_owned(),
            desired_status: DesiredStatus::Stopped,
        });
        candidates.collect()
    }

    fn acknowledge(&self, message_id: String, cluster: String, container_instance: String) {
        self.send(ToServer::AckRequest { message_id, cluster, container_instance });
    }

    /// Both ends resend what matters, so a frame that finds the queue full is dropped.
    fn send(&self, frame: ToServer) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.try_send(frame);
        }
    }

    fn step(&mut self, input: Input) {
        for effect in self.host.step(input, Timestamp::now()) {
            self.carry_out(effect);
        }
    }

    fn carry_out(&self, effect: Effect) {
        let (runtime, state) = (self.runtime.clone(), self.state.clone());
        match effect {
            Effect::Report { message, arn, report } => {
                self.send(report::encode(message, arn, *report))
            }
            Effect::Call { task, container, name, call } => self.answer(async move {
                let result = runtime.call(&name, &call).await;
                log_call(&name, &call, result.as_ref().err());
                Input::Called { task, container, result }
            }),
            Effect::Image(call) => self.answer(async move {
                let result = runtime.image(&call).await;
                let (ImageCall::Inspect(image) | ImageCall::Pull { image, .. }) = call;
                if let Err(error) = &result {
                    tracing::warn!(%image, "cannot get the image: {error}");
                }
                Input::ImageCalled { image, result }
            }),
            Effect::Store(record) => self.answer(async move {
                let task = record.id();
                let stored = tokio::task::spawn_blocking(move || state.store(&record)).await;
                let result =
                    stored.map_err(std::io::Error::from).flatten().map_err(|e| e.to_string());
                if let Err(error) = &result {
                    tracing::error!(%task, "cannot store the task, so it starts nothing: {error}");
                }
                Input::Stored { task, result }
            }),
            Effect::Forget(task) => {
                if let Err(error) = state.forget(task) {
                    tracing::warn!(%task, "cannot delete the task's file: {error}");
                }
            }
        }
    }

    fn answer(&self, work: impl Future<Output = Input> + Send + 'static) {
        let answers = self.answers.clone();
        tokio::spawn(async move { answers.send(Event::Engine(work.await)).await.is_ok() });
    }
}

fn log_call(container: &str, call: &Call, error: Option<&CallError>) {
    let verb = match call {
        Call::Create(_) => "create",
        Call::Start => "start",
        Call::Inspect => "inspect",
        Call::Stop { .. } => "stop",
        Call::Remove => "remove",
    };
    match error {
        Some(error) => tracing::warn!(container, "cannot {verb} the container: {error}"),
        None => tracing::debug!(container, call = verb, "the runtime answered"),
    }
}

/// Turns the runtime's events into reasons to inspect, for as long as the main loop listens.
pub async fn watch_runtime(runtime: &dyn Runtime, agent_id: &str, events: &mpsc::Sender<Event>) {
    let tell = async |event| drop(events.send(event).await);
    let mut was_up = true;
    loop {
        let watched = runtime.watch(agent_id).await;
        tell(Event::RuntimeIsUp(watched.is_ok())).await;
        match (&watched, std::mem::replace(&mut was_up, watched.is_ok())) {
            (Err(error), true) => tracing::warn!("the container runtime is not answering: {error}"),
            (Ok(_), false) => tracing::info!("the container runtime is answering again"),
            _ => {}
        }
        if let Ok(mut names) = watched {
            tell(Event::Engine(Input::Resync)).await;
            let mut resync_at = Instant::now() + RESYNC_EVERY;
            loop {
                let input = match timeout_at(resync_at, names.next()).await {
                    Ok(Some(name)) => engine::task_of_container(&name).map(Input::Changed),
                    Ok(None) => break,
                    Err(_) => {
                        resync_at = Instant::now() + RESYNC_EVERY;
                        Some(Input::Resync)
                    }
                };
                if let Some(input) = input {
                    tell(Event::Engine(input)).await;
                }
            }
        }
        sleep(REWATCH_AFTER).await;
    }
}
