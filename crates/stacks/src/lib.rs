//! CloudFormation.
//!
//! A [`template`] and its inputs give a [`plan`], with no I/O. The [`operations`] store what is to
//! be done, and [`run`] does it through the resource [`types`], which call the API as the caller.

mod changes;
mod context;
mod dynamic;
mod fit;
mod helpers;
mod host;
mod inputs;
pub mod operations;
mod order;
pub mod plan;
pub mod records;
pub mod run;
pub mod storage;
pub mod template;
pub mod types;
mod user_data;
mod values;

use aws::Error;
pub use host::{Call, Host, Owner, Place, Receipt, Snapshot, Write};
pub use inputs::apart;

pub type Result<T> = std::result::Result<T, Error>;

/// The stack's tag that names the types to leave out, between spaces.
pub const SKIP_TAG: &str = "homeport:skip-types";

fn invalid(message: impl Into<String>) -> Error {
    Error::new("ValidationError", message)
}

/// In milliseconds since 1970, as every time here is.
fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
