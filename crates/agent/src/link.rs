//! The connection to the server: register, connect, carry frames, and connect again.

use std::time::Duration;

use aws::client::{CallError, Client, Socket};
use aws::sigv4::{UNKNOWN_KEY, WRONG_SIGNATURE};
use aws::{acs, ecs};
use futures_util::{SinkExt, StreamExt};
use model::backoff;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;

use tokio_tungstenite::tungstenite::{self, Message};

use crate::Fatal;
use crate::host_key::HostKey;
use crate::main_loop::Event;

const DEADLINE: Duration = Duration::from_secs(10);
/// The server sends a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(35);
/// With another server to turn to, we ask for signs of life, and give up after three.
const PING_EVERY: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);
/// Only a restored backup would bring a revoked key back, and each attempt is audited.
const REVOKED_BACKOFF: Duration = Duration::from_secs(60);
const MOST_QUEUED_FRAMES: usize = 1024;

pub struct Link {
    pub client: Client,
    /// Without one, the client's own key is used as it is.
    pub host_key: Option<HostKey>,
    pub registration: ecs::RegisterContainerInstanceRequest,
    pub events: mpsc::Sender<Event>,
    /// The instance's ARN, once it is known.
    pub instance: watch::Sender<Option<String>>,
}

impl Link {
    /// Returns only if the server refuses an agent that it has not yet accepted. After that, tasks
    /// depend on us, and we keep trying.
    pub async fn run(mut self) -> Fatal {
        let server = self.client.endpoints().clone();
        let (mut instance, mut has_joined) = (None, false);
        let (mut failures, mut last_complaint) = (0, String::new());
        loop {
            sleep(backoff(failures, FIRST_BACKOFF, LONGEST_BACKOFF)).await;
            let began = Instant::now();
            let complaint = match self.connect(&mut instance).await {
                Ok(socket) => {
                    tracing::info!(%server, instance, "the agent is connected");
                    self.instance.send_replace(instance.clone());
                    (has_joined, last_complaint) = (true, String::new());
                    format!("lost the connection to {server}: {}", self.carry(socket).await)
                }
                Err(CallError::Refused(error)) if error.code == acs::INACTIVE_INSTANCE => {
                    tracing::warn!("this host was deregistered; restart the agent to join again");
                    return std::future::pending().await;
                }
                Err(CallError::Refused(error))
                    if has_joined && self.host_key.is_some() && error.code == UNKNOWN_KEY =>
                {
                    if instance.take().is_some() {
                        tracing::warn!(
                            "this host was deregistered; start the agent with a new join token to join again"
                        );
                    }
                    sleep(REVOKED_BACKOFF).await;
                    continue;
                }
                // The instance of the agent that we took over from may have been AWS's.
                Err(CallError::Refused(error))
                    if !error.is_retryable()
                        && self.registration.container_instance_arn.take().is_some() =>
                {
                    continue;
                }
                Err(CallError::Refused(error)) if !error.is_retryable() => {
                    let cluster = self.registration.cluster.as_deref().unwrap_or_default();
                    let refusal =
                        format!("{server} refused this agent for cluster {cluster}: {error}");
                    if !has_joined {
                        return Fatal(refusal);
                    }
                    // The server's store may have gone back to before we registered.
                    instance = None;
                    refusal
                }
                Err(CallError::Unreachable(cause))
                    if !has_joined
                        && cause.contains(aws::tls::NOT_PINNED)
                        && self.host_key.as_ref().is_some_and(|key| {
                            key.stored().is_none_or(|it| !it.has_registered)
                        }) =>
                {
                    return Fatal(format!(
                        "{server} is not the server that made the join token: {}",
                        aws::tls::NOT_PINNED
                    ));
                }
                Err(error) => format!("cannot connect to {server}: {error}"),
            };
            if complaint != last_complaint {
                tracing::warn!("{complaint}; tasks keep running while the agent tries again");
                last_complaint = complaint;
            }
            failures = if began.elapsed() > DEADLINE { 1 } else { failures + 1 };
        }
    }

    async fn connect(&mut self, instance: &mut Option<String>) -> Result<Socket, CallError> {
        let Some(key) = &mut self.host_key else { return self.open(instance).await };
        key.settle(&self.client, self.registration.cluster.as_deref().unwrap_or_default()).await?;
        let opened = self.open(instance).await;
        match (&opened, &mut self.host_key) {
            (Ok(_), Some(key)) => key.note_registered(&self.client)?,
            (Err(CallError::Refused(error)), Some(key)) if error.code == WRONG_SIGNATURE => {
                key.doubt()
            }
            _ => {}
        }
        opened
    }

    async fn open(&self, instance: &mut Option<String>) -> Result<Socket, CallError> {
        if instance.is_none() {
            let reply =
                self.client.call::<ecs::RegisterContainerInstance>(&self.registration).await?;
            *instance = reply.container_instance.and_then(|each| each.container_instance_arn);
        }
        let cluster = self.registration.cluster.as_deref().unwrap_or_default();
        open_socket(&self.client, cluster, instance.as_deref().unwrap_or_default()).await
    }

    /// Carries frames both ways, and returns why that ended.
    async fn carry(&mut self, socket: Socket) -> String {
        let (mut sink, mut stream) = socket.split();
        let mut host_key = self.host_key.take();
        let (outbox, mut frames) = mpsc::channel::<acs::ToServer>(MOST_QUEUED_FRAMES);
        self.tell(Event::Connected(outbox)).await;

        let has_others = self.client.endpoints().are_several();
        let silence = if has_others { PING_EVERY * 3 } else { SILENCE };
        let send = async {
            let mut ping_at = Instant::now() + PING_EVERY;
            loop {
                let message = tokio::select! {
                    frame = frames.recv() => match frame {
                        Some(frame) => Message::text(serde_json::to_string(&frame).unwrap_or_default()),
                        None => return "the agent is stopping".to_owned(),
                    },
                    () = sleep_until(ping_at), if has_others => {
                        ping_at = Instant::now() + PING_EVERY;
                        Message::Ping(Default::default())
                    }
                };
                if let Err(error) = sink.send(message).await {
                    return error.to_string();
                }
            }
        };
        let receive = async {
            loop {
                match timeout_at(Instant::now() + silence, stream.next()).await {
                    Err(_) => return "it went silent".to_owned(),
                    Ok(None | Some(Ok(Message::Close(_)))) => return "it was closed".to_owned(),
                    Ok(Some(Err(tungstenite::Error::Protocol(ResetWithoutClosingHandshake)))) => {
                        return "it was closed".to_owned();
                    }
                    Ok(Some(Err(error))) => return error.to_string(),
                    Ok(Some(Ok(Message::Text(text)))) => match serde_json::from_str(&text) {
                        Ok(frame) => self.tell(Event::Frame(frame)).await,
                        Err(error) => tracing::warn!("ignored a frame from the server: {error}"),
                    },
                    Ok(Some(Ok(_))) => {}
                }
            }
        };
        let rotate = async {
            if let Some(key) = &mut host_key {
                key.keep_fresh(
                    &self.client,
                    self.registration.cluster.as_deref().unwrap_or_default(),
                )
                .await;
            }
            std::future::pending().await
        };
        let cause = tokio::select! { it = send => it, it = receive => it, never = rotate => never };
        self.host_key = host_key;
        self.client.forget_server();
        self.tell(Event::Disconnected).await;
        cause
    }

    async fn tell(&self, event: Event) {
        // The main loop ends only together with us.
        let _ = self.events.send(event).await;
    }
}

/// The command socket of a registered instance.
pub async fn open_socket(
    client: &Client,
    cluster: &str,
    instance: &str,
) -> Result<Socket, CallError> {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("clusterArn", cluster)
        .append_pair("containerInstanceArn", instance)
        .finish();
    client.open_socket(&format!("{}/ws?{query}", acs::PATH)).await
}
