//! The one interface to container runtimes. `tests/contract.rs` says what it promises.

use engine::runtime::{Call, CallError, Image, ImageCall, Outcome};
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

/// Every call has a deadline, and answers `CallError::Unknown` when that passes.
pub trait Runtime: Send + Sync {
    fn call<'a>(
        &'a self,
        name: &'a str,
        call: &'a Call,
    ) -> BoxFuture<'a, Result<Outcome, CallError>>;

    fn image<'a>(&'a self, call: &'a ImageCall) -> BoxFuture<'a, Result<Option<Image>, CallError>>;

    /// The names of this agent's containers, as they end. It covers the time from this call on,
    /// and itself ends when it can no longer promise that.
    fn watch<'a>(
        &'a self,
        agent_id: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'a, String>, CallError>>;
}

/// What a runtime says of the machine on which it runs containers.
#[derive(Clone, Debug)]
pub struct Facts {
    pub version: String,
    pub cores: u32,
    pub memory_mib: u32,
    /// As ECS spells it.
    pub architecture: String,
    pub has_bridge: bool,
}
