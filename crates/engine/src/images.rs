//! Getting images onto the host. Tasks that want the same image share one attempt.
//!
//! An offline site must not wait on a registry. So an image that was made here is used with no
//! pull, and so is a digest that is present. Any other cached tag may have moved: its registry
//! gets a moment to answer, and then the cache is used.

use std::collections::BTreeMap;
use std::time::Duration;

use model::Timestamp;

use crate::ImageReference;
use crate::retry::{Alarm, Retry};
use crate::runtime::{CallError, Image, ImageCall};

const ANSWER_WHEN_CACHED: Duration = Duration::from_secs(2);
const ANSWER_WHEN_ABSENT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Images(BTreeMap<ImageReference, Fetch>);

#[derive(Default)]
struct Fetch {
    stage: Stage,
    retry: Retry,
    trouble: Option<String>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Wanted,
    Inspecting,
    Pulling {
        cached_digest: Option<String>,
    },
}

pub enum Progress {
    /// The runtime did not answer, and will be asked again.
    Stalled,
    Pull(ImageCall),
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
        let fetch = self.0.entry(image.clone()).or_default();
        (matches!(fetch.stage, Stage::Wanted) && fetch.retry.is_due(now, alarm)).then(|| {
            fetch.stage = Stage::Inspecting;
            ImageCall::Inspect(image.clone())
        })
    }

    pub fn finish(
        &mut self,
        image: &ImageReference,
        result: Result<Option<Image>, CallError>,
        now: Timestamp,
    ) -> Progress {
        let mut fetch = self.0.remove(image).unwrap_or_default();
        let digest = |found: Image| image.digest_among(&found.repository_digests);
        let pull = |within| Progress::Pull(ImageCall::Pull { image: image.clone(), within });
        let (stage, progress) = match (fetch.stage, result) {
            (Stage::Pulling { .. }, Ok(Some(found))) => {
                return Progress::Ready { digest: digest(found) };
            }
            (Stage::Pulling { cached_digest: digest @ Some(_) }, _) => {
                return Progress::Ready { digest };
            }
            (Stage::Pulling { .. }, Ok(None)) => {
                return Progress::Failed(format!("{image} is gone"));
            }
            (Stage::Pulling { .. }, Err(cause)) | (_, Err(cause @ CallError::Refused(_))) => {
                return Progress::Failed(format!("{image}: {cause}"));
            }
            (_, Ok(Some(found))) => match digest(found) {
                digest if digest.is_none() || image.is_digest() => {
                    return Progress::Ready { digest };
                }
                cached_digest => (Stage::Pulling { cached_digest }, pull(ANSWER_WHEN_CACHED)),
            },
            (_, Ok(None)) => (Stage::Pulling { cached_digest: None }, pull(ANSWER_WHEN_ABSENT)),
            (_, Err(CallError::Unknown(cause))) => {
                fetch.retry.attempted(now);
                fetch.trouble = Some(cause);
                (Stage::Wanted, Progress::Stalled)
            }
        };
        self.0.insert(image.clone(), Fetch { stage, ..fetch });
        progress
    }

    pub fn is_pulling(&self, image: &ImageReference) -> bool {
        self.0.get(image).is_some_and(|fetch| matches!(fetch.stage, Stage::Pulling { .. }))
    }

    /// Why the runtime has not said whether it has the image.
    pub fn trouble(&self, image: &ImageReference) -> Option<&String> {
        self.0.get(image)?.trouble.as_ref()
    }
}
