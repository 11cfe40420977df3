//! The store of several servers: the schema `homeport` of a PostgreSQL database.

mod address;
mod lease;
mod records;
mod roster;
mod schema;
mod session;

use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, Verify};
pub use lease::{Epoch, Lease};
pub use records::{Changed, Follower};
pub use roster::Roster;
pub(crate) use session::Session;

use crate::logs::Logs;
use crate::sql::Connection;
use crate::{Error, Series, Stores};

/// Of a statement. Callers are answered sooner, since the lease ends first.
const DEADLINE: Duration = Duration::from_secs(20);
/// Revisions and epochs never fall below it, so a database that has gone back reuses none.
const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// Whatever it gives out connects when it is first used, and again after a failure.
#[derive(Clone)]
pub struct Database(Arc<Address>);

impl Database {
    pub fn at(address: Address) -> Self {
        Self(Arc::new(address))
    }

    /// Makes or migrates the tables. Returns the ways in which it could lose a commit.
    pub fn prepare(&self) -> Result<Vec<&'static str>, Error> {
        let connection = self.connect_patiently();
        schema::migrate(&connection, &schema::MIGRATIONS)?;
        let hazards = [
            ("current_setting('fsync') = 'off'", "fsync is off"),
            ("current_setting('full_page_writes') = 'off'", "full_page_writes is off"),
            ("current_setting('synchronous_commit') = 'off'", "synchronous_commit is off"),
            ("current_setting('synchronous_commit') = 'local'", "synchronous_commit is local"),
            (
                "current_setting('synchronous_standby_names') = ''",
                "it has no synchronous standby, which matters if you fail it over",
            ),
        ];
        let mut found = Vec::new();
        for (test, hazard) in hazards {
            let row = connection.first::<(i64,)>(&format!("SELECT 1::bigint WHERE {test}"), &[])?;
            found.extend(row.and(Some(hazard)));
        }
        Ok(found)
    }

    /// Whether a server has stored anything in it. It changes nothing.
    pub fn has_records(&self) -> Result<bool, Error> {
        let connection = self.connect(DEADLINE);
        let select = "SELECT 1::bigint FROM records LIMIT 1";
        Ok(schema::format(&connection, schema::FORMAT)? > 0
            && connection.first::<(i64,)>(select, &[])?.is_some())
    }

    /// For a leader. Its records take no commit once its lease has ended.
    pub fn stores(&self, epoch: Epoch, most_log_bytes: u64) -> Stores {
        let connect = || self.connect(DEADLINE);
        Stores {
            records: Box::new(records::Records { follower: self.follower(DEADLINE), epoch }),
            history: Series::new(connect(), "history"),
            audit: Series::new(connect(), "audit"),
            logs: Logs::new(connect(), connect(), most_log_bytes),
        }
    }

    pub fn follower(&self, deadline: Duration) -> Follower {
        Follower(self.connect(deadline))
    }

    pub fn lease(&self, length: Duration, deadline: Duration) -> Lease {
        Lease { connection: self.connect(deadline), length }
    }

    pub fn roster(&self, deadline: Duration) -> Roster {
        Roster(self.connect(deadline))
    }

    /// For a backup. It makes no tables.
    pub(crate) fn connect_to_existing(&self) -> Result<Connection, Error> {
        let connection = self.connect_patiently();
        match schema::format(&connection, schema::FORMAT)? {
            0 => Err(Error::Refused(format!("no server has used {self}"))),
            _ => Ok(connection),
        }
    }

    fn connect(&self, deadline: Duration) -> Connection {
        Connection::Postgres(Box::new(Session::new(self.0.clone(), deadline)))
    }

    fn connect_patiently(&self) -> Connection {
        self.connect(Duration::from_secs(600))
    }
}

/// Without its password.
impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.shown)
    }
}
