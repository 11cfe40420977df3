use std::collections::BTreeSet;
use std::time::Duration;

use model::{Resources, named_enum};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub agent_id: String,
    pub cluster: String,
    /// Differs after each start of the machine.
    pub boot_id: String,
    pub capacity: Resources,
    /// How long an UNHEALTHY container with no `startTimeout` is waited for, from its start.
    pub start_timeout: Duration,
    /// For a container with no `stopTimeout`.
    pub stop_timeout: Duration,
    /// How long a stopped task's containers are kept, for their logs.
    pub cleanup_wait: Duration,
    pub pull_behavior: PullBehavior,
    /// Whether an image is pulled only once its container's dependencies are met.
    pub pulls_in_order: bool,
    /// The registries for which there is a login.
    pub logins: BTreeSet<String>,
    /// Whether the runtime gives a digest to images that no registry has seen.
    pub local_images_have_digests: bool,
    pub image_cleanup: Option<ImageCleanup>,
}

named_enum! {
    #[derive(Default)]
    PullBehavior {
        #[default]
        Default = "default",
        Always = "always",
        Once = "once",
        PreferCached = "prefer-cached",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageCleanup {
    pub interval: Duration,
    pub minimum_age: Duration,
    pub most_at_once: usize,
}
