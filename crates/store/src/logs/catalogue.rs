//! Which groups and streams there are.

use std::ops::ControlFlow;

use super::Logs;
use crate::Error;
use crate::sql::{Columns, Connection, Row, values};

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
            VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        let row = values![&group.name, group.created_at, group.retention_days, &group.settings];
        Ok(self.writer().execute(insert, row)? == 1)
    }

    pub fn group(&self, name: &str) -> Result<Option<Group>, Error> {
        group(&self.writer(), name)
    }

    /// In order of name.
    pub fn groups(
        &self,
        after: &str,
        most: usize,
        is_wanted: impl Fn(&Group) -> bool,
    ) -> Result<Vec<Group>, Error> {
        let (select, mut found) = (format!("{GROUPS} WHERE name > ?1 ORDER BY name"), Vec::new());
        self.reader().each(&select, values![after], &mut |group| {
            if found.len() == most {
                return Ok(ControlFlow::Break(()));
            }
            found.extend(Some(group).filter(&is_wanted));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    }

    /// Keeps what a successful `edit` does to its retention and settings. `None` if it is absent.
    pub fn edit_group<E>(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Group) -> Result<(), E>,
    ) -> Result<Option<Result<(), E>>, Error> {
        let connection = self.writer();
        let Some(mut group) = group(&connection, name)? else { return Ok(None) };
        let (days, settings) = (group.retention_days, group.settings.clone());
        let outcome = edit(&mut group);
        if outcome.is_ok() {
            // A leader that was frozen just here must not undo its successor's change.
            let update = "UPDATE groups SET retention_days = ?1, settings = ?2
                WHERE id = ?3 AND retention_days IS NOT DISTINCT FROM ?4 AND settings = ?5";
            let given = values![group.retention_days, &group.settings, group.id, days, &settings];
            (connection.execute(update, given)? == 1).then_some(()).ok_or(Error::Stale)?;
        }
        Ok(Some(outcome))
    }

    pub fn delete_group(&self, group: i64) -> Result<(), Error> {
        self.writer().execute("DELETE FROM groups WHERE id = ?1", values![group]).map(drop)
    }

    /// `false` if the name is taken, or the group has gone.
    pub fn create_stream(&self, group: i64, name: &str, now: i64) -> Result<bool, Error> {
        let insert = "INSERT INTO streams (group_id, name, created_at)
            SELECT id, ?1, ?2 FROM groups WHERE id = ?3 ON CONFLICT DO NOTHING";
        Ok(self.writer().execute(insert, values![name, now, group])? == 1)
    }

    pub fn stream(&self, group: i64, name: &str) -> Result<Option<Stream>, Error> {
        let select = format!("{STREAMS} WHERE group_id = ?1 AND name = ?2");
        self.writer().first(&select, values![group, name])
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
        let (at, name) = after.unzip();
        self.reader().all(&select, values![group, prefix, at, name, most])
    }

    pub fn delete_stream(&self, stream: i64) -> Result<(), Error> {
        self.writer().execute("DELETE FROM streams WHERE id = ?1", values![stream]).map(drop)
    }
}

fn group(connection: &Connection, name: &str) -> Result<Option<Group>, Error> {
    connection.first(&format!("{GROUPS} WHERE name = ?1"), values![name])
}

impl Columns for Group {
    fn read(row: Row) -> Option<Self> {
        let (id, name, created_at, days, settings, bytes) = Columns::read(row)?;
        let retention_days = Option::<i64>::map(days, i32::try_from).transpose().ok()?;
        Some(Self { id, name, created_at, retention_days, settings, bytes })
    }
}

impl Columns for Stream {
    fn read(row: Row) -> Option<Self> {
        let (id, name, created_at, first_at, last_at, ingested_at) = Columns::read(row)?;
        Some(Self { id, name, created_at, first_at, last_at, ingested_at })
    }
}
