//! API destinations: one HTTP request for each delivery.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use aws::client::root_cause;
use aws::events::CreateConnectionAuthRequestParameters as Credentials;
use aws::tls::{self, Check};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use control::State;
use control::automation::deliveries::Attempt;
use control::vault::Seal;
use http::{HeaderName, HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use model::Name;
use model::automation::{ApiDestination, Connection, HttpParameters};
use model::network::vpc::IpNet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

/// As in EventBridge.
const DEADLINE: Duration = Duration::from_secs(5);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// They frame the request, so no user sets them.
const OUR_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::HOST,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

pub struct Destinations {
    allowed: Vec<IpNet>,
    tls: OnceLock<Result<TlsConnector, String>>,
    /// When each may next be called.
    turns: Mutex<HashMap<Name, Instant>>,
}

impl Destinations {
    pub fn new(allowed: Vec<IpNet>) -> Self {
        Self { allowed, tls: OnceLock::new(), turns: Mutex::default() }
    }

    /// Addresses that lead to the server's own machine, or to its cloud's credentials, need leave.
    pub fn check_address(&self, address: IpAddr) -> Result<(), String> {
        let address = address.to_canonical();
        let is_private = address.is_loopback()
            || match address {
                IpAddr::V4(own) => own.is_link_local() || own.octets()[0] == 0,
                IpAddr::V6(own) => {
                    own.is_unicast_link_local() || own.is_unspecified() || own == EC2_METADATA
                }
            };
        let is_allowed = !is_private || self.allowed.iter().any(|it| it.contains(&address));
        is_allowed.then_some(()).ok_or_else(|| {
            format!("{address} is a loopback or link-local address, which the server's --allow-destinations does not have.")
        })
    }

    pub async fn send(
        &self,
        state: &State,
        seal: &(dyn Seal + Sync),
        (id, parameters): (&Name, &HttpParameters),
        input: &str,
    ) -> Attempt {
        let prepare = || -> control::Result<_> {
            let own = state.get::<ApiDestination>(id)?.body;
            state.get::<Connection>(&own.connection)?;
            Ok((
                own,
                serde_json::from_slice(&state.unseal(seal, &own.connection)?).unwrap_or_default(),
            ))
        };
        let (own, credentials) = match prepare() {
            Ok(found) => found,
            Err(error) => return Attempt::Failed(error.to_string()),
        };
        let request = match request(own, credentials, parameters, input) {
            Ok(request) => request,
            Err(cause) => return Attempt::Refused(cause),
        };
        sleep_until(self.turn(id, own.calls_a_second)).await;
        match timeout(DEADLINE, self.exchange(request))
            .await
            .unwrap_or(Err("It did not answer within 5 s.".into()))
        {
            Ok(status) if status.is_success() => Attempt::Delivered(None),
            Ok(status)
                if status.is_server_error() || [401, 407, 409, 429].contains(&status.as_u16()) =>
            {
                Attempt::Failed(format!("It answered {status}."))
            }
            Ok(status) => Attempt::Refused(format!("It answered {status}.")),
            Err(cause) => Attempt::Failed(cause),
        }
    }

    fn turn(&self, id: &Name, calls_a_second: u32) -> Instant {
        let (mut turns, now) =
            (self.turns.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        turns.retain(|_, at| *at > now);
        let next = turns.entry(id.clone()).or_insert(now);
        std::mem::replace(next, *next + Duration::from_secs(1) / calls_a_second.max(1))
    }

    /// It connects to the very addresses that it has checked, and follows no redirect.
    async fn exchange(&self, mut request: Request<Full<Bytes>>) -> Result<StatusCode, String> {
        let (uri, failed) = (request.uri().clone(), |error: &dyn std::error::Error| {
            format!("It cannot be reached: {}.", root_cause(error))
        });
        let (is_tls, host) = (uri.scheme_str() == Some("https"), host(&uri).to_owned());
        let port = uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let addresses = Vec::from_iter(
            tokio::net::lookup_host((&*host, port)).await.map_err(|it| failed(&it))?,
        );
        addresses.iter().try_for_each(|it| self.check_address(it.ip()))?;
        let plain = TcpStream::connect(&addresses[..]).await.map_err(|it| failed(&it))?;
        let stream = if is_tls {
            let connector = self
                .tls
                .get_or_init(|| tls::config(Check::Name, None).map(|it| Arc::new(it).into()));
            let name = host.try_into().map_err(|it| failed(&it))?;
            Either::Left(Box::new(
                connector.clone()?.connect(name, plain).await.map_err(|it| failed(&it))?,
            ))
        } else {
            Either::Right(plain)
        };
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|it| failed(&it))?;
        let carry = async {
            drop(connection.await);
            std::future::pending().await
        };
        tokio::select! {
            response = sender.send_request(request) => response.map(|it| it.status()).map_err(|it| failed(&it)),
            never = carry => never,
        }
    }
}

pub fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let own = HeaderName::try_from(name).ok().filter(|it| !OUR_HEADERS.contains(it));
    own.zip(value.parse().ok()).ok_or_else(|| {
        format!("The header '{name:.100}' cannot be set, or its value is not plain text.")
    })
}

fn request(
    own: &ApiDestination,
    credentials: Credentials,
    parameters: &HttpParameters,
    input: &str,
) -> Result<Request<Full<Bytes>>, String> {
    if parameters.path.iter().any(|it| it == "." || it == "..") {
        return Err("A value of PathParameterValues is . or ..".to_owned());
    }
    let mut values = parameters.path.iter().map(|it| utf8_percent_encode(it, RESERVED).to_string());
    let pieces = own.endpoint.split('*').map(str::to_owned);
    let mut url = pieces
        .reduce(|url, piece| url + &values.next().unwrap_or_default() + &piece)
        .unwrap_or_default();
    let (mut query, mut headers) =
        (parameters.query.clone(), Vec::from_iter(parameters.headers.clone()));
    // The connection's outrank the target's.
    let shared = credentials.invocation_http_parameters.unwrap_or_default();
    query.extend(
        shared.query_string_parameters.into_iter().flatten().filter_map(|it| it.key.zip(it.value)),
    );
    headers.extend(
        shared.header_parameters.into_iter().flatten().filter_map(|it| it.key.zip(it.value)),
    );
    headers
        .extend(credentials.api_key_auth_parameters.map(|it| (it.api_key_name, it.api_key_value)));
    headers.extend(credentials.basic_auth_parameters.map(|it| {
        (
            "authorization".into(),
            format!("Basic {}", BASE64.encode(format!("{}:{}", it.username, it.password))),
        )
    }));
    if !query.is_empty() {
        url.push(if url.contains('?') { '&' } else { '?' });
        url += &form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    }
    let more = Vec::from_iter(
        shared.body_parameters.into_iter().flatten().filter_map(|it| it.key.zip(it.value)),
    );
    let body = match serde_json::from_str(input) {
        _ if ["GET", "HEAD"].contains(&&*own.method) => String::new(),
        Ok(Value::Object(mut members)) if !more.is_empty() => {
            members.extend(more.into_iter().map(|(name, value)| (name, value.into())));
            Value::from(members).to_string()
        }
        _ => input.to_owned(),
    };
    // The URL may have a secret in it.
    let uri: Uri = url.parse().map_err(|_| "Its URL is not valid once it is filled in.")?;
    let request = Request::builder()
        .method(&*own.method)
        .header(header::HOST, uri.authority().map_or("", |it| it.as_str()))
        .header(header::CONTENT_TYPE, "application/json; charset=utf-8")
        .header(header::USER_AGENT, "Homeport")
        .uri(uri);
    let mut request = request.body(body.into()).map_err(|it| it.to_string())?;
    for (name, value) in headers {
        let (name, value) = header(&name, &value)?;
        request.headers_mut().insert(name, value);
    }
    Ok(request)
}

#[test]
fn no_spelling_of_this_machine_or_of_a_metadata_service_passes() {
    let own = Destinations::new(vec!["127.0.0.2/32".parse().unwrap()]);
    let passes = |text: &str| own.check_address(text.parse().unwrap()).is_ok();
    let refused = "127.0.0.1 0.0.0.0 169.254.169.254 ::1 :: fe80::1 ::ffff:127.0.0.1 ::ffff:169.254.0.1 fd00:ec2::254";
    assert_eq!(refused.split(' ').find(|it| passes(it)), None);
    assert!(["127.0.0.2", "10.0.0.1", "2001:db8::1"].into_iter().all(passes));
}
