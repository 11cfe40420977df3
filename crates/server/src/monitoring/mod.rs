//! Metrics, and what is decided from them: alarms' states and services' sizes.

pub mod sources;
pub mod store;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use control::State;
use control::automation::scaling::{self, Decision, Gauges, Reading, Scaler};
use control::automation::{alarms, schedules};
use model::automation::scaling::Gauge;
use model::automation::{Alarm, AlarmState, ScalableTarget};
use model::metrics::{CPU, ECS, MEMORY, Metric, Statistic};
use model::{Name, Timestamp};
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::store::{IN_MEMORY_FOR, MINUTE, STEP};
use crate::{Shared, blocking};

const TICK: Duration = Duration::from_secs(5);
const LAST_SAVE_WITHIN: Duration = Duration::from_secs(1);
const TICKS_A_MINUTE: u64 = 12;
/// An agent measures over ten seconds, and its report is used for ten more.
const USAGE_TELLS_OF: Duration = Duration::from_secs(25);

/// Runs for ever.
pub async fn tend(shared: &Arc<Shared>) {
    tokio::join!(watch(shared), keep(shared));
}

/// At the end of a term, which a store that does not answer must not hold up.
pub async fn save_at_last(shared: &Arc<Shared>) {
    let shared = shared.clone();
    drop(timeout(LAST_SAVE_WITHIN, blocking(move || shared.monitoring.save())).await);
}

async fn keep(shared: &Arc<Shared>) {
    let mut minutes = interval(MINUTE);
    minutes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for minute in 0_u64.. {
        minutes.tick().await;
        let shared = shared.clone();
        let work = blocking(move || match minute {
            0 => shared.monitoring.load(),
            _ if minute % 10 == 1 => shared.monitoring.save().and(shared.monitoring.trim()),
            _ => shared.monitoring.save(),
        });
        if let Ok(Err(error)) = work.await {
            tracing::error!("cannot store metrics: {error}");
        }
    }
}

async fn watch(shared: &Arc<Shared>) {
    let (mut ticks, mut watcher) = (interval(TICK), Some(Watcher::default()));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let (own, mut looking) = (shared.clone(), watcher.take().unwrap_or_default());
        let Ok((findings, looked)) = blocking(move || (looking.look(&own), looking)).await else {
            continue;
        };
        watcher = Some(looked);
        let Findings { states, decisions, is_clock_behind } = findings;
        if !states.is_empty() || !decisions.is_empty() || is_clock_behind {
            let act = shared.writer.write_for_agent(move |tx| {
                schedules::rewind(tx);
                states
                    .into_iter()
                    .try_for_each(|(id, state, why)| alarms::report(tx, &id, state, why))?;
                decisions.into_iter().try_for_each(|decision| scaling::apply(tx, decision))
            });
            // The next look finds the same.
            drop(act.await);
        }
    }
}

#[derive(Default)]
struct Watcher {
    ticks: u64,
    scaler: Scaler,
    /// Of each alarm's latest evaluation.
    datapoints: BTreeMap<Name, Vec<f64>>,
}

struct Findings {
    states: Vec<(Name, AlarmState, String)>,
    decisions: Vec<Decision>,
    is_clock_behind: bool,
}

impl Watcher {
    fn look(&mut self, shared: &Shared) -> Findings {
        let (state, now) = (shared.writer.snapshot(), Timestamp::now());
        sources::sample_usage(&shared.monitoring, &state, &shared.usage);
        if self.ticks.is_multiple_of(TICKS_A_MINUTE / 2) {
            sources::sample_state(&shared.monitoring, &state);
        }
        self.datapoints.retain(|id, _| state.automation(id).is_some());
        let states = Vec::from_iter(
            state.each::<Alarm>().filter_map(|it| self.evaluate(shared, it.id, it.body, now)),
        );
        let meters =
            Meters { shared, state: &state, datapoints: &self.datapoints, changing: &states, now };
        let decisions = self.scaler.decide(&state, &meters, now);
        self.ticks += 1;
        Findings { states, decisions, is_clock_behind: state.timers_ahead(now).next().is_some() }
    }

    /// Its periods slide, and end with the last ten seconds that are complete.
    fn evaluate(
        &mut self,
        shared: &Shared,
        id: &Name,
        alarm: &Alarm,
        now: Timestamp,
    ) -> Option<(Name, AlarmState, String)> {
        let own = &alarm.criterion;
        let (period, count) = (Duration::from_secs(own.period_seconds.into()), own.range());
        // A long one is read from the disk.
        let is_due = period * count < IN_MEMORY_FOR
            || self.ticks.is_multiple_of(TICKS_A_MINUTE)
            || now - alarm.configured_at <= TICK * 3;
        let span = is_due.then_some((now.floor(STEP) - period * count, period, count))?;
        let mut points = shared.monitoring.values(&own.query, span).ok()?;
        points.reverse();
        let real = Vec::from_iter(points.iter().flatten().copied().take(own.periods as usize));
        // What is missing because no server led says nothing of the service.
        let is_blind = self.ticks < TICKS_A_MINUTE
            && real.is_empty()
            && now - alarm.configured_at > TICK * u32::try_from(self.ticks).ok()?;
        self.datapoints.insert(id.clone(), real);
        let (state, why) =
            own.judge(&points).filter(|_| !is_blind && alarm.held_until <= Some(now))?;
        (state != alarm.state).then(|| (id.clone(), state, why))
    }
}

struct Meters<'a> {
    shared: &'a Shared,
    state: &'a State,
    datapoints: &'a BTreeMap<Name, Vec<f64>>,
    changing: &'a [(Name, AlarmState, String)],
    now: Timestamp,
}

impl Gauges for Meters<'_> {
    fn read(&self, target: &ScalableTarget, gauge: &Gauge) -> Option<Reading> {
        let (store, now) = (&self.shared.monitoring, self.now);
        let service = self.state.scaled_service(target)?;
        let tasks = f64::from(self.state.serving_count(service).max(1));
        match gauge {
            Gauge::Cpu | Gauge::Memory => {
                // In a release twice the tasks share the same work, but each has its own memory.
                let all = f64::from(self.state.service_counts(service.id, None).running.max(1));
                let (name, spread) =
                    if *gauge == Gauge::Cpu { (CPU, all / tasks) } else { (MEMORY, 1.0) };
                let of = [("ClusterName", &*target.cluster), ("ServiceName", &target.service)];
                let (_, stats) =
                    store.latest(&Metric::new(ECS, name, &of)).filter(|it| now - it.0 <= STEP)?;
                Some(Reading {
                    value: stats.get(Statistic::Average)? * spread,
                    since: now - USAGE_TELLS_OF,
                })
            }
            Gauge::Requests(group) => {
                // A blue/green service is in either of its groups.
                let pairs = service
                    .networking
                    .load_balancers
                    .iter()
                    .filter_map(|it| Some([&it.group, &it.shifting.as_ref()?.alternate]));
                let groups = pairs
                    .into_iter()
                    .find(|pair| pair.contains(&group))
                    .map_or(vec![group], Vec::from);
                Some(Reading {
                    value: self.shared.gateways.requests_a_minute(&groups)? / tasks,
                    since: now,
                })
            }
            Gauge::Custom(query) => {
                let from = now.floor(STEP) - MINUTE * 2;
                let values = store.values(query, (from, MINUTE, 2)).ok()?;
                let latest = values
                    .into_iter()
                    .zip([from, from + MINUTE])
                    .rev()
                    .find_map(|(value, since)| Some((value?, since)));
                latest.map(|(value, since)| Reading { value, since })
            }
        }
    }

    fn datapoints(&self, alarm: &Name) -> Option<&[f64]> {
        let is_changing = self.changing.iter().any(|it| it.0 == *alarm);
        (!is_changing).then(|| self.datapoints.get(alarm).map_or(&[][..], Vec::as_slice))
    }
}
