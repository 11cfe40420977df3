//! The control plane's state and decisions. Nothing here does I/O, reads a clock or waits.
//!
//! A command is a function of a [`Tx`], run by [`Control::execute`]. Controllers run in
//! [`Control::reconcile`]. Both give a list of changes, which the [`pipeline`] commits in the
//! form that [`stored`] gives them. A [`session`] tells an agent what the committed state says.

mod agenda;
pub mod audit;
pub mod automation;
pub mod capacity;
pub mod clusters;
mod control;
pub mod definitions;
mod error;
pub mod identity;
pub mod instances;
pub mod lease;
pub mod network;
pub mod pipeline;
pub mod placement;
mod policy;
pub mod retention;
pub mod secrets;
pub mod services;
pub mod session;
pub mod settings;
mod state;
pub mod stored;
pub mod tags;
pub mod tasks;
pub mod teardown;
mod tx;
pub mod vault;

pub use control::{Control, Reconciled};
pub use error::{Error, Result};
pub use policy::Policy;
pub use state::{Change, Counts, Delta, State};
pub use tx::Tx;
