//! What the agent serves on its own host: metadata for containers, and introspection on loopback.

mod documents;
mod functions;
mod introspection;
pub mod link_local;
mod metadata;
mod protection;
mod roles;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aws::client::Body;
use engine::{Interface, Network, Task};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use roles::Roles;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;

use crate::Fatal;
use crate::config::Config;
use crate::main_loop::Event;
use crate::runtime::{Facts, Inspector};
use crate::state_dir::StateDir;

const USUAL_INTROSPECTION_PORT: u16 = 51678;
pub const USUAL_METADATA_PORT: u16 = 51679;
/// These bound what containers can make the agent and the runtime do.
const MOST_CONNECTIONS: usize = 512;
const MOST_CONNECTIONS_OF_A_PEER: usize = 16;
const LARGEST_BODY_BYTES: usize = 1024;
const HEADER_DEADLINE: Duration = Duration::from_secs(2);
/// A relayed call may wait 20 s for a log.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
/// For a function that waits for its next invocation, or a task that waits for a function.
const FUNCTION_DEADLINE: Duration = Duration::from_hours(24);

pub struct Endpoints {
    /// On loopback and, if there is one, on the bridge.
    metadata: Vec<TcpListener>,
    introspection: Vec<TcpListener>,
    addresses: Addresses,
}

/// Where containers find the metadata.
#[derive(Clone)]
pub struct Addresses {
    from_host: String,
    from_bridge: Option<String>,
    /// SDKs take credentials only from there, or from loopback.
    pub is_link_local: bool,
}

impl Addresses {
    pub fn serves_bridge(&self) -> bool {
        self.from_bridge.is_some()
    }

    pub fn for_network(&self, network: Network) -> Option<&str> {
        match network {
            Network::Awsvpc => Some("http://169.254.170.2"),
            Network::Bridge => self.from_bridge.as_deref(),
            Network::Host => Some(&self.from_host),
            Network::None => None,
        }
    }
}

/// What answers are made from.
pub struct Sources {
    pub events: mpsc::Sender<Event>,
    pub inspector: Arc<dyn Inspector>,
    pub client: aws::client::Client,
    pub roles: Roles,
    pub cluster: String,
    pub instance_arn: watch::Receiver<Option<String>>,
}

type Reply = Result<Value, (StatusCode, String)>;

impl Endpoints {
    pub async fn open(config: &Config, facts: &Facts, state: &mut StateDir) -> Result<Self, Fatal> {
        // A remote or rootless Docker's bridge is not on this machine.
        let bridge =
            facts.bridge.as_ref().and_then(|bridge| Some((&bridge.device, bridge.gateway?)));
        let bridge = bridge.filter(|(_, gateway)| is_local((*gateway).into()));
        let hosts: Vec<_> =
            [Some(Ipv4Addr::LOCALHOST), bridge.map(|b| b.1)].into_iter().flatten().collect();
        let known = state.identity.clone();
        let (metadata, port) = listen(&hosts, known.metadata_port, USUAL_METADATA_PORT).await?;
        let (introspection, introspection_port) =
            listen(&hosts[..1], known.introspection_port, USUAL_INTROSPECTION_PORT).await?;
        if let Some(old) = known.metadata_port.filter(|old| *old != port) {
            tracing::warn!("port {old} is taken, so running containers lose their metadata");
        }

        // A machine has one such address, and it goes with the usual port.
        let is_link_local = config.serves_link_local
            && port == USUAL_METADATA_PORT
            && rustix::process::geteuid().is_root()
            && bridge.is_some();
        state.edit_identity(|identity| {
            (identity.metadata_port, identity.introspection_port) =
                (Some(port), Some(introspection_port));
            identity.has_nft_table |= is_link_local;
        })?;
        let mut from_bridge = bridge.map(|(_, gateway)| format!("http://{gateway}:{port}"));
        if let Some((device, gateway)) = bridge.filter(|_| is_link_local) {
            match link_local::install(&known.id, device, gateway, port).await {
                Ok(()) => from_bridge = Some(format!("http://{}", link_local::ADDRESS)),
                Err(cause) => {
                    tracing::warn!("{cause}; metadata is not at {}", link_local::ADDRESS);
                    state.edit_identity(|identity| identity.has_nft_table = known.has_nft_table)?;
                }
            }
        }
        tracing::debug!(from_bridge, introspection_port, "the local endpoints are open");
        let is_link_local = from_bridge == Some(format!("http://{}", link_local::ADDRESS));
        let addresses =
            Addresses { is_link_local, from_host: format!("http://127.0.0.1:{port}"), from_bridge };
        Ok(Self { metadata, introspection, addresses })
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses.clone()
    }

    pub async fn serve(self, sources: &Arc<Sources>) {
        let metadata = self.metadata.into_iter().map(|listener| (listener, true));
        let all = metadata.chain(self.introspection.into_iter().map(|listener| (listener, false)));
        let all =
            all.map(|(listener, is_metadata)| accept(listener, is_metadata, None, sources.clone()));
        futures_util::future::join_all(all).await;
    }
}

/// One port on all the addresses: the one that we had, else the usual one, else any.
async fn listen(
    hosts: &[Ipv4Addr],
    earlier: Option<u16>,
    usual: u16,
) -> Result<(Vec<TcpListener>, u16), Fatal> {
    let mut failure = String::new();
    for mut port in earlier.into_iter().chain([usual, 0, 0, 0]) {
        let mut listeners = Vec::new();
        for host in hosts {
            let bound = TcpListener::bind((*host, port)).await;
            match bound.and_then(|listener| Ok((listener.local_addr()?.port(), listener))) {
                Ok((given, listener)) => {
                    port = given;
                    listeners.push(listener);
                }
                Err(error) => failure = format!("cannot listen on {host}: {error}"),
            }
        }
        if listeners.len() == hosts.len() {
            return Ok((listeners, port));
        }
    }
    Err(Fatal(failure))
}

/// `vpc` is the number of the VPC that the listener is in.
pub async fn accept(
    listener: TcpListener,
    is_metadata: bool,
    vpc: Option<u32>,
    sources: Arc<Sources>,
) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut shares: HashMap<IpAddr, Arc<()>> = HashMap::new();
    loop {
        let place = places.clone().acquire_owned().await;
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(250)).await;
            continue;
        };
        let peer = match (vpc, peer.ip()) {
            (Some(number), IpAddr::V4(address)) => Interface::qualify(number, address),
            (_, address) => address,
        };
        // Each open connection holds a reference to its peer's entry.
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let share = shares.entry(peer).or_default().clone();
        if Arc::strong_count(&share) > MOST_CONNECTIONS_OF_A_PEER + 1 {
            continue;
        }
        let sources = sources.clone();
        tokio::spawn(async move {
            let (sources, is_patient) = (&*sources, &AtomicBool::new(false));
            let service = hyper::service::service_fn(|request: Request<_>| async move {
                let path = request.uri().path();
                is_patient.store(
                    path.ends_with("/invocation/next") || path.ends_with("/invocations"),
                    Relaxed,
                );
                Ok::<_, Infallible>(respond(sources, is_metadata, peer, request).await)
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_DEADLINE)
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let mut connection = std::pin::pin!(connection);
            if timeout(CONNECTION_DEADLINE, &mut connection).await.is_err()
                && is_patient.load(Relaxed)
            {
                let _ = timeout(FUNCTION_DEADLINE, connection).await;
            }
            drop((place, share));
        });
    }
}

async fn respond(
    sources: &Sources,
    is_metadata: bool,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Response<Body> {
    let (path, proof) = (request.uri().path(), request.headers().get(http::header::AUTHORIZATION));
    if is_metadata && (path == "/" || proof.is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"))) {
        return roles::relay(sources, peer, request).await;
    } else if is_metadata && path.starts_with(functions::PATH) {
        return functions::answer(sources, peer, request).await;
    }
    let answered = route(sources, is_metadata, peer, request).await;
    let (status, body) = answered.unwrap_or_else(|(status, text)| (status, json!(text)));
    json_reply(status, body.to_string())
}

fn json_reply(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(whole(text.into_bytes()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert("content-type", http::HeaderValue::from_static("application/json"));
    response
}

async fn route(
    sources: &Sources,
    is_metadata: bool,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<(StatusCode, Value), (StatusCode, String)> {
    let (request, body) = request.into_parts();
    let path = request.uri.path();
    let protected =
        path.strip_prefix("/api/").and_then(|p| p.strip_suffix("/task-protection/v1/state"));
    let document = match (&request.method, protected.filter(|_| is_metadata)) {
        (&Method::GET | &Method::PUT, Some(id)) => {
            let arn = metadata::find(sources, peer, id).await?.0.task.spec.arn.clone();
            let body = Limited::new(body, LARGEST_BODY_BYTES).collect().await;
            let body =
                body.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?.to_bytes();
            let update = (request.method == Method::PUT).then_some(&*body);
            return Ok(protection::answer(sources, arn, update).await);
        }
        (&Method::GET, None) if is_metadata => match path.strip_prefix("/v2/credentials/") {
            Some(id) => roles::credentials(sources, peer, id).await?,
            None => metadata::answer(sources, peer, path).await?,
        },
        (&Method::GET, None) => introspection::answer(sources, &request.uri).await?,
        _ => {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "This method is not served here.".into()));
        }
    };
    Ok((StatusCode::OK, document))
}

impl Sources {
    async fn tasks(&self, is_wanted: impl Fn(&Task) -> bool + Send + 'static) -> Vec<Task> {
        let read = move |host: &engine::Host| {
            host.tasks().filter(|task| is_wanted(task)).cloned().collect()
        };
        crate::main_loop::look(&self.events, read).await
    }
}

fn whole(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn not_found(what: &str) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, format!("No such {what}."))
}

/// Whether the address is one of this machine's own.
fn is_local(address: IpAddr) -> bool {
    std::net::UdpSocket::bind((address, 0)).is_ok()
}
