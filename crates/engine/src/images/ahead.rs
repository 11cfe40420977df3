//! Images that the server wants here before any task needs them.

use std::collections::{BTreeMap, BTreeSet};

use model::Timestamp;

use super::{Images, Progress};
use crate::retry::Alarm;
use crate::{Effect, ImageReference};

/// Not stored: the server asks again.
#[derive(Default)]
pub struct Ahead {
    /// By deployment, what is still to come, and the first failure.
    asked: BTreeMap<u64, (BTreeSet<ImageReference>, Option<String>)>,
    pub alarm: Alarm,
}

impl Ahead {
    /// A name that is invalid is left for its task to fail on.
    pub fn ask(&mut self, deployment: u64, images: &[String]) {
        let images = images.iter().filter_map(|it| ImageReference::parse(it)).collect();
        self.asked.entry(deployment).or_insert((images, None));
    }

    pub fn awaited(&self) -> impl Iterator<Item = ImageReference> {
        self.asked.values().flat_map(|it| it.0.iter().cloned())
    }

    pub fn progressed(&mut self, image: &ImageReference, progress: &Progress) {
        let why = match progress {
            Progress::Ready { .. } => None,
            Progress::Failed(why) => Some(why),
            Progress::Stalled | Progress::Call(_) => return,
        };
        for (awaited, failure) in self.asked.values_mut() {
            if awaited.remove(image) && failure.is_none() {
                *failure = why.cloned();
            }
        }
    }

    pub fn advance(&mut self, images: &mut Images, now: Timestamp) -> Vec<Effect> {
        self.alarm = Alarm::default();
        let done = self.asked.extract_if(.., |_, it| it.0.is_empty());
        let mut effects = Vec::from_iter(
            done.map(|(deployment, (_, failure))| Effect::Pulled { deployment, failure }),
        );
        for image in self.asked.values().flat_map(|it| &it.0) {
            let call = images.want(image, now, &mut self.alarm);
            effects.extend(call.map(|call| Effect::Image { image: image.clone(), call }));
        }
        effects
    }
}
