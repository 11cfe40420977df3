//! Durable records. A store knows nothing of what they mean.

mod sqlite;

use std::path::PathBuf;

pub use sqlite::Sqlite;

pub trait Store: Send {
    /// Gives `visit` every record, and returns the revision that they make up.
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error>;

    /// Applies all of `writes` or none, and returns only once they would survive a power cut.
    /// After an error the outcome is unknown: load again.
    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error>;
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
