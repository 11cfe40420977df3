//! Target tracking under a load, with measurements that are late and noisy and tasks that start slowly.

use std::collections::VecDeque;
use std::time::Duration;

use control::automation::scaling::{self, Gauges, Reading, Scaler};
use control::services::{self, Kind, NewService, ServiceUpdate};
use model::automation::ScalableTarget;
use model::automation::scaling::{Gauge, Method, ScalingPolicy, Tracking};
use model::{Name, Status};
use serde_json::Value;

use super::{CLUSTER, Server};

const TICK: Duration = Duration::from_secs(5);
const TICKS_A_MINUTE: u32 = 12;
/// How old a measurement is.
const LAG: usize = 3;
const TARGET: f64 = 50.0;
const NOISE: f64 = 0.04;

struct Meter(Option<Reading>);

impl Gauges for Meter {
    fn read(&self, _: &ScalableTarget, _: &Gauge) -> Option<Reading> {
        self.0
    }

    fn datapoints(&self, _: &Name) -> Option<&[f64]> {
        None
    }
}

struct Run {
    server: Server,
    scaler: Scaler,
    start_time: Duration,
    measured: VecDeque<Option<f64>>,
}

/// Panics if the service oscillates, is slow to grow, or shrinks without data.
pub fn days_of_load(seed: u64) {
    let mut run = Run::new(seed);
    // In tasks that it would keep just at the target.
    let level = 3.0 + run.server.rng.f64() * 9.0;
    let first = run.bear(30, |_| Some(level));
    assert!(
        first.first().is_some_and(|it| TICK * it.0 <= Duration::from_secs(30)),
        "seed {seed}: {first:?}"
    );
    assert!(
        (level..level * 1.25 + 1.0).contains(&f64::from(run.count())),
        "seed {seed}: {level}, {first:?}"
    );
    let steady = run.bear(6 * 60, |_| Some(level));
    assert!(steady.len() <= 1, "seed {seed}: a steady load of {level} led to {steady:?}");
    assert_eq!(run.bear(60, |_| None), [], "seed {seed}: it scaled with no data");

    let sawtooth = |minutes: u32| {
        let period = minutes * TICKS_A_MINUTE;
        move |tick: u32| Some(level * (0.5 + 1.5 * f64::from(tick % period) / f64::from(period)))
    };
    // Teeth that are closer than the wait before a scale-in are ridden out.
    run.bear(60, sawtooth(10));
    let quick = run.bear(6 * 60, sawtooth(10));
    assert!(quick.len() <= 1, "seed {seed}: a quick sawtooth led to {quick:?}");
    let slow = run.bear(4 * 120, sawtooth(120));
    let turns = slow.windows(2).filter(|pair| (pair[0].1 > 0) != (pair[1].1 > 0)).count();
    assert!((4..=2 * 4).contains(&turns), "seed {seed}: four teeth led to {slow:?}");
    run.bear(30, |_| Some(0.0));
    assert_eq!(run.count(), 1, "seed {seed}");
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut server = Server::new(seed);
        let settings = ServiceUpdate {
            definition: Some(Server::definition()),
            desired_count: Some(1),
            ..Default::default()
        };
        let own = Tracking {
            gauge: Gauge::Cpu,
            target: TARGET,
            out_cooldown_seconds: 30,
            in_cooldown_seconds: 300,
            scales_in: true,
        };
        let policy = ScalingPolicy {
            method: Method::Tracking(own),
            document: Value::Null,
            created_at: server.now,
        };
        server.execute(|tx| {
            services::create(tx, CLUSTER, "web", NewService::new(Kind::Replica, settings))?;
            scaling::register(tx, (CLUSTER, "web"), Default::default(), |target, _| {
                (target.min, target.max, target.policies) =
                    (1, 100, [("cpu".into(), policy)].into());
                Ok(())
            })
        });
        let start_time = Duration::from_secs(server.rng.u64(1..90));
        let mut run = Self {
            server,
            scaler: Scaler::default(),
            start_time,
            measured: vec![None; LAG].into(),
        };
        run.bear(5, |_| None);
        run
    }

    fn count(&self) -> u32 {
        let state = self.server.state();
        state.service(state.cluster(CLUSTER).unwrap().id, "web").unwrap().desired_count
    }

    /// Gives each change of the count, with its tick. A load of `None` is not measured.
    fn bear(&mut self, minutes: u32, load: impl Fn(u32) -> Option<f64>) -> Vec<(u32, i64)> {
        let mut changes = Vec::new();
        for tick in 0..minutes * TICKS_A_MINUTE {
            let (before, server) = (self.count(), &mut self.server);
            server.now = server.now + TICK;
            server.settle();
            let mut running = 0;
            for task in server.tasks() {
                match task.status {
                    Status::Pending if server.now - task.created_at >= self.start_time => {
                        server.report(task.id, Status::Running)
                    }
                    Status::Stopping => server.report(task.id, Status::Stopped),
                    status => running += u32::from(status == Status::Running),
                }
            }
            let noise = 1.0 + NOISE * (2.0 * server.rng.f64() - 1.0);
            self.measured.push_back(
                load(tick)
                    .filter(|_| running > 0)
                    .map(|it| TARGET * it * noise / f64::from(running)),
            );
            let since = server.now - Duration::from_secs(25);
            let meter =
                Meter(self.measured.pop_front().flatten().map(|value| Reading { value, since }));
            for decision in self.scaler.decide(server.state(), &meter, server.now) {
                server.execute(|tx| scaling::apply(tx, decision));
            }
            changes.extend(
                Some((tick, i64::from(self.count()) - i64::from(before))).filter(|it| it.1 != 0),
            );
        }
        changes
    }
}
