//! What the engine hears, and what it asks of the shell.

use std::net::IpAddr;

use model::{Probe, TaskId, TaskReport};

use crate::runtime::{Call, CallError, Image, ImageCall, Outcome, ResourceCall};
use crate::{ImageReference, Ledger, MessageId, Task, TaskSpec};

#[derive(Clone, Debug)]
pub enum Input {
    /// A task that is known already is left as it is.
    Run(Box<TaskSpec>),
    /// Of a known task only the id counts. Otherwise its containers are looked for by name.
    Stop(Box<TaskSpec>),
    /// A payload that cannot be run. A task that is known already is left as it is.
    Refuse {
        task: TaskId,
        arn: String,
        reason: String,
    },
    /// Get these for a deployment. It is answered with `Pulled`.
    Pull {
        deployment: u64,
        images: Vec<String>,
    },
    Connected,
    Disconnected,
    ReportAcknowledged(MessageId),
    /// The runtime mentioned one of this task's containers.
    Changed(TaskId),
    /// Events may have been missed.
    Resync,
    /// It is `next_due`.
    Tick,
    Stored {
        task: TaskId,
        result: Result<(), String>,
    },
    LedgerStored,
    Called {
        task: TaskId,
        container: usize,
        result: Result<Outcome, CallError>,
    },
    ResourceCalled {
        task: TaskId,
        resource: usize,
        result: Result<(), CallError>,
    },
    ImageCalled {
        image: ImageReference,
        result: Result<Option<Image>, CallError>,
    },
    Probed {
        task: TaskId,
        container: usize,
        result: Result<(), String>,
    },
}

/// Effects may run in any order. Each that names an answer must get it, once.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answer `Stored`.
    Store(Box<Task>),
    /// Answer `LedgerStored`, even after a failure: at worst an image is never removed.
    StoreLedger(Ledger),
    /// Answer `Called`.
    Call {
        task: TaskId,
        container: usize,
        name: String,
        call: Call,
    },
    /// Answer `ResourceCalled`.
    Resource {
        task: TaskId,
        resource: usize,
        call: ResourceCall,
    },
    /// Answer `ImageCalled`.
    Image {
        image: ImageReference,
        call: ImageCall,
    },
    /// Hasten the answer to the image's call, whatever it then is.
    CancelPull(ImageReference),
    /// Answer `Probed`. `address` is `None` for a container that has none.
    Probe {
        task: TaskId,
        container: usize,
        address: Option<IpAddr>,
        probe: Probe,
    },
    Report {
        message: MessageId,
        arn: String,
        report: Box<TaskReport>,
    },
    Pulled {
        deployment: u64,
        failure: Option<String>,
    },
    /// Delete the stored task.
    Forget(TaskId),
}
