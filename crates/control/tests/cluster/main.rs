//! The control plane on a controlled clock, with the tests playing its agents.
#![cfg(test)]

mod capacity;
mod cloud;
mod deployments;
mod groups;
mod hosts;
mod placement;
mod properties;
mod pulls;
mod releases;
mod rules;
mod services;
mod sessions;
mod tasks;
mod world;
