//! Metrics' values: by ten seconds for a quarter of an hour in memory, and by the minute on disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aws::Error;
use model::Timestamp;
use model::metrics::{Metric, Query, Stats};
use store::{Entry, Series};

pub const STEP: Duration = Duration::from_secs(10);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const KEPT_FOR: Duration = Duration::from_hours(15 * 24);
pub const IN_MEMORY_FOR: Duration = Duration::from_mins(15);
/// Of users' own.
const MOST_METRICS: usize = 10_000;
/// One that has been silent for this long makes room for a new one.
const GIVES_WAY_AFTER: Duration = Duration::from_hours(1);
const MOST_UNSAVED: usize = 200_000;
/// One row has a metric's minutes of this long.
const ROW: Duration = Duration::from_mins(10);
const MOST_ROWS: u32 = 500_000;
const ROWS: &str = "metric";
const NAMES: &str = "metric-name";

pub type Point = (Timestamp, Stats);

pub struct Datum {
    pub metric: Metric,
    pub unit: Option<String>,
    pub at: Timestamp,
    pub stats: Stats,
}

pub struct MetricStore {
    series: Arc<Series>,
    memory: Mutex<Memory>,
    /// Held while minutes move to the disk, so that a reader sees each of them once.
    moving: Mutex<()>,
}

#[derive(Default)]
struct Memory {
    /// Of what has come since then, `recent` has all.
    since: Timestamp,
    tracks: BTreeMap<Metric, Track>,
    custom: usize,
    unsaved: usize,
}

#[derive(Default)]
struct Track {
    unit: Option<String>,
    last_at: Timestamp,
    recent: VecDeque<Point>,
    unsaved: BTreeMap<Timestamp, Stats>,
}

/// Those that Homeport publishes itself.
pub fn is_ours(namespace: &str) -> bool {
    namespace.starts_with("AWS/") || namespace == super::sources::INSIGHTS
}

impl MetricStore {
    pub fn new(series: Arc<Series>) -> Self {
        let memory = Memory { since: Timestamp::now().floor(MINUTE), ..Memory::default() };
        Self { series, memory: Mutex::new(memory), moving: Mutex::default() }
    }

    pub fn put(&self, datum: Datum) {
        self.memory().put(datum);
    }

    /// All or none.
    pub fn put_custom(&self, data: Vec<Datum>) -> Result<(), Error> {
        let (mut memory, now) = (self.memory(), Timestamp::now());
        let named = BTreeSet::from_iter(data.iter().map(|it| &it.metric));
        let new = named.iter().filter(|it| !memory.tracks.contains_key(it)).count();
        if memory.custom + new > MOST_METRICS {
            memory.forget(|metric, it| {
                !is_ours(&metric.namespace)
                    && now - it.last_at > GIVES_WAY_AFTER
                    && !named.contains(metric)
            });
        }
        if memory.custom + new > MOST_METRICS {
            return Err(Error::new(
                "LimitExceeded",
                format!(
                    "Homeport keeps at most {MOST_METRICS} custom metrics, and each set of dimensions is one. Use fewer, or wait until some have had no data for an hour."
                ),
            ));
        } else if memory.unsaved + data.len() > MOST_UNSAVED {
            return Err(Error::throttling());
        }
        data.into_iter().for_each(|datum| memory.put(datum));
        Ok(())
    }

    /// Each with when it last had data.
    pub fn list(&self, is_wanted: impl Fn(&Metric, Timestamp) -> bool) -> Vec<Metric> {
        let memory = self.memory();
        memory
            .tracks
            .iter()
            .filter(|(metric, it)| is_wanted(metric, it.last_at))
            .map(|it| it.0.clone())
            .collect()
    }

    pub fn unit(&self, metric: &Metric) -> Option<String> {
        self.memory().tracks.get(metric)?.unit.clone()
    }

    pub fn latest(&self, metric: &Metric) -> Option<Point> {
        self.memory().tracks.get(metric)?.recent.back().cloned()
    }

    /// In order. It may block.
    pub fn read(
        &self,
        metric: &Metric,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Point>, store::Error> {
        let border =
            self.memory().since.max((Timestamp::now() - IN_MEMORY_FOR).floor(MINUTE) + MINUTE);
        let (mut minutes, key) = (BTreeMap::<_, Stats>::new(), key(metric));
        let _moving = (from < border).then(|| lock(&self.moving));
        if from < border {
            self.series.scan(
                ROWS,
                (&row(&key, from), &row(&key, to.min(border))),
                &mut |_, body| {
                    minutes.extend(serde_json::from_str::<Vec<Point>>(body).unwrap_or_default());
                    ControlFlow::Continue(())
                },
            )?;
        }
        let memory = self.memory();
        let track = memory.tracks.get(metric);
        for (at, stats) in track.iter().flat_map(|it| it.unsaved.range(..border)) {
            minutes.entry(*at).or_default().merge(stats);
        }
        let recent =
            track.iter().flat_map(|it| &it.recent).filter(|it| it.0 >= border.max(from)).cloned();
        let older = minutes.into_iter().filter(|it| it.0 < border);
        Ok(older.chain(recent).filter(|it| (from..to).contains(&it.0)).collect())
    }

    /// Those of `count` periods, the first of which begins at `from`.
    pub fn periods(
        &self,
        metric: &Metric,
        unit: Option<&str>,
        (from, period, count): Span,
    ) -> Result<Vec<Stats>, store::Error> {
        let mut all = vec![Stats::default(); count as usize];
        if unit.is_none_or(|unit| self.unit(metric).as_deref().unwrap_or("None") == unit) {
            for (at, stats) in self.read(metric, from, from + period * count)? {
                let position = usize::try_from((at - from).as_millis() / period.as_millis().max(1));
                position
                    .ok()
                    .and_then(|at| all.get_mut(at))
                    .into_iter()
                    .for_each(|it| it.merge(&stats));
            }
        }
        Ok(all)
    }

    pub fn values(&self, query: &Query, span: Span) -> Result<Vec<Option<f64>>, store::Error> {
        let mut known = BTreeMap::new();
        for (id, stat) in query.stats() {
            let periods = self.periods(&stat.metric, stat.unit.as_deref(), span)?;
            known.insert(id, Vec::from_iter(periods.iter().map(|it| it.get(stat.statistic))));
        }
        Ok((0..span.2 as usize).map(|at| query.value(|id| *known.get(id)?.get(at)?)).collect())
    }

    /// Learns which metrics earlier terms had.
    pub fn load(&self) -> Result<(), store::Error> {
        self.series.scan(NAMES, ("", "~"), &mut |_, body| {
            if let Ok((metric, unit, last_at)) = serde_json::from_str(body) {
                let mut memory = self.memory();
                let track = memory.track(metric);
                (track.unit, track.last_at) =
                    (track.unit.take().or(unit), track.last_at.max(last_at));
            }
            ControlFlow::Continue(())
        })
    }

    /// What cannot be stored is lost, since it would grow for as long as the store is down.
    pub fn save(&self) -> Result<(), store::Error> {
        let (_moving, now) = (lock(&self.moving), Timestamp::now());
        let mut unsaved = Vec::new();
        {
            let mut memory = self.memory();
            memory.unsaved = 0;
            memory.forget(|_, it| now - it.last_at > KEPT_FOR);
            for (metric, track) in &mut memory.tracks {
                track.recent.retain(|it| now - it.0 <= IN_MEMORY_FOR);
                track.recent.shrink_to(track.recent.len() * 2);
                if !track.unsaved.is_empty() {
                    let name = serde_json::json!([metric, track.unit, track.last_at]).to_string();
                    unsaved.push((key(metric), name, std::mem::take(&mut track.unsaved)));
                }
            }
        }
        for some in unsaved.chunks(200) {
            let mut entries = Vec::new();
            for (key, name, minutes) in some {
                entries.push(Entry {
                    kind: NAMES,
                    key: key.clone(),
                    at: now.0,
                    body: name.clone(),
                });
                for start in BTreeSet::from_iter(minutes.keys().map(|at| at.floor(ROW))) {
                    let (key, mut all) = (row(key, start), BTreeMap::<_, Stats>::new());
                    self.series.scan(ROWS, (&key, &key), &mut |_, body| {
                        all.extend(serde_json::from_str::<Vec<Point>>(body).unwrap_or_default());
                        ControlFlow::Break(())
                    })?;
                    minutes
                        .range(start..start + ROW)
                        .for_each(|(at, it)| all.entry(*at).or_default().merge(it));
                    entries.push(Entry {
                        kind: ROWS,
                        key,
                        at: start.0,
                        body: serde_json::json!(Vec::from_iter(all)).to_string(),
                    });
                }
            }
            self.series.append(&entries)?;
        }
        Ok(())
    }

    pub fn trim(&self) -> Result<(), store::Error> {
        let until = (Timestamp::now() - KEPT_FOR).0;
        self.series.trim(ROWS, until, MOST_ROWS)?;
        self.series.trim(NAMES, until, MOST_ROWS / 10)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        lock(&self.memory)
    }
}

/// A start, a period and a count.
pub type Span = (Timestamp, Duration, u32);

impl Memory {
    fn track(&mut self, metric: Metric) -> &mut Track {
        let is_custom = !is_ours(&metric.namespace);
        self.tracks.entry(metric).or_insert_with(|| {
            self.custom += usize::from(is_custom);
            Track::default()
        })
    }

    fn put(&mut self, Datum { metric, unit, at, stats }: Datum) {
        let (now, step) = (Timestamp::now(), at.floor(STEP));
        let track = self.track(metric);
        (track.unit, track.last_at) = (unit, now);
        if now - at <= IN_MEMORY_FOR {
            match track.recent.binary_search_by_key(&step, |it| it.0) {
                Ok(position) => track.recent[position].1.merge(&stats),
                Err(position) => track.recent.insert(position, (step, stats.clone())),
            }
        }
        let minute = track.unsaved.entry(at.floor(MINUTE)).or_default();
        let is_new = minute.count == 0.0;
        minute.merge(&stats);
        self.unsaved += usize::from(is_new);
    }

    fn forget(&mut self, is_stale: impl Fn(&Metric, &Track) -> bool) {
        self.tracks.retain(|metric, track| !is_stale(metric, track));
        self.custom = self.tracks.keys().filter(|it| !is_ours(&it.namespace)).count();
    }
}

fn key(metric: &Metric) -> String {
    let digest = ring::digest::digest(
        &ring::digest::SHA256,
        serde_json::json!(metric).to_string().as_bytes(),
    );
    digest.as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn row(key: &str, at: Timestamp) -> String {
    format!("{key}/{:015}", at.floor(ROW).0.max(0))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
