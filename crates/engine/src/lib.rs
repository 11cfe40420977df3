//! The agent's decisions. Nothing here does I/O, reads a clock or waits.
//!
//! One [`Host`] holds every task, because images are shared. Each [`Input`] updates what is known;
//! then the task is compared with what it should be, which gives the [`Effect`]s. A restart runs
//! that same code, on stored tasks whose containers all need inspecting.

mod container;
mod delivery;
#[cfg(feature = "fake")]
pub mod fake;
mod host;
mod images;
mod reference;
mod request;
mod retry;
pub mod runtime;
mod spec;
pub mod stored;
mod task;

pub use delivery::MessageId;
pub use host::{Effect, Host, Input, Settings};
pub use reference::ImageReference;
pub use request::{AGENT_LABEL, ContainerRequest, task_of_container};
pub use spec::{ContainerSpec, Network, PortSpec, TaskSpec};
pub use task::Task;
