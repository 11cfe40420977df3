//! Pulling ahead: a host gets a deployment's images before a task there is stopped to make room.

use std::time::Duration;

use model::{InstanceId, Timestamp};

use super::{DeploymentId, Rollout, Service, ServiceId, commands};
use crate::agenda::Next;
use crate::{State, Tx};

/// A deployment goes on without a pull that takes longer.
const LONGEST: Duration = Duration::from_mins(15);

pub type PullKey = (InstanceId, DeploymentId);

/// Never stored: after a restart the host is asked again, and soon answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub(crate) key: PullKey,
    pub(crate) service: ServiceId,
    pub images: Vec<String>,
    /// `None` once it is over.
    until: Option<Timestamp>,
}

impl State {
    /// Those that the host has not answered.
    pub fn pulls_on(&self, host: InstanceId) -> impl Iterator<Item = (DeploymentId, &Pull)> {
        let own = self.pulls.range((host, DeploymentId(0))..=(host, DeploymentId(u64::MAX)));
        own.filter(|it| it.1.until.is_some()).map(|(key, it)| (key.1, &**it))
    }
}

/// Asks the host unless it has been asked. Returns whether its answer is awaited.
pub(super) fn ask(tx: &mut Tx<'_>, service: &Service, key: PullKey) -> bool {
    if let Some(known) = tx.pulls.get(&key) {
        return known.until.is_some();
    }
    let definition = service.deployment(key.1).and_then(|it| tx.definition(&it.definition));
    let containers = definition.iter().flat_map(|it| &it.document.container_definitions);
    // A host may read a login only for a task that it has.
    let images = containers.filter(|it| it.repository_credentials.is_none());
    let images = Vec::from_iter(images.map(|it| it.image.clone()));
    let until = (!images.is_empty()).then_some(tx.now + LONGEST);
    tx.put(Pull { key, service: service.id, images, until });
    until.is_some()
}

/// After a failure too the deployment goes on, so that its tasks fail and its breaker counts them.
pub fn report_pull(tx: &mut Tx<'_>, key: PullKey, failure: Option<&str>) {
    let Some(own) = tx.pulls.get(&key).filter(|it| it.until.is_some()).cloned() else { return };
    tx.put(Pull { until: None, ..Pull::clone(&own) });
    if let Some((why, service)) = failure.zip(tx.services.get(&own.service).cloned()) {
        let mut service = Service::clone(&service);
        service.announce(
            tx,
            &format!("could not pull ahead on (container-instance {}): {why:.500}", key.0),
        );
        commands::save(tx, service);
    }
}

pub(crate) fn expire_pull(tx: &mut Tx<'_>, key: &PullKey) -> Next {
    let Some(own) = tx.pulls.get(key).cloned() else { return Next::default() };
    let deployment = tx.services.get(&own.service).and_then(|it| it.deployment(key.1));
    match own.until {
        _ if deployment.is_none_or(|it| it.rollout != Rollout::InProgress) => {
            tx.remove::<Pull>(key)
        }
        Some(until) if until <= tx.now => report_pull(tx, *key, Some("it took too long")),
        until => return Next::at(until.unwrap_or(tx.now + LONGEST)),
    }
    Next::default()
}
