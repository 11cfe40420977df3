//! The shell around `control`: it serves the APIs and the agents, and commits what they change.

mod agents;
mod api;
mod drivers;
mod exec;
mod history;
mod journal;
mod listener;
mod logs;
mod metrics;
mod usage;
mod writer;

use std::sync::Arc;

use aws::sigv4::AccessKey;
pub use control::Policy;
use control::clusters::{self, ClusterSpec};
pub use drivers::local::run_guest as run_local_instance;
pub use drivers::{DriverKind, DriverSettings};
use model::Account;
use ring::rand::{SystemRandom, generate};
use store::logs::Logs;
use store::{Series, Store};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::agents::Wakers;
use crate::api::Api;
use crate::drivers::Driver;
use crate::history::History;
use crate::logs::LogStore;
use crate::metrics::Metrics;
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
    pub root_key: AccessKey,
    pub policy: Policy,
    pub driver: Option<DriverSettings>,
    /// How many stopped tasks are kept.
    pub history_limit: u32,
    /// Whether the host inside this process can take tasks, if there is one.
    pub host_ready: Option<watch::Receiver<bool>>,
}

pub struct Server {
    shared: Arc<Shared>,
    thread: WriterThread,
    driver: Option<Driver>,
}

/// What every request and every agent's socket works with.
struct Shared {
    account: Account,
    api: Api,
    writer: Writer,
    policy: Policy,
    history: History,
    logs: LogStore,
    usage: Usage,
    exec: exec::Sessions,
    console: console::Console<api::Principal>,
    wakers: Arc<Wakers>,
    metrics: Arc<Metrics>,
    host_ready: Option<watch::Receiver<bool>>,
    shutdown: CancellationToken,
}

impl Server {
    /// Loads the store, and starts the controllers.
    pub async fn open(
        store: Box<dyn Store>,
        series: Arc<dyn Series>,
        logs: Logs,
        mut settings: Settings,
    ) -> Result<Self, Fatal> {
        let driver =
            settings.driver.take().map(|each| Driver::open(each, settings.root_key.clone()));
        let driver = driver.transpose()?;
        let (metrics, wakers) = (Arc::new(Metrics::new()), Arc::new(Wakers::default()));
        let (committer, state) = Committer::load(store, metrics.clone())?;
        let account = account(state.account(), &settings)?;
        let is_founded = state.account().is_some();
        let (writer, thread) =
            Writer::start(state, settings.policy.clone(), committer, wakers.clone())?;
        // Even a command that changes nothing fails with its batch, and a full disk must not keep
        // the server from starting.
        if !is_founded {
            let account = account.clone();
            let found = writer.write(move |tx| {
                tx.found(account);
                Ok(())
            });
            found.await.map_err(|error| Fatal(error.to_string()))?;
        }

        let (api, host_ready) = (Api::new(settings.root_key), settings.host_ready);
        let shutdown = CancellationToken::new();
        let (policy, history) = (settings.policy, History::new(series, settings.history_limit));
        let shared = Shared {
            account,
            api,
            writer,
            policy,
            history,
            logs: LogStore::new(logs),
            usage: Usage::default(),
            exec: exec::Sessions::default(),
            console: console::Console::default(),
            wakers,
            metrics,
            host_ready,
            shutdown,
        };
        Ok(Self { shared: Arc::new(shared), thread, driver })
    }

    pub fn account(&self) -> &Account {
        &self.shared.account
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
        let Shared { history, logs, usage, writer, shutdown: stopped, .. } = &*self.shared;
        let tend = async { tokio::join!(history.tend(writer), logs.tend(), usage.tend(writer)) };
        let drive = stopped.run_until_cancelled(drivers::tend(self.shared.clone(), self.driver));
        tokio::join!(
            stop,
            stopped.run_until_cancelled(tend),
            drive,
            listener::serve(listener, most_connections, self.shared.clone())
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

fn random() -> Option<u128> {
    generate(&SystemRandom::new()).ok().map(|bytes| u128::from_le_bytes(bytes.expose()))
}

fn secret() -> Result<String, aws::Error> {
    let bits = random().ok_or_else(|| aws::Error::server("The system gives no random numbers."))?;
    Ok(format!("{bits:032x}"))
}
