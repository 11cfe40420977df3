//! Which servers there are. It is for people to read: nothing that must be safe rests on it.

use std::time::Duration;

use super::CLOCK;
use crate::Error;
use crate::sql::{Connection, values};

pub struct Roster(pub(super) Connection);

impl Roster {
    /// Returns what each server has said of itself and how long ago, the latest first.
    pub fn announce(&self, id: &str, card: &str) -> Result<Vec<(String, Duration)>, Error> {
        let upsert = "INSERT INTO servers VALUES (?1, ?2, clock_timestamp())
            ON CONFLICT (id) DO UPDATE SET card = ?2, seen_at = excluded.seen_at";
        self.0.execute(upsert, values![id, card])?;
        let select = "SELECT card, (extract(epoch FROM clock_timestamp() - seen_at) * 1000)::bigint
            FROM servers ORDER BY seen_at DESC";
        let age = |millis: i64| Duration::from_millis(millis.try_into().unwrap_or(0));
        Ok(self.0.all(select, &[])?.into_iter().map(|(card, millis)| (card, age(millis))).collect())
    }

    pub fn leave(&self, id: &str) -> Result<(), Error> {
        self.0.execute("DELETE FROM servers WHERE id = ?1", values![id]).map(drop)
    }

    /// Forgets servers that are long gone, and commits that every standby has had time to follow.
    pub fn tidy(&self) -> Result<(), Error> {
        self.0.execute("DELETE FROM servers WHERE seen_at < now() - interval '1 hour'", &[])?;
        let old = format!("DELETE FROM commits WHERE revision < (SELECT {CLOCK} - 600000000)");
        self.0.execute(&old, &[]).map(drop)
    }
}
