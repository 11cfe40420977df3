//! `up`, `server` and `agent`: each checks all that it can, then runs until it is signalled.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use agent::Agent;
use anyhow::{Result, anyhow, bail, ensure};
use aws::client::{Client, Endpoint, Endpoints};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use server::{AccessSettings, DriverKind, DriverSettings, Policy, Server, Storage, TlsSettings};
use store::sqlite::{self, Lock};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cli::{
    CapacityArgs, DaemonArgs, GatewayArgs, HostArgs, InstanceDriver, SecurityArgs, ServerArgs,
};
use crate::data_dir::DataDir;
use crate::env::Published;
use crate::{joining, logging, root_key, storage};

/// For a write to disk that is under way when everything else has ended.
const LAST_WAIT: Duration = Duration::from_secs(2);
/// Each has a heap of its own, and a burst of starts makes dozens.
const SPARE_THREADS_STAY: Duration = Duration::from_secs(1);
const TRIM_EVERY: Duration = Duration::from_secs(2);

pub fn run<F: Future<Output = Result<()>>>(
    args: &DaemonArgs,
    daemon: impl FnOnce(CancellationToken) -> F,
) -> Result<()> {
    logging::start(args.log_format, args.log_level);
    // The usual soft limit, 1,024, is about that many agents.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_keep_alive(SPARE_THREADS_STAY).build()?;
    // mimalloc gives freed memory back only while it is busy, so a burst would be kept for good.
    std::thread::Builder::new().name("trim".to_owned()).spawn(|| {
        loop {
            std::thread::sleep(TRIM_EVERY);
            mimalloc::collect(true);
        }
    })?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = CancellationToken::new();
        let signalled = stop.clone();
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping; containers keep running");
            signalled.cancel();
        });
        daemon(stop).await
    });
    runtime.shutdown_timeout(LAST_WAIT);
    outcome
}

pub async fn server(
    data: &DataDir,
    args: ServerArgs,
    daemon: &DaemonArgs,
    stop: CancellationToken,
) -> Result<()> {
    let opened = OpenServer::new(data, args, daemon, None).await?;
    opened.announce()?;
    Ok(opened.server.serve(opened.listener, most_connections(), stop).await?)
}

pub async fn agent(
    data: &DataDir,
    server: Option<Endpoints>,
    join_token: Option<String>,
    host: HostArgs,
    daemon: &DaemonArgs,
    stop: CancellationToken,
) -> Result<()> {
    let mut config = host.load_config()?;
    let given = join_token.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    config.join_token = given.map_err(anyhow::Error::msg)?.or(config.join_token);
    let (client, host_key) = joining::client(data, server, &mut config, daemon.insecure_http)?;
    let agent = Agent::open(config, &data.agent()).await?;
    Ok(agent.run(client, host_key, watch::Sender::new(false), stop).await?)
}

pub async fn up(
    data: &DataDir,
    args: ServerArgs,
    host: HostArgs,
    gateway: GatewayArgs,
    daemon: &DaemonArgs,
    stop: CancellationToken,
) -> Result<()> {
    let mut config = host.load_config()?;
    config.attributes.insert(model::attributes::FARGATE.to_owned(), "true".to_owned());
    config.has_vpcs &= gateway.vpc_networking;
    let (ready, host_ready) = watch::channel(false);
    let opened = OpenServer::new(data, args, daemon, Some((host_ready, &config.cluster))).await?;
    let agent = Agent::open(config.clone(), &data.agent()).await?;
    if config.server.is_some() {
        tracing::warn!("ECS_BACKEND_HOST has no effect on `up`, whose agent joins its own server");
    }
    opened.announce()?;

    let balancing = stop.run_until_cancelled(crate::gateway::keep_running(
        data,
        &gateway,
        opened.server.listener_watch(),
    ));
    // The agent ends first, so that it does not take its server's going for a fault.
    let agent_ended = CancellationToken::new();
    let agent = async {
        let _guard = agent_ended.clone().drop_guard();
        agent.run(opened.client, None, ready, stop.clone()).await
    };
    let server = async {
        let _guard = stop.clone().drop_guard();
        opened.server.serve(opened.listener, most_connections(), agent_ended.clone()).await
    };
    let (served, ran, _) = tokio::join!(server, agent, balancing);
    served?;
    Ok(ran?)
}

/// A server that has its store and its port, and does not answer yet.
struct OpenServer {
    server: Server,
    listener: TcpListener,
    /// As the root, from this machine.
    client: Client,
    published: Published,
    directory: std::path::PathBuf,
    _lock: Lock,
}

impl OpenServer {
    /// `host` is whether the one inside this process is ready, and its cluster.
    async fn new(
        data: &DataDir,
        args: ServerArgs,
        daemon: &DaemonArgs,
        host: Option<(watch::Receiver<bool>, &str)>,
    ) -> Result<Self> {
        let (listen, policy, kind) = (args.listen, policy(&args), driver(&args.capacity)?);
        let tls = tls(&args, daemon, data)?;
        let given_key = root_key::from_environment()?;
        let database = storage::database(&args.store)?;
        ensure!(
            database.is_none() || !matches!(kind, Some(DriverKind::Local(_))),
            "--instance-driver local does not go with --store: the next leader could not reach its machines"
        );
        let (directory, name) = (data.create_server()?, database.as_ref().map(ToString::to_string));
        let lock = Lock::take(&directory)?;
        let storage = match database {
            Some(database) => {
                storage::check_is_not_left_behind(&directory, database.clone()).await?;
                Storage::Postgres { database, most_log_bytes: args.logs_max_size }
            }
            None => {
                storage::check_is_not_moved(&directory)?;
                Storage::Sqlite(sqlite::open(&directory, args.logs_max_size)?.into())
            }
        };
        let listener = bind(listen).await?;
        let key = given_key.map_or_else(|| root_key::stored_or_new(&directory), Ok)?;
        let address = reachable(listener.local_addr()?);
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let is_remote = matches!(kind, Some(DriverKind::Command(_)));
        if is_remote && listen.ip().is_unspecified() && args.advertise.is_none() {
            tracing::warn!("launched machines will look for the server at {url}: set --advertise");
        }
        let ServerArgs {
            account_id,
            region,
            history_limit,
            advertise,
            security,
            allow_destinations,
            ..
        } = args;
        let SecurityArgs { task_credentials_life, host_key_life, rate_limit, audit_limit, .. } =
            security;
        // The operator's certificate is unlikely to name the address that we listen on.
        let public_url =
            advertise.as_ref().filter(|_| security.tls_cert.is_some()).map(ToString::to_string);
        let settings = server::Settings {
            account_id,
            region,
            address: listener.local_addr()?,
            advertised: advertise,
            tls,
            root_key: key.clone(),
            sealing_key: security.sealing_key_file.unwrap_or_else(|| directory.join("sealing.key")),
            access: AccessSettings {
                task_credentials_life,
                host_key_life,
                rate_limit,
                audit_limit,
            },
            policy,
            driver: kind.map(|kind| DriverSettings {
                kind,
                directory: directory.join("instances"),
                address,
            }),
            history_limit,
            allowed_destinations: allow_destinations,
            clusters: host.iter().flat_map(|(_, own)| ["default", own]).map(Into::into).collect(),
            host_ready: host.map(|(ready, _)| ready),
        };
        let server = Server::open(storage, settings).await?;
        let (region, pin, ca_bundle) =
            (server.account().region.clone(), server.pin(), server.ca_bundle());
        let published = Published {
            url,
            public_url,
            region,
            access_key_id: key.id.clone(),
            pin,
            ca_bundle,
            database: name,
        };
        Ok(Self {
            server,
            listener,
            client: published.client(key)?,
            published,
            directory,
            _lock: lock,
        })
    }

    fn announce(&self) -> Result<()> {
        self.published.write(&self.directory)?;
        let (url, account) = (self.published.url.as_str(), self.server.account());
        let (region, account) = (account.region.as_str(), account.id.as_str());
        tracing::info!(url, account, region, "serving; for a client, eval \"$(homeport env)\"");
        Ok(())
    }
}

/// `None` is plain HTTP.
fn tls(args: &ServerArgs, daemon: &DaemonArgs, data: &DataDir) -> Result<Option<TlsSettings>> {
    let SecurityArgs { tls, tls_cert, tls_key, tls_names, .. } = &args.security;
    let is_asked = *tls || tls_cert.is_some() || !tls_names.is_empty();
    ensure!(
        !(is_asked && daemon.insecure_http),
        "--insecure-http does not go with the --tls flags"
    );
    if !is_asked && (daemon.insecure_http || args.listen.ip().is_loopback()) {
        return Ok(None);
    }
    ensure!(
        args.advertise.as_ref().is_none_or(Endpoint::is_tls),
        "this server speaks TLS, so --advertise must begin with https://"
    );
    let advertised = args.advertise.iter().map(|url| url.host().to_owned());
    let bound = reachable(args.listen).ip().to_string();
    let names = tls_names.iter().cloned().chain(advertised).chain([bound]).collect();
    Ok(Some(TlsSettings {
        directory: data.server(),
        files: tls_cert.clone().zip(tls_key.clone()),
        names,
    }))
}

fn policy(args: &ServerArgs) -> Policy {
    let mut zones = args.capacity.zones.clone();
    zones.sort();
    zones.dedup();
    Policy {
        lost_after: args.lost_after,
        settle: args.settle,
        scale_in_delay: args.capacity.scale_in_delay,
        launch_timeout: args.capacity.launch_timeout,
        has_driver: args.capacity.instance_driver.is_some(),
        instance_types: args.capacity.instance_types.clone().unwrap_or_default(),
        zones,
        balancer_domain: args.balancer_domain.clone(),
    }
}

fn driver(args: &CapacityArgs) -> Result<Option<DriverKind>> {
    Ok(match (args.instance_driver, args.instance_driver_command.clone()) {
        (None, None) => None,
        (Some(InstanceDriver::Command), Some(program)) => Some(DriverKind::Command(program)),
        (Some(InstanceDriver::Local), None) => {
            let given = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
            Some(DriverKind::Local(
                given.unwrap_or_else(|| agent::config::USUAL_DOCKER_HOST.to_owned()),
            ))
        }
        _ => bail!("--instance-driver command and --instance-driver-command FILE go together"),
    })
}

/// Half of our files, so that idle clients cannot take those of the store, Docker and the agents.
pub fn most_connections() -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok());
    files.unwrap_or(usize::MAX).min(1 << 17) / 2
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is in use: stop what listens there, or choose another --listen")
        }
        _ => anyhow!("cannot listen on {address}: {error}; choose another --listen"),
    })
}

/// "Every address" is not one that a client can call.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}
