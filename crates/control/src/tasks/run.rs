//! RunTask and StartTask.

use std::time::Duration;

use model::{InstanceId, TaskId, Timestamp};

use super::{Launch, Template};
use crate::agenda::Next;
use crate::clusters::{Cluster, ClusterId};
use crate::definitions::Selector;
use crate::placement::{self, Explanation, Failure, Placer, Reason};
use crate::{Error, Result, State, Tx, retention};

const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// One entry for each task that was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launched {
    pub tasks: Vec<TaskId>,
    pub failures: Vec<Failure>,
}

/// A `clientToken`, and a digest of the rest of its request.
#[derive(Clone, Debug, PartialEq)]
pub struct Idempotency {
    pub token: String,
    pub fingerprint: String,
}

pub type TokenKey = (ClusterId, String);

/// The answer to give again. It is committed with the tasks that it guards.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientToken {
    pub key: TokenKey,
    pub fingerprint: String,
    pub launched: Launched,
    pub used_at: Timestamp,
}

pub fn run(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
    count: u8,
    idempotency: Option<Idempotency>,
) -> Result<Launched> {
    let cluster = tx.active_cluster(cluster)?.clone();
    if let Some(Idempotency { token, fingerprint }) = &idempotency
        && let Some(first) = tx.client_tokens.get(&(cluster.id, token.clone()))
    {
        return match first.fingerprint == *fingerprint {
            true => Ok(first.launched.clone()),
            false => Err(Error::Conflict(first.launched.tasks.clone())),
        };
    }

    let template = template(tx, &cluster, definition, launch)?
        .guarded_by(idempotency.as_ref().map(|each| each.token.clone()));
    let mut launched = Launched::default();
    let mut placer = Placer::new(tx, cluster.id, &template.demand, None);
    for _ in 0..count {
        match placer.next(tx, &template.demand) {
            Ok(instance) => launched.tasks.push(template.start_on(tx, instance)),
            Err(failure) if failure.reason == Reason::NoInstances => {
                return Err(Error::invalid(failure.detail));
            }
            Err(failure) => launched.failures.push(failure),
        }
    }
    if let Some(Idempotency { token, fingerprint }) = idempotency {
        let (key, launched) = ((cluster.id, token), launched.clone());
        tx.put(ClientToken { key, fingerprint, launched, used_at: tx.now });
    }
    Ok(launched)
}

pub fn start(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
    instances: &[InstanceId],
) -> Result<Launched> {
    let cluster = tx.active_cluster(cluster)?.clone();
    let template = template(tx, &cluster, definition, launch)?;
    let mut launched = Launched::default();
    for &instance in instances {
        match placement::check(tx, cluster.id, instance, &template.demand) {
            Ok(()) => launched.tasks.push(template.start_on(tx, instance)),
            Err(failure) => launched.failures.push(failure),
        }
    }
    Ok(launched)
}

/// What `run` would find.
pub fn explain(
    tx: &mut Tx<'_>,
    cluster: &str,
    definition: &Selector,
    launch: Launch,
) -> Result<Explanation> {
    let cluster = tx.active_cluster(cluster)?.clone();
    let template = template(tx, &cluster, definition, launch)?;
    Ok(placement::explain(tx, cluster.id, &template.demand, None))
}

fn template(
    state: &State,
    cluster: &Cluster,
    selector: &Selector,
    launch: Launch,
) -> Result<Template> {
    let definition = state.active_definition(selector)?;
    super::check_launchable(&definition.document)?;
    Template::new(cluster, definition, launch, None)
}

/// A token lasts a day, or while its tasks are visible if that is less.
pub(crate) fn expire_token(tx: &mut Tx<'_>, key: &TokenKey) -> Next {
    let Some(token) = tx.client_tokens.get(key) else { return Next::default() };
    let used_at = token.used_at;
    let has_tasks = token.launched.tasks.iter().any(|id| tx.tasks.contains_key(id));
    if has_tasks && used_at + TOKEN_LIFETIME > tx.now {
        return Next::at(used_at + TOKEN_LIFETIME);
    }
    retention::expire::<ClientToken>(tx, key, Some(used_at))
}
