//! Log groups, their streams and their events.
//!
//! Events are stored in chunks. A container's position is committed with its chunk, which is how
//! each line is stored once.

mod catalogue;
mod chunk;
mod reading;
mod writing;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use catalogue::{Group, Stream, StreamOrder};
pub use chunk::Event;
pub use reading::{Key, Located, Origin, Output, Scan, Sources};
pub use writing::{Progress, Source};

use crate::sql::Connection;

/// Times are in milliseconds since 1970.
pub struct Logs {
    writer: Mutex<Connection>,
    /// Apart, so that a long search delays no write.
    reader: Mutex<Connection>,
    most_bytes: i64,
}

impl Logs {
    pub(crate) fn new(writer: Connection, reader: Connection, most_bytes: u64) -> Self {
        let most_bytes = most_bytes.try_into().unwrap_or(i64::MAX);
        Self { writer: Mutex::new(writer), reader: Mutex::new(reader), most_bytes }
    }

    fn writer(&self) -> MutexGuard<'_, Connection> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reader(&self) -> MutexGuard<'_, Connection> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
