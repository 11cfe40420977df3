//! Durable records, and series of bulk data. A store knows nothing of what they mean.

pub mod logs;
mod series;
mod sqlite;

use std::ops::ControlFlow;
use std::path::PathBuf;

pub use series::SqliteSeries;
pub use sqlite::Sqlite;

pub trait Store: Send {
    /// Gives `visit` every record, and returns the revision that they make up.
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error>;

    /// Applies all of `writes` or none, and returns only once they would survive a power cut.
    /// After an error the outcome is unknown: load again.
    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error>;
}

/// What is written once, looked up now and then, and dropped when it is old.
pub trait Series: Send + Sync {
    /// All or none, and durably. An entry takes the place of one with its kind and key.
    fn append(&self, entries: &[Entry]) -> Result<(), Error>;

    /// Gives `visit` each key and body from the first of `keys` to the last, in order.
    fn scan(
        &self,
        kind: &str,
        keys: (&str, &str),
        visit: &mut dyn FnMut(&str, &str) -> ControlFlow<()>,
    ) -> Result<(), Error>;

    /// Drops what is from `until` or earlier, and then the oldest until at most `most` are left.
    fn trim(&self, kind: &str, until: i64, most: u32) -> Result<(), Error>;
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: &'static str,
    pub key: String,
    /// Its age, for trimming.
    pub at: i64,
    pub body: String,
}

/// Counts commits, so that a writer with a stale view is refused.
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
        "{path} has format {found}, and this Homeport reads up to {known}: use a newer Homeport"
    )]
    Newer { path: PathBuf, found: i64, known: i64 },
    #[error("cannot open {path}: {cause}; check the file, its permissions and the free space")]
    Open { path: PathBuf, cause: String },
    #[error("the store has changed since revision {0}")]
    Stale(i64),
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
}
