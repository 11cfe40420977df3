//! A client for the JSON services, with no retries and no credential chain of its own.

use std::net::IpAddr;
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

use crate::sigv4::{AccessKey, Signer};
use crate::{Error, Operation};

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

    pub async fn call<O>(&self, input: &O::Input) -> Result<O::Output, CallError>
    where
        O: Operation<Input: Serialize, Output: DeserializeOwned>,
    {
        let body = Bytes::from(serde_json::to_vec(input).map_err(unreachable)?);
        let mut request = Request::post(format!("{}/", self.endpoint))
            .header("host", self.endpoint.authority())
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("{}.{}", O::SERVICE.target_prefix, O::NAME))
            .body(Full::new(body.clone()))
            .map_err(unreachable)?;
        self.sign(O::SERVICE.signing_name, &mut request, &body)?;
        let reply = tokio::time::timeout(DEADLINE, self.send(request)).await;
        serde_json::from_slice(&reply.map_err(unreachable)??).map_err(unreachable)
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

/// Reads an error reply. One that is not AWS's comes from a proxy, or from some other server.
pub fn refusal(status: StatusCode, body: &[u8]) -> CallError {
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
