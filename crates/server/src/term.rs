//! One unbroken time of leading. Nothing that it holds in memory outlives it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use control::clusters::{self, ClusterSpec};
use control::identity::presets;
use control::network::vpcs;
use control::{Policy, vault};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use model::Account;
use store::Stores;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::agents::{Returning, UnknownTasks, Wakers};
use crate::api::{self, Api};
use crate::audit::Audit;
use crate::automation::destinations::Destinations;
use crate::automation::invocations::{self, Invocations};
use crate::automation::{Influences, Rules, courier};
use crate::gateways::Gateways;
use crate::history::History;
use crate::logs::LogStore;
use crate::metrics::Metrics;
use crate::monitoring::store::MetricStore;
use crate::node::Node;
use crate::reach::Reach;
use crate::replica::Replica;
use crate::sealing::{SIGNING_KEY, Sealer};
use crate::succession::{Permit, Roster};
use crate::usage::Usage;
use crate::writer::{Committer, Writer, WriterThread};
use crate::{Fatal, drivers, exec, listener, monitoring, random_bytes};

/// What every request and every agent's socket works with.
pub struct Shared {
    pub account: Account,
    pub api: Api,
    pub reach: Arc<Reach>,
    pub roster: Arc<Roster>,
    pub unknown_tasks: UnknownTasks,
    pub returning: Returning,
    pub sealer: Arc<Sealer>,
    pub audit: Audit,
    pub gateways: Gateways,
    pub writer: Writer,
    pub policy: Policy,
    pub history: History,
    pub logs: LogStore,
    pub usage: Usage,
    pub monitoring: MetricStore,
    pub rules: Rules,
    pub influences: Arc<Influences>,
    pub destinations: Destinations,
    pub invocations: Invocations,
    pub stacks: crate::stacks::Stacks,
    pub exec: exec::Sessions,
    pub console: console::Console<api::access::Credential>,
    pub wakers: Arc<Wakers>,
    pub metrics: Arc<Metrics>,
    /// The term is ending.
    pub shutdown: CancellationToken,
}

/// A term as the listener sees it.
pub struct Term {
    pub shared: Arc<Shared>,
    router: TowerToHyperService<Router>,
    /// A server that is alone needs none.
    permit: Option<Permit>,
    requests: TaskTracker,
    ended: CancellationToken,
}

impl Term {
    /// While it is, no other server can have acknowledged a write.
    pub fn is_in_force(&self) -> bool {
        self.permit.as_ref().is_none_or(Permit::is_valid)
    }

    /// `None` if the term ended first.
    pub async fn answer(&self, request: Request) -> Option<Response> {
        let _busy = self.requests.token();
        // Nearly every call has this path, and the router would add a twentieth to its cost.
        if request.uri().path() == "/" {
            let answer = api::answer(State(self.shared.clone()), request);
            return self.ended.run_until_cancelled(answer).await.map(|it| it.map(Body::new));
        }
        self.ended.run_until_cancelled(self.router.call(request)).await?.ok()
    }
}

/// A term as its owner sees it. Dropping it ends the term at once.
pub struct Reign {
    node: Arc<Node>,
    term: Arc<Term>,
    thread: WriterThread,
}

impl Reign {
    /// Starts the controllers, and takes requests from now on.
    pub async fn begin(
        node: &Arc<Node>,
        stores: Stores,
        Replica { state, revision }: Replica,
        permit: Option<Permit>,
    ) -> Result<Self, Fatal> {
        let (settings, wakers) = (&node.settings, Arc::new(Wakers::default()));
        let (account, sealer) = settings.admit(&state)?;
        let (sealer, committer) =
            (Arc::new(sealer), Committer::new(stores.records, revision, node.metrics.clone()));
        let influences = committer.influences();
        let (policy, woken) = (settings.policy.clone(), wakers.clone());
        let (writer, thread) =
            crate::blocking(move || Writer::start(state, policy, committer, woken)).await??;
        let signing_key =
            initialize(&writer, &account, &sealer).await.map_err(|error| Fatal(error.0.message))?;
        for name in &settings.clusters {
            create_cluster(&writer, name).await?;
        }
        let api = Api::new(settings.root_key.clone(), &signing_key, settings.access);
        api.sessions.load_keys(&writer.snapshot(), &*sealer).map_err(|e| Fatal(e.to_string()))?;
        let series = Arc::new(stores.history);
        let shared = Arc::new(Shared {
            account,
            api,
            reach: node.reach.clone(),
            roster: node.roster.clone(),
            unknown_tasks: UnknownTasks::default(),
            returning: Returning::new(&writer.snapshot()),
            sealer,
            gateways: Gateways::new(&writer.snapshot()),
            audit: Audit::start(stores.audit, settings.access.audit_limit, &writer.snapshot())?,
            writer,
            policy: settings.policy.clone(),
            history: History::new(series.clone(), settings.history_limit),
            logs: LogStore::new(stores.logs),
            usage: Usage::default(),
            monitoring: MetricStore::new(series),
            rules: Rules::default(),
            influences,
            destinations: Destinations::new(settings.allowed_destinations.clone()),
            invocations: Invocations::default(),
            stacks: Default::default(),
            exec: exec::Sessions::default(),
            console: console::Console::default(),
            wakers,
            metrics: node.metrics.clone(),
            shutdown: CancellationToken::new(),
        });
        let router = TowerToHyperService::new(listener::router(shared.clone()));
        let (requests, ended) = (TaskTracker::new(), CancellationToken::new());
        let term = Arc::new(Term { shared, router, permit, requests, ended });
        node.metrics.terms.inc();
        node.standing.send_modify(|standing| standing.term = Some(term.clone()));
        Ok(Self { node: node.clone(), term, thread })
    }

    /// Does the leader's chores until `stop`, or until the writer fails. Then sockets are closed.
    pub async fn rule(&mut self, stop: impl Future<Output = ()>) {
        let (node, shared) = (&self.node, &self.term.shared);
        let Shared { history, logs, usage, writer, gateways, wakers, .. } = &**shared;
        let watch_listeners = async {
            let mut news = wakers.for_network();
            node.note_listeners(&writer.snapshot());
            while news.changed().await.is_ok() {
                node.note_listeners(&writer.snapshot());
            }
        };
        let chores = async {
            tokio::join!(
                history.tend(writer),
                shared.audit.tend(writer, wakers),
                logs.tend(),
                usage.tend(writer),
                gateways.tend(writer, wakers),
                drivers::tend(shared.clone(), node.driver.clone()),
                courier::tend(shared),
                invocations::tend(shared),
                monitoring::tend(shared),
                crate::stacks::tend(shared),
                watch_listeners
            )
        };
        tokio::select! { () = stop => {}, _ = self.thread.ended() => {}, _ = chores => {} }
        shared.shutdown.cancel();
    }

    /// Takes no more requests, and returns when those that have begun are answered.
    pub async fn drain(&self) {
        self.node.standing.send_modify(|standing| standing.term = None);
        self.term.requests.close();
        self.term.requests.wait().await;
    }

    /// Commits what is queued. An error is why the writer failed.
    pub async fn end(mut self) -> Result<(), Fatal> {
        if self.term.is_in_force() {
            monitoring::save_at_last(&self.term.shared).await;
        }
        self.thread.stop().await
    }
}

impl Drop for Reign {
    fn drop(&mut self) {
        self.node.standing.send_modify(|standing| standing.term = None);
        self.term.shared.shutdown.cancel();
        self.term.ended.cancel();
    }
}

async fn create_cluster(writer: &Writer, name: &str) -> Result<(), Fatal> {
    if writer.snapshot().active_cluster(name).is_ok() {
        return Ok(());
    }
    let spec = ClusterSpec::named(name);
    let created = writer.write(|tx| clusters::create(tx, spec)).await;
    created.map(drop).map_err(|e| Fatal(format!("cannot create cluster {name}: {e}")))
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
