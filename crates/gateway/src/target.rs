//! One target: whether it serves, who is using it, and the connections to it.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use model::network::balancing::Version;
use model::network::plan::TargetState;
use overlay::Namespace;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::streams::Upload;
use crate::workers;

/// Long enough for one lost packet, and short enough to try another target.
const CONNECT_DEADLINE: Duration = Duration::from_millis(2500);
const MOST_IDLE: usize = 128;

pub type Outgoing = Either<Upload, Empty<Bytes>>;

/// How a target is reached.
pub struct Way {
    pub address: SocketAddr,
    /// Its VPC, and the balancer's address there.
    pub inside: Option<(Namespace, Ipv4Addr)>,
    pub obstacle: Option<String>,
    pub is_tls: bool,
    pub version: Version,
}

pub enum Connection {
    Http1(http1::SendRequest<Outgoing>),
    Http2(http2::SendRequest<Outgoing>),
}

pub struct Target {
    pub key: String,
    /// Stands for it in a cookie, alike on every gateway.
    pub mark: u64,
    pub way: Way,
    /// Cancelled by its first check.
    pub checked: CancellationToken,
    verdict: Mutex<(TargetState, Option<String>)>,
    is_healthy: AtomicBool,
    is_draining: AtomicBool,
    outstanding: AtomicUsize,
    /// By worker.
    idle: [Mutex<VecDeque<Connection>>; workers::MOST],
    news: Arc<Notify>,
}

/// A target does not finish draining while there is one.
pub struct Lease(Arc<Target>);

impl Way {
    pub fn is_like(&self, other: &Self) -> bool {
        let facts =
            |it: &Self| (it.address, it.inside.as_ref().map(|it| it.1), it.obstacle.clone());
        facts(self) == facts(other)
    }

    pub async fn dial(&self, port: u16) -> io::Result<TcpStream> {
        let socket = match (&self.obstacle, &self.inside) {
            (Some(obstacle), _) => return Err(io::Error::other(obstacle.clone())),
            (None, None) => TcpSocket::new_v4()?,
            (None, Some((namespace, own))) => {
                let socket = namespace.enter(TcpSocket::new_v4)?;
                socket.set_reuseaddr(true).and(socket.bind((*own, 0).into())).and(Ok(socket))?
            }
        };
        let connected = tokio::time::timeout(
            CONNECT_DEADLINE,
            socket.connect((self.address.ip(), port).into()),
        )
        .await;
        let stream = connected
            .map_err(|_| io::Error::other("no answer: a security group may be in the way"))??;
        stream.set_nodelay(true).and(Ok(stream))
    }

    pub async fn connect(&self, port: u16, is_tls: bool) -> io::Result<Connection> {
        let (stream, is_http2) = (self.dial(port).await?, self.version != Version::Http1);
        match is_tls {
            true => {
                handshake(Box::pin(crate::tls::connect(stream, is_http2)).await?, is_http2).await
            }
            false => handshake(stream, is_http2).await,
        }
        .map_err(io::Error::other)
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    is_http2: bool,
) -> hyper::Result<Connection> {
    if is_http2 {
        let (sender, connection) =
            Box::pin(http2::handshake(TokioExecutor::new(), TokioIo::new(stream))).await?;
        tokio::spawn(connection);
        return Ok(Connection::Http2(sender));
    }
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(crate::front::LARGEST_HEAD_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Connection::Http1(sender))
}

impl Connection {
    /// The error has the request, if none of it was sent.
    pub async fn send(
        &mut self,
        request: Request<Outgoing>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Outgoing>>> {
        match self {
            Self::Http1(sender) => sender.try_send_request(request).await,
            Self::Http2(sender) => sender.try_send_request(request).await,
        }
    }
}

impl Target {
    pub fn new(key: &str, way: Way, news: Arc<Notify>) -> Self {
        let (checked, is_healthy, is_draining, outstanding, idle) = Default::default();
        let (mark, verdict) =
            (model::network::digest(key), Mutex::new((TargetState::Initial, None)));
        Self {
            key: key.to_owned(),
            mark,
            way,
            checked,
            verdict,
            is_healthy,
            is_draining,
            outstanding,
            idle,
            news,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.is_healthy.load(SeqCst) && !self.is_draining.load(SeqCst)
    }

    pub fn outstanding(&self) -> usize {
        self.outstanding.load(SeqCst)
    }

    pub fn state(&self) -> (TargetState, Option<String>) {
        match (self.is_draining.load(SeqCst), self.outstanding()) {
            (true, 0) => (TargetState::Drained, None),
            (true, _) => (TargetState::Draining, None),
            (false, _) => lock(&self.verdict).clone(),
        }
    }

    pub fn judge(&self, state: TargetState, reason: Option<String>) {
        self.is_healthy.store(state == TargetState::Healthy, SeqCst);
        let verdict = (state, reason);
        if std::mem::replace(&mut *lock(&self.verdict), verdict.clone()) != verdict {
            self.news.notify_one();
        }
    }

    /// A server that stops gracefully would wait for our idle connections, so they are closed.
    pub fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.idle.iter().for_each(|idle| lock(idle).clear());
    }

    /// One that has been used before, if there is any.
    pub fn reuse(&self) -> Option<Connection> {
        let mut idle = lock(&self.idle[workers::number()]);
        for _ in 0..idle.len() {
            match idle.pop_front()? {
                Connection::Http1(it) if it.is_ready() => return Some(Connection::Http1(it)),
                Connection::Http1(it) if !it.is_closed() => idle.push_back(Connection::Http1(it)),
                Connection::Http2(it) if !it.is_closed() => return Some(Connection::Http2(it)),
                _ => {}
            }
        }
        None
    }

    pub fn keep(&self, connection: Connection) {
        let mut idle = lock(&self.idle[workers::number()]);
        if idle.len() < MOST_IDLE && self.is_serving() {
            idle.push_back(connection);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lease {
    /// It counts itself before it looks, so a target that is seen to have drained gets nothing more.
    pub fn of(target: &Arc<Target>) -> Option<Self> {
        target.outstanding.fetch_add(1, SeqCst);
        Some(Self(target.clone())).filter(|lease| !lease.is_draining.load(SeqCst))
    }
}

impl Deref for Lease {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.outstanding.fetch_sub(1, SeqCst) == 1 && self.is_draining.load(SeqCst) {
            self.news.notify_one();
        }
    }
}
