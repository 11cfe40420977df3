//! The lease, the fence and the change log.

use std::time::Duration;

use store::postgres::Changed;
use store::{Error, Revision};

use crate::backend::{LONG, Postgres, load, write};

fn prepared() -> Postgres {
    let own = Postgres::start();
    assert!(own.database.prepare().unwrap().contains(&"fsync is off"));
    own
}

#[test]
fn a_leader_whose_lease_has_ended_commits_nothing() {
    let own = prepared();
    let lease = own.database.lease(LONG, LONG);
    let first = lease.claim("one").unwrap().unwrap();
    assert_eq!((lease.claim("two").unwrap(), lease.holder().unwrap()), (None, Some("one".into())));
    let mut deposed = own.database.stores(first, 0);
    let revision = deposed.records.commit(Revision(0), &[write("k", Some("1"))]).unwrap();
    let mut is_fenced =
        || matches!(deposed.records.commit(revision, &[write("k", None)]), Err(Error::Stale));

    own.sql("UPDATE head SET expires_at = now()");
    assert!(is_fenced() && !lease.renew(first).unwrap());
    let second = lease.claim("two").unwrap().unwrap();
    lease.release(first).unwrap();
    assert!(is_fenced() && !lease.renew(first).unwrap() && lease.renew(second).unwrap());
    assert_eq!(load(&mut own.database.stores(second, 0)), (revision, vec!["k=1".to_owned()]));

    own.sql("UPDATE head SET format = 99");
    assert!(!lease.renew(second).unwrap());
    lease.release(second).unwrap();
    assert_eq!((lease.holder().unwrap(), lease.claim("one").unwrap()), (None, None));
}

#[test]
fn a_database_that_has_gone_back_reuses_no_epoch_or_revision() {
    let own = prepared();
    let lead = || {
        own.sql("UPDATE head SET epoch = 0, revision = 0");
        let epoch = own.database.lease(LONG, LONG).claim("one").unwrap().unwrap();
        (epoch.0, own.database.stores(epoch, 0).records.commit(Revision(0), &[]).unwrap().0)
    };
    let (before, after) = (lead(), lead());
    assert!(after.0 > before.0 && after.1 > before.1);
}

#[test]
fn a_follower_gets_each_record_once_or_is_told_to_load() {
    let mut own = prepared();
    let epoch = own.database.lease(LONG, LONG).claim("one").unwrap().unwrap();
    let (mut records, follower) =
        (own.database.stores(epoch, 0).records, own.database.follower(LONG));
    let first =
        records.commit(Revision(0), &[write("a", Some("1")), write("b", Some("2"))]).unwrap();
    assert_eq!(follower.changes_since(first).unwrap(), Some((first, Vec::new())));

    own.restart();
    let second = records.commit(first, &[write("a", None), write("b", None)]).unwrap();
    let third = records.commit(second, &[write("b", Some("3")), write("never", None)]).unwrap();
    let changed =
        |body: &str, is_deleted| Changed { kind: "a".into(), body: body.into(), is_deleted };
    let changes = vec![changed("1", true), changed("3", false)];
    assert_eq!(follower.changes_since(first).unwrap(), Some((third, changes)));
    own.sql(&format!("DELETE FROM commits WHERE revision <= {}", second.0));
    assert_eq!(follower.changes_since(first).unwrap(), None);
    assert_eq!(follower.changes_since(Revision(third.0 + 1)).unwrap(), None);
}

#[test]
fn a_migration_that_fails_leaves_nothing() {
    let own = Postgres::start();
    own.sql("CREATE SCHEMA homeport; CREATE TABLE chunks ()");
    assert!(own.database.prepare().unwrap_err().to_string().contains("chunks"));
    assert_eq!(own.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'homeport'"), "1");
    own.sql("DROP TABLE chunks");
    std::thread::scope(|scope| {
        [(); 3].map(|()| drop(scope.spawn(|| own.database.prepare().unwrap())))
    });
}

#[test]
fn a_statement_that_hangs_is_given_up() {
    let own = prepared();
    own.sql(
        "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(99); END';
         CREATE TRIGGER hang BEFORE UPDATE ON head EXECUTE FUNCTION hang()",
    );
    let failure = own.database.lease(LONG, Duration::from_millis(50)).claim("one").unwrap_err();
    assert!(failure.to_string().contains("no answer"));
}
