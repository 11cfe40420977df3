//! Time, chance, and what is yet to happen.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Duration;

use control::capacity::machines::Phase;
use engine::Effect;
use model::{HealthStatus, MachineId, Timestamp};

use crate::Trace;
use crate::faults::Rates;
use crate::network::{Link, ToAgent, ToServer};

const START: Timestamp = Timestamp(1_800_000_000_000);

pub enum Event {
    Call,
    Fault,
    Archive,
    ServerStarts,
    Tend,
    DriverAnswers {
        id: MachineId,
        phase: Phase,
        fails: bool,
    },
    /// Each of these is void if its process has died since.
    Committed {
        life: u64,
    },
    Effect {
        host: usize,
        life: u64,
        effect: Effect,
    },
    AgentStarts(usize),
    PartitionEnds(usize),
    Health {
        host: usize,
        container: String,
        status: HealthStatus,
    },
    ToServer(Link, ToServer),
    ToAgent(Link, ToAgent),
}

pub struct Clock {
    pub now: Timestamp,
    pub rng: fastrand::Rng,
    pub rates: Rates,
    pub trace: Trace,
    events: BTreeMap<(Timestamp, u64), Event>,
    last_number: u64,
    is_verbose: bool,
}

impl Clock {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (rates, trace, events) = (Rates::random(&mut rng), Trace::default(), BTreeMap::new());
        Self { now: START, rng, rates, trace, events, last_number: 0, is_verbose }
    }

    /// One that nothing else has.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn later(&mut self, millis: Range<u64>) -> Timestamp {
        self.now + Duration::from_millis(self.rng.u64(millis))
    }

    pub fn after(&mut self, millis: Range<u64>, event: Event) {
        let at = self.later(millis);
        self.at(at, event);
    }

    pub fn at(&mut self, at: Timestamp, event: Event) {
        let number = self.number();
        self.events.insert((at, number), event);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn take_due(&mut self) -> Option<Event> {
        self.events.first_entry().filter(|first| first.key().0 <= self.now).map(|e| e.remove())
    }

    pub fn happens(&mut self, per_thousand: u32) -> bool {
        self.rng.u32(..1000) < per_thousand
    }

    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.rng.choice(items.into_iter().collect::<Vec<_>>())
    }

    pub fn record(&mut self, write: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.trace.digest, self.now.0, write).hash(&mut hasher);
        self.trace.digest = hasher.finish();
    }

    pub fn mark(&mut self, name: &'static str) {
        *self.trace.marks.entry(name).or_default() += 1;
    }

    pub fn say(&self, text: fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:9.3}  {text}", (self.now - START).as_secs_f64());
        }
    }
}
