//! What the agent's disk holds. `tests/golden` has a sample of each format.
//!
//! Every stored type refuses fields that it does not know, so a file of a newer agent is never read
//! with a dependency or a setting missing. Statuses are stored by name.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Ledger, Task};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

#[derive(Deserialize)]
struct Head {
    format: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format {0}, and this agent reads up to {FORMAT}: use a newer Homeport")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub trait Record: Serialize + DeserializeOwned {
    /// What its type alone cannot promise.
    fn is_whole(&self) -> bool {
        true
    }
}

impl Record for Ledger {}

impl Record for Task {
    fn is_whole(&self) -> bool {
        self.containers.len() == self.spec.containers.len()
    }
}

pub fn encode(record: &impl Record) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&Envelope { format: FORMAT, record })
}

pub fn decode<R: Record>(bytes: &[u8]) -> Result<R, Error> {
    let damaged = |error: serde_json::Error| Error::Damaged(error.to_string());
    let Head { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        return Err(Error::Newer(format));
    }
    let envelope: Envelope<&RawValue> = serde_json::from_slice(bytes).map_err(damaged)?;
    let record: R = serde_json::from_str(envelope.record.get()).map_err(damaged)?;
    record
        .is_whole()
        .then_some(record)
        .ok_or_else(|| Error::Damaged("it contradicts itself".into()))
}
