//! Events in order of time, as CloudWatch gives them, or of arrival, so that none is missed.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use super::Logs;
use super::chunk::{self, Event, LONGEST_SPAN};
use crate::Error;
use crate::sql::{Connection, Mode, values};

/// Up to this many, it is quicker to look at each new chunk than to ask after each source.
const FEW_CHUNKS: i64 = 5000;
/// More than the largest event.
const MOST_WAITING_BYTES: usize = 8 << 20;

/// An event's place: its time, its chunk, and its place in that.
pub type Key = (i64, i64, u32);

pub struct Scan<'a> {
    pub group: i64,
    pub stream: Option<i64>,
    pub wants_stream: &'a dyn Fn(&str) -> bool,
    pub keys: RangeInclusive<Key>,
    pub is_backward: bool,
}

pub struct Located {
    pub key: Key,
    pub stream: String,
    pub ingested_at: i64,
    pub event: Event,
}

impl Located {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.stream.len() + self.event.message.len()
    }
}

/// The containers of a task, or of a service's tasks.
#[derive(Clone, Debug)]
pub struct Sources {
    pub cluster: String,
    pub origin: Origin,
    pub container: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Task(String),
    Service(String),
}

/// What one container wrote.
pub struct Output {
    /// Reading after this mark begins with it.
    pub before: i64,
    pub task: String,
    pub container: String,
    pub events: Vec<Event>,
}

impl Logs {
    pub fn scan(
        &self,
        scan: &Scan<'_>,
        visit: &mut dyn FnMut(Located) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut keys = scan.keys.clone();
        while let Some(next) = self.scan_some(scan, &keys, visit)? {
            keys = if scan.is_backward { *keys.start()..=next } else { next..=*keys.end() };
        }
        Ok(())
    }

    /// Returns where to go on, if it had no room for all.
    fn scan_some(
        &self,
        scan: &Scan<'_>,
        keys: &RangeInclusive<Key>,
        visit: &mut dyn FnMut(Located) -> ControlFlow<()>,
    ) -> Result<Option<Key>, Error> {
        let (column, id) = scan.stream.map_or(("group_id", scan.group), |id| ("stream_id", id));
        let select = format!(
            "SELECT c.id, c.first_at, s.name FROM chunks c CROSS JOIN streams s
             WHERE s.id = stream_id AND c.{column} = ?1 AND c.first_at BETWEEN ?2 AND ?3 AND c.last_at >= ?4
             ORDER BY c.first_at {}",
            if scan.is_backward { "DESC" } else { "ASC" }
        );
        let (from, to, connection) = (keys.start().0, keys.end().0, self.reader());
        // Chunks overlap in time, so an event waits here until no chunk to come can precede it.
        let (mut waiting, mut bytes, mut left_out) = (BTreeMap::<Key, Located>::new(), 0, None);
        let precedes = |a: Key, b: Key| if scan.is_backward { a > b } else { a < b };
        let mut take = |next: Option<(i64, i64, String)>| {
            let is_due = |at: i64| match (&next, scan.is_backward) {
                (None, _) => true,
                (Some((_, first_at, _)), false) => at < *first_at,
                (Some((_, first_at, _)), true) => at > first_at.saturating_add(LONGEST_SPAN),
            };
            while let Some(entry) =
                if scan.is_backward { waiting.last_entry() } else { waiting.first_entry() }
                && is_due(entry.key().0)
            {
                bytes -= entry.get().weight();
                if visit(entry.remove()).is_break() {
                    return Ok(ControlFlow::Break(None));
                }
            }
            if left_out.is_some_and(|key: Key| is_due(key.0)) {
                return Ok(ControlFlow::Break(left_out));
            }
            let Some((chunk, _, stream)) = next else { return Ok(ControlFlow::Break(None)) };
            if (scan.wants_stream)(&stream) {
                let (ingested_at, body) = load(&connection, chunk)?;
                for (event, index) in chunk::unpack(&body).zip(0..) {
                    let key = (event.at, chunk, index);
                    if keys.contains(&key) && left_out.is_none_or(|limit| precedes(key, limit)) {
                        let located = Located { key, stream: stream.clone(), ingested_at, event };
                        bytes += located.weight();
                        waiting.insert(key, located);
                    }
                }
                while bytes > MOST_WAITING_BYTES
                    && let Some((key, farthest)) =
                        if scan.is_backward { waiting.pop_first() } else { waiting.pop_last() }
                {
                    (bytes, left_out) = (bytes - farthest.weight(), Some(key));
                }
            }
            Ok::<_, Error>(ControlFlow::Continue(()))
        };
        let (range, mut flow) =
            (values![id, from.saturating_sub(LONGEST_SPAN), to, from], ControlFlow::Continue(()));
        connection.each(&select, range, &mut |row| {
            flow = take(Some(row))?;
            Ok(flow.map_break(drop))
        })?;
        Ok(if flow.is_break() { flow } else { take(None)? }.break_value().flatten())
    }

    /// Visits what arrived after the mark `after` and is from `since` or later, from either end.
    /// Returns the mark of what has been read.
    pub fn arrivals(
        &self,
        sources: &Sources,
        (after, since): (i64, i64),
        is_backward: bool,
        visit: &mut dyn FnMut(Output) -> ControlFlow<()>,
    ) -> Result<i64, Error> {
        let connection = self.reader();
        connection.within(Mode::Snapshot, || {
            let latest = connection.first("SELECT coalesce(max(id), 0) FROM chunks", &[])?;
            let (mut mark,): (i64,) = latest.unwrap_or_default();
            let (column, name) = match &sources.origin {
                Origin::Task(id) => ("task", id),
                Origin::Service(name) => ("service", name),
            };
            let tables = match mark.saturating_sub(after) {
                ..=FEW_CHUNKS => "chunks c CROSS JOIN sources s",
                _ => "sources s CROSS JOIN chunks c",
            };
            let select = format!(
                "SELECT c.id, task, container FROM {tables} WHERE s.id = source_id AND cluster = ?1
                 AND {column} = ?2 AND (?3 IS NULL OR container = ?3) AND c.id > ?4
                 AND (?5 = 0 OR last_at >= ?5) ORDER BY c.id {}",
                if is_backward { "DESC" } else { "ASC" }
            );
            let wanted =
                values![&sources.cluster, name, sources.container.as_deref(), after, since];
            connection.each(&select, wanted, &mut |(chunk, task, container)| {
                let (_, body) = load(&connection, chunk)?;
                let events = chunk::unpack(&body).filter(|event| event.at >= since).collect();
                let flow = visit(Output { before: chunk - 1, task, container, events });
                if flow.is_break() && !is_backward {
                    mark = chunk;
                }
                Ok(flow)
            })?;
            Ok(mark)
        })
    }

    /// How many of a task's containers have ended, and when one of them last sent anything.
    pub fn endings(&self, cluster: &str, task: &str) -> Result<(u32, i64), Error> {
        let select = "SELECT count(nullif(is_ended, 0)), coalesce(max(updated_at), 0) FROM sources
            WHERE cluster = ?1 AND task = ?2";
        let (count, at): (i64, _) =
            self.writer().first(select, values![cluster, task])?.unwrap_or_default();
        Ok((count.try_into().unwrap_or(u32::MAX), at))
    }
}

fn load(connection: &Connection, chunk: i64) -> Result<(i64, Vec<u8>), Error> {
    let select = "SELECT ingested_at, body FROM chunks WHERE id = ?1";
    connection.first(select, values![chunk])?.ok_or(Error::Damaged)
}
