//! The sockets that clients call, and their connections.

use std::collections::btree_map::{BTreeMap, Entry};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use model::Name;
use model::network::balancing::Protocol;
use overlay::Namespace;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::io::InspectReader;
use tokio_util::task::AbortOnDropHandle;

use crate::framing::{Follower, Turns};
use crate::routing::Caller;
use crate::streams::{Activity, Watched};
use crate::table::Table;
use crate::{Shared, proxy, routing};

pub const LARGEST_HEAD_BYTES: usize = 64 << 10;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// By the VPC that each is in, and its address.
#[derive(Default)]
pub struct Fronts(BTreeMap<(Option<u32>, SocketAddr), AbortOnDropHandle<()>>);

impl Fronts {
    /// Returns, by load balancer, why a port is not served.
    pub fn follow(
        &mut self,
        table: &Table,
        usual: IpAddr,
        shared: &Arc<Shared>,
    ) -> BTreeMap<Name, String> {
        let mut wanted = Vec::new();
        for plan in table.balancers.iter().map(|it| &it.plan) {
            // A socket on every address leaves none for another, so its connections are sorted later.
            let outside = plan.address.filter(|_| !usual.is_unspecified()).unwrap_or(usual);
            let inside = plan.inside.filter(|(vpc, _)| table.namespaces.contains_key(vpc));
            let places = inside
                .map(|(vpc, address)| (Some(vpc), address.into()))
                .into_iter()
                .chain((!plan.is_internal).then_some((None, outside)));
            for (vpc, address) in places {
                wanted.extend(
                    plan.listeners
                        .iter()
                        .map(|(it, _)| (&plan.id, (vpc, SocketAddr::new(address, it.port)))),
                );
            }
        }
        self.0.retain(|place, _| wanted.iter().any(|(_, each)| each == place));
        let mut faults = BTreeMap::new();
        for (balancer, place @ (vpc, address)) in wanted {
            let Entry::Vacant(free) = self.0.entry(place) else { continue };
            match bind(address, vpc.and_then(|vpc| table.namespaces.get(&vpc))) {
                Ok(listener) => {
                    free.insert(AbortOnDropHandle::new(tokio::spawn(accept(
                        listener,
                        vpc,
                        shared.clone(),
                    ))));
                }
                Err(error) => drop(faults.insert(balancer.clone(), format!("A gateway {error}"))),
            }
        }
        faults
    }
}

pub fn bind(address: SocketAddr, namespace: Option<&Namespace>) -> io::Result<TcpListener> {
    let open = || {
        let new = if address.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let socket = namespace.cloned().unwrap_or_default().enter(new)?;
        socket.set_reuseaddr(true).and(socket.bind(address)).and_then(|()| socket.listen(4096))
    };
    open().map_err(|error| {
        let hint = if error.kind() == io::ErrorKind::PermissionDenied {
            "; a port below 1024 needs root"
        } else {
            ""
        };
        io::Error::other(format!("cannot listen on {address}: {error}{hint}"))
    })
}

async fn accept(listener: TcpListener, vpc: Option<u32>, shared: Arc<Shared>) {
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (Some(_place), Ok(to)) = (shared.places.take(from.ip()), stream.local_addr()) else {
            continue;
        };
        let Ok(stream) = stream.set_nodelay(true).and_then(|()| stream.into_std()) else {
            continue;
        };
        let (activity, own) = (Activity::default(), shared.clone());
        let caller = Caller::new(&shared.table.load(), vpc, from, to, activity.clone());
        let connection = async move {
            let stream = TcpStream::from_std(stream).ok()?;
            serve(Watched { stream, activity, _place }, caller, own).await
        };
        shared.connections.spawn_on(connection, shared.workers.next());
    }
}

async fn serve(stream: Watched, caller: Caller, shared: Arc<Shared>) -> Option<()> {
    let (protocol, idle) = {
        let table = shared.table.load();
        let open =
            || caller.candidates(&table).filter(|(balancer, _)| caller.is_admitted_by(balancer));
        (open().next()?.1.listener.protocol, open().map(|(balancer, _)| balancer.idle).max()?)
    };
    match protocol {
        Protocol::Tcp => relay(stream, &caller, &shared, idle).await,
        Protocol::Http => serve_http(stream, caller, shared, idle).await,
        Protocol::Https => {
            let handshake = async {
                let start = LazyConfigAcceptor::new(Default::default(), stream).await.ok()?;
                let config = routing::certificate(
                    &shared.table.load(),
                    &caller,
                    start.client_hello().server_name(),
                )?;
                start.into_stream(config).await.ok()
            };
            let stream = timeout(HANDSHAKE_DEADLINE, Box::pin(handshake)).await.ok()??;
            Box::pin(serve_http(stream, caller, shared, idle)).await
        }
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    caller: Caller,
    shared: Arc<Shared>,
    idle: Duration,
) -> Option<()> {
    let (activity, shutdown, context) =
        (caller.activity.clone(), shared.shutdown.clone(), Arc::new((shared, caller)));
    let turns = Arc::<Turns>::default();
    let mut follower = Follower::new(turns.clone());
    let stream = InspectReader::new(stream, move |bytes| follower.see(bytes));
    let service = hyper::service::service_fn(move |request| {
        let (context, is_ambiguous) = (context.clone(), turns.is_next_ambiguous());
        async move {
            Ok::<_, Infallible>(proxy::answer(&context.0, &context.1, request, is_ambiguous).await)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(LARGEST_HEAD_BYTES);
    builder.http2().max_header_list_size(64 << 10).max_concurrent_streams(128);
    let mut connection =
        std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    // A little longer, so that a target's silence is answered with 504 first.
    let quiet = activity.quiet(idle + Duration::from_secs(1));
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended.ok(),
        () = quiet => return None,
        () = shutdown.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}

async fn relay(
    mut stream: Watched,
    caller: &Caller,
    shared: &Shared,
    idle: Duration,
) -> Option<()> {
    let client = if let IpAddr::V4(own) = caller.from.ip() { own } else { Ipv4Addr::UNSPECIFIED };
    let (_lease, mut target) = 'routing: loop {
        let (table, mut tried) = (shared.table.load_full(), Vec::new());
        let (balancer, route) = caller.candidates(&table).next()?;
        let group = routing::group(&table, &route.listener.action)?;
        // The highest of a hash of both stays the highest while others come and go.
        let affinity = |it: &crate::target::Target| {
            group.stickiness.map_or(0, |_| model::network::digest(&format!("{} {client}", it.key)))
        };
        while let Some(lease) =
            group.pick(&tried, affinity).filter(|_| tried.len() < proxy::MOST_ATTEMPTS)
        {
            if let Ok(target) = lease.way.dial(lease.way.address.port()).await {
                group.counter.connection();
                shared.observer.connection(&balancer.plan.name, caller, lease.way.address);
                break 'routing (lease, target);
            }
            tried.push(lease.mark);
        }
        if !tried.is_empty() || !shared.has_replaced(&table) {
            return None;
        }
    };
    tokio::select! {
        copied = tokio::io::copy_bidirectional(&mut stream, &mut target) => copied.ok().map(drop),
        () = caller.activity.quiet(idle) => None,
    }
}
