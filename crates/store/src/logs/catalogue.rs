//! Which groups and streams there are.

use rusqlite::{OptionalExtension, Row};

use super::Logs;
use crate::Error;

const GROUPS: &str = "SELECT id, name, created_at, retention_days, settings, bytes FROM groups";
const STREAMS: &str = "SELECT id, name, created_at, first_at, last_at, ingested_at FROM streams";

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub id: i64,
    pub name: String,
    pub created_at: i64,
    pub retention_days: Option<i32>,
    /// The caller's own.
    pub settings: String,
    pub bytes: i64,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub id: i64,
    pub name: String,
    pub created_at: i64,
    pub first_at: Option<i64>,
    pub last_at: Option<i64>,
    pub ingested_at: Option<i64>,
}

/// Streams go by (time, name), where the time is 0 unless it is that of the last event.
#[derive(Clone, Copy)]
pub struct StreamOrder {
    pub by_last_event: bool,
    pub is_descending: bool,
}

impl Logs {
    /// `false` if the name is taken. It chooses the id.
    pub fn create_group(&self, group: &Group) -> Result<bool, Error> {
        let insert = "INSERT INTO groups (name, created_at, retention_days, settings)
            VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let Group { name, created_at, retention_days, settings, .. } = group;
        Ok(self.writer().execute(insert, (name, created_at, retention_days, settings))? == 1)
    }

    pub fn group(&self, name: &str) -> Result<Option<Group>, Error> {
        let connection = self.writer();
        let mut select = connection.prepare_cached(&format!("{GROUPS} WHERE name = ?"))?;
        Ok(select.query_row([name], group).optional()?)
    }

    /// In order of name.
    pub fn groups(
        &self,
        after: &str,
        most: usize,
        is_wanted: impl Fn(&Group) -> bool,
    ) -> Result<Vec<Group>, Error> {
        let connection = self.reader();
        let mut select = connection.prepare(&format!("{GROUPS} WHERE name > ? ORDER BY name"))?;
        let rows = select.query_map([after], group)?;
        let rows = rows.filter(|row| row.as_ref().map_or(true, &is_wanted));
        Ok(rows.take(most).collect::<Result<_, _>>()?)
    }

    /// Keeps what a successful `edit` does to its retention and settings. `None` if it is absent.
    pub fn edit_group<E>(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Group) -> Result<(), E>,
    ) -> Result<Option<Result<(), E>>, Error> {
        let connection = self.writer();
        let found = connection.query_row(&format!("{GROUPS} WHERE name = ?"), [name], group);
        let Some(mut group) = found.optional()? else { return Ok(None) };
        let outcome = edit(&mut group);
        if outcome.is_ok() {
            let update = "UPDATE groups SET retention_days = ?, settings = ? WHERE id = ?";
            connection.execute(update, (group.retention_days, group.settings, group.id))?;
        }
        Ok(Some(outcome))
    }

    pub fn delete_group(&self, group: i64) -> Result<(), Error> {
        Ok(self.writer().execute("DELETE FROM groups WHERE id = ?", [group]).map(drop)?)
    }

    /// `false` if the name is taken, or the group has gone.
    pub fn create_stream(&self, group: i64, name: &str, now: i64) -> Result<bool, Error> {
        let insert = "INSERT INTO streams (group_id, name, created_at)
            SELECT id, ?, ? FROM groups WHERE id = ? ON CONFLICT DO NOTHING";
        Ok(self.writer().execute(insert, (name, now, group))? == 1)
    }

    pub fn stream(&self, group: i64, name: &str) -> Result<Option<Stream>, Error> {
        let (connection, select) =
            (self.writer(), format!("{STREAMS} WHERE group_id = ? AND name = ?"));
        Ok(connection.prepare_cached(&select)?.query_row((group, name), stream).optional()?)
    }

    pub fn streams(
        &self,
        group: i64,
        prefix: &str,
        order: StreamOrder,
        after: Option<(i64, &str)>,
        most: u32,
    ) -> Result<Vec<Stream>, Error> {
        let time = if order.by_last_event { "coalesce(last_at, 0)" } else { "(0 + 0)" };
        let (beyond, way) = if order.is_descending { ("<", "DESC") } else { (">", "ASC") };
        let select = format!(
            "{STREAMS} WHERE group_id = ?1 AND name >= ?2 AND substr(name, 1, length(?2)) = ?2
             AND (?3 IS NULL OR ({time}, name) {beyond} (?3, ?4))
             ORDER BY {time} {way}, name {way} LIMIT ?5"
        );
        let (connection, (at, name)) = (self.reader(), after.unzip());
        let mut select = connection.prepare_cached(&select)?;
        Ok(select.query_map((group, prefix, at, name, most), stream)?.collect::<Result<_, _>>()?)
    }

    pub fn delete_stream(&self, stream: i64) -> Result<(), Error> {
        Ok(self.writer().execute("DELETE FROM streams WHERE id = ?", [stream]).map(drop)?)
    }
}

fn group(row: &Row<'_>) -> rusqlite::Result<Group> {
    let (id, name, created_at, retention_days, settings, bytes) = row.try_into()?;
    Ok(Group { id, name, created_at, retention_days, settings, bytes })
}

fn stream(row: &Row<'_>) -> rusqlite::Result<Stream> {
    let (id, name, created_at, first_at, last_at, ingested_at) = row.try_into()?;
    Ok(Stream { id, name, created_at, first_at, last_at, ingested_at })
}
