//! A standby's way to the leader. A request goes as it came, so its signature still holds.

use std::sync::Arc;
use std::time::Duration;

use aws::client::root_cause;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, copy, split};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{HEADER_DEADLINE, Place};
use crate::node::Standing;
use crate::reach::Origin;
use crate::succession::{Leader, Seat};

const HEADER: &str = "x-homeport-forwarded";
const DIAL_DEADLINE: Duration = Duration::from_secs(1);
/// For the answers of a leader that has handed over.
const GRACE: Duration = Duration::from_secs(1);
/// Longer than a long poll, and than the leader waits for a socket's caller to show who it is.
const PATIENCE: Duration = Duration::from_secs(10);

/// Of a function, with its wait for a task.
const LONGEST_INVOCATION: Duration = Duration::from_mins(40);

/// What a standby adds. Servers of different versions read it, so members are only added.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    token: String,
    hops: u8,
    origin: Origin,
}

impl Envelope {
    pub fn seal(head: &mut Parts, leader: &Leader, hops: u8, origin: Origin) {
        let text =
            serde_json::json!(Self { token: leader.token.clone(), hops, origin }).to_string();
        // Without one the standby's address would pass for the caller's, and an empty one is refused.
        head.headers.insert(HEADER, text.try_into().unwrap_or(HeaderValue::from_static("")));
    }

    /// Returns how often the request has been forwarded.
    pub fn open(head: &mut Parts, seat: &Seat) -> Result<u8, &'static str> {
        let Some(text) = head.headers.remove(HEADER) else { return Ok(0) };
        // By digest, so that the time it takes tells nothing.
        let hash = |token: &str| digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let is_ours = |it: &Self| hash(&it.token) == hash(&seat.token);
        let envelope = serde_json::from_slice(text.as_bytes()).ok().filter(is_ours);
        let Self { hops, origin, .. } =
            envelope.ok_or("the leader's address is another server's")?;
        head.extensions.insert(origin);
        Ok(hops)
    }
}

/// Each client has its own, so one that is slow or long polls holds up no other.
#[derive(Default)]
pub struct Upstream(Option<Link>);

struct Link {
    leader: Arc<Leader>,
    sender: SendRequest<Body>,
    used_at: Instant,
}

impl Upstream {
    pub async fn connect(&mut self, leader: &Arc<Leader>) -> Result<(), String> {
        // The leader closes idle connections, and a request must not cross with that.
        let is_usable = |it: &Link| {
            Arc::ptr_eq(&it.leader, leader) && it.used_at.elapsed() < HEADER_DEADLINE / 2
        };
        if let Some(mut link) = self.0.take().filter(is_usable)
            && let Ok(Ok(())) = timeout(DIAL_DEADLINE, link.sender.ready()).await
        {
            self.0 = Some(link);
            return Ok(());
        }
        let dialled = timeout(DIAL_DEADLINE, Box::pin(leader.dialer.dial(&leader.url))).await;
        let stream = dialled.map_err(|_| "no answer")?.map_err(|error| error.to_string())?;
        let (sender, connection) = http1::handshake(stream).await.map_err(|it| root_cause(&it))?;
        tokio::spawn(while_it_leads(leader.clone(), connection.with_upgrades()));
        self.0 = Some(Link { leader: leader.clone(), sender, used_at: Instant::now() });
        Ok(())
    }

    /// Call `connect` first.
    pub async fn send(
        &mut self,
        mut request: Request,
        mut standing: watch::Receiver<Standing>,
    ) -> Result<Response, String> {
        let mut link = self.0.take().ok_or("there is no connection")?;
        let (near, place) = (upgrade::on(&mut request), request.extensions_mut().remove::<Place>());
        // Cut off from the database too, we would never hear that it is deposed.
        let is_invocation = request.uri().path().ends_with("/invocations");
        let longest = if is_invocation { LONGEST_INVOCATION } else { HEADER_DEADLINE };
        let cut_off = async {
            sleep(PATIENCE).await;
            drop(timeout(longest, standing.wait_for(|it| it.outage.is_some())).await);
        };
        let mut response = tokio::select! {
            sent = link.sender.send_request(request) => sent.map_err(|it| root_cause(&it))?,
            () = cut_off => return Err("it took too long".to_owned()),
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(while_it_leads(
                link.leader,
                tunnel(near, upgrade::on(&mut response), place),
            ));
        } else {
            self.0 = Some(Link { used_at: Instant::now(), ..link });
        }
        Ok(response.map(Body::new))
    }
}

/// A leader that is frozen or cut off closes nothing.
async fn while_it_leads(leader: Arc<Leader>, work: impl Future) {
    let deposed = async {
        leader.deposed.cancelled().await;
        sleep(GRACE).await;
    };
    tokio::select! { _ = work => {}, () = deposed => {} }
}

async fn tunnel(near: OnUpgrade, far: OnUpgrade, place: Option<Place>) {
    let Ok((near, far)) = tokio::try_join!(near, far) else { return };
    let pass = async |from, mut to| {
        drop(copy(&mut { from }, &mut to).await);
        drop(AsyncWriteExt::shutdown(&mut to).await);
    };
    let ((from_caller, to_caller), (from_leader, to_leader)) =
        (split(TokioIo::new(near)), split(TokioIo::new(far)));
    let inwards = pass(from_caller, to_leader).then(|()| std::future::pending());
    // It ends when the leader ends it, whatever a caller that has no place any more does.
    let mut copy = std::pin::pin!(async {
        tokio::select! { () = pass(from_leader, to_caller) => {}, () = inwards => {} }
    });
    if timeout(PATIENCE, &mut copy).await.is_err() {
        drop(place);
        copy.await;
    }
}
