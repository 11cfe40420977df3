//! What the engine may ask of a container runtime, and what it may hear back.

use std::time::Duration;

use model::{NetworkBinding, Timestamp};

use crate::{ContainerRequest, ImageReference};

/// A call on one container, which is known by its name.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Answers `Created`. If the name is taken, the outcome is unknown.
    Create(Box<ContainerRequest>),
    /// Starting what runs is no error.
    Start,
    /// Answers `Inspected`.
    Inspect,
    /// Sends the stop signal, kills after `grace`, and returns when the container has exited.
    Stop { grace: Duration },
    /// Kills it if need be. Removing what is absent is no error.
    Remove,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Created {
        id: String,
    },
    /// `None` only if the runtime said that there is no such container.
    Inspected(Option<Observation>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub id: String,
    pub state: Observed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Observed {
    /// It has never run. `error` is why a start failed.
    Created {
        error: Option<String>,
    },
    Running {
        bindings: Vec<NetworkBinding>,
    },
    /// `out_of_memory` is also set when only a child process was killed.
    Exited {
        code: i32,
        out_of_memory: bool,
        at: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImageCall {
    Inspect(ImageReference),
    /// Gives up if the registry has not answered `within`. Answers as `Inspect` does.
    Pull {
        image: ImageReference,
        within: Duration,
    },
}

/// An image that is on the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// `REPOSITORY@DIGEST`, for each repository that it was pulled from or pushed to.
    pub repository_digests: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    /// The runtime answered, and said no.
    #[error("{0}")]
    Refused(String),
    /// It may have happened, or may still.
    #[error("{0}")]
    Unknown(String),
}
