//! All that a store holds, as one file that either kind of store can take.

mod file;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;

use file::{Reader, Writer};

use crate::postgres::Database;
use crate::sql::{Connection, Mode};
use crate::{Error, sqlite};

#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// A server's directory, with SQLite's files.
    Directory(&'a Path),
    Database(&'a Database),
}

/// Rows, by table.
pub type Counts = Vec<(&'static str, u64)>;

struct Table {
    name: &'static str,
    /// Which of SQLite's files has it.
    file: usize,
    columns: &'static str,
    /// For each column: integer, text or blob.
    types: &'static str,
}

const LOGS: usize = 3;
/// Records come first, so a task that moves to the history meanwhile is in both. A group's size
/// follows from its chunks.
const TABLES: [Table; 7] = [
    Table { name: "records", file: 0, columns: "kind, key, body", types: "ttt" },
    Table { name: "history", file: 1, columns: "kind, key, at, body", types: "ttit" },
    Table { name: "audit", file: 2, columns: "kind, key, at, body", types: "ttit" },
    Table {
        name: "groups",
        file: LOGS,
        columns: "id, name, created_at, retention_days, settings",
        types: "itiit",
    },
    Table {
        name: "streams",
        file: LOGS,
        columns: "id, group_id, name, created_at, first_at, last_at, ingested_at",
        types: "iitiiii",
    },
    Table {
        name: "sources",
        file: LOGS,
        columns: "id, cluster, task, container, service, stream_id, position, is_ended, updated_at",
        types: "ittttitii",
    },
    Table {
        name: "chunks",
        file: LOGS,
        columns: "id, group_id, stream_id, source_id, first_at, last_at, ingested_at, bytes, body",
        types: "iiiiiiiib",
    },
];

impl Table {
    fn name_in(&self, connection: &Connection) -> &'static str {
        let is_series = matches!(self.name, "history" | "audit");
        if is_series && matches!(connection, Connection::Sqlite(_)) { "entries" } else { self.name }
    }
}

/// A server may be running. Without `has_events`, log groups and streams are kept, but empty.
pub fn write(from: Place<'_>, has_events: bool, to: impl Write) -> Result<Counts, Error> {
    // Before anything is written.
    match from {
        Place::Database(database) => drop(database.connect_to_existing()?),
        Place::Directory(directory) if sqlite::exists_in(directory) => {}
        Place::Directory(directory) => {
            let path = directory.display();
            return Err(Error::Refused(format!("no server has stored anything in {path}")));
        }
    }
    let (mut writer, mut counts) = (Writer::new(to)?, Counts::new());
    let mut copy = |connection: Option<&Connection>, table: &Table| {
        let mut count = 0;
        writer.begin(table)?;
        if let Some(connection) = connection.filter(|_| has_events || table.name != "chunks") {
            let select = format!("SELECT {} FROM {}", table.columns, table.name_in(connection));
            connection.each(&select, &[], &mut |row| {
                count += 1;
                writer.row(row).and(Ok(ControlFlow::Continue(())))
            })?;
        }
        counts.push((table.name, count));
        Ok(())
    };
    match from {
        Place::Database(database) => {
            let connection = database.connect_to_existing()?;
            connection.within(Mode::Snapshot, || {
                be_patient(&connection)?;
                TABLES.iter().try_for_each(|table| copy(Some(&connection), table))
            })?;
        }
        Place::Directory(directory) => {
            for (file, (name, _)) in sqlite::FILES.iter().enumerate() {
                let (path, mut tables) =
                    (directory.join(name), TABLES.iter().filter(|it| it.file == file));
                match path.exists().then(|| sqlite::look_at(&path)).transpose()? {
                    Some((connection, true)) => {
                        let own = Connection::Sqlite(connection);
                        own.within(Mode::Snapshot, || {
                            tables.try_for_each(|it| copy(Some(&own), it))
                        })?;
                    }
                    _ => tables.try_for_each(|table| copy(None, table))?,
                }
            }
        }
    }
    writer.finish().and(Ok(counts))
}

/// Reads it all, and checks it against its checksum.
pub fn verify(file: &Path) -> Result<Counts, Error> {
    let mut reader = Reader::open(file)?;
    let count = |table: &Table| Ok((table.name, reader.table(table, &mut |_| Ok(()))?));
    let counts = TABLES.iter().map(count).collect::<Result<_, Error>>()?;
    reader.finish().and(Ok(counts))
}

/// Into a place that holds nothing, whole or not at all. `verify` it first.
pub fn restore(file: &Path, to: Place<'_>) -> Result<(), Error> {
    let mut reader = Reader::open(file)?;
    match to {
        Place::Database(database) => restore_database(reader, database),
        Place::Directory(directory) => {
            let _lock = sqlite::Lock::take(directory)?;
            let is_ours = |name: &str| sqlite::FILES.iter().any(|(own, _)| name.starts_with(own));
            let mut names = std::fs::read_dir(directory)?.flatten().map(|it| it.file_name());
            if let Some(name) = names.find(|name| name.to_str().is_some_and(is_ours)) {
                return Err(Error::Refused(format!(
                    "{} exists, and a restore overwrites nothing: move the *.db* files away, or choose another --data-dir",
                    directory.join(name).display()
                )));
            }
            let staging = tempfile::Builder::new().prefix("restoring").tempdir_in(directory)?;
            for (file, own) in sqlite::FILES.into_iter().enumerate() {
                let connection = Connection::Sqlite(sqlite::connect(staging.path(), own)?);
                let mut tables = TABLES.iter().filter(|it| it.file == file);
                connection.within(Mode::Durable, || {
                    tables.try_for_each(|it| fill(&connection, it, &mut reader))
                })?;
                // Closing would do it too, but would not say if it failed.
                connection.all::<(i64,)>("PRAGMA wal_checkpoint(TRUNCATE)", &[])?;
            }
            reader.finish()?;
            for (name, _) in sqlite::FILES.iter().rev() {
                std::fs::rename(staging.path().join(name), directory.join(name))?;
            }
            Ok(std::fs::File::open(directory)?.sync_all()?)
        }
    }
}

fn restore_database(mut reader: Reader, database: &Database) -> Result<(), Error> {
    let refusal = || {
        Error::Refused(format!(
            "{database} has an installation, and a restore overwrites nothing: use an empty database"
        ))
    };
    // Before it is migrated, which would depose its servers.
    if database.has_records()? {
        return Err(refusal());
    }
    database.prepare()?;
    let connection = database.connect_to_existing()?;
    let is_used = || {
        let tables = TABLES.iter().map(|it| format!("EXISTS (TABLE {})", it.name));
        let tests = Vec::from_iter(tables).join(" OR ");
        let select =
            format!("SELECT revision FROM head WHERE expires_at > clock_timestamp() OR {tests}");
        Ok::<_, Error>(connection.first::<(i64,)>(&select, &[])?.is_some())
    };
    connection.within(Mode::Durable, || {
        be_patient(&connection)?;
        // The new revision makes any standby load again, and the lock keeps it from leading meanwhile.
        if is_used()?
            || connection
                .execute("UPDATE head SET revision = revision + 1", &[])
                .and_then(|_| is_used())?
        {
            return Err(refusal());
        }
        for table @ Table { name, .. } in &TABLES {
            fill(&connection, table, &mut reader)?;
            if table.file == LOGS {
                let next = format!(
                    "SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}"
                );
                connection.execute(&next, &[])?;
            }
            connection.execute(&format!("ANALYZE {name}"), &[])?;
        }
        reader.finish()
    })
}

fn fill(connection: &Connection, table: &Table, reader: &mut Reader) -> Result<(), Error> {
    let head = format!("INSERT INTO {} ({})", table.name_in(connection), table.columns);
    reader.table(table, &mut |rows| connection.insert(&head, rows, "")).map(drop)
}

/// The file may be on something slow.
fn be_patient(connection: &Connection) -> Result<(), Error> {
    connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0", &[]).map(drop)
}
