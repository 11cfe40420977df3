//! The shell around `control`: it serves the APIs and the agents, and commits what they change.

mod agents;
mod api;
mod audit;
mod drivers;
mod exec;
mod files;
mod gateways;
mod history;
mod journal;
mod listener;
mod logs;
mod metrics;
mod reach;
mod sealing;
mod tls;
mod usage;
mod writer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws::client::Endpoint;
use aws::sigv4::AccessKey;
use aws::tls::Pin;
pub use control::Policy;
use control::clusters::{self, ClusterSpec};
use control::identity::presets;
use control::network::vpcs;
use control::vault;
pub use drivers::local::run_guest as run_local_instance;
pub use drivers::{DriverKind, DriverSettings};
use model::Account;
use model::network::balancing::Listener;
use ring::rand::{SystemRandom, generate};
use store::logs::Logs;
use store::{Series, Store};
pub use tls::TlsSettings;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::agents::Wakers;
use crate::api::Api;
use crate::audit::Audit;
use crate::drivers::Driver;
use crate::gateways::Gateways;
use crate::history::History;
use crate::logs::LogStore;
use crate::metrics::Metrics;
use crate::reach::Reach;
use crate::sealing::{SIGNING_KEY, Sealer};
use crate::tls::Tls;
use crate::usage::Usage;
use crate::writer::{Committer, Writer, WriterThread};

pub const DEFAULT_ACCOUNT_ID: &str = "123456789012";
pub const DEFAULT_REGION: &str = "us-east-1";

/// Why the server cannot run, and what to do about it, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

pub struct Settings {
    /// The first start fixes this and the region. `None` takes what is stored.
    pub account_id: Option<String>,
    pub region: Option<String>,
    /// Where it listens.
    pub address: SocketAddr,
    pub advertised: Option<Endpoint>,
    pub tls: Option<TlsSettings>,
    pub root_key: AccessKey,
    pub sealing_key: PathBuf,
    pub access: AccessSettings,
    pub policy: Policy,
    pub driver: Option<DriverSettings>,
    /// How many stopped tasks are kept.
    pub history_limit: u32,
    /// Whether the host inside this process can take tasks, if there is one.
    pub host_ready: Option<watch::Receiver<bool>>,
}

#[derive(Clone, Copy)]
pub struct AccessSettings {
    pub task_credentials_life: Duration,
    /// How long a host uses a secret before it makes another.
    pub host_key_life: Duration,
    /// Calls a second, of each caller but the root.
    pub rate_limit: u32,
    /// Entries of each kind.
    pub audit_limit: u32,
}

pub struct Stores {
    pub records: Box<dyn Store>,
    pub history: Arc<dyn Series>,
    pub audit: Arc<dyn Series>,
    pub logs: Logs,
}

pub struct Server {
    tls: Option<Tls>,
    shared: Arc<Shared>,
    thread: WriterThread,
    driver: Option<Driver>,
}

/// What every request and every agent's socket works with.
struct Shared {
    account: Account,
    api: Api,
    reach: Reach,
    sealer: Arc<Sealer>,
    audit: Audit,
    gateways: Gateways,
    writer: Writer,
    policy: Policy,
    history: History,
    logs: LogStore,
    usage: Usage,
    exec: exec::Sessions,
    console: console::Console<api::access::Credential>,
    wakers: Arc<Wakers>,
    metrics: Arc<Metrics>,
    host_ready: Option<watch::Receiver<bool>>,
    shutdown: CancellationToken,
}

impl Server {
    /// Loads the store, and starts the controllers.
    pub async fn open(stores: Stores, mut settings: Settings) -> Result<Self, Fatal> {
        let (metrics, wakers) = (Arc::new(Metrics::new()), Arc::new(Wakers::default()));
        let (committer, state) = Committer::load(stores.records, metrics.clone())?;
        let account = account(state.account(), &settings)?;
        let sealer = Arc::new(Sealer::open(&settings.sealing_key, &state)?);
        let tls = settings.tls.take().map(Tls::open).transpose()?;
        let pin = tls.as_ref().map(|tls| tls.pin);
        let reach = Reach { address: settings.address, advertised: settings.advertised, pin };
        let driver = settings.driver.map(|each| Driver::open(each, &reach, &settings.root_key));
        let driver = driver.transpose()?;
        let (writer, thread) =
            Writer::start(state, settings.policy.clone(), committer, wakers.clone())?;
        let signing_key =
            initialize(&writer, &account, &sealer).await.map_err(|error| Fatal(error.0.message))?;
        let api = Api::new(settings.root_key, &signing_key, settings.access);
        api.sessions.load_keys(&writer.snapshot(), &*sealer).map_err(|e| Fatal(e.to_string()))?;
        let shared = Shared {
            account,
            api,
            reach,
            sealer,
            gateways: Gateways::new(&writer.snapshot()),
            audit: Audit::start(stores.audit, settings.access.audit_limit)?,
            writer,
            policy: settings.policy,
            history: History::new(stores.history, settings.history_limit),
            logs: LogStore::new(stores.logs),
            usage: Usage::default(),
            exec: exec::Sessions::default(),
            console: console::Console::default(),
            wakers,
            metrics,
            host_ready: settings.host_ready,
            shutdown: CancellationToken::new(),
        };
        Ok(Self { shared: Arc::new(shared), tls, thread, driver })
    }

    pub fn account(&self) -> &Account {
        &self.shared.account
    }

    /// That of its own authority, if it serves TLS.
    pub fn pin(&self) -> Option<Pin> {
        self.shared.reach.pin
    }

    /// For `AWS_CA_BUNDLE`.
    pub fn ca_bundle(&self) -> Option<PathBuf> {
        self.tls.as_ref()?.bundle.clone()
    }

    /// Each call of what it gives returns once there is a listener for a gateway to serve.
    pub fn listener_watch(&self) -> impl AsyncFn() + use<> {
        let shared = self.shared.clone();
        async move || {
            let mut news = shared.wakers.for_network();
            while shared.writer.snapshot().all::<Listener>().next().is_none()
                && news.changed().await.is_ok()
            {}
        }
    }

    /// Does nothing if the cluster exists.
    pub async fn create_cluster(&self, name: &str) -> Result<(), Fatal> {
        if self.shared.writer.snapshot().active_cluster(name).is_ok() {
            return Ok(());
        }
        let spec = ClusterSpec::named(name);
        let created = self.shared.writer.write(|tx| clusters::create(tx, spec)).await;
        created.map(drop).map_err(|e| Fatal(format!("cannot create cluster {name}: {e}")))
    }

    /// Serves until `shutdown`, then finishes the requests and the commits that have begun.
    pub async fn serve(
        mut self,
        listener: TcpListener,
        most_connections: usize,
        shutdown: CancellationToken,
    ) -> Result<(), Fatal> {
        let stop = async {
            shutdown.run_until_cancelled(self.thread.ended()).await;
            self.shared.shutdown.cancel();
        };
        let Shared { history, logs, usage, writer, gateways, wakers, shutdown: stopped, .. } =
            &*self.shared;
        let tend = async {
            tokio::join!(
                history.tend(writer),
                logs.tend(),
                usage.tend(writer),
                gateways.tend(writer, wakers)
            )
        };
        let drive = stopped.run_until_cancelled(drivers::tend(self.shared.clone(), self.driver));
        tokio::join!(
            stop,
            stopped.run_until_cancelled(tend),
            drive,
            listener::serve(
                listener,
                most_connections,
                self.tls.map(|tls| tls.acceptor),
                self.shared.clone()
            )
        );
        self.thread.stop().await
    }
}

/// Stored ARNs spell the account and the region, so neither can change.
fn account(stored: Option<&Account>, settings: &Settings) -> Result<Account, Fatal> {
    let (id, region) = stored.map_or((DEFAULT_ACCOUNT_ID, DEFAULT_REGION), |a| (&a.id, &a.region));
    let asked = Account::new(
        settings.account_id.as_deref().unwrap_or(id),
        settings.region.as_deref().unwrap_or(region),
    );
    let asked = asked.map_err(|invalid| Fatal(invalid.0))?;
    if stored.is_some_and(|stored| *stored != asked) {
        return Err(Fatal(format!(
            "this installation is account {id} in {region}, which cannot change: leave out \
             --account-id and --region, or choose another --data-dir"
        )));
    }
    Ok(asked)
}

/// Gives a store what it lacks, and returns its signing key. It writes only if it must, since a full
/// disk must not keep the server from starting.
async fn initialize(
    writer: &Writer,
    account: &Account,
    sealer: &Arc<Sealer>,
) -> api::errors::Result<Vec<u8>> {
    let (state, account, seal) = (writer.snapshot(), account.clone(), sealer.clone());
    if state.sealed(SIGNING_KEY).is_none() {
        let key = random_bytes::<32>()?;
        let found = writer.write(move |tx| {
            tx.found(account.clone());
            presets::furnish(tx, &account)?;
            vault::put(tx, &*seal, SIGNING_KEY, &key)
        });
        found.await?;
    } else if sealer.is_ahead_of(&state) {
        sealer.reseal(writer).await?;
    }
    if state.network_resources().next().is_none()
        && let Err(error) = writer.write(vpcs::furnish).await
    {
        tracing::warn!("cannot make the default VPC: {error}");
    }
    Ok(writer.snapshot().unseal(&**sealer, SIGNING_KEY)?)
}

fn random_bytes<const N: usize>() -> Result<[u8; N], aws::Error> {
    let bytes = generate(&SystemRandom::new()).map(|bytes| bytes.expose());
    bytes.map_err(|_| aws::Error::server("The system gives no random numbers."))
}

fn random() -> Option<u128> {
    random_bytes().ok().map(u128::from_le_bytes)
}

fn secret() -> Result<String, aws::Error> {
    Ok(format!("{:032x}", u128::from_le_bytes(random_bytes()?)))
}
