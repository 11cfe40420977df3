//! Bulk data, in a file of its own so that a flood of it cannot delay a commit.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, OptionalExtension};

use crate::{Entry, Error, Series, sqlite};

const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE entries (
        kind TEXT NOT NULL,
        key  TEXT NOT NULL,
        at   INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    ) STRICT;
    CREATE INDEX entries_by_age ON entries (kind, at);
    PRAGMA user_version = 1;
    COMMIT;
";

pub struct SqliteSeries(Mutex<Connection>);

impl SqliteSeries {
    /// Opens or creates a file, in a directory whose store the caller has open.
    pub fn open(file: &Path) -> Result<Self, Error> {
        Ok(Self(Mutex::new(sqlite::connect(file, SCHEMA)?)))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Series for SqliteSeries {
    fn append(&self, entries: &[Entry]) -> Result<(), Error> {
        let mut connection = self.connection();
        let transaction = connection.transaction()?;
        for Entry { kind, key, at, body } in entries {
            let insert = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)";
            transaction.prepare_cached(insert)?.execute((kind, key, at, body))?;
        }
        Ok(transaction.commit()?)
    }

    fn scan(
        &self,
        kind: &str,
        (first, last): (&str, &str),
        visit: &mut dyn FnMut(&str, &str) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let connection = self.connection();
        let select =
            "SELECT key, body FROM entries WHERE kind = ? AND key BETWEEN ? AND ? ORDER BY key";
        let mut statement = connection.prepare_cached(select)?;
        let mut rows = statement.query((kind, first, last))?;
        while let Some(row) = rows.next()? {
            let text = |column| -> rusqlite::Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
            if visit(text(0)?, text(1)?).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn trim(&self, kind: &str, until: i64, most: u32) -> Result<(), Error> {
        let connection = self.connection();
        let select = "SELECT at FROM entries WHERE kind = ? ORDER BY at DESC LIMIT 1 OFFSET ?";
        let excess = connection.query_row(select, (kind, most), |row| row.get(0)).optional()?;
        let until = until.max(excess.unwrap_or(until));
        connection.execute("DELETE FROM entries WHERE kind = ? AND at <= ?", (kind, until))?;
        Ok(())
    }
}

#[test]
fn entries_come_in_order_of_key_and_go_in_order_of_age() {
    let directory = tempfile::tempdir().unwrap();
    let series = SqliteSeries::open(&directory.path().join("a.db")).unwrap();
    let entry =
        |(kind, key, at): (_, &str, _)| Entry { kind, key: key.into(), at, body: String::new() };
    let entries =
        [("a", "4", 1), ("a", "3", 2), ("a", "2", 3), ("a", "1", 4), ("b", "1", 0)].map(entry);
    series.append(&entries).and(series.append(&entries)).unwrap();
    let keys = |kind, range| {
        let mut keys = String::new();
        let mut visit = |key: &str, _: &str| {
            keys += key;
            ControlFlow::Continue(())
        };
        series.scan(kind, range, &mut visit).unwrap();
        keys
    };
    assert_eq!(keys("a", ("2", "3")), "23");
    series.trim("a", 1, 10).unwrap();
    assert_eq!(keys("a", ("0", "9")), "123");
    series.trim("a", 1, 1).unwrap();
    assert_eq!([keys("a", ("0", "9")), keys("b", ("0", "9"))], ["1", "1"]);
}
