use std::ops::ControlFlow;

use proptest::prelude::*;
use store::logs::{Event, Group, Logs, Progress, Scan, Source};

use crate::backend::{Backend, on_both};

on_both!(
    events_come_in_order_of_time_then_of_arrival,
    a_batch_that_is_sent_twice_is_stored_once,
    a_flood_loses_its_own_oldest_events_and_retention_takes_only_the_old
);

const DAY: i64 = 86_400_000;

/// The ids of a group and of a stream in it.
pub fn stream(logs: &Logs, name: &str, retention_days: Option<i32>) -> (i64, i64) {
    logs.create_group(&Group { name: name.into(), retention_days, ..Group::default() }).unwrap();
    let group = logs.group(name).unwrap().unwrap().id;
    logs.create_stream(group, "s", 0).unwrap();
    (group, logs.stream(group, "s").unwrap().unwrap().id)
}

pub fn event(at: i64, message: impl ToString) -> Event {
    Event { at, message: message.to_string(), is_stderr: false }
}

fn read(logs: &Logs, group: i64, (from, to): (i64, i64), is_backward: bool) -> Vec<Event> {
    let keys = (from, 0, 0)..=(to, i64::MAX, 0);
    let scan = Scan { group, stream: None, wants_stream: &|_| true, keys, is_backward };
    let mut events = Vec::new();
    let mut visit = |found: store::logs::Located| {
        events.push(found.event);
        ControlFlow::Continue(())
    };
    logs.scan(&scan, &mut visit).unwrap();
    events
}

pub fn times(logs: &Logs, group: i64) -> Vec<i64> {
    read(logs, group, (0, i64::MAX), false).iter().map(|event| event.at).collect()
}

fn events_come_in_order_of_time_then_of_arrival(backend: &Backend) {
    let (logs, case) = (backend.open().logs, std::cell::Cell::new(0));
    let batches = prop::collection::vec(prop::collection::vec(0..40_i64, 1..12), 1..8);
    let inputs = (batches, 0..20_000_i64, 0..30_000_i64);
    let outcome = crate::records::runner().run(&inputs, |(batches, from, length)| {
        let name = case.replace(case.get() + 1).to_string();
        let ((group, stream), mut all) = (stream(&logs, &name, None), Vec::new());
        for batch in batches {
            let start = all.len();
            all.extend(batch.iter().zip(start..).map(|(at, number)| event(at * 1000, number)));
            logs.put(stream, &all[start..], 0).unwrap();
        }
        all.retain(|event| (from..=from + length).contains(&event.at));
        all.sort_by_key(|event| event.at);
        prop_assert_eq!(&read(&logs, group, (from, from + length), false), &all);
        all.reverse();
        prop_assert_eq!(read(&logs, group, (from, from + length), true), all);
        Ok(())
    });
    outcome.unwrap();
}

fn a_batch_that_is_sent_twice_is_stored_once(backend: &Backend) {
    let logs = backend.open().logs;
    let (group, stream) = stream(&logs, "g", None);
    let source =
        Source { cluster: "c".into(), task: "t".into(), container: "app".into(), service: None };
    let ship = |from, to: &str| {
        let to = Progress { position: to.into(), is_ended: false };
        logs.ship((&source, stream), (from, to), &[event(1, "")], 0).unwrap().position
    };
    assert_eq!(
        [ship("", "a"), ship("", "a"), ship("x", "y"), ship("a", "b")],
        ["a", "a", "a", "b"]
    );
    assert_eq!(times(&logs, group), [1, 1]);
}

fn a_flood_loses_its_own_oldest_events_and_retention_takes_only_the_old(backend: &Backend) {
    let logs = backend.try_open(35_000).unwrap().logs;
    let (quiet, loud) = (stream(&logs, "quiet", Some(1)), stream(&logs, "loud", None));
    logs.put(quiet.1, &[event(0, "old"), event(DAY, "new")], 0).unwrap();
    for at in 1..=10 {
        logs.put(loud.1, &[event(at, "x".repeat(10_000))], 0).unwrap();
    }
    assert_eq!((times(&logs, quiet.0), times(&logs, loud.0)), (vec![0, DAY], vec![8, 9, 10]));
    logs.expire(DAY + 1).unwrap();
    assert_eq!((times(&logs, quiet.0), times(&logs, loud.0)), (vec![DAY], vec![8, 9, 10]));
    logs.delete_stream(loud.1).unwrap();
    assert_eq!(logs.group("loud").unwrap().unwrap().bytes, 0);
}
