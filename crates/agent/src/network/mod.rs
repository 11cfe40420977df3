//! `awsvpc` on this host: follows the server's plan, and gives tasks their interfaces.

mod dns;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws::homeport::{PollNetwork, PollNetworkRequest};
use engine::Interface;
use engine::runtime::CallError;
use model::network::plan::Plan;
use model::network::vpc::nth_address;
use model::{TaskId, backoff};
use overlay::{METADATA_ADDRESS, Namespace, Node, Overlay, Plug};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::endpoints::{self, Sources};
use crate::state_dir;

/// It exists while the host may have anything of a VPC.
const FILE: &str = "network.json";
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Network {
    overlay: Arc<Mutex<Overlay>>,
    path: PathBuf,
    resolvers: Arc<[SocketAddr]>,
    applied: watch::Sender<Applied>,
    /// A task needs a plan.
    wanted: Notify,
}

#[derive(Default)]
pub struct Applied {
    plan: Plan,
    namespaces: BTreeMap<u32, Namespace>,
    failure: Option<String>,
}

impl Network {
    pub fn new(node: Node, directory: &Path, resolvers: Option<Vec<SocketAddr>>) -> Self {
        Self {
            overlay: Arc::new(Mutex::new(Overlay::new(node))),
            path: directory.join(FILE),
            resolvers: resolvers.unwrap_or_else(dns::resolvers_of_host).into(),
            applied: watch::Sender::default(),
            wanted: Notify::new(),
        }
    }

    pub async fn reset(&self) -> io::Result<()> {
        if self.path.exists() {
            self.with_overlay(Overlay::reset)
                .await
                .and_then(|()| std::fs::remove_file(&self.path))?;
        }
        Ok(())
    }

    /// Runs for ever. A host with no `awsvpc` task asks the server nothing.
    pub async fn run(&self, sources: &Arc<Sources>) {
        let (mut version, mut failures, mut served) = (None, 0, BTreeMap::new());
        let mut next =
            std::fs::read(&self.path).ok().map(|text| serde_json::from_slice::<Plan>(&text).ok());
        // What a damaged file stood for is left as it is, until the server has said.
        let mut is_idle = next.is_none();
        loop {
            if let Some(plan) = next.take().flatten() {
                is_idle = plan.vpcs.is_empty();
                if !self.apply(plan, sources, &mut served).await {
                    (version, is_idle) = (None, false);
                    sleep(Duration::from_secs(1)).await;
                }
            }
            if std::mem::take(&mut is_idle) {
                self.wanted.notified().await;
                version = None;
            }
            sleep(backoff(failures, Duration::from_millis(50), Duration::from_secs(1))).await;
            let instance =
                sources.instance_arn.clone().wait_for(Option::is_some).await.map(|arn| arn.clone());
            let request = PollNetworkRequest {
                cluster: sources.cluster.clone(),
                container_instance: instance.ok().flatten().unwrap_or_default(),
                version: version.clone(),
            };
            match sources.client.call::<PollNetwork>(&request).await {
                Ok(reply) => {
                    (version, failures) = (Some(reply.version), 0);
                    next = reply.plan.map(|text| serde_json::from_str(&text).ok());
                }
                Err(error) => {
                    tracing::debug!("cannot get the network's plan: {error}");
                    failures += 1;
                }
            }
        }
    }

    /// Returns whether it worked.
    async fn apply(
        &self,
        plan: Plan,
        sources: &Arc<Sources>,
        served: &mut BTreeMap<u32, JoinSet<()>>,
    ) -> bool {
        let path = self.path.clone();
        let work = self.with_overlay(move |overlay| {
            // A full disk must not keep a revoked rule in force.
            if !plan.vpcs.is_empty()
                && let Err(error) = state_dir::replace(&path, &serde_json::to_string(&plan)?)
            {
                tracing::warn!("cannot store the network's plan: {error}");
            }
            let failure = overlay.apply(&plan.vpcs).err().map(|error| error.to_string());
            if plan.vpcs.is_empty() && failure.is_none() {
                drop(std::fs::remove_file(&path));
            }
            let namespaces = plan
                .vpcs
                .iter()
                .filter_map(|it| Some((it.number, overlay.namespace(it.number)?)))
                .collect();
            Ok(Applied { plan, namespaces, failure })
        });
        let Ok(mut applied) = work.await else { return false };
        served.retain(|number, _| applied.plan.vpcs.iter().any(|vpc| vpc.number == *number));
        for vpc in &applied.plan.vpcs {
            if let Some(namespace) =
                applied.namespaces.get(&vpc.number).filter(|_| !served.contains_key(&vpc.number))
            {
                match self.serve(namespace, vpc.number, nth_address(vpc.range, 2).into(), sources) {
                    Ok(tasks) => drop(served.insert(vpc.number, tasks)),
                    Err(error) => {
                        applied.failure = Some(format!("cannot serve DNS and metadata: {error}"))
                    }
                }
            }
        }
        let failure = applied.failure.clone();
        if self.applied.send_replace(applied).failure != failure {
            failure.iter().for_each(|cause| tracing::error!("cannot set up a VPC: {cause}"));
        }
        failure.is_none()
    }

    fn serve(
        &self,
        namespace: &Namespace,
        vpc: u32,
        resolver: IpAddr,
        sources: &Arc<Sources>,
    ) -> io::Result<JoinSet<()>> {
        let (metadata, tcp, udp) = namespace.enter(|| {
            let metadata = std::net::TcpListener::bind((METADATA_ADDRESS, 80))?;
            let (tcp, udp) = (
                std::net::TcpListener::bind((resolver, 53))?,
                std::net::UdpSocket::bind((resolver, 53))?,
            );
            metadata
                .set_nonblocking(true)
                .and(tcp.set_nonblocking(true))
                .and(udp.set_nonblocking(true))
                .and(Ok((metadata, tcp, udp)))
        })?;
        let names = dns::Resolver {
            vpc,
            applied: self.applied.subscribe(),
            upstream: self.resolvers.clone(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(endpoints::accept(
            TcpListener::from_std(metadata)?,
            true,
            Some(vpc),
            sources.clone(),
        ));
        tasks.spawn(names.clone().serve_tcp(TcpListener::from_std(tcp)?));
        tasks.spawn(names.serve_udp(UdpSocket::from_std(udp)?));
        Ok(tasks)
    }

    /// Its security groups are in force before it has a link.
    pub async fn provide(&self, task: TaskId, own: &Interface, pid: u32) -> Result<(), CallError> {
        self.wanted.notify_one();
        let (mut news, &Interface { vpc_number, address, prefix_length, router, .. }) =
            (self.applied.subscribe(), own);
        let has_task = |it: &Applied| {
            it.plan.vpcs.iter().any(|vpc| {
                vpc.number == vpc_number
                    && vpc.members.get(&address).is_some_and(|it| it.task == Some(task))
            })
        };
        let failure = match timeout(PATIENCE, news.wait_for(has_task)).await {
            Ok(Ok(applied)) => applied.failure.clone(),
            _ => return Err(CallError::Unknown("the server has not sent its plan".to_owned())),
        };
        let plug = Plug { task, pid, address, prefix_length, router };
        let plugged = self.with_overlay(move |overlay| overlay.plug(vpc_number, &plug)).await;
        plugged.map_err(|error| CallError::Refused(failure.unwrap_or(error.to_string())))
    }

    /// To an address that may be in a VPC, as `Interface::qualify` writes it.
    pub async fn connect(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let Some((vpc, address)) = Interface::unqualify(to.ip()) else {
            return TcpStream::connect(to).await;
        };
        let mut news = self.applied.subscribe();
        let namespace = news
            .wait_for(|it| it.namespaces.contains_key(&vpc))
            .await
            .map_err(io::Error::other)?
            .namespaces[&vpc]
            .clone();
        namespace.enter(TcpSocket::new_v4)?.connect((address, to.port()).into()).await
    }

    async fn with_overlay<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Overlay) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let overlay = self.overlay.clone();
        tokio::task::spawn_blocking(move || {
            work(&mut overlay.lock().unwrap_or_else(PoisonError::into_inner))
        })
        .await?
    }
}
