//! What the engine may ask of a container runtime, and what it may hear back.

use std::net::IpAddr;
use std::time::Duration;

use model::{HealthStatus, NetworkBinding, Timestamp};

use crate::{ContainerRequest, ImageReference, Resource};

/// A call on one container, which is known by its name or its id.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Answers `Created`. If the name is taken, the outcome is unknown.
    Create(Box<ContainerRequest>),
    /// Starting what runs is no error, and what has exited runs again.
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
    Inspected(Option<Box<Observation>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub id: String,
    pub state: Observed,
    /// Its latest start.
    pub started_at: Option<Timestamp>,
    /// What the latest health check that failed printed.
    pub failed_check: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Observed {
    /// It has never run. `error` is why a start failed.
    Created {
        error: Option<String>,
    },
    /// `bindings` has one entry for each port, in order.
    Running {
        bindings: Vec<NetworkBinding>,
        address: Option<IpAddr>,
        health: HealthStatus,
    },
    Exited(Exit),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub at: Option<Timestamp>,
    /// Also set when only a child process was killed.
    pub out_of_memory: bool,
    /// The runtime has restarted since the container started, in a way that ends containers.
    pub runtime_restarted: bool,
}

/// Doing either twice is no error.
#[derive(Clone, Debug, PartialEq)]
pub enum ResourceCall {
    Provide(Resource),
    Release(Resource),
}

/// Each answers with the image that then has the name, if one does.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageCall {
    Inspect,
    /// Gives up if the registry has not answered `within`. Only a failure that another attempt
    /// would meet too is `Refused`.
    Pull {
        within: Duration,
    },
    MakeHolder,
    /// Takes the name from the image with this id, and deletes that once it has no other.
    Remove {
        id: String,
    },
}

/// An image that is on the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub id: String,
    /// `REPOSITORY@DIGEST`, for each repository that it was pulled from or pushed to.
    pub repository_digests: Vec<String>,
}

impl Image {
    pub(crate) fn digest(&self, name: &ImageReference) -> Option<String> {
        name.digest_among(&self.repository_digests)
    }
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
