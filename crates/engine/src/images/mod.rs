//! Getting images onto the host. Tasks that want the same image share one attempt.
//!
//! An offline site must not wait on a registry. So by default an image that was made here is used
//! with no pull, and so is a digest that is present. Any other cached tag may have moved: its
//! registry gets a moment to answer, and then the cache is used.

mod ahead;
mod ledger;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::{Timestamp, backoff};

pub use ahead::Ahead;
pub use ledger::Ledger;

use crate::retry::{Alarm, Retry};
use crate::runtime::{CallError, Image, ImageCall};
use crate::{HOLDER_IMAGE, ImageReference, PullBehavior, Settings};

const ANSWER_WHEN_CACHED: Duration = Duration::from_secs(2);
const ANSWER_WHEN_NEEDED: Duration = Duration::from_secs(60);
const MOST_ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Images {
    fetches: BTreeMap<ImageReference, Fetch>,
    pub ledger: Ledger,
}

#[derive(Default)]
struct Fetch {
    stage: Stage,
    inspections: Retry,
    failed_pulls: u32,
    next_pull_at: Timestamp,
    /// What the last attempt met.
    trouble: Option<String>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Wanted,
    Inspecting,
    Pulling {
        cached: Option<Image>,
        /// Whether `cached` will do if the pull fails.
        is_optional: bool,
    },
    /// Nobody waits for the call in flight.
    Cancelled,
    Removing,
}

pub enum Progress {
    /// Whoever wants the image should say so again.
    Stalled,
    Call(ImageCall),
    Ready {
        digest: Option<String>,
    },
    Failed(String),
}

impl Images {
    /// Says that a container needs this image. Gives the call to make, if none is under way.
    pub fn want(
        &mut self,
        image: &ImageReference,
        now: Timestamp,
        alarm: &mut Alarm,
    ) -> Option<ImageCall> {
        let fetch = self.fetches.entry(image.clone()).or_default();
        let is_due = matches!(fetch.stage, Stage::Wanted)
            && fetch.inspections.is_due(now, alarm)
            && alarm.has_come(fetch.next_pull_at.min(now + ANSWER_WHEN_NEEDED), now);
        is_due.then(|| {
            fetch.stage = Stage::Inspecting;
            ImageCall::Inspect
        })
    }

    pub fn finish(
        &mut self,
        image: &ImageReference,
        result: Result<Option<Image>, CallError>,
        settings: &Settings,
        now: Timestamp,
    ) -> Progress {
        let mut fetch = self.fetches.remove(image).unwrap_or_default();
        let ready = |found: &Image| Progress::Ready { digest: found.digest(image) };
        let progress = match (std::mem::take(&mut fetch.stage), result) {
            (Stage::Wanted | Stage::Cancelled, _) => return Progress::Stalled,
            (Stage::Removing, result) => {
                self.ledger.removed(image, result.is_ok(), now);
                return Progress::Stalled;
            }
            (Stage::Inspecting, Ok(cached)) => self.decide(image, cached, settings, &mut fetch),
            (Stage::Inspecting, Err(CallError::Unknown(cause))) => {
                fetch.inspections.attempted(now);
                fetch.trouble = Some(crate::host::waiting_for_runtime(&cause));
                Progress::Stalled
            }
            (Stage::Pulling { cached, .. }, Ok(Some(found))) => {
                self.ledger.pulled(image, &found, cached.as_ref(), now);
                ready(&found)
            }
            (Stage::Pulling { cached: Some(cached), is_optional: true }, _) => ready(&cached),
            (_, Ok(None)) => Progress::Failed(format!("{image} is gone")),
            (_, Err(CallError::Unknown(cause))) if fetch.failed_pulls + 1 < MOST_ATTEMPTS => {
                fetch.failed_pulls += 1;
                fetch.next_pull_at =
                    now + backoff(fetch.failed_pulls, FIRST_BACKOFF, Duration::MAX);
                fetch.trouble = Some(format!("Pulling {image} again, after: {cause}"));
                Progress::Stalled
            }
            (_, Err(cause)) => Progress::Failed(format!("{image}: {cause}")),
        };
        match progress {
            Progress::Stalled | Progress::Call(_) => {
                drop(self.fetches.insert(image.clone(), fetch))
            }
            Progress::Ready { .. } => self.ledger.used(image, now),
            Progress::Failed(_) => {}
        }
        progress
    }

    fn decide(
        &self,
        image: &ImageReference,
        cached: Option<Image>,
        settings: &Settings,
        fetch: &mut Fetch,
    ) -> Progress {
        let is_holder = image.to_string() == HOLDER_IMAGE;
        // Without a login, a pull from there would only tell AWS about us.
        let is_unreachable = image.is_in_ecr() && !settings.logins.contains(image.registry());
        let will_do = |found: &Image| match settings.pull_behavior {
            _ if is_holder => true,
            PullBehavior::Always => false,
            PullBehavior::Once => self.ledger.has_pulled(image),
            PullBehavior::PreferCached => true,
            PullBehavior::Default if settings.local_images_have_digests => {
                image.is_digest() || !self.ledger.holds(image, found)
            }
            PullBehavior::Default => {
                is_unreachable || image.is_digest() || found.digest(image).is_none()
            }
        };
        if let Some(found) = cached.as_ref().filter(|found| will_do(found)) {
            // A service would pin it, and no other host could pull it.
            let is_local = settings.local_images_have_digests
                && !image.is_digest()
                && !self.ledger.holds(image, found);
            return Progress::Ready { digest: found.digest(image).filter(|_| !is_local) };
        }
        if is_unreachable {
            return Progress::Failed(format!(
                "{image} is in Amazon ECR. Map '{}/' to a registry of yours in \
                 HOMEPORT_IMAGE_PREFIXES, or give a login in ECS_ENGINE_AUTH_DATA",
                image.registry()
            ));
        }
        let is_optional = cached.is_some() && settings.pull_behavior == PullBehavior::Default;
        fetch.stage = Stage::Pulling { cached, is_optional };
        Progress::Call(match is_optional {
            _ if is_holder => ImageCall::MakeHolder,
            true => ImageCall::Pull { within: ANSWER_WHEN_CACHED },
            false => ImageCall::Pull { within: ANSWER_WHEN_NEEDED },
        })
    }

    /// Gives up what nobody waits for, and returns the pulls to cancel.
    pub fn keep_only(
        &mut self,
        wanted: impl FnOnce() -> BTreeSet<ImageReference>,
    ) -> Vec<ImageReference> {
        if self.fetches.is_empty() {
            return Vec::new();
        }
        let (wanted, mut cancelled) = (wanted(), Vec::new());
        self.fetches.retain(|image, fetch| {
            if !wanted.contains(image) && matches!(fetch.stage, Stage::Pulling { .. }) {
                fetch.stage = Stage::Cancelled;
                cancelled.push(image.clone());
            }
            wanted.contains(image) || !matches!(fetch.stage, Stage::Wanted)
        });
        cancelled
    }

    /// The removals to make now. A task that then wants the image waits, and pulls it again.
    pub fn clean_up(
        &mut self,
        in_use: &BTreeSet<ImageReference>,
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<(ImageReference, ImageCall)> {
        let Some(cleanup) = &settings.image_cleanup else { return Vec::new() };
        let mut removals = Vec::new();
        for (image, id) in self.ledger.unused(in_use, cleanup, now) {
            if !self.fetches.contains_key(&image) {
                self.fetches
                    .insert(image.clone(), Fetch { stage: Stage::Removing, ..Fetch::default() });
                self.ledger.removing(&image, &id);
                removals.push((image, ImageCall::Remove { id }));
            }
        }
        removals
    }

    pub fn is_pulling(&self, image: &ImageReference) -> bool {
        self.fetches.get(image).is_some_and(|fetch| matches!(fetch.stage, Stage::Pulling { .. }))
    }

    /// What a container that wants the image is waiting for, if that may take a while.
    pub fn waiting(&self, image: &ImageReference) -> Option<String> {
        let trouble = self.fetches.get(image)?.trouble.clone();
        trouble.or_else(|| self.is_pulling(image).then(|| format!("Pulling {image}")))
    }
}
