//! One agent's socket. `control::session` decides what to say, and this says it.

use std::collections::BTreeMap;
use std::iter::{from_fn, once};
use std::time::Duration;

use aws::acs::{self, SurplusTask, TaskIdentifier, ToAgent, ToServer};
use aws::ecs;
use axum::extract::ws::{self, WebSocket};
use control::session::{Message, MessageId, Poll, Session};
use control::{State, services, tasks};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, SinkExt, StreamExt};
use model::{Arn, DesiredStatus, HealthStatus, Invalid, Status, TaskId, TaskReport, Timestamp};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::credentials::Renewals;
use super::{Pass, Seat, payload, report};
use crate::api::errors::ApiError;
use crate::writer::Refused;

const SEND_DEADLINE: Duration = Duration::from_secs(30);
/// Long waits end on a multiple of this, so that one waking sends many heartbeats.
const GRAIN: Duration = Duration::from_millis(200);
const LONG_WAIT: Duration = Duration::from_secs(5);
const MOST_READ_BEFORE_RESENDING: usize = 1000;

pub async fn carry(socket: WebSocket, seat: Seat, pass: Pass) {
    let (instance, shutdown) = (seat.connection.instance, seat.shared.shutdown.clone());
    let cluster = &seat.cluster.name;
    tracing::info!(%instance, %cluster, "an agent has connected");
    let session = Session::new(seat.cluster.id, seat.connection.clone(), &seat.shared.policy);
    let mut channel = Channel {
        socket,
        seat,
        pass,
        session,
        renewals: Renewals::default(),
        surplus: Vec::new(),
        acknowledgements: FuturesOrdered::new(),
    };
    if let Some(Err(cause)) = shutdown.run_until_cancelled(channel.run()).await {
        tracing::info!(%instance, cause, "an agent has disconnected");
    }
    channel.seat.silent_for = channel.session.silent_for();
}

struct Channel {
    socket: WebSocket,
    seat: Seat,
    pass: Pass,
    session: Session,
    renewals: Renewals,
    /// What our agent has said of the tasks that it is about to ask about.
    surplus: Vec<SurplusTask>,
    /// One for each report that is being committed. `None` has the agent send it again.
    acknowledgements: FuturesOrdered<BoxFuture<'static, Option<ToAgent>>>,
}

impl Channel {
    /// Ends only with the reason why.
    async fn run(&mut self) -> Result<(), String> {
        self.poll(Session::poll).await?;
        loop {
            let due =
                self.renewals.next_due().into_iter().fold(self.session.next_due(), Timestamp::min);
            let now = Timestamp::now();
            let due = if due - now > LONG_WAIT { due.floor(GRAIN) + GRAIN } else { due };
            tokio::select! {
                _ = self.seat.news.changed() => self.poll(Session::poll).await?,
                () = sleep(due - now) => self.poll(Session::tick).await?,
                Some(first) = self.acknowledgements.next() => {
                    let ready = || self.acknowledgements.next().now_or_never().flatten();
                    let frames = Vec::from_iter(once(first).chain(from_fn(ready)).flatten());
                    self.send(frames).await?;
                }
                frame = self.socket.recv() => self.take(frame).await?,
            }
        }
    }

    async fn take(
        &mut self,
        frame: Option<Result<ws::Message, axum::Error>>,
    ) -> Result<(), String> {
        match frame {
            None | Some(Ok(ws::Message::Close(_))) => Err("it hung up".to_owned()),
            Some(Err(error)) => {
                // An agent that stops or is killed also ends here.
                tracing::debug!("an agent's socket failed: {error}");
                Err("its socket closed".to_owned())
            }
            Some(Ok(ws::Message::Text(text))) => self.receive(&text).await,
            Some(Ok(_)) => Ok(()),
        }
    }

    /// When we are behind, sending again what has been answered would put us further behind.
    async fn catch_up(&mut self) -> Result<(), String> {
        for _ in 0..MOST_READ_BEFORE_RESENDING {
            let Some(frame) = unconstrained(self.socket.recv()).now_or_never() else { break };
            self.take(frame).await?;
        }
        Ok(())
    }

    async fn poll(&mut self, ask: Poll) -> Result<(), String> {
        if self.session.is_resending(Timestamp::now()) {
            Box::pin(self.catch_up()).await?;
        }
        let state = self.seat.shared.writer.snapshot();
        if self.seat.shared.unknown_tasks.needs_manifest(self.seat.connection.instance) {
            self.session.repeat_manifest();
        }
        let messages =
            ask(&mut self.session, &state, Timestamp::now()).map_err(|e| e.to_string())?;
        self.pass.check(&self.seat.shared).await.map_err(|error| error.0.message)?;
        let mut frames = Vec::new();
        for (id, message) in messages {
            frames.extend(self.frame(&state, id, message).await);
        }
        let Seat { shared, connection, .. } = &self.seat;
        for task in self.renewals.due(&state, connection.instance) {
            let Some(cluster) = state.cluster_with_id(task.cluster) else { continue };
            let task_arn = shared.account.task_arn(&cluster.name, task.id);
            match self.renewals.issue(shared, &state, task, &task_arn) {
                Ok(issued) => {
                    frames.extend(issued.map(|role_credentials| ToAgent::RoleCredentials {
                        message_id: role_credentials.access_key_id.clone(),
                        task_arn,
                        role_type: acs::TASK_ROLE.to_owned(),
                        role_credentials,
                    }))
                }
                Err(cause) => {
                    tracing::warn!(task = %task.id, cause, "a task gets no new credentials")
                }
            }
        }
        frames.extend(
            shared.exec.take_orders(connection.instance).into_iter().map(ToAgent::HomeportExec),
        );
        self.send(frames).await
    }

    async fn frame(&mut self, state: &State, id: MessageId, message: Message) -> Option<ToAgent> {
        let Seat { shared, cluster, connection, .. } = &self.seat;
        let message_id = id.to_string();
        let cluster_arn = shared.account.cluster_arn(&cluster.name);
        let container_instance_arn =
            shared.account.instance_arn(&cluster.name, connection.instance);
        Some(match message {
            Message::Heartbeat => ToAgent::HeartbeatMessage { message_id, healthy: true },
            Message::Payload(task) => {
                let tasks = vec![serde_json::to_value(self.payload(state, task).await?).ok()?];
                ToAgent::PayloadMessage { message_id, cluster_arn, container_instance_arn, tasks }
            }
            Message::Pull(deployment) => {
                let (_, pull) =
                    state.pulls_on(connection.instance).find(|it| it.0 == deployment)?;
                ToAgent::HomeportPull { deployment: deployment.0, images: pull.images.clone() }
            }
            Message::Manifest => ToAgent::TaskManifestMessage {
                message_id,
                cluster_arn,
                container_instance_arn,
                // It must never go back, even when the store does.
                timeline: Timestamp::now().0,
                tasks: (state.orders_for(connection.instance))
                    .map(|(task, desired)| self.identify(task, desired))
                    .collect(),
            },
        })
    }

    async fn payload(&mut self, state: &State, id: TaskId) -> Option<acs::Task> {
        let (shared, task) = (&self.seat.shared, state.task_anywhere(id)?);
        let cluster = state.cluster_with_id(task.cluster)?;
        let complain = |e: &ApiError| tracing::error!(task = %id, "cannot send: {}", e.0);
        let mut encoded =
            payload::encode(&shared.account, state, cluster, task).inspect_err(complain).ok()?;
        match self.renewals.issue(shared, state, task, &encoded.arn) {
            Ok(issued) => encoded.role_credentials = issued,
            // As its agent would report it, so that it counts against its deployment.
            Err(reason) if task.status == Status::Pending => {
                let (cluster, report) = (cluster.id, report::failure(id, reason));
                drop(
                    shared
                        .writer
                        .queue_for_agent(move |tx| tasks::report(tx, cluster, None, &report))
                        .await,
                );
                encoded.desired_status = DesiredStatus::Stopped.to_string();
            }
            Err(_) => {}
        }
        Some(encoded)
    }

    fn identify(&self, task: TaskId, desired: DesiredStatus) -> TaskIdentifier {
        let (account, cluster) = (&self.seat.shared.account, &self.seat.cluster.name);
        TaskIdentifier {
            task_arn: account.task_arn(cluster, task),
            task_cluster_arn: account.cluster_arn(cluster),
            desired_status: match desired {
                DesiredStatus::Running => ecs::DesiredStatus::Running,
                DesiredStatus::Stopped => ecs::DesiredStatus::Stopped,
            },
        }
    }

    async fn send(&mut self, frames: impl IntoIterator<Item = ToAgent>) -> Result<(), String> {
        let send = async {
            for frame in frames {
                let text = serde_json::to_string(&frame).unwrap_or_default();
                self.socket.feed(ws::Message::text(text)).await?;
            }
            self.socket.flush().await
        };
        let sent = timeout(SEND_DEADLINE, send).await.map_err(|_| "it stopped reading")?;
        sent.map_err(|error| error.to_string())
    }

    async fn receive(&mut self, text: &str) -> Result<(), String> {
        self.session.heard();
        match serde_json::from_str(text) {
            Ok(ToServer::HeartbeatAckRequest { .. } | ToServer::RoleCredentialsAck { .. }) => {}
            Ok(ToServer::AckRequest { message_id, .. }) => {
                message_id.parse().into_iter().for_each(|id| self.session.acknowledged(id));
            }
            Ok(ToServer::TaskStopVerificationMessage { message_id, stop_candidates }) => {
                let stop_tasks = self.verify_stops(&stop_candidates).await;
                self.send([ToAgent::TaskStopVerificationAck { message_id, stop_tasks }]).await?;
            }
            Ok(ToServer::HomeportSurplus { tasks }) => {
                // With none, no question follows.
                if tasks.is_empty() {
                    self.verify_stops(&[]).await;
                }
                self.surplus = tasks;
            }
            Ok(ToServer::HomeportReport { message_id, change, started_at, health }) => {
                self.report(message_id, report::decode(*change, started_at, &health)).await;
            }
            Ok(ToServer::HomeportRuntimeHealth { fault }) => {
                let Seat { shared, connection, .. } = &self.seat;
                let status =
                    if fault.is_some() { HealthStatus::Unhealthy } else { HealthStatus::Healthy };
                drop(super::report_runtime(shared, connection.instance, status, fault).await);
            }
            Ok(ToServer::HomeportPulled { deployment, failure }) => {
                let key = (self.seat.connection.instance, services::DeploymentId(deployment));
                let queued = self.seat.shared.writer.queue_for_agent(move |tx| {
                    services::report_pull(tx, key, failure.as_deref());
                    Ok(())
                });
                drop(queued.await);
            }
            Ok(ToServer::HomeportUsage { tasks }) => {
                let tasks =
                    tasks.into_iter().filter_map(|(id, used)| Some((id.parse().ok()?, used)));
                self.seat.shared.usage.report(self.seat.connection.instance, tasks.collect());
            }
            Err(error) => tracing::debug!("ignored a frame from an agent: {error}"),
        }
        Ok(())
    }

    async fn verify_stops(&mut self, candidates: &[TaskIdentifier]) -> Vec<TaskIdentifier> {
        let mut named = BTreeMap::<TaskId, _>::new();
        let bare = candidates
            .iter()
            .map(|it| SurplusTask { task_arn: it.task_arn.clone(), ..Default::default() });
        for task in bare.chain(std::mem::take(&mut self.surplus)) {
            let id = Arn::parse(&task.task_arn).and_then(|arn| arn.name.parse().ok());
            named.extend(id.map(|id| (id, task)));
        }
        let Seat { shared, cluster, connection, .. } = &self.seat;
        let mut verdict =
            self.session.verify_stops(&shared.writer.snapshot(), named.keys().copied());
        let mut unknown = Vec::new();
        for (id, task) in verdict.unknown.iter().filter_map(|id| named.remove_entry(id)) {
            // A task in the pool is of another cluster.
            let cluster =
                Arn::parse(&task.task_arn).and_then(|arn| arn.parent).unwrap_or(&cluster.name);
            match shared.history.find(cluster, id).await {
                Ok(Some(_)) => verdict.stop.push(id),
                _ => unknown.push((id, task)),
            }
        }
        verdict.stop.extend(shared.unknown_tasks.report(connection.instance, unknown));
        verdict.stop.into_iter().map(|task| self.identify(task, DesiredStatus::Stopped)).collect()
    }

    /// A report that can never be taken is acknowledged too, or it would come for ever.
    async fn report(&mut self, message_id: String, report: Result<TaskReport, Invalid>) {
        let (cluster, instance) = (self.seat.cluster.id, self.seat.connection.instance);
        if let Some(ended) = report.as_ref().ok().filter(|it| it.status == Status::Stopped) {
            self.seat.shared.unknown_tasks.forget(instance, ended.task);
        }
        let queued = self
            .seat
            .shared
            .writer
            .queue_for_agent(move |tx| tasks::report(tx, cluster, Some(instance), &report?));
        let acknowledgement = queued.await.map(move |written| {
            match written {
                Ok(_) => {}
                Err(Refused::ByControl(cause)) => {
                    tracing::warn!(%instance, "discarded an agent's report: {cause}");
                }
                Err(Refused::Busy | Refused::NotStored(_) | Refused::Ended) => return None,
            }
            Some(ToAgent::HomeportReportAck { message_id })
        });
        self.acknowledgements.push_back(acknowledgement.boxed());
    }
}
