//! The store of one server: four files in its directory.

mod records;
mod schema;

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ToSql, params_from_iter};

use crate::logs::Logs;
use crate::sql::{Connection, Mode, Row, Value, Visit};
use crate::{Error, Series, Stores};

/// Each with its tables.
pub(crate) const FILES: [(&str, &str); 4] = [
    ("homeport.db", schema::RECORDS),
    ("history.db", schema::SERIES),
    ("audit.db", schema::SERIES),
    ("logs.db", schema::LOGS),
];
/// Room for a large batch's pages, which would otherwise be written twice. It grows only with the file.
const RECORD_SETTINGS: &str = "PRAGMA cache_size = -32768;";
/// The system's cache does the work, and a large one of SQLite's would count as our memory.
const LOG_SETTINGS: &str = "PRAGMA cache_size = -512; PRAGMA journal_size_limit = 16777216;";

/// Keeps other servers out of a directory. The kernel drops it when the process ends, however that happens.
pub struct Lock(#[expect(dead_code, reason = "it acts when it is dropped")] File);

impl Lock {
    pub fn take(directory: &Path) -> Result<Self, Error> {
        let path = directory.join("lock");
        let file = create(&path).map_err(|error| failed(&path, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.to_owned())),
            Err(TryLockError::Error(error)) => Err(failed(&path, &error)),
        }
    }
}

pub fn exists_in(directory: &Path) -> bool {
    directory.join(FILES[0].0).exists()
}

/// Opens or creates the files, in a directory that the caller has locked.
pub fn open(directory: &Path, most_log_bytes: u64) -> Result<Stores, Error> {
    // All are looked at before any is touched.
    for (name, _) in FILES.iter().filter(|(name, _)| directory.join(name).exists()) {
        look_at(&directory.join(name))?;
    }
    let [records, history, audit, logs] = FILES;
    let records = Box::new(records::Records(connect(directory, records)?));
    records.0.execute_batch(RECORD_SETTINGS)?;
    let series = |file| {
        Ok::<_, Error>(Series::new(Connection::Sqlite(connect(directory, file)?), "entries"))
    };
    let of_logs = || -> Result<_, Error> {
        let connection = connect(directory, logs)?;
        connection.execute_batch(LOG_SETTINGS)?;
        Ok(Connection::Sqlite(connection))
    };
    let logs = Logs::new(of_logs()?, of_logs()?, most_log_bytes);
    Ok(Stores { records, history: series(history)?, audit: series(audit)?, logs })
}

/// Opens a file as it is, and says whether it has its tables.
pub(crate) fn look_at(path: &Path) -> Result<(rusqlite::Connection, bool), Error> {
    let connection = rusqlite::Connection::open(path).map_err(|error| failed(path, &error))?;
    let found = (connection.pragma_query_value(None, "user_version", |row| row.get(0)))
        .map_err(|error| failed(path, &error))?;
    if found > schema::FORMAT {
        return Err(Error::Newer {
            place: path.display().to_string(),
            found,
            known: schema::FORMAT,
        });
    }
    Ok((connection, found > 0))
}

pub(crate) fn connect(
    directory: &Path,
    (name, tables): (&str, &str),
) -> Result<rusqlite::Connection, Error> {
    let path = &directory.join(name);
    create(path).map_err(|error| failed(path, &error))?;
    let (connection, has_tables) = look_at(path)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection
        .execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;",
        )
        .and_then(|()| if has_tables { Ok(()) } else { connection.execute_batch(tables) })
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

pub(crate) fn execute(
    connection: &rusqlite::Connection,
    sql: &str,
    values: &[Value<'_>],
) -> Result<u64, Error> {
    Ok(connection.prepare_cached(sql)?.execute(params_from_iter(values))? as u64)
}

pub(crate) fn each(
    connection: &rusqlite::Connection,
    sql: &str,
    values: &[Value<'_>],
    visit: &mut Visit<'_, Row>,
) -> Result<(), Error> {
    let mut statement = connection.prepare_cached(sql)?;
    let columns = 0..statement.column_count();
    let mut rows = statement.query(params_from_iter(values))?;
    while let Some(row) = rows.next()? {
        let read = |column| match row.get_ref(column)? {
            ValueRef::Null => Ok(Value::Int(None)),
            ValueRef::Integer(number) => Ok(number.into()),
            ValueRef::Text(_) => Ok(Value::Text(Some(row.get::<_, String>(column)?.into()))),
            ValueRef::Blob(bytes) => Ok(Value::Blob(bytes.to_vec().into())),
            ValueRef::Real(_) => Err(Error::Damaged),
        };
        if visit(columns.clone().map(read).collect::<Result<_, _>>()?)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// `false` if a transaction is open already.
pub(crate) fn begin(connection: &rusqlite::Connection, mode: Mode) -> Result<bool, Error> {
    let is_new = connection.is_autocommit();
    if is_new && mode == Mode::Losable {
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    }
    Ok(is_new && connection.execute_batch("BEGIN").and(Ok(true))?)
}

pub(crate) fn end(connection: &rusqlite::Connection, mode: Mode) {
    if !connection.is_autocommit() {
        drop(connection.execute_batch("ROLLBACK"));
    }
    if mode == Mode::Losable {
        drop(connection.execute_batch("PRAGMA synchronous = FULL"));
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
            Self::Blob(bytes) => bytes.to_sql(to),
        }
    }
}
