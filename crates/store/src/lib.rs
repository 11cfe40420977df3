//! Durable records and bulk data, on SQLite or PostgreSQL. A store knows nothing of what they mean.
//!
//! Everything here blocks, and must be called from a thread that may.

pub mod backup;
pub mod logs;
pub mod postgres;
mod series;
mod sql;
pub mod sqlite;

use std::path::PathBuf;

pub use series::{Entry, Series};

/// Each has its own connections, so that a flood of one delays no other.
pub struct Stores {
    pub records: Box<dyn Store>,
    pub history: Series,
    pub audit: Series,
    pub logs: logs::Logs,
}

pub trait Store: Send {
    /// Gives `visit` every record, and returns the revision that they make up.
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error>;

    /// Applies all of `writes` or none, and returns only once they would survive a power cut.
    /// After an error the outcome is unknown: load again.
    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error>;
}

/// It rises with each commit, so that a writer with a stale view is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(pub i64);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: &'a str,
    pub key: &'a str,
    pub body: &'a str,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub kind: &'static str,
    pub key: String,
    /// `None` deletes the record.
    pub body: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another Homeport server is using {0}: stop it, or choose another --data-dir")]
    Locked(PathBuf),
    #[error(
        "{place} has format {found}, and this Homeport reads up to {known}: use a newer Homeport"
    )]
    Newer { place: String, found: i64, known: i64 },
    #[error("cannot open {path}: {cause}; check the file, its permissions and the free space")]
    Open { path: PathBuf, cause: String },
    #[error("the store has changed, or this server no longer leads")]
    Stale,
    #[error("a stored row is damaged")]
    Damaged,
    /// What was asked for cannot be done, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    #[error("PostgreSQL: {0}")]
    Postgres(String),
    #[error("{0}")]
    File(#[from] std::io::Error),
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
}
