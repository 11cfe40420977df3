//! What goes wrong, and how often.

use model::HealthStatus;

use crate::catalogue;
use crate::clock::Event;
use crate::world::World;

/// Chances are in thousandths.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub drop: u32,
    pub delay: u32,
    pub duplicate: u32,
    pub runtime_timeout: u32,
    pub commit_failure: u32,
    pub driver_failure: u32,
    pub slow_launch: u32,
    /// Twice the mean.
    pub fault_gap_millis: u64,
    pub call_gap_millis: u64,
}

impl Rates {
    /// Each is off in half of the runs, since a steady rain of one fault hides the others.
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let mut up_to = |most| if rng.bool() { rng.u32(..most) } else { 0 };
        Self {
            drop: up_to(100),
            delay: up_to(100),
            duplicate: up_to(100),
            runtime_timeout: up_to(60),
            commit_failure: up_to(20),
            driver_failure: up_to(700),
            slow_launch: up_to(400),
            fault_gap_millis: rng.u64(4000..40_000),
            call_gap_millis: rng.u64(2000..16_000),
        }
    }
}

pub fn strike(World { clock, network, server, hosts, cloud, .. }: &mut World) {
    let Some(number) = clock.pick((0..hosts.len()).filter(|n| !hosts[*n].is_gone)) else { return };
    let lasts = if clock.rng.bool() { 100..10_000 } else { 10_000..150_000 };
    let host = &mut hosts[number];
    let container = clock.pick(host.running().map(|(name, _)| name.clone())).unwrap_or_default();
    let machine = host.machine.and_then(|id| server.snapshot().machine(id));
    let machine = machine.map(|machine| (machine.id, machine.offer.is_spot));
    let fault = match clock.rng.u8(..if machine.is_some() { 22 } else { 17 }) {
        17 if let Some((id, _)) = machine => {
            cloud.destroy(hosts, id);
            "fault: a machine vanishes"
        }
        18.. if let Some((id, true)) = machine => {
            cloud.give_notice(clock, id);
            "fault: a spot machine is given notice"
        }
        0..5 => {
            let code = clock.rng.i32(0..2);
            host.disturb(clock, |runtime| runtime.exit(&container, code));
            "fault: a container exits"
        }
        5 | 6 => {
            host.disturb(clock, |runtime| runtime.set_health(&container, HealthStatus::Unhealthy));
            "fault: a container turns unhealthy"
        }
        7 | 8 => {
            host.kill_agent(clock, network);
            clock.after(lasts, Event::AgentStarts(number));
            "fault: an agent crashes"
        }
        9 => {
            host.lose_power();
            clock.after(lasts, Event::AgentStarts(number));
            "fault: a host loses power"
        }
        10 | 11 => {
            network.partitioned.insert(number);
            clock.after(lasts, Event::PartitionEnds(number));
            "fault: a host is partitioned"
        }
        12 => {
            for number in number / 3..hosts.len() {
                network.partitioned.insert(number);
                clock.after(lasts.clone(), Event::PartitionEnds(number));
            }
            "fault: most hosts are partitioned"
        }
        13 | 14 => {
            server.crash(clock, network);
            clock.after(lasts.start / 10..lasts.end / 2, Event::ServerStarts);
            "fault: the server crashes"
        }
        15 => {
            host.is_sick = !host.is_sick;
            "fault: a runtime hangs or recovers"
        }
        _ => {
            let registry = catalogue::registry(clock.rng.u8(..catalogue::VERSIONS));
            hosts.iter_mut().for_each(|host| host.runtime.registry = registry.clone());
            "fault: a tag moves"
        }
    };
    clock.mark(fault);
    clock.say(format_args!("{fault} (host {number}, {container:.16})"));
}
