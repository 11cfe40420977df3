//! The shell around `control`: it serves the APIs and the agents, and commits what they change.

mod agents;
mod api;
mod audit;
mod automation;
mod drivers;
mod exec;
mod files;
mod gateways;
mod history;
mod journal;
mod listener;
mod logs;
mod metrics;
mod monitoring;
mod node;
mod reach;
mod replica;
mod sealing;
mod stacks;
mod succession;
mod term;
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
use control::State;
pub use drivers::local::run_guest as run_local_instance;
pub use drivers::{DriverKind, DriverSettings};
use model::Account;
use model::network::vpc::IpNet;
use ring::rand::{SystemRandom, generate};
use store::Stores;
use store::postgres::Database;
pub use tls::TlsSettings;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::node::Node;
use crate::replica::Replica;
use crate::sealing::Sealer;
use crate::succession::Standby;
use crate::term::{Reign, Shared};
use crate::tls::Tls;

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
    /// The loopback and link-local addresses that HTTP targets may have.
    pub allowed_destinations: Vec<IpNet>,
    /// They are made, if they do not exist, whenever this server begins to lead.
    pub clusters: Vec<String>,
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

pub enum Storage {
    /// One server's own.
    Sqlite(Box<Stores>),
    Postgres {
        database: Database,
        most_log_bytes: u64,
    },
}

pub struct Server {
    node: Arc<Node>,
    tls: Option<Tls>,
    account: Account,
    part: Part,
}

enum Part {
    /// Its one term lasts as long as it does.
    Alone(Reign),
    AmongOthers(Box<Standby>),
}

impl Server {
    /// Loads the store. A server that is alone also starts the controllers.
    pub async fn open(storage: Storage, mut settings: Settings) -> Result<Self, Fatal> {
        match storage {
            Storage::Sqlite(mut stores) => {
                let replica = Replica::load(|visit| stores.records.load(visit))?;
                let (account, _) = settings.admit(&replica.state)?;
                let tls = settings.tls.take().map(Tls::open).transpose()?;
                let node = Node::new(settings, tls.as_ref().map(|tls| tls.pin), None)?;
                let part = Part::Alone(Reign::begin(&node, *stores, replica, None).await?);
                Ok(Self { node, tls, account, part })
            }
            Storage::Postgres { database, most_log_bytes } => {
                let replica = succession::open(&database).await?;
                let (account, _) = settings.admit(&replica.state)?;
                let tls = settings.tls.take().map(Tls::open).transpose()?;
                let node = Node::new(settings, tls.as_ref().map(|tls| tls.pin), Some(&database))?;
                let standby = Standby::new(node.clone(), database, most_log_bytes, replica)?;
                Ok(Self { node, tls, account, part: Part::AmongOthers(Box::new(standby)) })
            }
        }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// That of its own authority, if it serves TLS.
    pub fn pin(&self) -> Option<Pin> {
        self.node.reach.pin
    }

    /// For `AWS_CA_BUNDLE`.
    pub fn ca_bundle(&self) -> Option<PathBuf> {
        self.tls.as_ref()?.bundle.clone()
    }

    /// Each call of what it gives returns once there is a listener for a gateway to serve.
    pub fn listener_watch(&self) -> impl AsyncFn() + use<> {
        let has_listeners = self.node.has_listeners.subscribe();
        async move || drop(has_listeners.clone().wait_for(|has| *has).await)
    }

    /// Serves until `shutdown`, then finishes the requests and the commits that have begun.
    pub async fn serve(
        self,
        listener: TcpListener,
        most_connections: usize,
        shutdown: CancellationToken,
    ) -> Result<(), Fatal> {
        let (closing, tls) = (CancellationToken::new(), self.tls.map(|tls| tls.acceptor));
        let listen =
            listener::serve(listener, most_connections, tls, self.node.clone(), closing.clone());
        match self.part {
            Part::Alone(mut reign) => {
                let rule = async {
                    reign.rule(shutdown.cancelled()).await;
                    closing.cancel();
                };
                tokio::join!(rule, listen);
                reign.end().await
            }
            Part::AmongOthers(standby) => {
                let run = async {
                    standby.run(&shutdown).await;
                    closing.cancel();
                };
                tokio::join!(run, listen);
                Ok(())
            }
        }
    }
}

impl Settings {
    /// Whether they go with what is stored.
    fn admit(&self, state: &State) -> Result<(Account, Sealer), Fatal> {
        Ok((account(state.account(), self)?, Sealer::open(&self.sealing_key, state)?))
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

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fatal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Fatal("the server hit a bug".to_owned()))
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
