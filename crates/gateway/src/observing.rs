//! The access log and the metrics.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use http::{Method, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::Shared;
use crate::routing::Caller;

const MOST_QUEUED_LINES: usize = 10_000;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Observer {
    log: Option<mpsc::SyncSender<Value>>,
    /// Counting is left out unless somebody can read the counts.
    counts: bool,
    requests: Family<Labels<2>, Counter>,
    seconds: Histogram,
    connections: Family<Labels<1>, Counter>,
    dropped: Counter,
}

impl Observer {
    pub fn new(access_log: Option<&Path>, counts: bool) -> io::Result<Self> {
        let open = |path: &Path| {
            let file = std::fs::File::options().create(true).append(true).open(path);
            let mut file = file.map_err(|error| {
                io::Error::other(format!("cannot write {}: {error}", path.display()))
            })?;
            let (sender, lines) = mpsc::sync_channel::<Value>(MOST_QUEUED_LINES);
            std::thread::Builder::new()
                .spawn(move || {
                    lines
                        .iter()
                        .for_each(|line| drop(file.write_all(format!("{line}\n").as_bytes())))
                })
                .and(Ok(sender))
        };
        let (requests, connections, dropped) = Default::default();
        Ok(Self {
            log: access_log.map(open).transpose()?,
            counts,
            requests,
            seconds: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
            connections,
            dropped,
        })
    }

    pub fn request(
        &self,
        balancer: &str,
        caller: &Caller,
        (method, host, uri): (&Method, &str, &Uri),
        target: Option<SocketAddr>,
        status: StatusCode,
        began: Instant,
    ) {
        let seconds = began.elapsed().as_secs_f64();
        if self.counts {
            self.requests
                .get_or_create(&[
                    ("balancer", balancer.to_owned()),
                    ("code", format!("{}xx", status.as_u16() / 100)),
                ])
                .inc();
            self.seconds.observe(seconds);
        }
        self.write(balancer, caller, target, || {
            json!({
                "method": method.as_str(), "host": host, "status": status.as_u16(), "seconds": seconds,
                "path": uri.path_and_query().map(|it| it.as_str()),
            })
        });
    }

    pub fn connection(&self, balancer: &str, caller: &Caller, target: SocketAddr) {
        self.connections.get_or_create(&[("balancer", balancer.to_owned())]).inc();
        self.write(balancer, caller, Some(target), || json!({}));
    }

    /// A slow disk loses lines, and holds up no request.
    fn write(
        &self,
        balancer: &str,
        caller: &Caller,
        target: Option<SocketAddr>,
        rest: impl FnOnce() -> Value,
    ) {
        let Some(log) = &self.log else { return };
        let mut line = rest();
        line["time"] = jiff::Timestamp::now().to_string().into();
        (line["balancer"], line["client"], line["target"]) =
            (balancer.into(), json!(caller.from), json!(target));
        self.dropped.inc_by(log.try_send(line).is_err().into());
    }
}

fn render(shared: &Shared) -> String {
    let (own, targets) = (&shared.observer, Family::<Labels<2>, Gauge>::default());
    for (group, all) in shared.table.load().states() {
        let name = group.split('/').nth(1).unwrap_or_default();
        all.values().for_each(|(state, _)| {
            _ = targets
                .get_or_create(&[("group", name.to_owned()), ("state", state.to_string())])
                .inc()
        });
    }
    let (mut registry, mut text) = (Registry::with_prefix("homeport_gateway"), String::new());
    registry.register("requests", "HTTP requests", own.requests.clone());
    registry.register("request_seconds", "Until a reply's headers", own.seconds.clone());
    registry.register("tcp_connections", "Of TCP listeners", own.connections.clone());
    registry.register("dropped_log_lines", "Of the access log", own.dropped.clone());
    registry.register("targets", "By their state", targets);
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map(|()| text)
        .unwrap_or_default()
}

/// One caller at a time.
pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(250)).await;
            continue;
        };
        let service = hyper::service::service_fn(|_| {
            let mut reply = http::Response::new(render(&shared));
            let kind =
                http::HeaderValue::from_static("application/openmetrics-text; version=1.0.0");
            reply.headers_mut().insert(http::header::CONTENT_TYPE, kind);
            async { Ok::<_, Infallible>(reply) }
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        drop(tokio::time::timeout(Duration::from_secs(2), connection).await);
    }
}
