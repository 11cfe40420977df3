//! The control plane on a controlled clock, with the tests playing its agents.
#![cfg(test)]

mod deployments;
mod hosts;
mod placement;
mod properties;
mod services;
mod sessions;
mod tasks;
mod world;
