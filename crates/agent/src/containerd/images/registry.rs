//! Fetches from one repository. containerd leaves that to its clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use aws::client::root_cause;
use aws::tls::Check;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::ImageReference;
use futures_util::{Stream, TryStreamExt, stream};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, USER_AGENT, WWW_AUTHENTICATE};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tonic::Status;

use super::content::LARGEST_DOCUMENT;
use super::documents::{INDEX, MANIFEST, sha256};
use crate::config::Login;
use crate::containerd::api::{Descriptor, Result, refused};
use crate::containerd::{lock, within};

const OF_DOCKER: &str = "application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const MOST_REDIRECTS: usize = 5;

pub struct Registry {
    http: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    host: String,
    repository: String,
    login: Option<Login>,
    /// Its certificate is not checked, and it may have none.
    is_insecure: bool,
    stall_timeout: Duration,
    scheme: Mutex<&'static str>,
    authorization: Mutex<Option<String>>,
}

impl Registry {
    pub fn new(
        image: &ImageReference,
        login: Option<Login>,
        is_listed: bool,
        stall_timeout: Duration,
    ) -> Result<Self> {
        let (name, host) = (super::full_name(image), image.registry());
        let repository = name[host.len() + 1..name.len() - image.version.len() - 1].to_owned();
        let machine = host.split(':').next().unwrap_or_default();
        let is_insecure = is_listed
            || machine == "localhost"
            || machine.parse().is_ok_and(|it: std::net::Ipv4Addr| it.is_loopback());
        let authority =
            ["containerd", "docker"].map(|it| format!("/etc/{it}/certs.d/{host}/ca.crt"));
        let tls = match is_insecure {
            true => aws::tls::config(Check::Nothing, None),
            false => {
                aws::tls::config_with_system(authority.iter().map(Path::new).find(|it| it.exists()))
            }
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        Ok(Self {
            http: Client::builder(TokioExecutor::new())
                .build(HttpsConnector::from((tcp, tls.map_err(refused)?))),
            host: if host == "docker.io" { "registry-1.docker.io" } else { host }.to_owned(),
            repository,
            login,
            is_insecure,
            stall_timeout,
            scheme: Mutex::new("https"),
            authorization: Mutex::default(),
        })
    }

    /// What a tag or a digest names.
    pub async fn manifest(&self, version: &str) -> Result<(Descriptor, Vec<u8>)> {
        let reply = match self.get("manifests", version).await {
            Err(error) if self.is_insecure && std::error::Error::source(&error).is_some() => {
                *lock(&self.scheme) = "http";
                self.get("manifests", version).await?
            }
            other => other?,
        };
        let media_type =
            header(&reply, CONTENT_TYPE).split(';').next().unwrap_or_default().to_owned();
        let bytes = whole(reply).await?;
        let (digest, size) = (sha256(&bytes), bytes.len().try_into().map_err(refused)?);
        if version.contains(':') && digest != version {
            return Err(refused(format!("the registry gave {digest} in its place")));
        }
        Ok((Descriptor { media_type, digest, size }, bytes))
    }

    /// It asks when it is first polled. `kind` is `manifests` or `blobs`.
    pub fn download<'a>(
        &'a self,
        kind: &'a str,
        digest: &'a str,
    ) -> impl Stream<Item = Result<Vec<u8>>> + 'a {
        let next = move |mut body: Incoming| async move {
            let frame = within(self.stall_timeout, async {
                body.frame().await.transpose().map_err(broken)
            })
            .await?;
            Ok(frame.map(|it| (it.into_data().map(Vec::from).unwrap_or_default(), body)))
        };
        let reply = stream::once(within(self.stall_timeout, self.get(kind, digest)));
        reply.map_ok(move |it| stream::try_unfold(it.into_body(), next)).try_flatten()
    }

    async fn get(&self, kind: &str, version: &str) -> Result<Response<Incoming>> {
        if !version.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.:".contains(&it)) {
            return Err(refused("its manifest has an invalid digest"));
        }
        let url = format!(
            "{}://{}/v2/{}/{kind}/{version}",
            lock(&self.scheme),
            self.host,
            self.repository
        );
        let known = lock(&self.authorization).clone();
        let (reply, from) = self.send(&url, known).await?;
        if reply.status() != StatusCode::UNAUTHORIZED {
            return successful(reply).await;
        }
        // A server that we were redirected to has no say in where the login goes.
        let is_own = from.authority().is_some_and(|it| *it == *self.host);
        let fresh = Some(self.authorize(header(&reply, WWW_AUTHENTICATE), is_own).await?);
        if is_own {
            lock(&self.authorization).clone_from(&fresh);
        }
        successful(self.send(&from.to_string(), fresh).await?.0).await
    }

    async fn authorize(&self, challenge: String, is_own: bool) -> Result<String> {
        let basic = self.login.as_ref().filter(|_| is_own).map(|it| {
            format!("Basic {}", STANDARD.encode(format!("{}:{}", it.username, it.password)))
        });
        let Some(asked) = bearer_parameters(&challenge) else {
            return basic.ok_or_else(|| {
                refused(
                    "no basic auth credentials: set ECS_ENGINE_AUTH_DATA, or repositoryCredentials",
                )
            });
        };
        let realm = asked
            .get("realm")
            .ok_or_else(|| refused("the registry does not say where to log in"))?;
        let scope = format!("repository:{}:pull", self.repository);
        let scope = asked.get("scope").filter(|_| !is_own).map_or(&*scope, |it| it);
        let pairs =
            asked.get("service").map(|it| ("service", *it)).into_iter().chain([("scope", scope)]);
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let (reply, _) = self
            .send(&format!("{realm}{}{query}", if realm.contains('?') { '&' } else { '?' }), basic)
            .await?;
        let granted: Value =
            serde_json::from_slice(&whole(successful(reply).await?).await?).unwrap_or_default();
        let token = granted["token"].as_str().or(granted["access_token"].as_str());
        Ok(format!("Bearer {}", token.ok_or_else(|| refused("the registry gave no token"))?))
    }

    /// Also gives who answered. The authorization does not follow a redirect to another server.
    async fn send(
        &self,
        url: &str,
        mut authorization: Option<String>,
    ) -> Result<(Response<Incoming>, Uri)> {
        let mut uri: Uri = url.parse().map_err(refused)?;
        for _ in 0..MOST_REDIRECTS {
            if uri.scheme_str() != Some("https") && !self.is_insecure {
                return Err(refused(
                    "the registry sent us to plain HTTP; see HOMEPORT_INSECURE_REGISTRIES",
                ));
            }
            let mut request =
                Request::get(&uri).header(ACCEPT, format!("{MANIFEST}, {INDEX}, {OF_DOCKER}, */*"));
            request = request.header(USER_AGENT, concat!("homeport/", env!("CARGO_PKG_VERSION")));
            request =
                authorization.iter().fold(request, |request, it| request.header(AUTHORIZATION, it));
            let reply = self
                .http
                .request(request.body(Empty::new()).map_err(refused)?)
                .await
                .map_err(|error| unreachable(&uri, error))?;
            if !reply.status().is_redirection() {
                return Ok((reply, uri));
            }
            let mut next = header(&reply, LOCATION).parse::<Uri>().map_err(refused)?.into_parts();
            if next.scheme.is_none() {
                (next.scheme, next.authority) = (uri.scheme().cloned(), uri.authority().cloned());
            }
            authorization.take_if(|_| next.authority.as_ref() != uri.authority());
            uri = Uri::from_parts(next).map_err(refused)?;
        }
        Err(refused("the registry redirects in circles"))
    }
}

/// Of `Bearer realm="…",service="…"`.
fn bearer_parameters(challenge: &str) -> Option<BTreeMap<&str, &str>> {
    let (_, rest) = challenge.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer"))?;
    let parts = Vec::from_iter(rest.split('"'));
    Some(parts.chunks_exact(2).map(|it| (it[0].trim_matches([',', ' ', '=']), it[1])).collect())
}

fn header(reply: &Response<Incoming>, name: http::HeaderName) -> String {
    reply.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned()
}

/// Only what another attempt would meet too is a refusal.
async fn successful(reply: Response<Incoming>) -> Result<Response<Incoming>> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let said: Value =
        serde_json::from_slice(&whole(reply).await.unwrap_or_default()).unwrap_or_default();
    let message = format!(
        "the registry answered {status} {:.300}",
        said["errors"][0]["message"].as_str().unwrap_or_default()
    );
    let is_lasting = status.is_client_error()
        && ![StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    Err(if is_lasting { refused(message.trim()) } else { Status::unavailable(message.trim()) })
}

async fn whole(reply: Response<Incoming>) -> Result<Vec<u8>> {
    let read = Limited::new(reply.into_body(), LARGEST_DOCUMENT).collect().await;
    Ok(read.map_err(|why| Status::unavailable(root_cause(&*why)))?.to_bytes().into())
}

fn unreachable(uri: &Uri, error: hyper_util::client::legacy::Error) -> Status {
    let (host, cause) = (uri.authority().map_or("", |it| it.as_str()), root_cause(&error));
    let advice = if cause.contains("UnknownIssuer") {
        format!("; put its authority in /etc/containerd/certs.d/{host}/ca.crt")
    } else if cause.contains("InvalidContentType") {
        "; if it speaks plain HTTP, list it in HOMEPORT_INSECURE_REGISTRIES".to_owned()
    } else {
        String::new()
    };
    broken(std::io::Error::other(format!("cannot reach {host}: {cause}{advice}")))
}

fn broken(error: impl std::error::Error + Send + Sync + 'static) -> Status {
    let mut status = Status::unavailable(root_cause(&error));
    status.set_source(std::sync::Arc::new(error));
    status
}

#[test]
fn a_challenge_may_have_commas_in_its_values() {
    let asked =
        bearer_parameters(r#"bearer scope="repository:a:pull,push", realm="https://b/c?d=e""#)
            .unwrap();
    assert_eq!((asked["realm"], asked.len()), ("https://b/c?d=e", 2));
    assert_eq!(bearer_parameters(r#"Basic realm="x""#), None);
}
