//! A client for the JSON services, with no retries and no credential chain of its own.

use std::net::IpAddr;
use std::pin::Pin;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::uri::Authority;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, tungstenite};

use crate::sigv4::{AccessKey, Signer};
use crate::{Error, Operation, Service, acs, ecs};

const DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 16 << 20;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Authority);

impl Endpoint {
    pub fn authority(&self) -> &str {
        self.0.as_str()
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri = text.parse::<Uri>().ok();
        let plain = uri.filter(|uri| uri.scheme_str() == Some("http") && uri.path() == "/");
        match plain.and_then(|uri| uri.into_parts().authority) {
            Some(authority) if !authority.as_str().contains('@') => Ok(Self(authority)),
            _ if text.starts_with("https:") => Err("Homeport has no TLS: use http://".to_owned()),
            _ => Err("a server's address looks like http://127.0.0.1:7327".to_owned()),
        }
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "http://{}", self.0)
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

pub type Socket = WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>;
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
    key: AccessKey,
    region: String,
    http: hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>,
}

impl Client {
    pub fn new(endpoint: Endpoint, key: AccessKey, region: String) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        Self { endpoint, key, region, http: http.build(connector) }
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
        let connect = tokio_tungstenite::connect_async_with_config(request, Some(config), true);
        let connected = tokio::time::timeout(DEADLINE, connect).await;
        let connected = connected.map_err(|_| CallError::Unreachable("no answer".to_owned()))?;
        connected.map(|(socket, _)| socket).map_err(socket_error)
    }

    pub fn sign<B>(
        &self,
        signing_name: &str,
        request: &mut Request<B>,
        body: &[u8],
    ) -> Result<(), CallError> {
        let signer = Signer { key: &self.key, region: &self.region, signing_name };
        signer.sign(request, body, SystemTime::now()).ok_or_else(|| {
            CallError::Refused(Error::client("The access key id or the region is malformed."))
        })
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Bytes, CallError> {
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
                .body(Full::new(body.clone()))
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
fn refusal(status: StatusCode, body: &[u8]) -> CallError {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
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
        None => CallError::Unreachable(format!("it answered HTTP {status}")),
    }
}

fn unreachable(error: impl std::error::Error) -> CallError {
    CallError::Unreachable(root_cause(&error))
}

/// The innermost cause, which is the one that an HTTP client's errors hide.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(deeper) = error.source() {
        error = deeper;
    }
    error.to_string()
}
