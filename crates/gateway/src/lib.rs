//! The load balancer. It follows the server's plan, keeps the last one on disk, and says how its
//! targets are. It needs the server for nothing else.

mod framing;
mod front;
mod health;
mod observing;
mod places;
mod proxy;
mod routing;
mod shares;
mod streams;
mod table;
mod tally;
mod target;
mod tls;
mod workers;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use aws::client::Client;
use aws::homeport::{
    PollGateway, PollGatewayRequest, SubmitTargetHealth, SubmitTargetHealthRequest,
};
use model::backoff;
use model::network::plan::{BalancerPlan, Plan, Report, Traffic};
use overlay::{Node, Overlay};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::front::Fronts;
use crate::observing::Observer;
use crate::places::Places;
use crate::table::Table;
use crate::workers::Workers;

const REPORT_EVERY: Duration = Duration::from_secs(5);
const GRACE_AT_SHUTDOWN: Duration = Duration::from_secs(10);

pub struct Settings {
    pub id: String,
    /// Where it takes VXLAN, or why it cannot.
    pub endpoint: Result<SocketAddr, String>,
    pub address: IpAddr,
    pub access_log: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub most_connections: usize,
    /// It returns once there are no listeners.
    pub ends_when_idle: bool,
}

/// What it is given to work with.
pub trait Home {
    /// Asked again after each failure, since a local server may have moved.
    fn client(&self) -> Result<Client, String>;
    fn load_plan(&self) -> Option<Plan>;
    fn store_plan(&self, text: &str);
}

/// What every connection works with.
struct Shared {
    table: ArcSwap<Table>,
    observer: Observer,
    /// A target's state has changed.
    news: Arc<Notify>,
    /// All but the targets, which are read when it is sent.
    report: Mutex<Report>,
    places: Arc<Places>,
    workers: Workers,
    connections: TaskTracker,
    shutdown: CancellationToken,
}

impl Shared {
    /// Its targets may then have begun to drain, so whoever found none there must route again.
    fn has_replaced(&self, table: &Arc<Table>) -> bool {
        !Arc::ptr_eq(table, &self.table.load())
    }
}

struct Gateway {
    settings: Settings,
    shared: Arc<Shared>,
    overlay: Option<Arc<Mutex<Overlay>>>,
    fronts: Fronts,
}

pub async fn run(
    settings: Settings,
    home: &impl Home,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let shared = Arc::new(Shared {
        table: ArcSwap::default(),
        observer: Observer::new(settings.access_log.as_deref(), settings.metrics.is_some())?,
        news: Arc::default(),
        report: Mutex::default(),
        places: Places::new(settings.most_connections),
        workers: Workers::start()?,
        connections: TaskTracker::new(),
        shutdown: shutdown.clone(),
    });
    if let Some(address) = settings.metrics {
        tokio::spawn(observing::serve(front::bind(address, None)?, shared.clone()));
    }
    let node =
        settings.endpoint.as_ref().ok().map(|endpoint| Node::new(&settings.id, *endpoint, false));
    let (id, overlay) =
        (settings.id.clone(), node.map(|node| Arc::new(Mutex::new(Overlay::new(node)))));
    let mut gateway =
        Gateway { settings, shared: shared.clone(), overlay, fronts: Fronts::default() };
    tokio::select! {
        () = shutdown.cancelled() => {}
        () = gateway.follow(home) => shutdown.cancel(),
        () = report(&id, &shared, home) => {}
    }
    drop(gateway);
    shared.connections.close();
    drop(timeout(GRACE_AT_SHUTDOWN, shared.connections.wait()).await);
    Ok(())
}

/// Removes what a gateway that has stopped has made of VPCs.
pub fn reset(id: &str) -> io::Result<()> {
    Overlay::new(Node::new(id, ([0; 4], 0).into(), false)).reset()
}

impl Gateway {
    async fn follow(&mut self, home: &impl Home) {
        let (mut plan, mut version, mut failures) = (home.load_plan(), None, 0);
        let (mut is_applied, mut client) = (false, home.client());
        loop {
            // Again, too, while a port is taken or a VPC has failed.
            if let Some(plan) = plan.as_ref().filter(|_| !is_applied) {
                is_applied = self.apply(plan).await;
                if self.settings.ends_when_idle && plan.balancers.is_empty() && version.is_some() {
                    return;
                }
            }
            sleep(backoff(failures, Duration::from_millis(50), Duration::from_secs(1))).await;
            let endpoint = self.settings.endpoint.as_ref().ok().map(SocketAddr::to_string);
            let request = PollGatewayRequest {
                gateway: self.settings.id.clone(),
                endpoint,
                version: version.clone(),
            };
            let poll = async {
                let reply = client
                    .clone()?
                    .call::<PollGateway>(&request)
                    .await
                    .map_err(|error| error.to_string())?;
                let new = reply.plan.as_deref().map(serde_json::from_str::<Plan>).transpose();
                Ok::<_, String>((new.map_err(|_| "its plan is of a newer Homeport")?, reply))
            };
            match timeout(
                Duration::from_secs(if is_applied || plan.is_none() { 60 } else { 1 }),
                poll,
            )
            .await
            {
                Ok(Ok((new, reply))) => {
                    if std::mem::take(&mut failures) > 0 || version.is_none() {
                        tracing::info!("the gateway is connected");
                    }
                    reply.plan.iter().for_each(|text| home.store_plan(text));
                    (is_applied, version) = (is_applied && new.is_none(), Some(reply.version));
                    plan = new.or(plan);
                }
                Ok(Err(cause)) => {
                    if failures == 0 {
                        tracing::warn!(
                            "cannot get a plan: {cause}; the last one is served meanwhile"
                        );
                    }
                    (failures, client) = (failures + 1, home.client());
                }
                Err(_) => {}
            }
        }
    }

    /// Returns whether all of it is served.
    async fn apply(&mut self, plan: &Plan) -> bool {
        let (overlay, vpcs) = (self.overlay.clone(), plan.vpcs.clone());
        let work = tokio::task::spawn_blocking(move || {
            let mut overlay = overlay.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
            let failure = overlay.apply(&vpcs).err().map(|error| error.to_string());
            Some((
                vpcs.iter()
                    .filter_map(|it| Some((it.number, overlay.namespace(it.number)?)))
                    .collect(),
                failure,
            ))
        });
        let (namespaces, failure) = work.await.ok().flatten().unwrap_or_default();
        let earlier = self.shared.table.load_full();
        let table = Arc::new(Table::new(plan, &earlier, namespaces, &self.shared.news));
        // So that a group that is new to us does not answer 503 for want of a first check.
        drop(timeout(Duration::from_secs(1), table.first_checks(&earlier)).await);
        self.shared.table.store(table.clone());
        table.drain_leavers();
        let mut faults = self.fronts.follow(&table, self.settings.address, &self.shared);
        let is_whole = faults.is_empty() && failure.is_none();
        for balancer in plan
            .balancers
            .iter()
            .filter(|it| it.inside.is_none_or(|(vpc, _)| !table.namespaces.contains_key(&vpc)))
        {
            let lack = self.settings.endpoint.as_ref().err().filter(|_| balancer.is_internal);
            faults.extend(failure.as_ref().or(lack).map(|cause| {
                (balancer.id.clone(), format!("A gateway cannot enter its VPC: {cause}"))
            }));
        }
        let mut known = self.shared.report.lock().unwrap_or_else(PoisonError::into_inner);
        faults
            .iter()
            .filter(|(id, _)| !known.faults.contains_key(*id))
            .for_each(|(id, fault)| tracing::error!(balancer = %id, "{fault}"));
        let ports = |it: &BalancerPlan| it.listeners.iter().map(|(own, _)| own.port).collect();
        known.ports = plan.balancers.iter().map(|it| (it.id.clone(), ports(it))).collect();
        known.faults = faults;
        self.shared.news.notify_one();
        is_whole
    }
}

async fn report(id: &str, shared: &Shared, home: &impl Home) {
    let (mut client, mut counted_at) = (home.client(), Instant::now());
    loop {
        // What a server that is down misses is dropped: later it would look like a surge.
        let (table, time) = (shared.table.load_full(), counted_at.elapsed());
        let traffic = (time >= REPORT_EVERY).then(|| {
            counted_at += time;
            Traffic { seconds: time.as_secs_f64(), tallies: table.take_tallies() }
        });
        let rest = shared.report.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let report = serde_json::to_string(&Report { targets: table.states(), traffic, ..rest })
            .unwrap_or_default();
        drop(table);
        let request = SubmitTargetHealthRequest { gateway: id.to_owned(), report };
        match &client {
            Ok(own) if own.call::<SubmitTargetHealth>(&request).await.is_ok() => drop(
                timeout(REPORT_EVERY.saturating_sub(counted_at.elapsed()), shared.news.notified())
                    .await,
            ),
            _ => {
                drop(timeout(Duration::from_millis(500), shared.news.notified()).await);
                client = home.client();
            }
        }
    }
}
