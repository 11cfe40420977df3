use std::collections::BTreeMap;
use std::ops::ControlFlow;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use store::{Entry, Error, Series};

use crate::backend::{Backend, load, on_both, write};

on_both!(
    writes_apply_in_order_and_outlive_their_connection,
    a_writer_with_a_stale_view_is_refused,
    a_newer_format_is_refused,
    a_series_is_scanned_in_the_order_of_bytes_and_trimmed_by_age_and_count
);

pub fn runner() -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })
}

fn writes_apply_in_order_and_outlive_their_connection(backend: &Backend) {
    let model = std::cell::RefCell::new(BTreeMap::new());
    let batch = prop::collection::vec(
        ("[a\0\u{1}é]{0,2}", prop::option::of("[\0-\u{3}'?$1é]{0,6}")),
        0..12,
    );
    let outcome = runner().run(&batch, |batch| {
        let (mut stores, mut model) = (backend.open(), model.borrow_mut());
        let (before, writes) =
            (load(&mut stores).0, batch.iter().map(|(key, body)| write(key, body.as_deref())));
        let after = stores.records.commit(before, &Vec::from_iter(writes)).unwrap();
        model.extend(batch);
        let mut all = Vec::from_iter(
            model.iter().filter_map(|(key, body)| Some(format!("{key}={}", body.as_ref()?))),
        );
        all.sort();
        prop_assert!(after.0 > before.0);
        prop_assert_eq!(load(&mut backend.open()), (after, all));
        Ok(())
    });
    outcome.unwrap();
}

fn a_writer_with_a_stale_view_is_refused(backend: &Backend) {
    let mut stores = backend.open();
    let first = load(&mut stores).0;
    let second = stores.records.commit(first, &[write("k", Some("1"))]).unwrap();
    let late = stores.records.commit(first, &[write("k", None), write("l", Some("2"))]);
    assert!(matches!(late, Err(Error::Stale)));
    assert_eq!(load(&mut stores), (second, vec!["k=1".to_owned()]));
}

fn a_newer_format_is_refused(backend: &Backend) {
    drop(backend.open());
    match backend {
        Backend::Postgres(own) => drop(own.sql("UPDATE head SET format = 99")),
        Backend::Sqlite(directory) => {
            std::fs::remove_file(directory.path().join("history.db")).unwrap();
            let connection = rusqlite::Connection::open(directory.path().join("logs.db")).unwrap();
            connection.pragma_update(None, "user_version", 99).unwrap();
        }
    }
    assert!(matches!(backend.try_open(0), Err(Error::Newer { found: 99, .. })));
    let backup = store::backup::write(backend.place(), true, Vec::new());
    assert!(matches!(backup, Err(Error::Newer { .. })));
    if let Backend::Sqlite(directory) = backend {
        assert!(!directory.path().join("history.db").exists());
    }
}

pub fn scan(series: &Series, most: usize) -> Vec<String> {
    let mut all = Vec::new();
    let mut visit = |key: &str, body: &str| {
        all.push(format!("{key}{body}"));
        if all.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    series.scan("a", ("B", "z"), &mut visit).unwrap();
    all
}

pub fn entry(kind: &'static str, key: &str, at: i64) -> Entry {
    Entry { kind, key: key.to_owned(), at, body: at.to_string() }
}

fn a_series_is_scanned_in_the_order_of_bytes_and_trimmed_by_age_and_count(backend: &Backend) {
    let stores = backend.open();
    let entries = [("a", 1), ("A", 2), ("C", 3), ("z", 4), ("b", 0), ("b", 5)];
    stores.history.append(&entries.map(|(key, at)| entry("a", key, at))).unwrap();
    stores.history.append(&[entry("other", "c", 0)]).unwrap();
    let series = backend.open().history;
    assert_eq!(scan(&series, 9), ["C3", "a1", "b5", "z4"]);
    assert_eq!(scan(&series, 2), ["C3", "a1"]);
    assert!(scan(&stores.audit, 9).is_empty());
    series.trim("a", 1, 9).unwrap();
    assert_eq!(scan(&series, 9), ["C3", "b5", "z4"]);
    series.trim("a", 0, 2).unwrap();
    assert_eq!(scan(&series, 9), ["b5", "z4"]);
    series.append(&Vec::from_iter((0..1200).map(|at| entry("a", &format!("k{at}"), at)))).unwrap();
    assert_eq!(scan(&series, usize::MAX).len(), 1202);
}

#[test]
fn a_directory_has_one_server() {
    let directory = tempfile::tempdir().unwrap();
    let take = || store::sqlite::Lock::take(directory.path());
    let _held = take().unwrap();
    assert!(matches!(take(), Err(Error::Locked(_))));
}
