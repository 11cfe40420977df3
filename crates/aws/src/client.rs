//! A client for the JSON services, with no retries and no credential chain of its own.

use std::net::IpAddr;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::uri::Authority;
use http::{Request, Response, StatusCode, Uri};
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

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    authority: Authority,
    is_tls: bool,
}

impl Endpoint {
    pub fn authority(&self) -> &str {
        self.authority.as_str()
    }

    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn has_port(&self) -> bool {
        self.authority.port().is_some()
    }

    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.host();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |uri: Uri| {
            let is_tls = uri.scheme_str()? == "https";
            let authority = uri.authority().filter(|it| !it.as_str().contains('@'))?.clone();
            let is_plain = (is_tls || uri.scheme_str()? == "http") && uri.path() == "/";
            is_plain.then_some(Self { authority, is_tls })
        };
        let wrong = "a server's address looks like https://HOST:7327 or http://127.0.0.1:7327";
        text.parse().ok().and_then(read).ok_or_else(|| wrong.to_owned())
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_tls { "https" } else { "http" }, self.authority)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The call may or may not have taken effect.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Refused(Error),
}

pub type Socket = WebSocketStream<TokioIo<MaybeHttpsStream<TokioIo<tokio::net::TcpStream>>>>;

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
    endpoint: Endpoint,
    /// Shared with its clones, so that they all follow a rotation.
    key: Arc<RwLock<AccessKey>>,
    region: String,
    connector: HttpsConnector<HttpConnector>,
    http: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Body>,
}

impl Client {
    pub fn new(
        endpoint: Endpoint,
        trust: &Trust,
        key: AccessKey,
        region: String,
    ) -> Result<Self, String> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let connector = HttpsConnector::from((tcp, trust.config(endpoint.is_tls)?));
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        let (http, key) = (http.build(connector.clone()), Arc::new(RwLock::new(key)));
        Ok(Self { endpoint, key, region, connector, http })
    }

    /// A client of the same server, as somebody else.
    pub fn signing_with(&self, key: AccessKey) -> Self {
        Self { key: Arc::new(RwLock::new(key)), ..self.clone() }
    }

    pub fn set_key(&self, key: AccessKey) {
        *self.key.write().unwrap_or_else(PoisonError::into_inner) = key;
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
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
        let url = format!("ws://{}{path}", self.endpoint.authority());
        let mut request = url.into_client_request().map_err(socket_error)?;

        // A proxy may rewrite the upgrade's own headers, so they are left out of the signature.
        let upgrade_headers = std::mem::take(request.headers_mut());
        self.sign(ecs::SERVICE.signing_name, &mut request, b"")?;
        request.headers_mut().extend(upgrade_headers);

        let config = WebSocketConfig::default()
            .read_buffer_size(acs::READ_BUFFER_BYTES)
            .max_message_size(Some(acs::LARGEST_FRAME_BYTES));
        let connect = async {
            let server = self.endpoint.to_string().parse().map_err(unreachable)?;
            let stream =
                self.connector.clone().call(server).await.map_err(|error| unreachable(&*error))?;
            let opened = tokio_tungstenite::client_async_with_config(
                request,
                TokioIo::new(stream),
                Some(config),
            );
            opened.await.map(|(socket, _)| socket).map_err(socket_error)
        };
        let connected = tokio::time::timeout(DEADLINE, connect).await;
        connected.map_err(|_| CallError::Unreachable("no answer".to_owned()))?
    }

    /// Passes on a request that another has signed. Its `Host` stays, since that is signed too.
    pub async fn forward(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, CallError> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.endpoint).parse().map_err(unreachable)?;
        self.http.request(request).await.map_err(unreachable)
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

    async fn send(&self, request: Request<Body>) -> Result<Bytes, CallError> {
        let (head, body) = self.http.request(request).await.map_err(unreachable)?.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await;
        let body = body.map_err(|error| CallError::Unreachable(error.to_string()))?.to_bytes();
        if head.status.is_success() { Ok(body) } else { Err(refusal(head.status, &body)) }
    }
}

impl Transport for Client {
    fn exchange(
        &self,
        service: &'static Service,
        operation: &'static str,
        body: Vec<u8>,
    ) -> Reply<'_> {
        Box::pin(async move {
            let body = Bytes::from(body);
            let mut request = Request::post(format!("{}/", self.endpoint))
                .header("host", self.endpoint.authority())
                .header("content-type", "application/x-amz-json-1.1")
                .header("x-amz-target", format!("{}.{operation}", service.target_prefix))
                .body(Full::new(body.clone()).map_err(|never| match never {}).boxed_unsync())
                .map_err(unreachable)?;
            self.sign(service.signing_name, &mut request, &body)?;
            let reply = tokio::time::timeout(DEADLINE, self.send(request)).await;
            Ok(reply.map_err(unreachable)??.into())
        })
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
            let error = Error::new(code, message.as_str().unwrap_or_default());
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
