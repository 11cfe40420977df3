//! Pulling ahead: a host gets a deployment's images before a task there is stopped to make room.

use std::time::Duration;

use model::{InstanceId, Timestamp};

use super::{DeploymentId, Rollout, Service, ServiceId, commands};
use crate::agenda::Next;
use crate::{State, Tx};

/// A deployment goes on without a pull that takes longer.
const LONGEST: Duration = Duration::from_mins(15);

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const FAILED: &str = "could not pull ahead";

pub type PullKey = (InstanceId, DeploymentId);

/// Never stored: after a restart the host is asked again, and soon answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub(crate) key: PullKey,
    pub(crate) service: ServiceId,
    pub images: Vec<String>,
    stage: Stage,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Asked {
        until: Timestamp,
    },
    Failed {
        retry_at: Timestamp,
    },
    /// It has the images, has none to pull, or has taken too long.
    Over,
}

impl State {
    /// Those that the host has not answered.
    pub fn pulls_on(&self, host: InstanceId) -> impl Iterator<Item = (DeploymentId, &Pull)> {
        let own = self.pulls.range((host, DeploymentId(0))..=(host, DeploymentId(u64::MAX)));
        own.filter(|it| it.1.is_awaited()).map(|(key, it)| (key.1, &**it))
    }
}

impl Pull {
    fn is_awaited(&self) -> bool {
        matches!(self.stage, Stage::Asked { .. })
    }
}

/// Asks the host unless it has been asked.
pub(super) fn ask(tx: &mut Tx<'_>, service: &Service, key: PullKey) -> Stage {
    if let Some(known) = tx.pulls.get(&key) {
        return known.stage;
    }
    let deployment = service.deployment(key.1);
    let definition = deployment.and_then(|it| tx.definition(&it.definition));
    let containers = definition.iter().flat_map(|it| &it.document.container_definitions);
    // A host may read a login only for a task that it has.
    let images = containers.filter(|it| it.repository_credentials.is_none());
    let images =
        Vec::from_iter(images.map(|it| {
            it.pinned_image(deployment.and_then(|own| own.digests.get(it.name.as_str())))
        }));
    let stage =
        if images.is_empty() { Stage::Over } else { Stage::Asked { until: tx.now + LONGEST } };
    tx.put(Pull { key, service: service.id, images, stage, failures: 0 }).stage
}

pub(super) fn is_over_anywhere(state: &State, deployment: DeploymentId) -> bool {
    state.pulls.values().any(|it| it.key.1 == deployment && it.stage == Stage::Over)
}

pub(super) fn ask_again(tx: &mut Tx<'_>, key: PullKey) {
    if let Some(own) = tx.pulls.get(&key).cloned() {
        tx.put(Pull { stage: Stage::Asked { until: tx.now + LONGEST }, ..Pull::clone(&own) });
    }
}

/// A failure counts towards the breaker, as that of the task which it has spared would.
pub fn report_pull(tx: &mut Tx<'_>, key: PullKey, failure: Option<&str>) {
    let Some(own) = tx.pulls.get(&key).filter(|it| it.is_awaited()).cloned() else { return };
    let wait = Duration::from_secs(1 << own.failures.min(6)).min(LONGEST_WAIT);
    let stage = failure.map_or(Stage::Over, |_| Stage::Failed { retry_at: tx.now + wait });
    tx.put(Pull { stage, failures: own.failures.saturating_add(1), ..Pull::clone(&own) });
    failure.into_iter().for_each(|why| complain(tx, &own, why, true));
}

fn complain(tx: &mut Tx<'_>, pull: &Pull, why: &str, counts: bool) {
    let Some(mut service) = tx.services.get(&pull.service).map(|it| Service::clone(it)) else {
        return;
    };
    // A bad tag on a hundred hosts must not push out all of the service's other events.
    if service.events.first().is_none_or(|it| !it.message.contains(FAILED)) {
        service
            .announce(tx, &format!("{FAILED} on (container-instance {}): {why:.500}", pull.key.0));
    }
    if let Some(own) = service.deployment_mut(pull.key.1).filter(|_| counts) {
        own.count_failure(tx.now);
    }
    commands::save(tx, service);
}

pub(crate) fn expire_pull(tx: &mut Tx<'_>, key: &PullKey) -> Next {
    let Some(own) = tx.pulls.get(key).cloned() else { return Next::default() };
    let deployment = tx.services.get(&own.service).and_then(|it| it.deployment(key.1));
    match own.stage {
        _ if deployment.is_none_or(|it| it.rollout != Rollout::InProgress) => {
            tx.remove::<Pull>(key)
        }
        Stage::Asked { until } if until <= tx.now => {
            tx.put(Pull { stage: Stage::Over, ..Pull::clone(&own) });
            complain(tx, &own, "it took too long", false);
        }
        Stage::Asked { until } => return Next::at(until),
        Stage::Failed { .. } | Stage::Over => return Next::at(tx.now + LONGEST),
    }
    Next::default()
}
