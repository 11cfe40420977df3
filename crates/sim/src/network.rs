//! The agents' sockets. Frames keep their order, as over TCP, but may be late, lost or doubled.

use std::collections::{BTreeMap, BTreeSet};

use control::instances::Registration;
use engine::TaskSpec;
use model::{TaskId, TaskReport, Timestamp};

use crate::clock::{Clock, Event};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub host: usize,
    pub number: u64,
}

#[derive(Clone)]
pub enum ToServer {
    Hello(Box<Registration>),
    Acknowledge(u64),
    Report(u64, Box<TaskReport>),
    VerifyStops(Vec<TaskId>),
    RuntimeIsSick(bool),
    Close,
}

#[derive(Clone)]
pub enum ToAgent {
    Welcome,
    Heartbeat,
    Payload { message: u64, is_wanted: bool, spec: Box<TaskSpec> },
    Manifest(BTreeSet<TaskId>),
    Stop(Vec<TaskId>),
    ReportAcknowledged(u64),
    Close,
}

#[derive(Default)]
pub struct Network {
    pub partitioned: BTreeSet<usize>,
    /// For each link and direction.
    last_arrival: BTreeMap<(Link, bool), Timestamp>,
}

impl Network {
    pub fn up(&mut self, clock: &mut Clock, link: Link, frame: &ToServer) {
        self.send(clock, (link, true), || Event::ToServer(link, frame.clone()));
    }

    pub fn down(&mut self, clock: &mut Clock, link: Link, frame: &ToAgent) {
        self.send(clock, (link, false), || Event::ToAgent(link, frame.clone()));
    }

    fn send(&mut self, clock: &mut Clock, lane: (Link, bool), event: impl Fn() -> Event) {
        if self.partitioned.contains(&lane.0.host) || clock.happens(clock.rates.drop) {
            return;
        }
        let delay = if clock.happens(clock.rates.delay) { 100..4000 } else { 1..10 };
        let arrival = self.last_arrival.entry(lane).or_default();
        *arrival = clock.later(delay).max(*arrival);
        for _ in 0..=u8::from(clock.happens(clock.rates.duplicate)) {
            clock.at(*arrival, event());
        }
    }
}
