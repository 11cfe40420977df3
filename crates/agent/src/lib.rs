//! The host agent: carries out what the `engine` decides, and keeps the connection to the server.

pub mod config;
pub mod docker;
mod link;
mod main_loop;
mod payload;
mod registration;
mod report;
pub mod runtime;
mod state_dir;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::docker::Docker;
use crate::link::Link;
use crate::runtime::{Facts, Runtime};
use crate::state_dir::StateDir;
pub use crate::state_dir::replace as replace_file;

/// Why the agent cannot run, and what to do about it, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

pub struct Agent {
    config: Config,
    runtime: Docker,
    facts: Facts,
    state: StateDir,
    tasks: Vec<engine::Task>,
}

impl Agent {
    /// Checks everything that is on this machine, and changes no container.
    pub async fn open(config: Config, directory: &Path) -> Result<Self, Fatal> {
        let (state, tasks) = StateDir::open(directory, &config.cluster)?;
        let (runtime, facts) = Docker::connect(&config.docker_host).await?;
        Ok(Self { config, runtime, facts, state, tasks })
    }

    /// Runs until `shutdown`, and leaves the containers running. `ready` is whether this host can
    /// take tasks.
    pub async fn run(
        self,
        client: aws::client::Client,
        ready: watch::Sender<bool>,
        shutdown: CancellationToken,
    ) -> Result<(), Fatal> {
        let Self { config, runtime, facts, state, tasks } = self;
        let agent_id = state.agent_id().to_owned();
        let registration = registration::request(&config, &facts, &agent_id)?;
        let settings = engine::Settings {
            agent_id: agent_id.clone(),
            cluster: config.cluster,
            stop_timeout: config.stop_timeout,
            cleanup_wait: config.cleanup_wait,
        };
        let runtime = Arc::new(runtime);
        let host = engine::Host::new(settings, tasks);
        let (main_loop, events) = main_loop::MainLoop::new(host, runtime.clone(), state, ready);
        let link = Link { client, registration, events: events.clone() };
        tokio::select! {
            () = shutdown.cancelled() => Ok(()),
            () = main_loop.run() => Ok(()),
            () = main_loop::watch_runtime(&*runtime as &dyn Runtime, &agent_id, &events) => Ok(()),
            fatal = link.run() => Err(fatal),
        }
    }
}
