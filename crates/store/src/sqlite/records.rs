//! The records. They have one writer, so a revision is all the fence that they need.

use crate::{Error, Record, Revision, Store, Write};

pub struct Records(pub rusqlite::Connection);

impl Store for Records {
    fn load(&mut self, visit: &mut dyn FnMut(Record<'_>)) -> Result<Revision, Error> {
        let transaction = self.0.transaction()?;
        let revision = transaction.query_row("SELECT revision FROM head", [], |row| row.get(0))?;
        let mut statement = transaction.prepare("SELECT kind, key, body FROM records")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let text = |column| -> rusqlite::Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
            visit(Record { kind: text(0)?, key: text(1)?, body: text(2)? });
        }
        Ok(Revision(revision))
    }

    fn commit(&mut self, expected: Revision, writes: &[Write]) -> Result<Revision, Error> {
        let transaction = self.0.transaction()?;
        let advanced = transaction
            .prepare_cached("UPDATE head SET revision = revision + 1 WHERE revision = ?")?
            .execute([expected.0])?;
        if advanced == 0 {
            return Err(Error::Stale);
        }
        for Write { kind, key, body } in writes {
            match body {
                Some(body) => transaction
                    .prepare_cached(
                        "INSERT INTO records VALUES (?, ?, ?)
                         ON CONFLICT DO UPDATE SET body = excluded.body",
                    )?
                    .execute((kind, key, body))?,
                None => transaction
                    .prepare_cached("DELETE FROM records WHERE kind = ? AND key = ?")?
                    .execute((kind, key))?,
            };
        }
        transaction.commit()?;
        Ok(Revision(expected.0 + 1))
    }
}

#[test]
fn a_batch_that_does_not_fit_is_lost_whole() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = Records(super::connect(directory.path(), super::FILES[0]).unwrap());
    store.0.execute_batch("PRAGMA max_page_count = 8").unwrap();
    let write =
        |size: usize| Write { kind: "a", key: size.to_string(), body: Some("x".repeat(size)) };
    let failure = store.commit(Revision(0), &[write(1), write(1 << 20)]).unwrap_err();
    assert!(failure.to_string().contains("full"));
    assert_eq!(store.load(&mut |record| panic!("{record:?}")).unwrap(), Revision(0));
}
