//! Hosts that come and go: capacity providers, Auto Scaling groups and their machines.
//!
//! Three controllers work from the outside in. A provider's places its queue and sets its group's
//! desired capacity. A group's requests and retires machines to match. A machine's takes it through
//! its phases, of which two wait for the instance driver.

pub mod activities;
pub mod groups;
pub mod machines;
mod offers;
mod packing;
pub mod pools;
pub mod providers;
mod queue;
pub mod refreshes;
pub mod renaming;
mod scaling;
mod sizing;
pub mod templates;
mod waking;

pub(crate) use scaling::reconcile as reconcile_provider;
pub(crate) use sizing::reconcile as reconcile_group;
pub(crate) use waking::concerned;
