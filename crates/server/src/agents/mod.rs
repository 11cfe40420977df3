//! Agents' command sockets: who may open one, and for which instance.

mod payload;
pub mod report;
mod socket;
mod wakers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws::{Error, Protocol, acs};
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use control::clusters::Cluster;
use control::instances::{self, Connection};
use http::request::Parts;
use tokio::sync::watch;

pub use wakers::Wakers;

use crate::Shared;
use crate::api::ecs::names::Names;
use crate::api::errors::ApiError;
use crate::writer::Refused;

pub async fn accept(State(shared): State<Arc<Shared>>, mut request: Parts) -> Response {
    upgrade(shared, &mut request).await.unwrap_or_else(|ApiError(error)| {
        // Amazon's agent wants the code as the body's only key; ours reads either form.
        let body = serde_json::json!({ error.code: error.message });
        (error.status, body.to_string()).into_response()
    })
}

async fn upgrade(shared: Arc<Shared>, request: &mut Parts) -> Result<Response, ApiError> {
    let (principal, _) = (shared.api.authenticate(request, b""))
        .map_err(|refusal| refusal.into_error(Protocol::Json))?;
    let query = request.uri.query().unwrap_or_default().as_bytes();
    let query: BTreeMap<_, _> = form_urlencoded::parse(query).collect();
    let parameter = |name: &str| {
        query.get(name).ok_or_else(|| Error::invalid_parameter(format!("{name} is required.")))
    };
    let names = Names::new(&shared.account, Some(&**parameter("clusterArn")?))?;
    let instance = names.instance(parameter("containerInstanceArn")?)?;
    principal.authorize("ecs:Poll", &[names.instance_arn(instance)])?;

    let state = shared.writer.snapshot();
    let cluster = names.cluster(&state)?.clone();
    if state.instance(cluster.id, instance).is_some_and(|found| !found.is_registered()) {
        let message = "The container instance is deregistered.";
        return Err(Error::new(acs::INACTIVE_INSTANCE, message).into());
    }
    let upgrade = WebSocketUpgrade::from_request_parts(request, &()).await;
    let upgrade = upgrade.map_err(|rejection| Error::client(rejection.body_text()))?;

    // Before the agent hears, so that once it calls itself ready, tasks can be placed on it.
    let seat = Seat::new(shared, cluster, instance);
    seat.connect().await?;
    let upgrade = (upgrade.read_buffer_size(acs::READ_BUFFER_BYTES))
        .max_frame_size(acs::LARGEST_FRAME_BYTES)
        .max_message_size(acs::LARGEST_FRAME_BYTES);
    Ok(upgrade.on_upgrade(|socket| socket::carry(socket, seat)))
}

/// An instance's connection, which is given up however its request or its socket ends.
struct Seat {
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    connection: Connection,
    news: watch::Receiver<()>,
}

impl Seat {
    fn new(shared: Arc<Shared>, cluster: Arc<Cluster>, instance: model::InstanceId) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let connection = Connection { instance, session: SESSIONS.fetch_add(1, Ordering::Relaxed) };
        Self { news: shared.wakers.subscribe(instance), shared, cluster, connection }
    }

    async fn connect(&self) -> Result<(), Refused> {
        let (cluster, connection) = (self.cluster.id, self.connection.clone());
        let writer = &self.shared.writer;
        let queued = writer.queue_for_agent(move |tx| instances::connect(tx, cluster, connection));
        queued.await.await.map(drop)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let connection = self.connection.clone();
        self.shared.wakers.unsubscribe(connection.instance, &mut self.news);
        self.shared.writer.clean_up(move |tx| instances::disconnect(tx, &connection));
    }
}
