//! Adding events, and dropping them for their age or for room.

use rusqlite::{Connection, OptionalExtension};

use super::Logs;
use super::chunk::{self, Event};
use crate::Error;

const DAY: i64 = 86_400_000;
/// What a chunk's row and its three index entries take.
const ROW_BYTES: usize = 128;
/// Longer than an agent is likely to keep a stopped container, and so to send it again.
const SOURCES_KEPT_FOR: i64 = 7 * DAY;
/// A container may run for years without a word, and its host may also vanish.
const UNENDED_KEPT_FOR: i64 = 1000 * DAY;

/// A container of a task.
#[derive(Clone, Debug)]
pub struct Source {
    pub cluster: String,
    pub task: String,
    pub container: String,
    pub service: Option<String>,
}

/// How much of a source is stored. Only its agent knows what a position means.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub position: String,
    pub is_ended: bool,
}

impl Logs {
    /// `false` if the stream has gone.
    pub fn put(&self, stream: i64, events: &[Event], now: i64) -> Result<bool, Error> {
        let mut connection = self.writer();
        let transaction = connection.transaction()?;
        let is_stored = self.append(&transaction, stream, None, events, now)?;
        transaction.commit()?;
        Ok(is_stored)
    }

    pub fn progress(&self, source: &Source) -> Result<Progress, Error> {
        progress(&self.writer(), source)
    }

    /// Stores the events only if the source stands at `from`. Returns where it then stands.
    pub fn ship(
        &self,
        (source, stream): (&Source, i64),
        (from, to): (&str, Progress),
        events: &[Event],
        now: i64,
    ) -> Result<Progress, Error> {
        let mut connection = self.writer();
        let stored = progress(&connection, source)?;
        if stored.position != from || stored.is_ended {
            return Ok(stored);
        }
        // A power cut takes the position back with the events, and the agent sends them again.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        let shipped = connection.transaction().map_err(Error::from).and_then(|transaction| {
            let upsert = "INSERT INTO sources VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                ON CONFLICT DO UPDATE SET stream_id = ?5, position = ?6, is_ended = ?7,
                updated_at = ?8 RETURNING id";
            let Source { cluster, task, container, service } = source;
            let row = (cluster, task, container, service, stream, &to.position, to.is_ended, now);
            let id = transaction.prepare_cached(upsert)?.query_row(row, |row| row.get(0))?;
            if !self.append(&transaction, stream, Some(id), events, now)? {
                return Ok(stored);
            }
            transaction.commit()?;
            Ok(to)
        });
        connection.pragma_update(None, "synchronous", "FULL")?;
        shipped
    }

    fn append(
        &self,
        connection: &Connection,
        stream: i64,
        source: Option<i64>,
        events: &[Event],
        now: i64,
    ) -> Result<bool, Error> {
        for chunk in chunk::pack(events) {
            let update = "UPDATE streams SET first_at = min(coalesce(first_at, ?1), ?1),
                last_at = max(coalesce(last_at, ?2), ?2), ingested_at = ?3 WHERE id = ?4
                RETURNING group_id";
            let (first_at, last_at) = (chunk.first_at, chunk.last_at);
            let group: Option<i64> = (connection.prepare_cached(update)?)
                .query_row((first_at, last_at, now, stream), |row| row.get(0))
                .optional()?;
            let Some(group) = group else { return Ok(false) };
            let bytes = i64::try_from(chunk.body.len() + ROW_BYTES).unwrap_or(i64::MAX);
            connection
                .prepare_cached("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute((group, stream, source, first_at, last_at, now, bytes, chunk.body))?;
        }
        self.make_room(connection).and(Ok(true))
    }

    /// The largest group loses its oldest events, so that a flood spares smaller groups.
    fn make_room(&self, connection: &Connection) -> Result<(), Error> {
        let mut total = connection.prepare_cached("SELECT coalesce(sum(bytes), 0) FROM groups")?;
        let mut evict = connection.prepare_cached(
            "DELETE FROM chunks WHERE id = (SELECT id FROM chunks WHERE group_id =
             (SELECT id FROM groups ORDER BY bytes DESC LIMIT 1) ORDER BY first_at LIMIT 1)",
        )?;
        while total.query_row([], |row| row.get::<_, i64>(0))? > self.most_bytes
            && evict.execute([])? > 0
        {}
        Ok(())
    }

    /// Applies each group's retention, and forgets containers of which nothing is left.
    pub fn expire(&self, now: i64) -> Result<(), Error> {
        // In slices, between which others may write.
        let expire = "DELETE FROM chunks WHERE id IN (SELECT c.id FROM groups g CROSS JOIN chunks c
            ON c.group_id = g.id AND c.first_at < ?1 - g.retention_days * ?2
            AND c.last_at < ?1 - g.retention_days * ?2 LIMIT 500)";
        while self.writer().execute(expire, (now, DAY))? > 0 {}
        let spent = "FROM sources s WHERE updated_at < iif(is_ended, ?1, ?2)
            AND NOT EXISTS (SELECT 1 FROM chunks WHERE source_id = s.id)";
        let streams = format!(
            "DELETE FROM streams WHERE id IN (SELECT stream_id {spent}
                 AND (SELECT name FROM streams WHERE id = stream_id) LIKE '%/' || task)
             AND NOT EXISTS (SELECT 1 FROM chunks WHERE stream_id = streams.id)"
        );
        let connection = self.writer();
        for delete in [streams, format!("DELETE FROM sources WHERE id IN (SELECT id {spent})")] {
            connection.execute(&delete, [now - SOURCES_KEPT_FOR, now - UNENDED_KEPT_FOR])?;
        }
        self.make_room(&connection)
    }
}

fn progress(connection: &Connection, source: &Source) -> Result<Progress, Error> {
    let select =
        "SELECT position, is_ended FROM sources WHERE cluster = ? AND task = ? AND container = ?";
    let read = |row: &rusqlite::Row<'_>| {
        row.try_into().map(|(position, is_ended)| Progress { position, is_ended })
    };
    let key = (&source.cluster, &source.task, &source.container);
    Ok(connection.prepare_cached(select)?.query_row(key, read).optional()?.unwrap_or_default())
}
