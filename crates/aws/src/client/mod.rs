//! A client for the JSON services, with no retries and no credential chain of its own.

mod choice;
mod endpoint;

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use choice::{Failure, no_answer};
pub use endpoint::{Endpoint, Endpoints};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, tungstenite};
use tower_service::Service as _;

use crate::sigv4::{AccessKey, Signer};
use crate::tls::Trust;
use crate::{Error, Operation, Service, acs, ecs};

const DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Refused(Error),
}

impl CallError {
    /// No server could serve it just now.
    pub fn is_outage(&self) -> bool {
        !matches!(self, Self::Refused(error) if error.status != StatusCode::SERVICE_UNAVAILABLE)
    }
}

pub type Stream = MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>;
pub type Socket = WebSocketStream<TokioIo<Stream>>;

/// Opens connections to servers.
#[derive(Clone)]
pub struct Dialer(HttpsConnector<HttpConnector>);

impl Dialer {
    pub fn new(trust: &Trust, is_tls: bool) -> Result<Self, String> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        Ok(Self(HttpsConnector::from((tcp, trust.config(is_tls)?))))
    }

    pub async fn dial(&self, server: &Endpoint) -> Result<Stream, CallError> {
        let uri = server.to_string().parse().map_err(unreachable)?;
        self.0.clone().call(uri).await.map_err(|error| unreachable(&*error))
    }
}

pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
pub type Reply<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>, CallError>> + Send + 'a>>;

/// Carries a call's JSON to the API, over the network or within the server.
pub trait Transport: Sync {
    fn exchange(
        &self,
        service: &'static Service,
        operation: &'static str,
        body: Vec<u8>,
    ) -> Reply<'_>;
}

#[derive(Clone)]
pub struct Client {
    endpoints: Endpoints,
    chosen: Arc<Mutex<Option<Endpoint>>>,
    /// Shared with its clones, so that they all follow a rotation.
    key: Arc<RwLock<AccessKey>>,
    region: String,
    dialer: Dialer,
    http: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>,
}

impl Client {
    pub fn new(
        endpoints: Endpoints,
        trust: &Trust,
        key: AccessKey,
        region: String,
    ) -> Result<Self, String> {
        let dialer = Dialer::new(trust, endpoints.all().iter().any(Endpoint::is_tls))?;
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        let (http, key) = (http.build(dialer.0.clone()), Arc::new(RwLock::new(key)));
        Ok(Self { endpoints, chosen: Arc::default(), key, region, dialer, http })
    }

    /// A client of the same server, as somebody else.
    pub fn signing_with(&self, key: AccessKey) -> Self {
        Self { key: Arc::new(RwLock::new(key)), ..self.clone() }
    }

    pub fn set_key(&self, key: AccessKey) {
        *self.key.write().unwrap_or_else(PoisonError::into_inner) = key;
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.endpoints
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub async fn call<O>(&self, input: &O::Input) -> Result<O::Output, CallError>
    where
        O: Operation<Input: Serialize, Output: DeserializeOwned>,
    {
        call::<O>(self, input).await
    }

    /// `path` may have a query.
    pub async fn open_socket(&self, path: &str) -> Result<Socket, CallError> {
        self.at_a_server(async |server| Ok(self.open_socket_at(&server, path).await?)).await
    }

    async fn open_socket_at(&self, server: &Endpoint, path: &str) -> Result<Socket, CallError> {
        let url = format!("ws://{}{path}", server.authority());
        let mut request = url.into_client_request().map_err(socket_error)?;

        // A proxy may rewrite the upgrade's own headers, so they are left out of the signature.
        let upgrade_headers = std::mem::take(request.headers_mut());
        self.sign(ecs::SERVICE.signing_name, &mut request, b"")?;
        request.headers_mut().extend(upgrade_headers);

        let config = WebSocketConfig::default()
            .read_buffer_size(acs::READ_BUFFER_BYTES)
            .max_message_size(Some(acs::LARGEST_FRAME_BYTES));
        let connect = async {
            let stream = self.dialer.dial(server).await?;
            let opened = tokio_tungstenite::client_async_with_config(
                request,
                TokioIo::new(stream),
                Some(config),
            );
            opened.await.map(|(socket, _)| socket).map_err(socket_error)
        };
        let connected = tokio::time::timeout(DEADLINE, connect).await;
        connected.map_err(|_| no_answer())?
    }

    /// Passes on a request that another has signed. Its `Host` stays, since that is signed too.
    pub async fn forward(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, CallError> {
        let server = self.server().await?;
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{server}{path}").parse().map_err(unreachable)?;
        self.http.request(request).await.map_err(unreachable).inspect_err(|_| self.forget_server())
    }

    pub fn sign<B>(
        &self,
        signing_name: &str,
        request: &mut Request<B>,
        body: &[u8],
    ) -> Result<(), CallError> {
        let signer = Signer {
            key: &self.key.read().unwrap_or_else(PoisonError::into_inner),
            region: &self.region,
            signing_name,
        };
        signer.sign(request, body, SystemTime::now()).ok_or_else(|| {
            CallError::Refused(Error::client("The access key id or the region is malformed."))
        })
    }

    async fn send(&self, request: Request<Body>) -> Result<Bytes, Failure> {
        let failure = |error: hyper_util::client::legacy::Error| Failure {
            was_sent: !error.is_connect(),
            error: unreachable(error),
        };
        let (head, body) = self.http.request(request).await.map_err(failure)?.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await;
        let body = body.map_err(|error| CallError::Unreachable(error.to_string()))?.to_bytes();
        if head.status.is_success() { Ok(body) } else { Err(refusal(head.status, &body).into()) }
    }
}

impl Transport for Client {
    fn exchange(
        &self,
        service: &'static Service,
        operation: &'static str,
        body: Vec<u8>,
    ) -> Reply<'_> {
        let body = Bytes::from(body);
        let attempt = async move |server: Endpoint, body: Bytes| {
            let mut request = Request::post(format!("{server}/"))
                .header("host", server.authority())
                .header("content-type", "application/x-amz-json-1.1")
                .header("x-amz-target", format!("{}.{operation}", service.target_prefix))
                .body(Full::new(body.clone()).map_err(|never| match never {}).boxed_unsync())
                .map_err(unreachable)?;
            self.sign(service.signing_name, &mut request, &body)?;
            let reply = tokio::time::timeout(DEADLINE, self.send(request)).await;
            Ok::<_, Failure>(reply.map_err(|_| no_answer())??.into())
        };
        Box::pin(async move { self.at_a_server(|server| attempt(server, body.clone())).await })
    }
}

pub async fn call<O>(transport: &dyn Transport, input: &O::Input) -> Result<O::Output, CallError>
where
    O: Operation<Input: Serialize, Output: DeserializeOwned>,
{
    let body = serde_json::to_vec(input).map_err(unreachable)?;
    serde_json::from_slice(&transport.exchange(O::SERVICE, O::NAME, body).await?)
        .map_err(unreachable)
}

fn socket_error(error: tungstenite::Error) -> CallError {
    match error {
        tungstenite::Error::Http(reply) => {
            refusal(reply.status(), reply.body().as_deref().unwrap_or_default())
        }
        other => unreachable(other),
    }
}

/// Reads an error reply. One that is not AWS's comes from a proxy, or from some other server.
fn refusal(status: StatusCode, text: &[u8]) -> CallError {
    let body: Value = serde_json::from_slice(text).unwrap_or_default();
    // A refused agent socket has its code as the only key.
    let only_key = body
        .as_object()
        .filter(|members| members.len() == 1)
        .and_then(|members| members.iter().find(|(code, _)| code.ends_with("Exception")));
    let usual = body["__type"].as_str().map(|code| (code, &body["message"]));
    match usual.or(only_key.map(|(code, message)| (code.as_str(), message))) {
        Some((code, message)) => {
            let error = Error::new(code, "").with_report(message.as_str().unwrap_or_default());
            CallError::Refused(error.with_status(status))
        }
        None if text.starts_with(b"This server speaks TLS") => {
            CallError::Unreachable("it speaks TLS: use https://".to_owned())
        }
        None => CallError::Unreachable(format!("it answered HTTP {status}")),
    }
}

fn unreachable(error: impl std::error::Error) -> CallError {
    let cause = root_cause(&error);
    CallError::Unreachable(
        match ["UnknownIssuer", "CaUsedAsEndEntity"].iter().any(|word| cause.contains(word)) {
            true => "its certificate is from an unknown authority; set AWS_CA_BUNDLE".to_owned(),
            false => cause,
        },
    )
}

/// The innermost cause, which is the one that an HTTP client's errors hide.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(deeper) = error.source() {
        error = deeper;
    }
    error.to_string()
}
