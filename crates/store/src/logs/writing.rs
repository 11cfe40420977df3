//! Adding events, and dropping them for their age or for room.

use super::Logs;
use super::chunk::{self, Event};
use crate::Error;
use crate::sql::{Connection, Mode, values};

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
        let connection = self.writer();
        connection.within(Mode::Durable, || self.append(&connection, stream, None, events, now))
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
        let connection = self.writer();
        // A power cut takes the position back with the events, and the agent sends them again.
        connection.within(Mode::Losable, || {
            let stored = progress(&connection, source)?;
            let found =
                connection.first("SELECT id FROM streams WHERE id = ?1", values![stream])?;
            if stored.position != from
                || stored.is_ended
                || (found != Some((stream,)) && !events.is_empty())
            {
                return Ok(stored);
            }
            // A server that has just stopped leading may have been sent the same batch.
            let upsert = "INSERT INTO sources
                (cluster, task, container, service, stream_id, position, is_ended, updated_at)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (cluster, task, container)
                DO UPDATE SET stream_id = ?5, position = ?6, is_ended = ?7, updated_at = ?8
                WHERE sources.position = ?9 RETURNING id";
            let Source { cluster, task, container, service } = source;
            let row = values![
                cluster,
                task,
                container,
                service.as_deref(),
                stream,
                &to.position,
                to.is_ended,
                now,
                from
            ];
            let (id,) = connection.first(upsert, row)?.ok_or(Error::Stale)?;
            self.append(&connection, stream, Some(id), events, now)?
                .then_some(to)
                .ok_or(Error::Stale)
        })
    }

    fn append(
        &self,
        connection: &Connection,
        stream: i64,
        source: Option<i64>,
        events: &[Event],
        now: i64,
    ) -> Result<bool, Error> {
        let times = events.iter().map(|event| event.at);
        let Some((first_at, last_at)) = times.clone().min().zip(times.max()) else {
            return Ok(true);
        };
        let update =
            "UPDATE streams SET first_at = CASE WHEN first_at < ?1 THEN first_at ELSE ?1 END,
            last_at = CASE WHEN last_at > ?2 THEN last_at ELSE ?2 END, ingested_at = ?3
            WHERE id = ?4 RETURNING group_id";
        let found = connection.first::<(i64,)>(update, values![first_at, last_at, now, stream])?;
        let Some((group,)) = found else { return Ok(false) };
        let chunks = chunk::pack(events);
        let rows = chunks.iter().map(|it| {
            let bytes = i64::try_from(it.body.len() + ROW_BYTES).unwrap_or(i64::MAX);
            values![group, stream, source, it.first_at, it.last_at, now, bytes, &it.body[..]]
                .to_vec()
        });
        let head = "INSERT INTO chunks
            (group_id, stream_id, source_id, first_at, last_at, ingested_at, bytes, body)";
        connection.insert(head, &Vec::from_iter(rows), "")?;
        self.make_room(connection).and(Ok(true))
    }

    /// The largest group loses its oldest events, so that a flood spares smaller groups.
    fn make_room(&self, connection: &Connection) -> Result<(), Error> {
        let total = "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM groups";
        let evict = "DELETE FROM chunks WHERE id = (SELECT id FROM chunks WHERE group_id =
            (SELECT id FROM groups ORDER BY bytes DESC LIMIT 1) ORDER BY first_at LIMIT 1)";
        while connection.first(total, &[])? > Some((self.most_bytes,))
            && connection.execute(evict, &[])? > 0
        {}
        Ok(())
    }

    /// Applies each group's retention, and forgets containers of which nothing is left.
    pub fn expire(&self, now: i64) -> Result<(), Error> {
        // In slices, between which others may write.
        let expire = "DELETE FROM chunks WHERE id IN (SELECT c.id FROM groups g CROSS JOIN chunks c
            WHERE c.group_id = g.id AND c.first_at < ?1 - g.retention_days * ?2
            AND c.last_at < ?1 - g.retention_days * ?2 LIMIT 500)";
        while self.writer().execute(expire, values![now, DAY])? > 0 {}
        let spent = "FROM sources s WHERE updated_at < CASE WHEN is_ended = 1 THEN ?1 ELSE ?2 END
            AND NOT EXISTS (SELECT 1 FROM chunks WHERE source_id = s.id)";
        let streams = format!(
            "DELETE FROM streams WHERE id IN (SELECT stream_id {spent}
                 AND (SELECT name FROM streams WHERE id = stream_id) LIKE '%/' || task)
             AND NOT EXISTS (SELECT 1 FROM chunks WHERE stream_id = streams.id)"
        );
        let connection = self.writer();
        for delete in [streams, format!("DELETE FROM sources WHERE id IN (SELECT id {spent})")] {
            connection.execute(&delete, values![now - SOURCES_KEPT_FOR, now - UNENDED_KEPT_FOR])?;
        }
        self.make_room(&connection)
    }
}

fn progress(connection: &Connection, source: &Source) -> Result<Progress, Error> {
    let select = "SELECT position, is_ended FROM sources WHERE cluster = ?1 AND task = ?2 AND container = ?3";
    let found =
        connection.first(select, values![&source.cluster, &source.task, &source.container])?;
    let (position, is_ended): (_, i64) = found.unwrap_or_default();
    Ok(Progress { position, is_ended: is_ended == 1 })
}
