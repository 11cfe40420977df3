//! Who answers a request: this server if it leads, and otherwise the one that does.

use std::sync::Arc;
use std::time::Duration;

use aws::sigv4::Claim;
use aws::{Error, Protocol};
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, StatusCode, header};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Place;
use super::forwarding::{Envelope, Upstream};
use crate::api::call::request_id;
use crate::metrics;
use crate::node::{Node, Standing};
use crate::reach::Peer;

pub const HEALTH: &str = "/healthz";
pub const READINESS: &str = "/readyz";
pub const METRICS: &str = "/metrics";
/// Longer than a failover takes, so that callers only see a pause.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const READINESS_DEADLINE: Duration = Duration::from_secs(2);
const REDIAL_AFTER: Duration = Duration::from_millis(200);
/// The second is for a request that reaches a leader just after it has handed over.
const MOST_HOPS: u8 = 2;

/// One connection.
pub struct Client {
    node: Arc<Node>,
    peer: Peer,
    place: Place,
    upstream: Mutex<Upstream>,
}

impl Client {
    pub fn new(node: Arc<Node>, peer: Peer, place: Place) -> Self {
        Self { node, peer, place, upstream: Mutex::default() }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        head.extensions.insert(self.peer);
        head.extensions.insert(self.place.clone());
        let hops = match Envelope::open(&mut head, &self.node.seat) {
            Ok(0) => 0,
            Ok(hops) => {
                self.place.exempt();
                hops
            }
            Err(cause) => return unavailable(protocol(&head), cause),
        };
        match (head.uri.path(), &head.method) {
            (HEALTH, &Method::GET | &Method::HEAD) => "ok\n".into_response(),
            (METRICS, &Method::GET | &Method::HEAD) => {
                ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&self.node))
                    .into_response()
            }
            (HEALTH | METRICS, _) => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            (READINESS, _) => self.readiness(head, hops).await,
            _ => self
                .dispatch(head, body, hops)
                .await
                .unwrap_or_else(|(it, cause)| unavailable(it, &cause)),
        }
    }

    /// A standby is ready if the leader answers through it.
    async fn readiness(&self, head: Parts, hops: u8) -> Response {
        let is_host_unready =
            self.node.settings.host_ready.as_ref().is_some_and(|it| !*it.borrow());
        let cause = match timeout(READINESS_DEADLINE, self.dispatch(head, Body::empty(), hops)).await {
            Ok(Ok(_)) if hops == 0 && is_host_unready => {
                "this host cannot take tasks: it is deregistered, or its agent or its container runtime is not connected".to_owned()
            }
            Ok(Ok(response)) => return response,
            Ok(Err((_, cause))) => cause,
            Err(_) => "no leader answers".to_owned(),
        };
        (StatusCode::SERVICE_UNAVAILABLE, cause + "\n").into_response()
    }

    /// A request is sent on at most once, since it may have taken effect.
    async fn dispatch(
        &self,
        mut head: Parts,
        body: Body,
        hops: u8,
    ) -> Result<Response, (Protocol, String)> {
        let (protocol, began) = (protocol(&head), Instant::now());
        loop {
            if let Some(term) = self.node.term() {
                let answer = term.answer(Request::from_parts(head, body)).await;
                return answer
                    .ok_or_else(|| (protocol, "the leader stepped down meanwhile".to_owned()));
            }
            let mut news = self.node.standing.subscribe();
            let Standing { term, leader, outage } = news.borrow_and_update().clone();
            if term.is_some_and(|term| term.is_in_force()) {
                continue;
            }
            let mut cause = "no server leads".to_owned();
            // A leader with our address is a process that we have replaced.
            if let Some(leader) =
                leader.filter(|it| hops < MOST_HOPS && it.url.to_string() != self.node.seat.url)
            {
                let mut upstream = self.upstream.lock().await;
                match upstream.connect(&leader).await {
                    Ok(()) => {
                        let origin = self.node.reach.origin(&head);
                        Envelope::seal(&mut head, &leader, hops + 1, origin);
                        self.node.metrics.forwarded.inc();
                        let sent =
                            Box::pin(upstream.send(Request::from_parts(head, body), news)).await;
                        return sent.map_err(|cause| {
                            (protocol, format!("the leader did not answer: {cause}"))
                        });
                    }
                    Err(why) => cause = format!("the leader cannot be reached: {why}"),
                }
            }
            // Strangers are answered too, so the database's own words stay in the log.
            if outage.is_some() {
                return Err((protocol, "the server cannot use its database".to_owned()));
            }
            if began.elapsed() > LONGEST_WAIT {
                return Err((protocol, cause));
            }
            let _ = timeout(REDIAL_AFTER, news.changed()).await;
        }
    }
}

fn protocol(head: &Parts) -> Protocol {
    // Only the two Query protocols need the signature to tell them apart.
    match Protocol::of(head, None) {
        Protocol::Query => {
            Protocol::of(head, Claim::of(head).ok().as_ref().map(|it| &*it.signing_name))
        }
        other => other,
    }
}

fn unavailable(protocol: Protocol, cause: &str) -> Response {
    let error = Error::unavailable(format!("Homeport is unavailable: {cause}. Try again."));
    protocol.refusal(&error, &request_id()).map(Body::from)
}
