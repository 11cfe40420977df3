//! The one port: its connections, and which part answers each path.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{any, get};
use futures_util::FutureExt;
use http::{StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{Shared, agents, api, exec, metrics};

/// It also ends idle connections, so it is longer than the SDKs keep theirs.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);
const LARGEST_HEAD_BYTES: usize = 64 << 10;
const PAUSE_AFTER_ACCEPT_FAILS: Duration = Duration::from_millis(250);
const GRACE_AT_SHUTDOWN: Duration = Duration::from_secs(3);

pub async fn serve(listener: TcpListener, most_connections: usize, shared: Arc<Shared>) {
    let shutdown = shared.shutdown.clone();
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(measurements))
        .route(&format!("{}/ws", aws::acs::PATH), get(agents::accept_commands))
        .route(&format!("{}/ws", aws::tcs::PATH), get(agents::accept_telemetry))
        .route(aws::exec::PATH, get(exec::accept_client))
        .route(&aws::exec::agent_path("{session}"), get(exec::accept_agent))
        .route(console::PATH, any(api::console::answer))
        .route(&format!("{}/", console::PATH), any(api::console::answer))
        .route(&format!("{}/{{*page}}", console::PATH), any(api::console::answer))
        .fallback(api::answer)
        .with_state(shared);

    let connections = TaskTracker::new();
    let places = Arc::new(Semaphore::new(most_connections));
    let next = async || (places.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = shutdown.run_until_cancelled(next()).await {
        match accepted {
            Ok((stream, _)) => {
                let served = serve_connection(stream, router.clone(), shutdown.clone());
                connections.spawn(served.map(|()| drop(place)));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_FAILS).await;
            }
        }
    }
    drop(listener);
    connections.close();
    let _ = tokio::time::timeout(GRACE_AT_SHUTDOWN, connections.wait()).await;
}

async fn serve_connection(stream: TcpStream, router: Router, shutdown: CancellationToken) {
    // Otherwise a small frame can wait 40 ms for an acknowledgement.
    let _ = stream.set_nodelay(true);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(LARGEST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    // A connection's failure is its client's concern.
    if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn readiness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    if shared.host_ready.as_ref().is_some_and(|ready| !*ready.borrow()) {
        let reason = "this host cannot take tasks: it is deregistered, or its agent or Docker is not connected\n";
        return (StatusCode::SERVICE_UNAVAILABLE, reason);
    }
    (StatusCode::OK, "ready\n")
}

async fn measurements(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = shared.metrics.render(&shared.writer.snapshot());
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}
