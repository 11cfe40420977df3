//! Log groups, their streams and their events, in a file of their own.
//!
//! Events are stored in chunks. A container's position is committed with its chunk, which is how
//! each line is stored once.

mod catalogue;
mod chunk;
mod reading;
mod writing;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

pub use catalogue::{Group, Stream, StreamOrder};
pub use chunk::Event;
pub use reading::{Key, Located, Origin, Output, Scan, Sources};
pub use writing::{Progress, Source};

use crate::{Error, sqlite};

const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE groups (
        id             INTEGER PRIMARY KEY AUTOINCREMENT,
        name           TEXT NOT NULL UNIQUE,
        created_at     INTEGER NOT NULL,
        retention_days INTEGER,
        settings       TEXT NOT NULL,
        bytes          INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE TABLE streams (
        id          INTEGER PRIMARY KEY AUTOINCREMENT,
        group_id    INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
        name        TEXT NOT NULL,
        created_at  INTEGER NOT NULL,
        first_at    INTEGER,
        last_at     INTEGER,
        ingested_at INTEGER,
        UNIQUE (group_id, name)
    ) STRICT;
    CREATE TABLE sources (
        id         INTEGER PRIMARY KEY AUTOINCREMENT,
        cluster    TEXT NOT NULL,
        task       TEXT NOT NULL,
        container  TEXT NOT NULL,
        service    TEXT,
        stream_id  INTEGER NOT NULL,
        position   TEXT NOT NULL,
        is_ended   INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        UNIQUE (cluster, task, container)
    ) STRICT;
    CREATE TABLE chunks (
        id          INTEGER PRIMARY KEY AUTOINCREMENT,
        group_id    INTEGER NOT NULL,
        stream_id   INTEGER NOT NULL REFERENCES streams ON DELETE CASCADE,
        source_id   INTEGER,
        first_at    INTEGER NOT NULL,
        last_at     INTEGER NOT NULL,
        ingested_at INTEGER NOT NULL,
        bytes       INTEGER NOT NULL,
        body        BLOB NOT NULL
    ) STRICT;
    CREATE INDEX sources_by_service ON sources (cluster, service);
    CREATE INDEX chunks_by_group ON chunks (group_id, first_at, last_at, stream_id);
    CREATE INDEX chunks_by_stream ON chunks (stream_id, first_at, last_at);
    CREATE INDEX chunks_by_source ON chunks (source_id);
    CREATE TRIGGER charge AFTER INSERT ON chunks BEGIN
        UPDATE groups SET bytes = bytes + NEW.bytes WHERE id = NEW.group_id;
    END;
    CREATE TRIGGER refund AFTER DELETE ON chunks BEGIN
        UPDATE groups SET bytes = bytes - OLD.bytes WHERE id = OLD.group_id;
    END;
    PRAGMA user_version = 1;
    COMMIT;
";
/// The system's cache does the work, and a large one of SQLite's would count as our memory.
const SETTINGS: &str =
    "PRAGMA foreign_keys = ON; PRAGMA cache_size = -512; PRAGMA journal_size_limit = 16777216;";

/// Times are in milliseconds since 1970.
pub struct Logs {
    writer: Mutex<Connection>,
    /// Apart, so that a long search delays no write.
    reader: Mutex<Connection>,
    most_bytes: i64,
}

impl Logs {
    /// Opens or creates `logs.db`, in a directory whose store the caller has open.
    pub fn open(directory: &Path, most_bytes: u64) -> Result<Self, Error> {
        let connect = || -> Result<_, Error> {
            let connection = sqlite::connect(&directory.join("logs.db"), SCHEMA)?;
            connection.execute_batch(SETTINGS)?;
            Ok(Mutex::new(connection))
        };
        let most_bytes = most_bytes.try_into().unwrap_or(i64::MAX);
        Ok(Self { writer: connect()?, reader: connect()?, most_bytes })
    }

    fn writer(&self) -> MutexGuard<'_, Connection> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reader(&self) -> MutexGuard<'_, Connection> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
