//! The host agent: carries out what the `engine` decides, and keeps the connection to the server.

pub mod cgroups;
pub mod config;
pub mod containerd;
pub mod docker;
mod effects;
mod endpoints;
mod exec;
mod firelens;
mod host_key;
pub mod import;
mod instance_metadata;
mod link;
mod logs;
mod main_loop;
mod network;
mod payload;
mod preparation;
mod probe;
mod program;
mod registration;
mod report;
mod reset;
pub mod runtime;
mod secrets;
mod state_dir;
mod usage;

use std::path::Path;
use std::sync::Arc;

pub use engine::ImageReference;
use model::Resources;
use model::attributes::{ADDRESS, OVERLAY};
use ring::hmac;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, RuntimeKind};
use crate::containerd::Containerd;
use crate::docker::Docker;
use crate::effects::Effects;
use crate::endpoints::{Endpoints, Roles, Sources};
pub use crate::host_key::HostKey;
use crate::link::Link;
pub use crate::link::open_socket;
use crate::main_loop::MainLoop;
use crate::network::Network;
use crate::payload::Decoder;
use crate::preparation::{Logging, Preparation};
pub use crate::reset::reset;
use crate::runtime::{Complete, Facts};
use crate::secrets::Secrets;
use crate::state_dir::{Contents, Identity, StateDir};
pub use crate::state_dir::{replace as replace_file, runtime_of};

const VXLAN_PORT: u16 = 4789;

/// Why the agent cannot run, and what to do about it, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

pub struct Agent {
    config: Config,
    runtime: Arc<dyn Complete>,
    facts: Facts,
    capacity: Resources,
    endpoints: Endpoints,
    state: StateDir,
    contents: Contents,
}

impl Agent {
    /// Checks everything that is on this machine, and changes no container.
    pub async fn open(mut config: Config, directory: &Path) -> Result<Self, Fatal> {
        let (mut state, contents) = StateDir::open(directory, &config.cluster)?;
        state.join(&config.cluster, &contents.tasks)?;
        state.choose_runtime(config.runtime, &contents.tasks)?;
        instance_metadata::describe(&mut config).await?;
        let (runtime, facts) = connect(&config, &state).await?;
        let capacity = registration::capacity(&config, &facts).await?;
        let endpoints = Endpoints::open(&config, &facts, &mut state).await?;
        Ok(Self { config, runtime, facts, capacity, endpoints, state, contents })
    }

    /// Runs until `shutdown`, and leaves the containers running. `ready` is whether this host can
    /// take tasks.
    pub async fn run(
        self,
        client: aws::client::Client,
        host_key: Option<HostKey>,
        ready: watch::Sender<bool>,
        shutdown: CancellationToken,
    ) -> Result<(), Fatal> {
        let Self { mut config, runtime, facts, capacity, endpoints, state, contents } = self;
        let node = introduce_node(&mut config, &state.identity, client.endpoints().first().host());
        let network = Arc::new(Network::new(node, &state.directory, config.resolvers.clone()));
        let (events, inbox) = mpsc::channel(main_loop::MOST_QUEUED_EVENTS);
        let (instance, instance_arn) = watch::channel(None);
        let registration = registration::request(
            &config,
            &facts,
            &state.identity,
            &capacity,
            &endpoints.addresses(),
        );
        let link = Link {
            client: client.clone(),
            host_key,
            registration,
            events: events.clone(),
            instance,
        };

        let settings = settings(&config, &facts, &state.identity, capacity);
        let host = engine::Host::new(settings, contents.tasks, contents.ledger);
        let decoder = decoder(&config, facts.cgroups, &state.identity);
        let logging = Logging::new(&config, &facts, client.clone());
        let (secrets, roles) =
            (Secrets::new(client.clone(), state.identity.id.clone()), Roles::default());
        let preparation = Preparation::new(
            &config,
            endpoints.addresses(),
            logging,
            state.directory.clone(),
            (secrets, roles.clone()),
        );
        let effects = Effects::new(
            runtime.clone(),
            client.clone(),
            state,
            preparation,
            network.clone(),
            events.clone(),
        );
        let notices =
            instance_metadata::heed_notices(&config, client.clone(), instance_arn.clone());
        let (inspector, cluster) = (runtime.clone(), config.cluster.clone());
        let sources = Arc::new(Sources {
            events: events.clone(),
            inspector,
            client,
            roles: roles.clone(),
            cluster,
            instance_arn,
        });
        tokio::select! {
            () = shutdown.cancelled() => Ok(()),
            () = MainLoop::new(host, decoder, effects, roles, ready).run(inbox) => Ok(()),
            () = main_loop::watch_runtime(&*runtime, &events) => Ok(()),
            () = main_loop::judge_runtime(&*runtime, &events) => Ok(()),
            () = usage::measure(&*runtime, &events) => Ok(()),
            () = endpoints.serve(&sources) => Ok(()),
            () = network.run(&sources) => Ok(()),
            () = notices => Ok(()),
            fatal = link.run() => Err(fatal),
        }
    }
}

/// To the runtime that has this directory's containers.
async fn connect(config: &Config, state: &StateDir) -> Result<(Arc<dyn Complete>, Facts), Fatal> {
    fn shared((runtime, facts): (impl Complete + 'static, Facts)) -> (Arc<dyn Complete>, Facts) {
        (Arc::new(runtime), facts)
    }
    match state.identity.runtime() {
        RuntimeKind::Docker => Docker::connect(config).await.map(shared),
        RuntimeKind::Containerd => {
            Containerd::connect(config, &state.directory, &state.identity.id).await.map(shared)
        }
    }
}

/// Adds to the attributes how gateways and other hosts reach this one.
fn introduce_node(config: &mut Config, identity: &Identity, server: &str) -> overlay::Node {
    let given = config.attributes.get(ADDRESS).and_then(|text| text.parse().ok());
    let address = given.unwrap_or_else(|| overlay::own_address(server));
    // A machine's first agent has the usual ports, and any other one of its own.
    let own = identity.metadata_port.filter(|port| *port != endpoints::USUAL_METADATA_PORT);
    let endpoint =
        std::net::SocketAddr::from((address, config.overlay_port.or(own).unwrap_or(VXLAN_PORT)));
    config.attributes.insert(ADDRESS.to_owned(), address.to_string());
    config.attributes.insert(model::attributes::RUNTIME.to_owned(), config.runtime.to_string());
    let is_local =
        config.runtime == RuntimeKind::Containerd || config.docker_host.starts_with("unix:");
    if config.has_vpcs && is_local && overlay::obstacle().is_none() {
        config.attributes.insert(OVERLAY.to_owned(), endpoint.to_string());
    }
    overlay::Node::new(&identity.id, endpoint, true)
}

fn settings(
    config: &Config,
    facts: &Facts,
    identity: &Identity,
    capacity: Resources,
) -> engine::Settings {
    engine::Settings {
        agent_id: identity.id.clone(),
        cluster: config.cluster.clone(),
        boot_id: boot_id(),
        capacity,
        start_timeout: config.start_timeout,
        stop_timeout: config.stop_timeout,
        cleanup_wait: config.cleanup_wait,
        pull_behavior: config.pull_behavior,
        pulls_in_order: config.pulls_in_order,
        logins: config.logins.keys().cloned().collect(),
        local_images_have_digests: facts.local_images_have_digests,
        image_cleanup: config.image_cleanup,
    }
}

fn decoder(config: &Config, cgroups: Option<cgroups::Layout>, identity: &Identity) -> Decoder {
    Decoder {
        agent_id: identity.id.clone(),
        secret: hmac::Key::new(hmac::HMAC_SHA256, identity.secret.as_bytes()),
        mappings: config.mappings.clone(),
        cgroups: cgroups.filter(|_| config.has_task_cgroups),
    }
}

fn boot_id() -> String {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().trim().to_owned()
}
