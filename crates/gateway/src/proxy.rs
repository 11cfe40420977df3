//! One HTTP request, from its client to a target and back. Bodies are streamed, and framed anew.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use model::network::balancing::{Action, DROPS_INVALID_HEADERS, FORWARDED_FOR, Protocol, Version};

use crate::Shared;
use crate::routing::{self, Caller};
use crate::streams::{Activity, Upload};
use crate::table::{Balancer, Group, Route};
use crate::target::{Connection, Lease, Outgoing};

pub const MOST_ATTEMPTS: usize = 3;
const COOKIE: &str = "AWSALB=";
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

type Reply = Response<Either<Relayed, Full<Bytes>>>;

pub async fn answer(
    shared: &Shared,
    caller: &Caller,
    request: Request<Incoming>,
    is_ambiguous: bool,
) -> Reply {
    let (began, (mut head, body)) = (Instant::now(), request.into_parts());
    let Some(authority) = authority(&head).filter(|_| !is_ambiguous && is_plainly_framed(&head))
    else {
        let mut reply = refusal(StatusCode::BAD_REQUEST);
        reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        return reply;
    };
    let whole = authority.to_str().unwrap_or_default();
    let host = whole
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(whole, |(host, _)| host);
    let mut table;
    let (balancer, route, action, group, first) = loop {
        table = shared.table.load_full();
        let Some((balancer, route)) = caller.choose(&table, host) else {
            let advice = "Several load balancers share this port. Call one by its host name.\n";
            return refusal(StatusCode::MISDIRECTED_REQUEST).map(|_| Either::Right(advice.into()));
        };
        let action = match route.action(caller, host, &head) {
            _ if !caller.is_admitted_by(balancer) => Err(StatusCode::FORBIDDEN),
            _ if route.is_unsure_of(head.uri.path()) => Err(StatusCode::BAD_REQUEST),
            _ if head.method == Method::CONNECT => Err(StatusCode::METHOD_NOT_ALLOWED),
            action => Ok(action),
        };
        let group = action.ok().and_then(|it| routing::group(&table, it));
        let first = group.and_then(|it| pick(it, &head.headers, &[]));
        if first.is_some() || !shared.has_replaced(&table) {
            break (balancer, route, action, group, first);
        }
    };
    let (method, uri, mut target) = (head.method.clone(), head.uri.clone(), None);
    let (mut counter, mut is_relayed) = (&balancer.counter, false);
    let outcome = match action {
        Err(status) => Err(status),
        Ok(Action::Forward(_)) => match group {
            None => Err(StatusCode::SERVICE_UNAVAILABLE),
            Some(group) => {
                counter = &group.counter;
                let upgrade = prepare(&mut head, caller, balancer, route);
                head.headers.insert(header::HOST, authority.clone());
                // Other streams' bytes say nothing of this one.
                let is_shared = head.version == http::Version::HTTP_2;
                let activity =
                    if is_shared { Activity::default() } else { caller.activity.clone() };
                let body = Upload(body, activity.clone());
                tokio::select! {
                    biased;
                    sent = forward(group, first, head, body, &mut target) => {
                        is_relayed = sent.is_ok();
                        sent.map(|it| relay(it, upgrade, group, caller, balancer))
                    }
                    () = activity.quiet(balancer.idle) => Err(StatusCode::GATEWAY_TIMEOUT),
                }
            }
        },
        Ok(own) => respond(own, route, host, &uri).ok_or(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let reply = outcome.unwrap_or_else(refusal);
    counter.request(reply.status(), is_relayed.then_some(began));
    shared.observer.request(
        &balancer.plan.name,
        caller,
        (&method, host, &uri),
        target,
        reply.status(),
        began,
    );
    reply
}

fn authority(head: &Parts) -> Option<HeaderValue> {
    let mut hosts = head.headers.get_all(header::HOST).iter();
    match (head.uri.authority(), hosts.next(), hosts.next()) {
        (Some(own), _, None) => own.as_str().parse().ok(),
        (None, Some(host), None) => {
            http::uri::Authority::try_from(host.as_bytes()).ok().map(|_| host.clone())
        }
        (None, None, _) if head.version == http::Version::HTTP_10 => {
            Some(HeaderValue::from_static("localhost"))
        }
        _ => None,
    }
    .filter(|host| !host.as_bytes().contains(&b'@'))
}

/// Whether every server would agree on where its body ends.
fn is_plainly_framed(head: &Parts) -> bool {
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (None, _) => true,
        (Some(only), None) => only.as_bytes().eq_ignore_ascii_case(b"chunked"),
        _ => false,
    }
}

/// Takes out what is only for one hop.
fn strip(headers: &mut HeaderMap) {
    if let header::Entry::Occupied(entry) = headers.entry(header::CONNECTION) {
        let named: Vec<_> = entry.remove_entry_mult().1.collect();
        named
            .iter()
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split(','))
            .for_each(|name| drop(headers.remove(name.trim())));
    }
    for name in [
        header::UPGRADE,
        header::TE,
        HeaderName::from_static("keep-alive"),
        HeaderName::from_static("proxy-connection"),
    ] {
        headers.remove(name);
    }
}

/// Makes a client's request ours. If it asks for a WebSocket, this gives the client's side of that.
fn prepare(
    head: &mut Parts,
    caller: &Caller,
    balancer: &Balancer,
    route: &Route,
) -> Option<OnUpgrade> {
    let (headers, attributes) = (&mut head.headers, &balancer.plan.attributes);
    let is_socket = headers
        .get(header::UPGRADE)
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let takes_trailers = headers.get(header::TE).is_some_and(|it| it == "trailers");
    let joined = |headers: &HeaderMap, name, more: Option<&HeaderValue>, by: &str| {
        let all: Vec<_> = headers
            .get_all::<HeaderName>(name)
            .iter()
            .chain(more)
            .map(HeaderValue::as_bytes)
            .collect();
        HeaderValue::from_bytes(&all.join(by.as_bytes())).ok().filter(|_| all.len() > 1)
    };
    strip(headers);
    if attributes.is(DROPS_INVALID_HEADERS, "true") {
        let odd = headers
            .keys()
            .filter(|name| !name.as_str().bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-'));
        odd.cloned().collect::<Vec<_>>().iter().for_each(|name| drop(headers.remove(name)));
    }
    // HTTP/2 may split it, and HTTP/1 may not.
    if head.version == http::Version::HTTP_2
        && let Some(cookies) = joined(headers, header::COOKIE, None, "; ")
    {
        headers.insert(header::COOKIE, cookies);
    }
    match attributes.0.get(FORWARDED_FOR).map(String::as_str) {
        Some("preserve") => None,
        Some("remove") => headers.remove(X_FORWARDED_FOR),
        _ => {
            let longer = headers
                .contains_key(X_FORWARDED_FOR)
                .then(|| joined(headers, X_FORWARDED_FOR, Some(&caller.address_text), ", "));
            headers.insert(
                X_FORWARDED_FOR,
                longer.flatten().unwrap_or_else(|| caller.address_text.clone()),
            )
        }
    };
    headers.insert(X_FORWARDED_PORT, caller.port_text.clone());
    headers.insert(X_FORWARDED_PROTO, HeaderValue::from_static(scheme(route)));
    headers.extend(takes_trailers.then(|| (header::TE, HeaderValue::from_static("trailers"))));
    is_socket.then(|| mark_upgrade(headers)).and(head.extensions.remove())
}

fn mark_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

fn scheme(route: &Route) -> &'static str {
    if route.listener.protocol == Protocol::Https { "https" } else { "http" }
}

/// The target that a cookie names, or else the next in turn.
fn pick(group: &Group, headers: &HeaderMap, tried: &[u64]) -> Option<Lease> {
    let cookies = headers.get_all(header::COOKIE).iter().filter(|_| group.stickiness.is_some());
    let mut cookies = cookies.filter_map(|it| it.to_str().ok()).flat_map(|it| it.split(';'));
    let stuck_to =
        cookies.find_map(|it| u64::from_str_radix(it.trim().strip_prefix(COOKIE)?, 16).ok());
    group.pick(tried, |it| (Some(it.mark) == stuck_to).into())
}

/// It goes again only if none of it was sent, or if it is idempotent, has no body and got no answer.
async fn forward(
    group: &Group,
    mut first: Option<Lease>,
    mut head: Parts,
    body: Upload,
    last: &mut Option<SocketAddr>,
) -> Result<Response<Relayed>, StatusCode> {
    let way = &group.targets.first().ok_or(StatusCode::SERVICE_UNAVAILABLE)?.way;
    aim(&mut head, way.version, way.is_tls).ok_or(StatusCode::BAD_REQUEST)?;
    let spare = (head.method.is_idempotent() && body.is_end_stream()).then(|| head.clone());
    let (mut request, mut tried, mut may_reuse) =
        (Request::from_parts(head, Either::Left(body)), Vec::new(), true);
    while tried.len() < MOST_ATTEMPTS {
        let Some(lease) = first.take().or_else(|| pick(group, request.headers(), &tried)) else {
            break;
        };
        *last = Some(lease.way.address);
        let reused = if may_reuse { lease.reuse() } else { None };
        let is_fresh = reused.is_none();
        let connection = match reused {
            Some(connection) => Ok(connection),
            None => Box::pin(lease.way.connect(lease.way.address.port(), lease.way.is_tls)).await,
        };
        if let Ok(mut connection) = connection {
            match connection.send(request).await {
                Ok(response) => {
                    return Ok(response.map(|body| Relayed {
                        body,
                        connection: Some(connection),
                        lease,
                    }));
                }
                Err(mut error) => {
                    let again =
                        || Some(Request::from_parts(spare.clone()?, Outgoing::Right(Empty::new())));
                    request = error.take_message().or_else(again).ok_or(StatusCode::BAD_GATEWAY)?;
                }
            }
        }
        // A connection that its target has closed while it was idle says nothing of the target.
        tried.extend(is_fresh.then_some(lease.mark));
        may_reuse = false;
    }
    Err(if last.is_none() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_GATEWAY })
}

/// Spells a request's address as the target's version of HTTP does.
fn aim(head: &mut Parts, version: Version, is_tls: bool) -> Option<()> {
    let path = head.uri.path_and_query()?.clone();
    (head.version, head.uri) = match version {
        Version::Http1 => (http::Version::HTTP_11, path.into()),
        Version::Http2 | Version::Grpc => {
            let (host, scheme) =
                (head.headers.remove(header::HOST)?, if is_tls { "https" } else { "http" });
            (
                http::Version::HTTP_2,
                Uri::builder()
                    .scheme(scheme)
                    .authority(host.as_bytes())
                    .path_and_query(path)
                    .build()
                    .ok()?,
            )
        }
    };
    Some(())
}

fn relay(
    mut response: Response<Relayed>,
    upgrade: Option<OnUpgrade>,
    group: &Group,
    caller: &Caller,
    balancer: &Balancer,
) -> Reply {
    let theirs = (response.status() == StatusCode::SWITCHING_PROTOCOLS)
        .then(|| hyper::upgrade::on(&mut response));
    let (mut head, body) = response.into_parts();
    head.version = http::Version::HTTP_11;
    strip(&mut head.headers);
    if head.headers.remove(header::TRANSFER_ENCODING).is_some() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let cookie = group
        .stickiness
        .map(|life| format!("{COOKIE}{:x}; Max-Age={}; Path=/", body.lease.mark, life.as_secs()));
    cookie
        .and_then(|text| text.parse().ok())
        .map(|cookie| head.headers.append(header::SET_COOKIE, cookie));
    let Some(theirs) = theirs else { return Response::from_parts(head, Either::Left(body)) };
    let (Some(ours), activity, idle) = (upgrade, caller.activity.clone(), balancer.idle) else {
        return refusal(StatusCode::BAD_GATEWAY);
    };
    tokio::spawn(async move {
        let (_lease, (ours, theirs)) = (body, tokio::try_join!(ours, theirs).ok()?);
        let (mut ours, mut theirs) = (TokioIo::new(ours), TokioIo::new(theirs));
        tokio::select! {
            copied = tokio::io::copy_bidirectional(&mut ours, &mut theirs) => copied.ok(),
            () = activity.quiet(idle) => None,
        }
    });
    mark_upgrade(&mut head.headers);
    Response::from_parts(head, Either::Right(Full::default()))
}

fn respond(action: &Action, route: &Route, asked: &str, uri: &Uri) -> Option<Reply> {
    let (builder, body) = match action {
        Action::Forward(_) => return None,
        Action::Fixed { status, content_type, body } => {
            let kind = content_type.as_deref().unwrap_or("text/plain");
            (
                Response::builder().status(*status).header(header::CONTENT_TYPE, kind),
                body.clone().unwrap_or_default(),
            )
        }
        Action::Redirect { status, protocol, host, port, path, query } => {
            let own = [
                ("#{protocol}", scheme(route)),
                ("#{host}", asked),
                ("#{port}", &route.listener.port.to_string()),
                ("#{path}", uri.path().strip_prefix('/').unwrap_or_default()),
                ("#{query}", uri.query().unwrap_or_default()),
            ];
            let fill = |text: &String| {
                own.iter().fold(text.clone(), |text, (name, value)| text.replace(name, value))
            };
            let [protocol, host, port, path, query] = [protocol, host, port, path, query].map(fill);
            let location = format!(
                "{}://{host}:{port}{path}{}{query}",
                protocol.to_lowercase(),
                if query.is_empty() { "" } else { "?" }
            );
            (Response::builder().status(*status).header(header::LOCATION, location), String::new())
        }
    };
    builder.body(Either::Right(body.into())).ok()
}

fn refusal(status: StatusCode) -> Reply {
    let mut reply = Response::new(Either::Right(format!("{status}\n").into()));
    *reply.status_mut() = status;
    reply
}

/// A target's body, which holds the target until it has been passed on.
pub struct Relayed {
    body: Incoming,
    connection: Option<Connection>,
    lease: Lease,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(None) = poll
            && let Some(connection) = self.connection.take()
        {
            self.lease.keep(connection);
        }
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        let is_reusable =
            |it: &Connection| self.body.is_end_stream() || matches!(it, Connection::Http2(_));
        self.connection.take().filter(is_reusable).into_iter().for_each(|it| self.lease.keep(it));
    }
}
