//! The loop that moves time from one thing to the next.

use std::time::Duration;

use control::Policy;

use crate::clock::{Clock, Event};
use crate::cloud::{self, Cloud};
use crate::faults::{self, Rates};
use crate::host::Host;
use crate::network::Network;
use crate::operator;
use crate::server::Server;
use crate::{checks, groups};

const MOST_STEPS_IN_A_MOMENT: u32 = 10_000;

pub struct World {
    pub clock: Clock,
    pub network: Network,
    pub server: Server,
    pub hosts: Vec<Host>,
    pub cloud: Cloud,
    pub is_elastic: bool,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut clock = Clock::new(seed, is_verbose);
        let policy = Policy {
            lost_after: Duration::from_secs(clock.rng.u64(15..=60)),
            settle: Duration::from_secs(clock.rng.u64(1..=5)),
            scale_in_delay: Duration::from_secs(clock.rng.u64(5..=45)),
            launch_timeout: Duration::from_secs(clock.rng.u64(30..=90)),
            has_driver: true,
            instance_types: cloud::TYPES.parse().unwrap(),
            zones: ["z0", "z1", "z2"].map(str::to_owned).into(),
            ..Policy::default()
        };
        clock.say(format_args!("{policy:?}, {:?}", clock.rates));
        let is_elastic = seed % 3 == 2;
        let server = Server::new(&mut clock, policy, is_elastic);
        let (network, hosts, cloud, is_calm) = Default::default();
        let mut world = Self { clock, network, server, hosts, cloud, is_elastic, is_calm };
        for event in [Event::ServerStarts, Event::Call, Event::Fault, Event::Archive] {
            world.clock.after(0..1, event);
        }
        if is_elastic {
            world.clock.after(0..1, Event::Tend);
            return world;
        }
        // Mostly a few, where each fault tells.
        let most_hosts = if world.clock.happens(100) { 24 } else { 7 };
        for _ in 0..world.clock.rng.u8(2..=most_hosts) {
            let (zone, memory_mib) = (world.clock.rng.u8(..3), world.clock.rng.u32(2..12) * 100);
            world.add_host(zone, memory_mib);
        }
        world
    }

    fn add_host(&mut self, zone: u8, memory_mib: u32) {
        self.clock.after(0..3000, Event::AgentStarts(self.hosts.len()));
        self.hosts.push(Host::new(self.hosts.len(), zone, memory_mib));
    }

    /// All but the first host comes back, and there is room for all: in the groups, or on a new host
    /// in each zone.
    pub fn end_faults(&mut self) {
        self.clock.say(format_args!("faults end"));
        (self.is_calm, self.clock.rates) = (true, Rates::default());
        self.server.start(&mut self.clock);
        self.revive_all();
        if let Some(first) = self.hosts.iter().position(|host| !host.is_gone) {
            self.network.partitioned.insert(first);
            self.hosts[first].lose_power();
        }
        match self.is_elastic {
            true => groups::make_room(&mut self.server, &mut self.clock),
            false => (0..3).for_each(|zone| self.add_host(zone, 100_000)),
        }
    }

    pub fn revive_all(&mut self) {
        self.network.partitioned.clear();
        for host in &mut self.hosts {
            host.is_sick = false;
            host.start_agent(&mut self.clock);
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let (end, mut steps) = (self.clock.now + duration, 0);
        loop {
            self.server.advance(&mut self.clock, &mut self.network);
            let hosts = self.hosts.iter().map(Host::next_due);
            let due = hosts.chain([self.clock.next_due(), self.server.next_due()]).flatten().min();
            let Some(due) = due.filter(|due| *due <= end) else { return self.clock.now = end };
            steps = if due > self.clock.now { 0 } else { steps + 1 };
            assert!(steps < MOST_STEPS_IN_A_MOMENT, "something spins, and time stands still");
            self.clock.now = self.clock.now.max(due);
            self.step();
        }
    }

    fn step(&mut self) {
        let Self { clock, network, server, hosts, .. } = self;
        let now = clock.now;
        if let Some(event) = clock.take_due() {
            self.handle(event);
        } else if let Some(host) =
            hosts.iter_mut().find(|h| h.next_due().is_some_and(|at| at <= now))
        {
            host.tick(clock, network);
        } else {
            server.tick(clock, network);
        }
    }

    fn handle(&mut self, event: Event) {
        let Self { clock, network, server, hosts, is_elastic, is_calm, .. } = self;
        match event {
            Event::Call | Event::Fault | Event::PartitionEnds(_) if *is_calm => {}
            Event::Call => {
                clock.after(0..clock.rates.call_gap_millis, Event::Call);
                match *is_elastic && clock.happens(250) {
                    true => groups::call(server, clock),
                    false => operator::call(server, clock),
                }
            }
            Event::Fault => {
                clock.after(0..clock.rates.fault_gap_millis, Event::Fault);
                faults::strike(self);
            }
            Event::Archive => {
                clock.after(5000..20_000, Event::Archive);
                server.archive(clock);
            }
            Event::ServerStarts => server.start(clock),
            Event::Tend => cloud::tend(self),
            Event::DriverAnswers { id, phase, fails } => cloud::answer(self, id, phase, fails),
            Event::Committed { life } => server.committed(clock, network, life),
            Event::Effect { host, life, effect } => {
                let before = hosts[host].runtime.history.len();
                hosts[host].carry_out(clock, network, life, effect);
                checks::machine(&hosts[host], before);
            }
            Event::AgentStarts(host) => hosts[host].start_agent(clock),
            Event::PartitionEnds(host) => drop(network.partitioned.remove(&host)),
            Event::Health { host, container, status } => {
                hosts[host].disturb(clock, |runtime| runtime.set_health(&container, status));
            }
            Event::ToServer(link, frame) => server.receive(clock, network, link, frame),
            Event::ToAgent(link, frame) => hosts[link.host].receive(clock, network, link, frame),
        }
    }
}
