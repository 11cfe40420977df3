//! A year of schedules. What should fire is worked out from the manual's words, with no cron parser.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use control::automation::{deliveries, schedules};
use jiff::civil::{DateTime, Weekday};
use jiff::tz::TimeZoneDatabase;
use model::automation::{Destination, Input, Order, Schedule, Target, Timer, Timetable, id_of};
use model::{Status, Timestamp};
use serde_json::json;

use super::{CLUSTER, FAMILY, START, Server};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// Every firing is at a multiple of this.
const GRAIN: Duration = Duration::from_mins(15);

type Means = fn(DateTime) -> bool;

/// Paris skips 02:30 in March and has it twice in October. Lord Howe shifts by half an hour.
const CASES: [(&str, &str, Means); 7] = [
    ("cron(30 2 * * ? *)", "Europe/Paris", |it| (it.hour(), it.minute()) == (2, 30)),
    ("cron(15 1-2 ? * SUN *)", "Australia/Lord_Howe", |it| {
        it.weekday() == Weekday::Sunday && (1..=2).contains(&it.hour()) && it.minute() == 15
    }),
    ("cron(0 0/6 ? * MON-FRI *)", "America/New_York", |it| {
        it.weekday().to_monday_one_offset() <= 5 && it.hour() % 6 == 0 && it.minute() == 0
    }),
    ("cron(45 23 L * ? *)", "Asia/Kathmandu", |it| {
        it.day() == it.days_in_month() && (it.hour(), it.minute()) == (23, 45)
    }),
    ("cron(0 9 ? * 6#3 2027)", "UTC", |it| {
        (it.year(), it.weekday(), it.hour(), it.minute()) == (2027, Weekday::Friday, 9, 0)
            && (15..=21).contains(&it.day())
    }),
    ("rate(8 hours)", "UTC", |it| it.hour() % 8 == 0 && it.minute() == 0),
    ("at(2027-07-01T12:00:00)", "Asia/Tokyo", |it| {
        it == DateTime::constant(2027, 7, 1, 12, 0, 0, 0)
    }),
];

/// What the manual promises of one schedule.
struct Promise {
    times: BTreeSet<Timestamp>,
    /// Those up to here have fired or been missed.
    done_until: Timestamp,
    is_once: bool,
}

impl Promise {
    fn new((expression, zone, means): (&str, &str, Means)) -> Self {
        let (zone, mut seen) = (TimeZoneDatabase::bundled().get(zone).unwrap(), BTreeSet::new());
        let all = (0..400 * 96).map(|step| START + GRAIN * step);
        let times = all.filter(|at| {
            let local = zone.to_datetime(jiff::Timestamp::from_millisecond(at.0).unwrap());
            means(local) && seen.insert(local)
        });
        Self {
            times: times.collect(),
            done_until: START - Duration::from_millis(1),
            is_once: expression.starts_with("at"),
        }
    }

    /// The firing that a server which looks now must start, and how many it leaves out.
    fn look(&mut self, now: Timestamp) -> (Option<Timestamp>, usize) {
        if self.done_until - now > HOUR * 3 && !self.is_once {
            self.done_until = now;
        }
        let due =
            Vec::from_iter(self.times.range(..=now).rev().take_while(|at| **at > self.done_until));
        if !due.is_empty() {
            self.done_until = now;
        }
        let fired = due.first().map(|at| **at).filter(|at| now - *at < DAY);
        (fired, due.len() - usize::from(fired.is_some()))
    }
}

/// Panics at the first firing that is wrong. Gives how often each rare thing happened.
pub fn a_year_of_schedules(seed: u64) -> BTreeMap<&'static str, u64> {
    let (mut server, mut marks) = (Server::new(seed), BTreeMap::new());
    let mut mark = |name, count: usize| *marks.entry(name).or_default() += count as u64;
    let mut promises = CASES.map(Promise::new);
    for (number, (expression, zone, _)) in CASES.into_iter().enumerate() {
        let id = id_of::<Schedule>(&format!("default/{number}"));
        server.execute(|tx| schedules::create(tx, &id, schedule(expression, zone)));
    }
    while server.now < START + DAY * 365 {
        if server.rng.u8(..20) == 0 {
            // It dies having decided, and before that is stored.
            drop(server.control.reconcile(server.now));
            server.restart();
            mark("a firing's commit was lost", 1);
        }
        server.execute(|tx| {
            schedules::rewind(tx);
            Ok(())
        });
        server.settle();
        let mut expected = BTreeSet::new();
        for (number, promise) in promises.iter_mut().enumerate() {
            let (fired, missed) = promise.look(server.now);
            expected
                .extend(fired.map(|at| (format!("chronos-schedule/{number}"), at.to_the_second())));
            mark("a firing was missed", missed);
        }
        mark("a schedule fired", expected.len());
        assert_eq!(
            deliver(&mut server),
            Vec::from_iter(expected),
            "seed {seed}, at {}",
            server.now.to_the_second()
        );

        let next = promises
            .iter()
            .filter_map(|it| it.times.range(it.done_until + GRAIN / 900..).next())
            .min();
        // Off the grain, so that no wait ends just at a limit.
        let span = Duration::from_mins(server.rng.u64(..2 * 24 * 60)) + Duration::from_millis(7);
        match server.rng.u8(..100) {
            0..3 => {
                server.now = server.now + span;
                server.restart();
            }
            3..5 => server.now = server.now + span / 4,
            5..8 if server.now > START + DAY * 2 => {
                server.now = server.now - span / 8;
                mark(
                    if span / 8 > HOUR * 3 {
                        "the clock went far back"
                    } else {
                        "the clock went back"
                    },
                    1,
                );
            }
            _ => server.now = next.map_or(server.now + DAY, |at| server.now.max(*at)),
        }
    }
    marks
}

/// As the courier does, with crashes. Gives each task's starter and the time that it was due at.
fn deliver(server: &mut Server) -> Vec<(String, String)> {
    loop {
        let state = server.state();
        let Some(key) = state
            .lanes()
            .find_map(|lane| state.waiting_in(lane).next())
            .map(|it| deliveries::key(it))
        else {
            break;
        };
        match server.rng.u8(..20) {
            0 => drop(server.control.execute(server.now, |tx| deliveries::start_tasks(tx, &key))),
            1 => server.execute(|tx| deliveries::start_tasks(tx, &key)),
            _ => {
                // An attempt whose outcome is not known is made again.
                (0..2).for_each(|_| server.execute(|tx| deliveries::start_tasks(tx, &key)));
                continue;
            }
        }
        server.restart();
    }
    let mut started = Vec::new();
    for task in server.tasks() {
        let due = json!(task.overrides)["containerOverrides"][0]["command"][0]
            .as_str()
            .unwrap()
            .to_owned();
        started.push((task.started_by.unwrap().to_string(), due));
        server.report(task.id, Status::Stopped);
    }
    started.sort();
    started
}

fn schedule(expression: &str, zone: &str) -> Schedule {
    let launch = model::automation::TaskLaunch {
        cluster: CLUSTER.into(),
        family: FAMILY.into(),
        count: 1,
        ..Default::default()
    };
    let input = json!({"containerOverrides": [{"name": "app", "command": ["<aws.scheduler.scheduled-time>"]}]});
    let order = Arc::new(Order::to(Destination::Task(Box::new(launch))));
    Schedule {
        timer: Timer::new(
            Timetable::new(expression, Some(zone.into()), (None, None)).unwrap(),
            START,
            true,
        ),
        is_enabled: true,
        target: Target { order, input: Input::Constant(input.to_string()), document: json!(null) },
        deletes_itself: false,
        document: json!(null),
        client_token: None,
        modified_at: START,
    }
}
