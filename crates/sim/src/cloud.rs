//! An instance driver and its machines. It does what `server::drivers` does, and may be slow or fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use control::capacity::machines::{self, Answer, Machine, Phase};
use model::{MachineId, Timestamp};

use crate::clock::{Clock, Event};
use crate::host::Host;
use crate::world::World;

pub const TYPES: &str =
    r#"{"sim.small": {"vcpus": 1, "memoryMiB": 400}, "sim.other": {"vcpus": 2, "memoryMiB": 400}}"#;
pub const SMALL: &str = "sim.small";
pub const OTHER: &str = "sim.other";
const MEMORY_MIB: u32 = 400;

#[derive(Default)]
pub struct Cloud {
    /// Those that exist, with the number of each one's host.
    pub machines: BTreeMap<MachineId, usize>,
    terminated: BTreeSet<MachineId>,
    notices: BTreeMap<MachineId, Timestamp>,
    calls: BTreeSet<(MachineId, Phase)>,
}

pub fn tend(World { clock, server, hosts, cloud, .. }: &mut World) {
    clock.after(100..1000, Event::Tend);
    let expired = cloud.notices.extract_if(.., |_, at| *at <= clock.now);
    for (id, _) in expired.collect::<Vec<_>>() {
        cloud.destroy(hosts, id);
    }
    if !server.is_up() {
        return;
    }
    for machine in server.snapshot().machines_awaiting_driver() {
        if cloud.calls.insert((machine.id, machine.phase)) {
            cloud.begin(clock, hosts, machine);
        }
    }
    if clock.happens(100) {
        let serving = server.snapshot().machines().filter(|each| each.phase == Phase::InService);
        let expected: Vec<_> = serving.map(|machine| machine.id).collect();
        let present = cloud.machines.keys().map(|id| (*id, cloud.notices.get(id).copied()));
        server.call(clock, |tx| {
            machines::listed(tx, &expected, &present.collect());
            Ok(None)
        });
    }
}

/// The answer may be lost with the server, or with its commit. Then the call is made again.
pub fn answer(
    World { clock, server, cloud, .. }: &mut World,
    id: MachineId,
    phase: Phase,
    fails: bool,
) {
    cloud.calls.remove(&(id, phase));
    let answer = Answer { failure: fails.then(|| "It failed.".to_owned()), ..Answer::default() };
    let report = if phase == Phase::Requested { machines::launched } else { machines::terminated };
    server.call(clock, |tx| {
        report(tx, id, answer);
        Ok(None)
    });
}

impl Cloud {
    /// A call that fails may have done its work all the same.
    fn begin(
        &mut self,
        clock: &mut Clock,
        hosts: &mut Vec<Host>,
        &Machine { id, phase, .. }: &Machine,
    ) {
        let fails = clock.happens(clock.rates.driver_failure);
        let works = !fails || clock.rng.bool();
        if phase == Phase::Terminating {
            self.terminated.insert(id);
            if works {
                self.destroy(hosts, id);
            }
        } else if works && !self.machines.contains_key(&id) {
            assert!(!self.terminated.contains(&id), "{id} is launched after its termination");
            let boots_for =
                if clock.happens(clock.rates.slow_launch) { 30_000..200_000 } else { 500..15_000 };
            clock.after(boots_for, Event::AgentStarts(hosts.len()));
            self.machines.insert(id, hosts.len());
            hosts.push(Host::of_machine(hosts.len(), id, MEMORY_MIB));
        }
        let takes = if clock.happens(clock.rates.slow_launch) { 10_000..60_000 } else { 50..3000 };
        clock.after(takes, Event::DriverAnswers { id, phase, fails });
    }

    pub fn destroy(&mut self, hosts: &mut [Host], id: MachineId) {
        self.machines.remove(&id).into_iter().for_each(|number| hosts[number].vanish());
    }

    pub fn give_notice(&mut self, clock: &mut Clock, id: MachineId) {
        let notice = Duration::from_secs(clock.rng.u64(20..=120));
        self.notices.entry(id).or_insert(clock.now + notice);
    }
}
