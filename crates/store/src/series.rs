//! What is written once, looked up now and then, and dropped when it is old.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Error;
use crate::sql::{Connection, Mode, values};

pub struct Series {
    connection: Mutex<Connection>,
    table: &'static str,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: &'static str,
    pub key: String,
    /// Its age, for trimming.
    pub at: i64,
    pub body: String,
}

impl Series {
    pub(crate) fn new(connection: Connection, table: &'static str) -> Self {
        Self { connection: Mutex::new(connection), table }
    }

    /// All or none, and durably. An entry takes the place of one with its kind and key.
    pub fn append(&self, entries: &[Entry]) -> Result<(), Error> {
        let latest = BTreeMap::from_iter(entries.iter().map(|it| ((it.kind, &it.key), it)));
        let rows = latest.values().map(|it| values![it.kind, &it.key, it.at, &it.body].to_vec());
        let (connection, head) = (self.connection(), format!("INSERT INTO {}", self.table));
        let tail = "ON CONFLICT (kind, key) DO UPDATE SET at = excluded.at, body = excluded.body";
        connection.within(Mode::Durable, || connection.insert(&head, &Vec::from_iter(rows), tail))
    }

    /// Gives `visit` each key and body from the first of `keys` to the last, in order.
    pub fn scan(
        &self,
        kind: &str,
        (first, last): (&str, &str),
        visit: &mut dyn FnMut(&str, &str) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let select = format!(
            "SELECT key, body FROM {} WHERE kind = ?1 AND key BETWEEN ?2 AND ?3 ORDER BY key",
            self.table
        );
        let visit = &mut |(key, body): (String, String)| Ok(visit(&key, &body));
        self.connection().each(&select, values![kind, first, last], visit)
    }

    /// Drops what is from `until` or earlier, and then the oldest until at most `most` are left.
    pub fn trim(&self, kind: &str, until: i64, most: u32) -> Result<(), Error> {
        let (connection, of_kind) =
            (self.connection(), format!("FROM {} WHERE kind = ?1", self.table));
        let select = format!("SELECT at {of_kind} ORDER BY at DESC LIMIT 1 OFFSET ?2");
        let excess = connection.first(&select, values![kind, most])?;
        let until = excess.map_or(until, |(at,): (i64,)| at.max(until));
        connection
            .execute(&format!("DELETE {of_kind} AND at <= ?2"), values![kind, until])
            .map(drop)
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
