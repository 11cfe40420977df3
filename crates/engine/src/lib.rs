//! The agent's decisions. Nothing here does I/O, reads a clock or waits.
//!
//! One [`Host`] holds every task, because ports, GPUs and images are shared. Each [`Input`] updates
//! what is known; then the task is compared with what it should be, which gives the [`Effect`]s. A
//! restart runs that same code, on stored tasks whose containers all need inspecting.

mod admission;
mod container;
mod delivery;
#[cfg(feature = "fake")]
pub mod fake;
mod host;
mod images;
mod ordering;
mod prober;
mod reference;
mod report;
mod request;
mod resource;
mod retry;
pub mod runtime;
mod runtime_health;
mod settings;
mod spec;
pub mod stored;
mod task;

pub use delivery::MessageId;
pub use host::{Effect, Host, Input};
pub use images::Ledger;
pub use reference::ImageReference;
pub use request::{AGENT_LABEL, ContainerRequest, LEAST_MEMORY_MIB, Namespace, TASK_LABEL};
pub use runtime_health::{CallKind, RuntimeHealth, Sign};
pub use settings::{ImageCleanup, PullBehavior, Settings};
pub use spec::*;
pub use task::{Container, Phase, Task};
