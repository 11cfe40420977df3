//! The one interface to container runtimes. `tests/contract.rs` says what it promises.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::time::Duration;

use aws::exec::Order;
use engine::runtime::{Call, CallError, Image, ImageCall, Outcome, ResourceCall};
use engine::{ImageReference, Sign};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde_json::Value;
use tokio::io::AsyncWrite;
use tokio::sync::broadcast;

use crate::cgroups::Layout;
use crate::config::Login;

/// A frozen daemon accepts connections and never answers, so every call has one of these.
pub(crate) const QUICK: Duration = Duration::from_secs(10);
pub(crate) const SLOW: Duration = Duration::from_secs(180);
const LONGEST_CHECK_OUTPUT_BYTES: usize = 512;
/// A runtime fails on many a bad definition too, and one of those must not close every host.
const HOST_FAULTS: [&str; 5] = [
    "no space left",
    "input/output error",
    "too many open files",
    "cannot allocate memory",
    "deadline exceeded",
];

/// All that an agent needs of one.
pub trait Complete: Runtime + Vitals + Inspector + Streams {}

impl<T: Runtime + Vitals + Inspector + Streams> Complete for T {}

pub type Answer<'a, T> = BoxFuture<'a, Result<T, CallError>>;

/// Every call has a deadline, and answers `CallError::Unknown` when that passes.
pub trait Runtime: Send + Sync {
    fn call<'a>(&'a self, container: &'a str, call: &'a Call) -> Answer<'a, Outcome>;

    fn resource<'a>(&'a self, call: &'a ResourceCall) -> Answer<'a, ()>;

    /// A pull uses `login`, or else the host's own for that registry.
    fn image<'a>(
        &'a self,
        image: &'a ImageReference,
        call: &'a ImageCall,
        login: Option<&'a Login>,
    ) -> Answer<'a, Option<Image>>;

    /// The ARN of a task, whoever's it is, whenever a container of it starts, ends or changes in
    /// health. It covers the time from this call on, and ends when it can no longer promise that.
    fn watch(&self) -> Answer<'_, BoxStream<'_, String>>;
}

/// How well a runtime itself works.
pub trait Vitals: Send + Sync {
    /// One for each call that bears on that, from now on.
    fn signs(&self) -> broadcast::Receiver<Sign>;

    /// Makes a call for no other purpose than its sign, within a few seconds.
    fn probe(&self) -> BoxFuture<'_, ()>;
}

/// What a runtime can tell of a container, which no decision rests on.
pub trait Inspector: Send + Sync {
    fn describe<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Details>>;

    /// Two samples in Docker's format, about a second apart. Fewer if it is not running.
    fn statistics<'a>(&'a self, container: &'a str) -> Answer<'a, Vec<Value>>;

    /// `None` if it is not running.
    fn usage<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Used>>;
}

pub struct Used {
    /// Since it started.
    pub cpu: Duration,
    /// Without the cache that the kernel would give up first.
    pub memory_bytes: u64,
}

/// What goes in and out of containers.
pub trait Streams: Send + Sync {
    /// At least what it has written since that second. To `follow` is to wait for more.
    fn output<'a>(&'a self, container: &'a str, since: i64, follow: bool) -> Answer<'a, Records>;

    fn execute<'a>(&'a self, container: &'a str, order: &'a Order) -> Answer<'a, Process>;

    fn resize<'a>(&'a self, process: &'a str, columns: u16, rows: u16) -> Answer<'a, ()>;

    /// Of one whose output has ended.
    fn exit_code<'a>(&'a self, process: &'a str) -> Answer<'a, i32>;

    /// Sends SIGHUP, if that is in our power.
    fn hang_up<'a>(&'a self, process: &'a str) -> Answer<'a, ()>;
}

pub type Records = BoxStream<'static, Result<Record, CallError>>;
pub type Input = Pin<Box<dyn AsyncWrite + Send>>;

/// In a log it is a line with its end, or a piece of a long one.
pub struct Record {
    /// In nanoseconds since 1970. Only a log has it.
    pub at: i64,
    pub is_stderr: bool,
    pub text: Vec<u8>,
}

pub struct Process {
    pub id: String,
    pub input: Input,
    pub output: Records,
}

/// Times are in RFC 3339.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub name: String,
    pub image_id: String,
    pub labels: BTreeMap<String, String>,
    pub created_at: Option<String>,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub address: Option<IpAddr>,
    /// While it runs.
    pub pid: Option<u32>,
    pub mounts: Vec<MountDetails>,
    pub log_driver: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MountDetails {
    pub volume: Option<String>,
    pub source: String,
    pub target: String,
}

/// What a runtime says of the machine on which it runs containers.
#[derive(Clone, Debug)]
pub struct Facts {
    pub version: String,
    pub cores: u32,
    pub memory_mib: u32,
    /// As ECS spells it.
    pub architecture: String,
    pub bridge: Option<Bridge>,
    /// `None` if we cannot make cgroups for it.
    pub cgroups: Option<Layout>,
    pub default_log_driver: String,
    pub log_drivers: Vec<String>,
    pub volume_drivers: Vec<String>,
    pub local_images_have_digests: bool,
}

#[derive(Clone, Debug)]
pub struct Bridge {
    pub device: String,
    /// The host's address on it.
    pub gateway: Option<Ipv4Addr>,
}

pub(crate) fn is_host_fault(message: &str) -> bool {
    HOST_FAULTS.iter().any(|words| message.to_lowercase().contains(words))
}

pub(crate) fn describe_failed_check(output: &str, code: i64) -> String {
    // Its end is where a program says what went wrong.
    let output = output.trim();
    let cut = output.ceil_char_boundary(output.len().saturating_sub(LONGEST_CHECK_OUTPUT_BYTES));
    // Half a word might be half a secret, which would not be recognized.
    let output = output[cut..].trim_start_matches(|c: char| cut > 0 && !c.is_whitespace()).trim();
    if output.is_empty() { format!("exit code {code}") } else { output.to_owned() }
}

/// The one layer of the holder's image.
pub(crate) fn holder_archive() -> std::io::Result<Vec<u8>> {
    const HOLDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/holder"));
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(HOLDER.len() as u64);
    header.set_mode(0o755);
    archive.append_data(&mut header, "holder", HOLDER).and_then(|()| archive.into_inner())
}
