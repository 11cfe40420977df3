//! Decides how many tasks each scalable service should have. The shell asks every few seconds.
//!
//! What it remembers is not stored. After a restart it has to see a low load for the whole time again.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::automation::scaling::{Gauge, Method, Steps, Tracking};
use model::automation::{Alarm, ScalableTarget};
use model::metrics::{Stats, spelt};
use model::{Name, Timestamp};

use super::policy_id;
use crate::State;
use crate::network::Found;
use crate::services::Service;

/// As in AWS.
const USUAL_SCALE_IN_AFTER: Duration = Duration::from_mins(15);
/// What is left after a scale-in is this far below the target, so noise does not undo it.
const HEADROOM: f64 = 0.9;
/// More than any reading looks back.
const COUNTS_KEPT_FOR: Duration = Duration::from_mins(3);
/// A longer gap between two looks is missing data.
const LONGEST_GAP: Duration = Duration::from_secs(30);

pub trait Gauges {
    fn read(&self, target: &ScalableTarget, gauge: &Gauge) -> Option<Reading>;

    /// Those of its latest evaluation. `None` if that is about to change its state.
    fn datapoints(&self, alarm: &Name) -> Option<&[f64]>;
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// For each task of [`State::serving_count`].
    pub value: f64,
    /// It tells of the time from then until now.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub target: Name,
    pub from: u32,
    pub to: u32,
    pub cause: String,
    /// Why it is not done.
    pub obstacle: Option<String>,
}

#[derive(Default)]
pub struct Scaler(BTreeMap<Name, Memory>);

#[derive(Default)]
struct Memory {
    /// How many tasks ran, at each look.
    counts: VecDeque<(Timestamp, u32)>,
    by_policy: BTreeMap<String, Needs>,
    /// The last that was reported, so that it is reported once.
    obstacle: Option<String>,
}

/// How many tasks a policy has needed, since its data was last missing.
struct Needs {
    since: Timestamp,
    /// Each is less than the one before, so the first is the most.
    peaks: VecDeque<(Timestamp, u32)>,
}

/// What one policy would do.
struct Wish {
    to: u32,
    cause: String,
}

impl Scaler {
    pub fn decide(&mut self, state: &State, gauges: &dyn Gauges, now: Timestamp) -> Vec<Decision> {
        let (mut earlier, mut firing) = (std::mem::take(&mut self.0), BTreeMap::<_, Vec<_>>::new());
        for alarm in state.each::<Alarm>().filter(|it| it.has_actions_enabled) {
            for (_, action) in alarm.body.actions.iter().filter(|it| it.0 == alarm.state) {
                firing.entry(action.as_str()).or_default().push((alarm.id, alarm.body));
            }
        }
        let decide = |target: Found<'_, ScalableTarget>| {
            let service = state.scaled_service(&target)?;
            let mut memory = earlier.remove(target.id).unwrap_or_default();
            memory.count(state.serving_count(service), now);
            let look = Look { target: &target, service, gauges, now };
            let decision = look.decide(&mut memory, &firing);
            self.0.insert(target.id.clone(), memory);
            decision
        };
        state.each().filter_map(decide).collect()
    }
}

impl Memory {
    fn count(&mut self, running: u32, now: Timestamp) {
        if self.counts.back().is_some_and(|(at, _)| now < *at || now - *at > LONGEST_GAP) {
            (self.counts, self.by_policy) = Default::default();
        }
        self.counts.retain(|(at, _)| now - *at < COUNTS_KEPT_FOR);
        self.counts.push_back((now, running));
    }

    /// The fewest and the most tasks that a reading may be about.
    fn counts_since(&self, since: Timestamp) -> (u32, u32) {
        let first = self.counts.partition_point(|(at, _)| *at <= since).saturating_sub(1);
        let all = || self.counts.range(first..).map(|it| it.1);
        (all().filter(|it| *it > 0).min().unwrap_or(1), all().max().unwrap_or(0).max(1))
    }
}

struct Look<'a> {
    target: &'a Found<'a, ScalableTarget>,
    service: &'a Service,
    gauges: &'a dyn Gauges,
    now: Timestamp,
}

impl Look<'_> {
    fn decide(
        &self,
        memory: &mut Memory,
        firing: &BTreeMap<&str, Vec<(&Name, &Alarm)>>,
    ) -> Option<Decision> {
        let (target, from) = (self.target, self.service.desired_count);
        let (mut tracked, mut stepped) = (Vec::new(), Vec::new());
        memory.by_policy.retain(|name, _| target.policies.contains_key(name));
        for (name, policy) in &target.policies {
            match &policy.method {
                Method::Tracking(own) => tracked.extend(self.track(memory, name, own)),
                Method::Steps(own) => {
                    let alarms = firing.get(&*policy_id(target, name)).into_iter().flatten();
                    stepped.extend(alarms.filter_map(|alarm| self.step(name, own, *alarm)));
                }
            }
        }
        // Any one may scale out. To scale in, those that track must all agree.
        let Wish { to: wanted, cause } =
            tracked.into_iter().chain(stepped).max_by_key(|it| it.to)?;
        let to = if wanted > from { wanted.max(target.min) } else { wanted.min(target.max) };
        let to = to.min(target.max.max(from)).max(target.min.min(from));
        let obstacle = match () {
            // Tools set it to nought just before they delete a service.
            () if wanted == from
                || (from == 0 && target.min > 0)
                || (wanted < from && to == from) =>
            {
                memory.obstacle = None;
                return None;
            }
            () if to == from => {
                Some(format!("Not scaling out: the maximum capacity is {}", target.max))
            }
            () if to > from && target.suspends_out => {
                Some("Not scaling out: it is suspended".into())
            }
            () if to < from && target.suspends_in => Some("Not scaling in: it is suspended".into()),
            () if to < from && self.service.ongoing.is_some() => {
                Some("Not scaling in: a deployment is in progress".into())
            }
            () => None,
        };
        let is_told = std::mem::replace(&mut memory.obstacle, obstacle.clone()) == obstacle;
        let is_news = obstacle.is_none() || !is_told;
        is_news.then(|| Decision { target: target.id.clone(), from, to, cause, obstacle })
    }

    fn is_cooling(&self, seconds: u32) -> bool {
        let wait = Duration::from_secs(seconds.into());
        self.target.last_step.is_some_and(|it| it.at <= self.now && self.now - it.at < wait)
    }

    /// During a cooldown, what was last added counts towards the next scale-out.
    fn base(&self, count: u32, cooldown_seconds: u32) -> u32 {
        let last = self.target.last_step.filter(|_| self.is_cooling(cooldown_seconds));
        last.filter(|it| it.to > it.from).map_or(count, |it| count.min(it.from))
    }

    /// `None` if it has no say.
    fn track(&self, memory: &mut Memory, name: &str, own: &Tracking) -> Option<Wish> {
        let from = self.service.desired_count;
        let stay = own.scales_in.then(|| Wish { to: from, cause: String::new() });
        let Some(Reading { value, since }) = self.gauges.read(self.target, &own.gauge) else {
            memory.by_policy.remove(name);
            return stay;
        };
        let (fewest, most) = memory.counts_since(since);
        let needed = |count: u32, target: f64| round_up(f64::from(count) * value / target);
        let wait = self.service.tags.scale_in_after().unwrap_or(USUAL_SCALE_IN_AFTER);
        let fresh = || Needs { since: self.now, peaks: VecDeque::new() };
        let needs = memory.by_policy.entry(name.to_owned()).or_insert_with(fresh);
        let need = needed(most, own.target * HEADROOM);
        needs.peaks.retain(|(at, peak)| *peak > need && self.now - *at < wait);
        needs.peaks.push_back((self.now, need));

        let (what, seen, target) = (gauge_name(&own.gauge), spelt(value), own.target);
        let cause = format!("policy {name} saw {what} at {seen}, against a target of {target}");
        let grown = needed(self.base(fewest, own.out_cooldown_seconds).max(1), own.target);
        let peak = needs.peaks.front().map_or(need, |it| it.1);
        if value > own.target && grown > from {
            Some(Wish { to: grown, cause })
        } else if peak < from
            && self.now - needs.since >= wait
            && !self.is_cooling(own.in_cooldown_seconds)
        {
            let cause = format!("{cause}, and {peak} would have done for {} s", wait.as_secs());
            stay.and(Some(Wish { to: peak, cause }))
        } else {
            stay
        }
    }

    fn step(&self, name: &str, own: &Steps, (id, alarm): (&Name, &Alarm)) -> Option<Wish> {
        let (criterion, from) = (&alarm.criterion, self.service.desired_count);
        let mut all = Stats::default();
        self.gauges.datapoints(id)?.iter().for_each(|it| all.merge(&Stats::of(*it, 1.0)));
        let value = all.get(own.aggregation).filter(|_| alarm.held_until <= Some(self.now));
        let breach = value.map_or(0.0, |it| it - criterion.threshold);
        let is_upwards = breach > 0.0 || (breach == 0.0 && criterion.operator.is_upwards());
        // Within a period the alarm cannot have seen what the last step did.
        let cooldown = own.cooldown_seconds.max(criterion.period_seconds);
        let to = match own.capacity(from, breach, is_upwards)? {
            to if to > from => {
                own.capacity(self.base(from, cooldown), breach, is_upwards)?.max(from)
            }
            _ if all.count == 0.0 || self.is_cooling(cooldown) => return None,
            to => to,
        };
        let alarm_name = model::automation::name_of::<Alarm>(id);
        let seen = value.map(|it| format!(", at {}", spelt(it))).unwrap_or_default();
        let cause = format!(
            "monitor alarm {alarm_name} in state {} triggered policy {name}{seen}",
            alarm.state
        );
        Some(Wish { to, cause })
    }
}

fn gauge_name(gauge: &Gauge) -> &str {
    match gauge {
        Gauge::Cpu => model::metrics::CPU,
        Gauge::Memory => model::metrics::MEMORY,
        Gauge::Requests(_) => "RequestCountPerTarget",
        Gauge::Custom(query) if query.stats().count() > 1 => "its expression",
        Gauge::Custom(query) => query.stats().next().map_or("its metric", |it| &it.1.metric.name),
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn round_up(count: f64) -> u32 {
    (count - 1e-9).ceil() as u32
}
