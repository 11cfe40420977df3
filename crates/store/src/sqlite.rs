use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;

use crate::{Error, Record, Revision, Store, Write};

/// The layout of the tables, kept in `user_version`. Each record's body has a version of its own.
const FORMAT: i64 = 1;

const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE records (
        kind TEXT NOT NULL,
        key  TEXT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    ) STRICT;
    CREATE TABLE head (revision INTEGER NOT NULL) STRICT;
    INSERT INTO head VALUES (0);
    PRAGMA user_version = 1;
    COMMIT;
";

pub struct Sqlite {
    connection: Connection,
    /// The kernel drops it when the process ends, however that happens.
    _lock: File,
}

impl Sqlite {
    /// Opens or creates `homeport.db` in a directory that exists.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let path = directory.join("homeport.db");
        let lock = create(&directory.join("lock")).map_err(|error| failed(&path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { connection: connect(&path, SCHEMA)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.to_owned())),
            Err(TryLockError::Error(error)) => Err(failed(&path, &error)),
        }
    }
}

pub(crate) fn connect(path: &Path, schema: &str) -> Result<Connection, Error> {
    create(path).map_err(|error| failed(path, &error))?;
    let connection = Connection::open(path).map_err(|error| failed(path, &error))?;
    let found = (connection.pragma_query_value(None, "user_version", |row| row.get(0)))
        .map_err(|error| failed(path, &error))?;
    if found > FORMAT {
        return Err(Error::Newer { path: path.to_owned(), found, known: FORMAT });
    }
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        .and_then(|()| if found == 0 { connection.execute_batch(schema) } else { Ok(()) })
        .map_err(|error| failed(path, &error))?;
    Ok(connection)
}

/// Definitions and overrides hold environment variables, and those often hold secrets.
fn create(path: &Path) -> std::io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

fn failed(path: &Path, cause: &dyn ToString) -> Error {
    Error::Open { path: path.to_owned(), cause: cause.to_string() }
}

impl Store for Sqlite {
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error> {
        let transaction = self.connection.transaction()?;
        let revision = transaction.query_row("SELECT revision FROM head", [], |row| row.get(0))?;
        let mut statement = transaction.prepare("SELECT kind, key, body FROM records")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let text = |column| -> rusqlite::Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
            visit(Record { kind: text(0)?, key: text(1)?, body: text(2)? });
        }
        Ok(Revision(revision))
    }

    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error> {
        let transaction = self.connection.transaction()?;
        let advanced = transaction
            .prepare_cached("UPDATE head SET revision = revision + 1 WHERE revision = ?")?
            .execute([expected.0])?;
        if advanced == 0 {
            return Err(Error::Stale(expected.0));
        }
        for Write { kind, key, body } in writes {
            match body {
                Some(body) => transaction
                    .prepare_cached(
                        "INSERT INTO records VALUES (?, ?, ?)
                         ON CONFLICT DO UPDATE SET body = excluded.body",
                    )?
                    .execute((kind, key, body))?,
                None => transaction
                    .prepare_cached("DELETE FROM records WHERE kind = ? AND key = ?")?
                    .execute((kind, key))?,
            };
        }
        transaction.commit()?;
        Ok(Revision(expected.0 + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(key: &str, body: Option<&str>) -> Write {
        Write { kind: "task", key: key.to_owned(), body: body.map(str::to_owned) }
    }

    fn contents(store: &mut dyn Store) -> (Revision, Vec<String>) {
        let mut records = Vec::new();
        let revision = store.load(&mut |r| records.push(format!("{}={}", r.key, r.body))).unwrap();
        records.sort();
        (revision, records)
    }

    #[test]
    fn writes_apply_in_order_and_outlive_the_process() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Sqlite::open(directory.path()).unwrap();
        let first = [write("a", Some("1")), write("b", Some("1")), write("a", Some("2"))];
        let revision = store.commit(Revision(0), &first).unwrap();
        store.commit(revision, &[write("b", None), write("c", Some("3"))]).unwrap();
        drop(store);

        let mut store = Sqlite::open(directory.path()).unwrap();
        assert_eq!(contents(&mut store), (Revision(2), vec!["a=2".into(), "c=3".into()]));
    }

    #[test]
    fn a_stale_writer_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Sqlite::open(directory.path()).unwrap();
        store.commit(Revision(0), &[write("a", Some("1"))]).unwrap();
        let refused = store.commit(Revision(0), &[write("a", Some("2"))]);
        assert!(matches!(refused, Err(Error::Stale(0))));
        assert_eq!(contents(&mut store), (Revision(1), vec!["a=1".into()]));
    }

    #[test]
    fn a_batch_that_does_not_fit_is_lost_whole() {
        let directory = tempfile::tempdir().unwrap();
        let mut store = Sqlite::open(directory.path()).unwrap();
        store.connection.execute_batch("PRAGMA max_page_count = 8").unwrap();
        let batch = [write("small", Some("1")), write("large", Some(&"x".repeat(1 << 20)))];
        assert!(store.commit(Revision(0), &batch).unwrap_err().to_string().contains("full"));
        assert_eq!(contents(&mut store), (Revision(0), vec![]));
    }

    #[test]
    fn a_second_opener_and_a_newer_format_are_refused() {
        let directory = tempfile::tempdir().unwrap();
        let store = Sqlite::open(directory.path()).unwrap();
        assert!(matches!(Sqlite::open(directory.path()), Err(Error::Locked(_))));
        store.connection.execute_batch("PRAGMA user_version = 2").unwrap();
        drop(store);
        assert!(matches!(Sqlite::open(directory.path()), Err(Error::Newer { found: 2, .. })));
    }
}
