//! The one port: its connections, and which part answers each path.

mod dispatch;
mod forwarding;
mod patience;
mod places;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::{MethodRouter, any, get};
use dispatch::Client;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use patience::Impatient;
pub use places::Place;
use places::Places;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::node::Node;
use crate::reach::Peer;
use crate::{Shared, agents, api, exec};

/// It also ends idle connections, so it is longer than the SDKs keep theirs.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);
/// For a first byte, and a TLS handshake.
const GREETING_DEADLINE: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n\
    This server speaks TLS: use https://\n";
const LARGEST_HEAD_BYTES: usize = 64 << 10;
const PAUSE_AFTER_ACCEPT_FAILS: Duration = Duration::from_millis(250);
const GRACE_AT_SHUTDOWN: Duration = Duration::from_secs(3);

pub async fn serve(
    listener: TcpListener,
    most_connections: usize,
    tls: Option<TlsAcceptor>,
    node: Arc<Node>,
    shutdown: CancellationToken,
) {
    let connections = TaskTracker::new();
    let places = Places::new(most_connections);
    let next = async || (places.vacancy().await, listener.accept().await);
    while let Some((Some(vacancy), accepted)) = shutdown.run_until_cancelled(next()).await {
        match accepted {
            Ok((stream, from)) => {
                let peer = Peer(from.ip().to_canonical());
                let Some(place) = places.take(vacancy, peer.0) else { continue };
                let client = Client::new(node.clone(), peer, place);
                connections.spawn(serve_connection(stream, client, tls.clone(), shutdown.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ACCEPT_FAILS).await;
            }
        }
    }
    drop(listener);
    connections.close();
    let _ = timeout(GRACE_AT_SHUTDOWN, connections.wait()).await;
}

/// What the leader answers.
pub fn router(shared: Arc<Shared>) -> Router {
    let router =
        paths().into_iter().fold(Router::new(), |router, (path, by)| router.route(&path, by));
    router.fallback(api::answer).with_state(shared)
}

/// All but the API, which has any other path.
fn paths() -> Vec<(String, MethodRouter<Arc<Shared>>)> {
    vec![
        (dispatch::READINESS.to_owned(), get("ready\n")),
        (format!("{}/ws", aws::acs::PATH), get(agents::accept_commands)),
        (format!("{}/ws", aws::tcs::PATH), get(agents::accept_telemetry)),
        (aws::exec::PATH.to_owned(), get(exec::accept_client)),
        (aws::exec::agent_path("{session}"), get(exec::accept_agent)),
        (console::PATH.to_owned(), any(api::console::answer)),
        (format!("{}/", console::PATH), any(api::console::answer)),
        (format!("{}/{{*page}}", console::PATH), any(api::console::answer)),
    ]
}

async fn greet(
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    upgraded: CancellationToken,
) -> Option<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
    // Otherwise a small frame can wait 40 ms for an acknowledgement.
    let _ = stream.set_nodelay(true);
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    match tls {
        None => Some(Either::Left(Impatient::new(stream, upgraded))),
        Some(tls) if first == [TLS_HANDSHAKE] => {
            Some(Either::Right(Box::new(tls.accept(Impatient::new(stream, upgraded)).await.ok()?)))
        }
        Some(_) => {
            stream.write_all(NOT_TLS).await.and(stream.shutdown().await).ok()?;
            // Closing with its request unread would lose our answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok().and(None)
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    client: Client,
    tls: Option<TlsAcceptor>,
    shutdown: CancellationToken,
) {
    // Only an upgraded stream outlives this function.
    let upgraded = CancellationToken::new().drop_guard();
    let greeting =
        timeout(GREETING_DEADLINE, Box::pin(greet(stream, tls, upgraded.token().clone())));
    let Some(Ok(Some(stream))) = shutdown.run_until_cancelled(greeting).await else { return };
    let service = service_fn(|request: http::Request<hyper::body::Incoming>| async {
        Ok::<_, std::convert::Infallible>(client.answer(request.map(axum::body::Body::new)).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_DEADLINE)
        .max_buf_size(LARGEST_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    // A connection's failure is its client's concern.
    if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// `e2e/test_access.py` calls each path that the manual lists.
#[test]
fn the_manual_lists_the_paths() {
    let page = include_str!("../../../../docs/security.md");
    let own = [dispatch::HEALTH, dispatch::METRICS].map(str::to_owned);
    for path in paths().into_iter().map(|(path, _)| path).chain(own) {
        assert!(page.contains(&format!("`{path}`")), "{path}");
    }
}
