//! The records: how the leader commits them, and how standbys follow.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::schema::{self, FORMAT};
use super::session::{number, texts};
use super::{CLOCK, Epoch, lease};
use crate::sql::{Columns, Connection, Mode, values};
use crate::{Error, Record, Revision, Store, Write};

pub(super) struct Records {
    pub follower: Follower,
    pub epoch: Epoch,
}

pub struct Follower(pub(super) Connection);

/// A record as it is now or, if it has been deleted, as it last was.
#[derive(Debug, PartialEq)]
pub struct Changed {
    pub kind: String,
    pub body: String,
    pub is_deleted: bool,
}

impl Store for Records {
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error> {
        self.follower.load(visit)
    }

    /// One statement, whose every write is drawn from the fence. A check before the write would let
    /// a deposed leader commit, and a lock held over several would let a frozen one block the next.
    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error> {
        let statement = format!(
            "WITH fence AS (
                UPDATE head SET revision = greatest(revision + 1, {CLOCK})
                WHERE revision = ?2 AND {} RETURNING revision
            ), batch AS (
                SELECT b.* FROM fence, unnest(?3, ?4, ?5) AS b (kind, key, body)
            ), put AS (
                INSERT INTO records SELECT * FROM batch WHERE body IS NOT NULL
                ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body
                RETURNING kind, key, NULL::text AS body
            ), gone AS (
                DELETE FROM records r USING batch b
                WHERE b.body IS NULL AND r.kind = b.kind AND r.key = b.key RETURNING r.*
            )
            INSERT INTO commits SELECT revision, ?2, ?1, touched.* FROM fence, (
                SELECT array_agg(kind), array_agg(key), array_agg(body)
                FROM (TABLE put UNION ALL TABLE gone) AS rows
            ) AS touched RETURNING revision",
            lease::is_held()
        );
        // A statement may touch a row only once.
        let last =
            BTreeMap::from_iter(writes.iter().map(|it| ((it.kind, &*it.key), it.body.as_deref())));
        let parameters = [
            number(self.epoch.0),
            number(expected.0),
            texts(last.keys().map(|(kind, _)| Some(*kind))),
            texts(last.keys().map(|(_, key)| Some(*key))),
            texts(last.values().copied()),
        ];
        let Connection::Postgres(session) = &self.follower.0 else { return Err(Error::Stale) };
        let row = session.query(&statement, &parameters)?.pop().and_then(Columns::read);
        row.map(|(revision,)| Revision(revision)).ok_or(Error::Stale)
    }
}

impl Follower {
    pub fn load(&self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error> {
        self.0.within(Mode::Snapshot, || {
            let revision = self.revision()?;
            let visit = &mut |(kind, key, body): (String, String, String)| {
                visit(Record { kind: &kind, key: &key, body: &body });
                Ok(ControlFlow::Continue(()))
            };
            self.0.each("SELECT kind, key, body FROM records", &[], visit).and(Ok(revision))
        })
    }

    /// `None` if the log no longer leads on from `known`, and all must be loaded.
    pub fn changes_since(
        &self,
        known: Revision,
    ) -> Result<Option<(Revision, Vec<Changed>)>, Error> {
        if self.revision()? == known {
            return Ok(Some((known, Vec::new())));
        }
        self.0.within(Mode::Snapshot, || {
            let next = "SELECT previous FROM commits WHERE revision > ?1 ORDER BY revision LIMIT 1";
            if self.0.first(next, values![known.0])? != Some((known.0,)) {
                return Ok(None);
            }
            let select = "SELECT kind, (SELECT body FROM records r WHERE (r.kind, r.key) = (t.kind, t.key)), last_body
                FROM (
                    SELECT DISTINCT ON (kind, key) kind, key, last_body
                    FROM commits, unnest(kinds, keys, last_bodies) AS u (kind, key, last_body)
                    WHERE revision > ?1 ORDER BY kind, key, revision DESC
                ) AS t";
            let mut changes = Vec::new();
            self.0.each(select, values![known.0], &mut |(kind, body, last): (_, Option<String>, Option<String>)| {
                let is_deleted = body.is_none();
                changes.push(Changed { kind, body: body.or(last).ok_or(Error::Damaged)?, is_deleted });
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(Some((self.revision()?, changes)))
        })
    }

    fn revision(&self) -> Result<Revision, Error> {
        let (format, revision) =
            self.0.first("SELECT format, revision FROM head", &[])?.ok_or(Error::Damaged)?;
        schema::check(format, FORMAT).and(Ok(Revision(revision)))
    }
}
