//! A task as the agent's disk holds it. `tests/golden` has a sample of each format.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Task;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    task: T,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format {0}, and this agent reads up to {FORMAT}: use a newer Homeport")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub fn encode(task: &Task) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&Envelope { format: FORMAT, task })
}

pub fn decode(bytes: &[u8]) -> Result<Task, Error> {
    let damaged = |error: serde_json::Error| Error::Damaged(error.to_string());
    let Envelope::<&RawValue> { format, task } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        return Err(Error::Newer(format));
    }
    let task: Task = serde_json::from_str(task.get()).map_err(damaged)?;
    if task.containers.len() != task.spec.containers.len() {
        return Err(Error::Damaged("its containers do not match its definition".to_owned()));
    }
    Ok(task)
}
