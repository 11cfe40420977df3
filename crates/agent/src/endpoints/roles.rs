//! Task roles: their credentials, and a way to the API on which to use them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws::acs::RoleCredentials;
use aws::client::Body;
use aws::{Error, Protocol};
use engine::{Network, Phase, Task};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use model::{Status, TaskId};
use serde_json::json;

use super::documents::Described;
use super::{Reply, Sources, is_local, whole};

/// They are never stored: the server sends them all again at each connection.
#[derive(Clone, Default)]
pub struct Roles(Arc<Mutex<BTreeMap<TaskId, RoleCredentials>>>);

impl Roles {
    pub fn put(&self, task: TaskId, credentials: RoleCredentials) {
        self.all().insert(task, credentials);
    }

    pub fn get(&self, task: TaskId) -> Option<RoleCredentials> {
        self.all().get(&task).cloned()
    }

    pub fn forget(&self, task: TaskId) {
        self.all().remove(&task);
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<TaskId, RoleCredentials>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A task that was adopted from Amazon's agent has no id in its own record.
    fn id_of(&self, task: &Task) -> Option<String> {
        let sent = self.all().get(&task.id()).map(|each| each.credentials_id.clone());
        sent.or_else(|| task.spec.credentials_id.clone())
    }
}

/// The id is secret, and even so it works only from within its own task.
pub async fn credentials(sources: &Sources, peer: IpAddr, id: &str) -> Reply {
    let id = id.to_owned();
    let task = asker(sources, peer, move |own| own == id).await;
    let task = task.ok_or((StatusCode::BAD_REQUEST, "Credentials not found.".to_owned()))?;
    let waiting = (
        StatusCode::SERVICE_UNAVAILABLE,
        "The server has not sent the credentials yet.".to_owned(),
    );
    let found = sources.roles.get(task).ok_or(waiting)?;
    Ok(json!({
        "RoleArn": found.role_arn,
        "AccessKeyId": found.access_key_id,
        "SecretAccessKey": found.secret_access_key,
        "Token": found.session_token,
        "Expiration": found.expiration,
    }))
}

/// Carries a call to the server as it is. The task signs it, and we add no rights of ours.
pub async fn relay(sources: &Sources, peer: IpAddr, request: Request<Incoming>) -> Response<Body> {
    let (mut request, body) = request.into_parts();
    let protocol = Protocol::of(&request, None);
    let refuse = |error| protocol.refusal(&error, "").map(whole);
    if asker(sources, peer, |_| true).await.is_none() {
        return refuse(Error::new(
            "AccessDeniedException",
            "The agent relays only for tasks that have a role.",
        ));
    }
    for name in [header::CONNECTION, header::UPGRADE] {
        request.headers.remove(name);
    }
    let boxed = |body: Incoming| body.map_err(Into::into).boxed_unsync();
    match sources.client.forward(Request::from_parts(request, boxed(body))).await {
        Ok(response) => response.map(boxed),
        Err(cause) => {
            let error = Error::new(
                "ServiceUnavailable",
                format!("The agent cannot reach the server: {cause}."),
            );
            refuse(error.with_status(StatusCode::SERVICE_UNAVAILABLE))
        }
    }
}

/// The task at this address, of those that run and whose credentials' id is wanted.
pub(super) async fn asker(
    sources: &Sources,
    peer: IpAddr,
    is_wanted: impl Fn(&str) -> bool + Send + 'static,
) -> Option<TaskId> {
    let roles = sources.roles.clone();
    let has_role = move |task: &Task| {
        task.status() != Status::Stopped && roles.id_of(task).is_some_and(|id| is_wanted(&id))
    };
    let (tasks, is_host) = (sources.tasks(has_role).await, is_local(peer));
    let is_seen_there = |task: &&Task| match task.spec.network {
        Network::Host => is_host,
        Network::Awsvpc => task.spec.interface().is_some_and(|it| it.qualified() == peer),
        _ => {
            task.containers.iter().any(|it| it.phase == Phase::Running && it.address == Some(peer))
        }
    };
    if let Some(task) = tasks.iter().find(is_seen_there) {
        return Some(task.id());
    }
    // It may ask before we have seen it start, or start again.
    let may_have_moved = |task: &Task| {
        task.each().any(|(spec, it)| it.phase == Phase::Created || spec.restart.is_some())
    };
    for task in tasks.into_iter().filter(may_have_moved) {
        let found = Described::fetch(sources, task).await.ok()?;
        if found.details.iter().flatten().any(|details| details.address == Some(peer)) {
            return Some(found.task.id());
        }
    }
    None
}
