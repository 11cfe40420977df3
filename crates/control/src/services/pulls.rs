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
    /// A task starts without the others, so they are tried once.
    essential: Vec<String>,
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
    /// Not waited for, and no sign that the images are good.
    TimedOut,
    /// It has the images, or has none to pull.
    Over,
}

impl Stage {
    fn first(images: &[String], now: Timestamp) -> Self {
        if images.is_empty() { Self::Over } else { Self::Asked { until: now + LONGEST } }
    }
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
    let containers = containers.filter(|it| it.repository_credentials.is_none());
    let (mut images, mut essential) = (Vec::new(), Vec::new());
    for own in containers {
        let image = own.pinned_image(deployment.and_then(|it| it.digests.get(own.name.as_str())));
        essential.extend(own.is_essential().then(|| image.clone()));
        images.push(image);
    }
    let stage = Stage::first(&images, tx.now);
    tx.put(Pull { key, service: service.id, images, essential, stage, failures: 0 }).stage
}

fn of(state: &State, deployment: DeploymentId) -> impl Iterator<Item = &Pull> {
    state.pulls.values().map(|it| &**it).filter(move |it| it.key.1 == deployment)
}

pub(super) fn is_over_anywhere(state: &State, deployment: DeploymentId) -> bool {
    of(state, deployment).any(|it| it.stage == Stage::Over)
}

pub(super) fn ask_again(tx: &mut Tx<'_>, key: PullKey) {
    if let Some(own) = tx.pulls.get(&key).cloned() {
        let (images, stage) = (own.essential.clone(), Stage::first(&own.essential, tx.now));
        tx.put(Pull { images, stage, ..Pull::clone(&own) });
    }
}

/// Once every host has failed, each counts towards the breaker, as the task which it has spared would.
pub fn report_pull(tx: &mut Tx<'_>, key: PullKey, failure: Option<&str>) {
    let Some(own) = tx.pulls.get(&key).filter(|it| it.is_awaited()).cloned() else { return };
    let wait = Duration::from_secs(1 << own.failures.min(6)).min(LONGEST_WAIT);
    let stage = failure.map_or(Stage::Over, |_| Stage::Failed { retry_at: tx.now + wait });
    tx.put(Pull { stage, failures: own.failures.saturating_add(1), ..Pull::clone(&own) });
    let Some(why) = failure else { return };
    let has_hope = of(tx, key.1).any(|it| it.is_awaited() || it.stage == Stage::Over);
    let counts = |it: &&Pull| it.stage != Stage::TimedOut && it.images == it.essential;
    let failures = if has_hope { 0 } else { of(tx, key.1).filter(counts).count() };
    complain(tx, &own, why, failures);
}

fn complain(tx: &mut Tx<'_>, pull: &Pull, why: &str, failures: usize) {
    let Some(mut service) = tx.services.get(&pull.service).map(|it| Service::clone(it)) else {
        return;
    };
    // A bad tag on a hundred hosts must not push out all of the service's other events.
    if service.events.first().is_none_or(|it| !it.message.contains(FAILED)) {
        service
            .announce(tx, &format!("{FAILED} on (container-instance {}): {why:.500}", pull.key.0));
    }
    if let Some(own) = service.deployment_mut(pull.key.1) {
        (0..failures).for_each(|_| own.count_failure(tx.now));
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
            tx.put(Pull { stage: Stage::TimedOut, ..Pull::clone(&own) });
            complain(tx, &own, "it took too long", 0);
        }
        Stage::Asked { until } => return Next::at(until),
        Stage::Failed { .. } | Stage::TimedOut | Stage::Over => return Next::at(tx.now + LONGEST),
    }
    Next::default()
}
