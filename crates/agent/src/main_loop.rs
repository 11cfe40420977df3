//! The one owner of the engine: gives it what happens, and passes on what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::acs::{self, RoleCredentials, SurplusTask, TaskIdentifier, ToAgent, ToServer};
use aws::ecs::DesiredStatus;
use engine::{Effect, Host, Input, Phase, RuntimeHealth, TaskSpec};
use futures_util::StreamExt;
use model::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::effects::Effects;
use crate::endpoints::Roles;
use crate::payload::{self, Decoder};
use crate::runtime::{Runtime, Vitals};

pub const MOST_QUEUED_EVENTS: usize = 256;
/// Events are only hints, so everything is inspected now and then.
const RESYNC_EVERY: Duration = Duration::from_secs(300);
const PROBE_EVERY: Duration = Duration::from_secs(2);
const REWATCH_AFTER: Duration = Duration::from_millis(500);

pub enum Event {
    Engine(Input),
    Frame(ToAgent),
    Connected(mpsc::Sender<ToServer>),
    Disconnected,
    RuntimeIsUp(bool),
    RuntimeFault(Option<String>),
    Used(BTreeMap<String, (f32, f32)>),
    Look(Box<dyn FnOnce(&Host) + Send>),
}

/// Reads the engine's state from outside the main loop.
pub async fn look<T: Default + Send + 'static>(
    events: &mpsc::Sender<Event>,
    read: impl FnOnce(&Host) -> T + Send + 'static,
) -> T {
    let (tell, found) = oneshot::channel();
    let _ = events.send(Event::Look(Box::new(move |host| drop(tell.send(read(host)))))).await;
    found.await.unwrap_or_default()
}

pub struct MainLoop {
    host: Host,
    decoder: Decoder,
    effects: Effects,
    roles: Roles,
    outbox: Option<mpsc::Sender<ToServer>>,
    runtime_is_up: bool,
    runtime_fault: Option<String>,
    ready: watch::Sender<bool>,
}

impl MainLoop {
    pub fn new(
        host: Host,
        decoder: Decoder,
        effects: Effects,
        roles: Roles,
        ready: watch::Sender<bool>,
    ) -> Self {
        Self {
            host,
            decoder,
            effects,
            roles,
            outbox: None,
            runtime_is_up: false,
            runtime_fault: None,
            ready,
        }
    }

    pub async fn run(mut self, mut events: mpsc::Receiver<Event>) {
        self.host.tasks().for_each(|task| self.effects.resume(task));
        loop {
            let wait = self.host.next_due().map_or(RESYNC_EVERY, |due| due - Timestamp::now());
            tokio::select! {
                Some(event) = events.recv() => self.handle(event),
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
                self.tell_health();
                self.step(Input::Connected);
            }
            Event::Disconnected => {
                self.outbox = None;
                self.step(Input::Disconnected);
            }
            Event::RuntimeIsUp(is_up) => self.runtime_is_up = is_up,
            Event::RuntimeFault(fault) => {
                self.runtime_fault = fault;
                self.tell_health();
            }
            Event::Used(tasks) => self.send(ToServer::HomeportUsage { tasks }),
            Event::Look(look) => look(&self.host),
        }
        self.ready.send_replace(
            self.runtime_is_up && self.runtime_fault.is_none() && self.outbox.is_some(),
        );
    }

    fn receive(&mut self, frame: ToAgent) {
        match frame {
            ToAgent::HeartbeatMessage { message_id, .. } => {
                self.send(ToServer::HeartbeatAckRequest { message_id });
                self.tell_health();
            }
            // Acknowledged before it is stored: a restart reconnects, and is sent everything.
            ToAgent::PayloadMessage { message_id, cluster_arn, container_instance_arn, tasks } => {
                for task in tasks {
                    let credentials = serde_json::from_value(task["roleCredentials"].clone());
                    if let (Some(arn), Ok(credentials)) = (task["arn"].as_str(), credentials) {
                        self.take_credentials(arn, &message_id, credentials);
                    }
                    let input = self.decoder.input(task);
                    if let Some(Input::Refuse { task, reason, .. }) = &input {
                        tracing::warn!(%task, "refused a task: {reason}");
                    }
                    match input {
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
                let tasks = self.surplus(&tasks);
                let candidate = |task: &SurplusTask| TaskIdentifier {
                    task_arn: task.task_arn.clone(),
                    task_cluster_arn: cluster_arn.clone(),
                    desired_status: DesiredStatus::Stopped,
                };
                let stop_candidates = Vec::from_iter(tasks.iter().map(candidate));
                self.acknowledge(message_id.clone(), cluster_arn, container_instance_arn);
                self.send(ToServer::HomeportSurplus { tasks });
                if !stop_candidates.is_empty() {
                    self.send(ToServer::TaskStopVerificationMessage {
                        message_id,
                        stop_candidates,
                    });
                }
            }
            ToAgent::RoleCredentials { message_id, task_arn, role_type, role_credentials } => {
                if role_type == acs::TASK_ROLE {
                    self.take_credentials(&task_arn, &message_id, role_credentials);
                }
            }
            ToAgent::TaskStopVerificationAck { stop_tasks, .. } => {
                for TaskIdentifier { task_arn: arn, .. } in stop_tasks {
                    if let Some(task) = payload::task_id(&arn) {
                        self.step(Input::Stop(Box::new(TaskSpec::empty(task, arn))));
                    }
                }
            }
            ToAgent::HomeportExec(order) => {
                let task = self
                    .host
                    .tasks()
                    .find(|task| Some(task.id()) == payload::task_id(&order.task_arn));
                let found = task
                    .and_then(|task| task.each().find(|(spec, _)| spec.name == order.container));
                let running = found.filter(|(_, container)| container.phase == Phase::Running);
                self.effects.execute(
                    order,
                    running.and_then(|(_, container)| container.runtime_id.clone()),
                );
            }
            ToAgent::HomeportPull { deployment, images } => {
                let images = images.iter().map(|it| self.decoder.mappings.image(it)).collect();
                self.step(Input::Pull { deployment, images });
            }
            ToAgent::HomeportReportAck { message_id } => {
                if let Ok(message) = message_id.parse() {
                    self.step(Input::ReportAcknowledged(message));
                }
            }
        }
    }

    fn surplus(&self, manifest: &[TaskIdentifier]) -> Vec<SurplusTask> {
        let wanted = manifest.iter().filter(|task| task.desired_status == DesiredStatus::Running);
        let wanted: BTreeSet<_> =
            wanted.filter_map(|task| payload::task_id(&task.task_arn)).collect();
        let describe = |spec: &TaskSpec| SurplusTask {
            task_arn: spec.arn.clone(),
            definition: Some(format!("{}:{}", spec.family, spec.revision)),
            containers: spec
                .containers
                .iter()
                .filter(|it| !it.is_holder)
                .map(|it| it.name.clone())
                .collect(),
            service: spec.service_name.clone(),
            launch_type: spec.launch_type.clone(),
            address: spec.interface().map(|it| (it.vpc_number, it.address)),
        };
        self.host.surplus(&wanted).map(|task| describe(&task.spec)).collect()
    }

    fn take_credentials(&self, arn: &str, message_id: &str, credentials: RoleCredentials) {
        let Some(task) = payload::task_id(arn) else { return };
        let (credentials_id, expiration) =
            (credentials.credentials_id.clone(), credentials.expiration.clone());
        self.roles.put(task, credentials);
        self.send(ToServer::RoleCredentialsAck {
            message_id: message_id.to_owned(),
            credentials_id,
            expiration,
        });
    }

    fn tell_health(&self) {
        self.send(ToServer::HomeportRuntimeHealth { fault: self.runtime_fault.clone() });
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
            if let Effect::Forget(task) = effect {
                self.roles.forget(task);
            }
            if let Some(report) = self.effects.carry_out(effect) {
                self.send(report);
            }
        }
    }
}

/// Turns the runtime's events into reasons to inspect, for as long as the main loop listens.
pub async fn watch_runtime(runtime: &dyn Runtime, events: &mpsc::Sender<Event>) {
    let tell = async |event| drop(events.send(event).await);
    let mut was_up = true;
    loop {
        let watched = runtime.watch().await;
        tell(Event::RuntimeIsUp(watched.is_ok())).await;
        match (&watched, std::mem::replace(&mut was_up, watched.is_ok())) {
            (Err(error), true) => tracing::warn!("the container runtime is not answering: {error}"),
            (Ok(_), false) => tracing::info!("the container runtime is answering again"),
            _ => {}
        }
        if let Ok(mut tasks) = watched {
            tell(Event::Engine(Input::Resync)).await;
            let mut resync_at = Instant::now() + RESYNC_EVERY;
            loop {
                let input = match timeout_at(resync_at, tasks.next()).await {
                    Ok(Some(arn)) => payload::task_id(&arn).map(Input::Changed),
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

/// Probes the runtime, and tells of each change in its health.
pub async fn judge_runtime(runtime: &dyn Vitals, events: &mpsc::Sender<Event>) {
    let mut signs = runtime.signs();
    let probe = async {
        loop {
            tokio::join!(runtime.probe(), sleep(PROBE_EVERY));
        }
    };
    let judge = async {
        let (mut health, mut told) = (RuntimeHealth::default(), None);
        loop {
            // Signs that were missed in a burst are followed by others.
            let Ok(sign) = signs.recv().await else { continue };
            health.note(sign, Timestamp::now());
            if health.fault() != told {
                told = health.fault();
                match &told {
                    Some(fault) => tracing::warn!("this host is UNHEALTHY: {fault}"),
                    None => tracing::info!("this host is HEALTHY again"),
                }
                let _ = events.send(Event::RuntimeFault(told.clone())).await;
            }
        }
    };
    tokio::join!(probe, judge);
}
