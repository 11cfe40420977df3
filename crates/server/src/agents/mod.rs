//! Agents' sockets: who may open one, and for which instance.

mod credentials;
mod payload;
pub mod report;
mod returning;
mod socket;
mod telemetry;
mod unknown;
mod wakers;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws::{Error, acs};
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use control::clusters::Cluster;
use control::instances::{self, AgentVersions, Connection, Instance};
use http::request::Parts;
use model::{HealthStatus, InstanceId};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

pub use returning::{Returning, await_hosts};
pub use unknown::{UnknownTask, UnknownTasks};
pub use wakers::Wakers;

use crate::Shared;
use crate::api::access::Credential;
use crate::api::call::Call;
use crate::api::ecs::names::Names;
use crate::api::errors::ApiError;
use crate::reach::Origin;
use crate::writer::Refused;

pub async fn accept_commands(State(shared): State<Arc<Shared>>, request: Parts) -> Response {
    let accept = async {
        let names = ["clusterArn", "containerInstanceArn"];
        let caller = Caller::identify(&shared, request, names, "ecs:Poll").await?;
        // Before the agent hears, so that once it calls itself ready, tasks can be placed on it.
        let seat = Seat::new(shared, caller.cluster, caller.instance);
        seat.connect(caller.versions).await?;
        Ok(caller.upgrade.on_upgrade(|socket| apart(socket::carry(socket, seat, caller.pass))))
    };
    accept.await.unwrap_or_else(refusal)
}

pub async fn accept_telemetry(State(shared): State<Arc<Shared>>, request: Parts) -> Response {
    let names = ["cluster", "containerInstance"];
    let caller = Caller::identify(&shared, request, names, "ecs:StartTelemetrySession").await;
    caller.map_or_else(refusal, |Caller { upgrade, pass, .. }| {
        upgrade.on_upgrade(move |socket| telemetry::carry(socket, shared, pass))
    })
}

/// Runs a socket on the agents' own threads. Otherwise a call would queue behind thousands of
/// sockets with news, and a flood of calls would hold up heartbeats.
async fn apart(socket: impl Future<Output = ()> + Send + 'static) {
    static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let half = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        Builder::new_multi_thread().worker_threads(half).thread_name("agents").enable_time().build()
    });
    match &*THREADS {
        Ok(threads) => drop(threads.spawn(socket)),
        Err(_) => drop(tokio::spawn(socket)),
    }
}

/// Amazon's agent wants the code as the body's only key; ours reads either form.
pub fn refusal(ApiError(error): ApiError) -> Response {
    tracing::info!("refused an agent's socket: {error}");
    (error.status, serde_json::json!({ error.code: error.message }).to_string()).into_response()
}

/// A registered instance's request for a socket.
struct Caller {
    cluster: Arc<Cluster>,
    instance: InstanceId,
    versions: Option<AgentVersions>,
    upgrade: WebSocketUpgrade,
    pass: Pass,
}

/// What let a socket in. It is checked again as the socket is used.
struct Pass {
    credential: Credential,
    origin: Origin,
    action: String,
    instance: InstanceId,
    arn: String,
}

impl Pass {
    async fn check(&self, shared: &Arc<Shared>) -> Result<(), ApiError> {
        let call = Call::resume(
            shared.clone(),
            self.credential.clone(),
            self.origin.clone(),
            self.action.clone(),
        )?;
        call.act_as(self.instance, self.arn.clone()).await
    }
}

impl Caller {
    /// The two sockets have different `parameters` for the cluster and the instance.
    async fn identify(
        shared: &Arc<Shared>,
        mut request: Parts,
        parameters: [&str; 2],
        action: &str,
    ) -> Result<Self, ApiError> {
        let call = Call::for_socket(shared, &request, action).await?;
        let query = request.uri.query().unwrap_or_default().as_bytes();
        let query: BTreeMap<_, _> = form_urlencoded::parse(query).into_owned().collect();
        let [cluster, instance] = parameters.map(|name| {
            query.get(name).ok_or_else(|| Error::invalid_parameter(format!("{name} is required.")))
        });
        let names = Names::new(&shared.account, Some(cluster?))?;
        let instance = names.instance(instance?)?;
        let arn = names.instance_arn(instance);
        call.act_as(instance, arn.clone()).await?;

        let state = shared.writer.snapshot();
        let cluster = names.cluster(&state)?.clone();
        match state.instance(cluster.id, instance).map(Instance::is_registered) {
            Some(true) => {}
            Some(false) => {
                Err(Error::new(acs::INACTIVE_INSTANCE, "The instance is deregistered."))?
            }
            None => Err(Error::invalid_parameter("The container instance is not registered."))?,
        }
        let text = |name: &str| query.get(name).map(|text| text.chars().take(255).collect());
        let versions = text("agentVersion").map(|version| AgentVersions {
            version: Some(version),
            hash: text("agentHash"),
            docker: text("dockerVersion"),
        });
        let upgrade = (WebSocketUpgrade::from_request_parts(&mut request, &()).await)
            .map_err(|rejection| Error::client(rejection.body_text()))?
            .read_buffer_size(acs::READ_BUFFER_BYTES)
            .max_frame_size(acs::LARGEST_FRAME_BYTES)
            .max_message_size(acs::LARGEST_FRAME_BYTES);
        let Call { credential, origin, action, .. } = call;
        let pass = Pass { credential, origin, action, instance, arn };
        Ok(Self { cluster, instance, versions, upgrade, pass })
    }
}

/// An instance's connection, which is given up however its request or its socket ends.
struct Seat {
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    connection: Connection,
    news: watch::Receiver<()>,
    /// How long the agent had been silent when its socket was given up.
    silent_for: Duration,
}

impl Seat {
    fn new(shared: Arc<Shared>, cluster: Arc<Cluster>, instance: InstanceId) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let connection = Connection { instance, session: SESSIONS.fetch_add(1, Ordering::Relaxed) };
        let news = shared.wakers.subscribe(instance);
        Self { news, shared, cluster, connection, silent_for: Duration::ZERO }
    }

    async fn connect(&self, versions: Option<AgentVersions>) -> Result<(), Refused> {
        let (cluster, connection) = (self.cluster.id, self.connection.clone());
        let writer = &self.shared.writer;
        let queued = writer.queue_for_agent(move |tx| {
            if let Some(versions) = versions {
                instances::set_versions(tx, cluster, connection.instance, versions)?;
            }
            instances::connect(tx, cluster, connection)
        });
        queued.await.await.map(drop)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (connection, silent_for) = (self.connection.clone(), self.silent_for);
        self.shared.wakers.unsubscribe(connection.instance, &mut self.news);
        self.shared.writer.clean_up(move |tx| instances::disconnect(tx, &connection, silent_for));
    }
}

/// Agents repeat it, so one that is lost does no lasting harm. The outer future queues it.
async fn report_runtime(
    shared: &Shared,
    instance: InstanceId,
    status: HealthStatus,
    reason: Option<String>,
) -> impl Future<Output = ()> + use<> {
    let reason = reason.map(|text| text.chars().take(1024).collect());
    let queued = shared.writer.queue_for_agent(move |tx| {
        instances::report_runtime(tx, instance, status, reason);
        Ok(())
    });
    futures_util::FutureExt::map(queued.await, drop)
}
