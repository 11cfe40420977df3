//! As much of containerd's gRPC API as we use. Messages of one shape share a type, and a lone
//! string or number in field 1 is a `String` or a `u32`.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::BoxFuture;
use prost::Message;
use serde::{Deserialize, Serialize};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

pub type Result<T> = std::result::Result<T, Status>;
pub type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Api {
    channel: Channel,
    namespace: AsciiMetadataValue,
    /// It keeps what the calls make from being collected.
    lease: Option<AsciiMetadataValue>,
}

impl Api {
    pub fn new(socket: &Path, namespace: &str) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()));
        let namespace = namespace.parse().map_err(refused)?;
        Ok(Self { channel: endpoint.map_err(refused)?.connect_lazy(), namespace, lease: None })
    }

    pub fn under_lease(&self, id: &str) -> Self {
        Self { lease: id.parse().ok(), ..self.clone() }
    }

    /// `method` is like `Tasks/Get`.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let mut replies = self.stream(method, futures_util::stream::iter([request])).await?;
        let reply = replies.message().await?;
        // Dropping the stream before its end would cost a reset.
        replies.trailers().await?;
        reply.ok_or_else(|| Status::unavailable("containerd gave no reply"))
    }

    pub async fn order(&self, method: &str, request: impl Message + 'static) -> Result<()> {
        self.call(method, request).await
    }

    pub async fn stream<R: Message + Default + 'static>(
        &self,
        method: &str,
        requests: impl futures_util::Stream<Item: Message + 'static> + Send + 'static,
    ) -> Result<Streaming<R>> {
        let package = method.split('/').next().unwrap_or_default().to_lowercase();
        let path =
            format!("/containerd.services.{package}.v1.{method}").parse().map_err(refused)?;
        let (mut request, mut grpc) =
            (Request::new(requests), tonic::client::Grpc::new(self.channel.clone()));
        request.metadata_mut().insert("containerd-namespace", self.namespace.clone());
        if let Some(lease) = &self.lease {
            request.metadata_mut().insert("containerd-lease", lease.clone());
        }
        grpc.ready().await.map_err(|why| Status::unavailable(aws::client::root_cause(&why)))?;
        Ok(grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }
}

/// A call that is made when this is dropped, after an error or a cancellation alike.
pub struct Undo(Option<BoxFuture<'static, Result<()>>>);

impl Undo {
    pub fn by(api: &Api, method: &'static str, request: impl Message + 'static) -> Self {
        let api = api.clone();
        Self(Some(Box::pin(async move { api.order(method, request).await })))
    }

    pub fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        drop(self.0.take().map(tokio::spawn));
    }
}

pub fn refused(why: impl ToString) -> Status {
    Status::failed_precondition(why.to_string())
}

pub fn unless<T>(code: Code, result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.code() == code { Ok(None) } else { Err(error) })
}

pub fn if_there<T>(result: Result<T>) -> Result<Option<T>> {
    unless(Code::NotFound, result)
}

/// A container with one of its processes, or a snapshotter with a key.
#[derive(Message)]
pub struct Pair(#[prost(string, tag = "1")] pub String, #[prost(string, tag = "2")] pub String);

pub fn pair(first: &str, second: &str) -> Pair {
    Pair(first.to_owned(), second.to_owned())
}

#[derive(Message)]
pub struct One<T: Message + Default + std::fmt::Debug>(
    #[prost(message, required, tag = "1")] pub T,
);

#[derive(Message)]
pub struct Many<T: Message + Default + std::fmt::Debug>(
    #[prost(message, repeated, tag = "1")] pub Vec<T>,
);

/// JSON, with the name of its type.
#[derive(Message)]
pub struct Any(#[prost(string, tag = "1")] pub String, #[prost(bytes, tag = "2")] pub Vec<u8>);

impl Any {
    pub fn of_runtime_spec(kind: &str, json: &serde_json::Value) -> Self {
        let name = format!("types.containerd.io/opencontainers/runtime-spec/1/{kind}");
        Self(name, json.to_string().into())
    }
}

/// Seconds and nanoseconds.
#[derive(Message)]
pub struct Time(#[prost(int64, tag = "1")] pub i64, #[prost(int32, tag = "2")] pub i32);

#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub source: String,
    #[prost(string, repeated, tag = "4")]
    pub options: Vec<String>,
}

/// As an image's JSON has it too.
#[derive(Clone, Message, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[prost(string, tag = "1")]
    pub media_type: String,
    #[prost(string, tag = "2")]
    pub digest: String,
    #[prost(int64, tag = "3")]
    pub size: i64,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: Labels,
    #[prost(string, tag = "3")]
    pub image: String,
    #[prost(message, required, tag = "4")]
    pub runtime: String,
    #[prost(message, required, tag = "5")]
    pub spec: Any,
    #[prost(string, tag = "6")]
    pub snapshotter: String,
    #[prost(string, tag = "7")]
    pub snapshot_key: String,
}

#[derive(Clone, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: Labels,
    #[prost(message, required, tag = "3")]
    pub target: Descriptor,
}

#[derive(Message)]
pub struct Lease {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: Labels,
}

#[derive(Message)]
pub struct ContentInfo {
    #[prost(string, tag = "1")]
    pub digest: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: Labels,
}

#[derive(Message)]
pub struct UpdateContent {
    #[prost(message, required, tag = "1")]
    pub info: ContentInfo,
    #[prost(message, required, tag = "2")]
    pub mask: Paths,
}

#[derive(Message)]
pub struct Paths(#[prost(string, repeated, tag = "1")] pub Vec<String>);

#[derive(Message)]
pub struct Chunk(#[prost(bytes, tag = "2")] pub Vec<u8>);

#[derive(Message)]
pub struct WriteContent {
    /// 0 asks, 1 writes and 2 commits.
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(string, tag = "2")]
    pub reference: String,
    #[prost(int64, tag = "3")]
    pub total: i64,
    #[prost(string, tag = "4")]
    pub expected: String,
    #[prost(int64, tag = "5")]
    pub offset: i64,
    #[prost(bytes, tag = "6")]
    pub data: Vec<u8>,
}

#[derive(Message)]
pub struct Apply {
    #[prost(message, required, tag = "1")]
    pub layer: Descriptor,
    #[prost(message, repeated, tag = "2")]
    pub mounts: Vec<Mount>,
}

/// Prepare takes a key and its parent, and Commit a name and the key that gets it.
#[derive(Message)]
pub struct Snapshot {
    #[prost(string, tag = "1")]
    pub snapshotter: String,
    #[prost(string, tag = "2")]
    pub new: String,
    #[prost(string, tag = "3")]
    pub from: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: Labels,
}

#[derive(Message)]
pub struct CreateTask {
    #[prost(string, tag = "1")]
    pub container: String,
    #[prost(message, repeated, tag = "3")]
    pub rootfs: Vec<Mount>,
    #[prost(string, tag = "5")]
    pub stdout: String,
    #[prost(string, tag = "6")]
    pub stderr: String,
    #[prost(bool, tag = "7")]
    pub terminal: bool,
}

#[derive(Message)]
pub struct CreatedTask {
    #[prost(uint32, tag = "2")]
    pub pid: u32,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, tag = "4")]
    pub status: i32,
    #[prost(uint32, tag = "9")]
    pub exit_status: u32,
    #[prost(message, optional, tag = "10")]
    pub exited_at: Option<Time>,
}

impl Process {
    pub const CREATED: i32 = 1;
    pub const STOPPED: i32 = 3;
}

#[derive(Message)]
pub struct Ended {
    #[prost(uint32, tag = "1")]
    pub exit_status: u32,
    #[prost(message, optional, tag = "2")]
    pub exited_at: Option<Time>,
}

/// For Kill, a signal and whether all get it. For ResizePty, columns and rows. For CloseIO, 1.
#[derive(Message)]
pub struct Control {
    #[prost(string, tag = "1")]
    pub container: String,
    #[prost(string, tag = "2")]
    pub process: String,
    #[prost(uint32, tag = "3")]
    pub first: u32,
    #[prost(uint32, tag = "4")]
    pub second: u32,
}

pub fn control(container: &str, process: &str, [first, second]: [u32; 2]) -> Control {
    Control { container: container.to_owned(), process: process.to_owned(), first, second }
}

#[derive(Message)]
pub struct Exec {
    #[prost(string, tag = "1")]
    pub container: String,
    #[prost(string, tag = "2")]
    pub stdin: String,
    #[prost(string, tag = "3")]
    pub stdout: String,
    #[prost(string, tag = "4")]
    pub stderr: String,
    #[prost(bool, tag = "5")]
    pub terminal: bool,
    #[prost(message, required, tag = "6")]
    pub spec: Any,
    #[prost(string, tag = "7")]
    pub id: String,
}
