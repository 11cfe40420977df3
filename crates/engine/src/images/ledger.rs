//! The images that this agent has pulled, which are the only ones that it ever removes.

use std::collections::BTreeSet;

use model::Timestamp;
use serde::{Deserialize, Serialize};

use crate::runtime::Image;
use crate::{ImageCleanup, ImageReference};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ledger {
    /// A tag that has moved has an entry for each image that it has named.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    id: String,
    /// Not if it was on the host before our pull.
    is_ours: bool,
    pulled_at: Timestamp,
    used_at: Timestamp,
    #[serde(skip)]
    is_going: bool,
}

impl Ledger {
    pub(super) fn has_pulled(&self, image: &ImageReference) -> bool {
        let name = image.to_string();
        self.entries.iter().any(|entry| entry.name == name)
    }

    pub(super) fn holds(&self, image: &ImageReference, found: &Image) -> bool {
        let name = image.to_string();
        self.entries.iter().any(|entry| entry.name == name && entry.id == found.id)
    }

    pub(super) fn pulled(
        &mut self,
        image: &ImageReference,
        found: &Image,
        before: Option<&Image>,
        now: Timestamp,
    ) {
        if !self.holds(image, found) {
            self.entries.push(Entry {
                name: image.to_string(),
                id: found.id.clone(),
                is_ours: before.is_none_or(|before| before.id != found.id),
                pulled_at: now,
                used_at: now,
                is_going: false,
            });
        }
    }

    pub(super) fn used(&mut self, image: &ImageReference, now: Timestamp) {
        if let Some(latest) = self.named(image).last() {
            latest.used_at = now;
        }
    }

    /// The least recently used first.
    pub(super) fn unused(
        &self,
        in_use: &BTreeSet<ImageReference>,
        cleanup: &ImageCleanup,
        now: Timestamp,
    ) -> Vec<(ImageReference, String)> {
        let mut old: Vec<_> = (self.entries.iter())
            .filter(|entry| entry.is_ours && entry.pulled_at + cleanup.minimum_age <= now)
            .collect();
        old.sort_by_key(|entry| entry.used_at);
        let is_latest =
            |entry: &Entry| self.entries.iter().rfind(|e| e.name == entry.name) == Some(entry);
        // The runtime keeps an earlier image of a name for as long as a container has it.
        let unused = old.into_iter().filter_map(|entry| {
            let image = ImageReference::parse(&entry.name)?;
            (!(in_use.contains(&image) && is_latest(entry))).then(|| (image, entry.id.clone()))
        });
        unused.take(cleanup.most_at_once).collect()
    }

    pub(super) fn removing(&mut self, image: &ImageReference, id: &str) {
        self.named(image).for_each(|entry| entry.is_going = entry.id == id);
    }

    /// One that would not go has a user that we do not know, and goes to the back of the line.
    pub(super) fn removed(&mut self, image: &ImageReference, is_gone: bool, now: Timestamp) {
        let name = image.to_string();
        self.entries.retain(|entry| !(is_gone && entry.is_going && entry.name == name));
        for entry in self.named(image).filter(|entry| entry.is_going) {
            (entry.is_going, entry.used_at) = (false, now);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn named(&mut self, image: &ImageReference) -> impl Iterator<Item = &mut Entry> {
        let name = image.to_string();
        self.entries.iter_mut().filter(move |entry| entry.name == name)
    }
}
