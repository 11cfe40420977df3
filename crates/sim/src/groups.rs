//! An elastic run's groups and providers, and random calls on them.

use std::time::Duration;

use control::capacity::groups::{self, GroupUpdate};
use control::capacity::machines;
use control::capacity::providers::{self, ProviderUpdate};
use control::capacity::refreshes::{self, Preferences, WhenProtected};
use control::capacity::templates::{self, NewVersion};
use control::{Result, Tx, tasks};
use model::DesiredStatus;
use model::capacity::{
    LaunchData, LaunchSource, MixedPolicy, Override, ProviderStrategy, Share, TemplateReference,
};

use crate::clock::Clock;
use crate::cloud::{OTHER, SMALL};
use crate::server::{CLUSTER, Server};

/// Each is the name of a template, a group and a provider.
const GROUPS: [&str; 2] = ["steady", "mixed"];
/// More than the operator's tasks can need.
const ROOMY: u32 = 200;

pub fn found(tx: &mut Tx<'_>, clock: &mut Clock) -> Result<()> {
    for name in GROUPS {
        templates::create(tx, name, Default::default(), version())?;
        let source = match name {
            "steady" => LaunchSource::Template(latest(name)),
            _ => LaunchSource::Mixed(Box::new(MixedPolicy {
                template: latest(name),
                overrides: [SMALL, OTHER]
                    .map(|name| Override { instance_type: Some(name.to_owned()), template: None })
                    .into(),
                on_demand_base: clock.rng.u32(..2),
                on_demand_percent: clock.rng.u32(..30),
                dormant: Default::default(),
            })),
        };
        groups::create(
            tx,
            name,
            GroupUpdate { source: Some(source), protects_new: Some(true), ..bounds(clock) },
        )?;
        providers::create(tx, name, name, scaling(clock), Default::default())?;
    }
    providers::associate(tx, CLUSTER, GROUPS.map(Into::into).into(), strategy(clock)).map(drop)
}

pub fn strategy(clock: &mut Clock) -> ProviderStrategy {
    let steady =
        Share { provider: GROUPS[0].into(), base: clock.rng.u32(..3), weight: clock.rng.u32(..3) };
    let mixed = Share { provider: GROUPS[1].into(), base: 0, weight: clock.rng.u32(1..4) };
    ProviderStrategy::new(vec![steady, mixed]).unwrap()
}

fn latest(name: &str) -> TemplateReference {
    TemplateReference { version: Some("$Latest".to_owned()), ..templates::named(name) }
}

fn version() -> NewVersion {
    let data = LaunchData { instance_type: Some(SMALL.to_owned()), ..Default::default() };
    NewVersion { data, ..Default::default() }
}

fn bounds(clock: &mut Clock) -> GroupUpdate {
    GroupUpdate {
        min_size: Some(clock.rng.u32(..2)),
        max_size: Some(clock.rng.u32(1..12)),
        ..Default::default()
    }
}

fn scaling(clock: &mut Clock) -> ProviderUpdate {
    ProviderUpdate {
        scales: Some(true),
        target_capacity: clock.pick([100, 100, 80, 50]),
        minimum_step: clock.pick([1, 1, 2]),
        maximum_step: clock.pick([3, 10_000]),
        warmup_seconds: clock.pick([0, 20]),
        protects: Some(clock.happens(700)),
        drains: Some(clock.happens(800)),
    }
}

pub fn call(server: &mut Server, clock: &mut Clock) {
    let (name, flag) = (clock.pick(GROUPS).unwrap(), clock.rng.bool());
    let machine = clock.pick(server.snapshot().machines_of(&name.into()).map(|machine| machine.id));
    let (bounds, scaling, desired) = (bounds(clock), scaling(clock), Some(clock.rng.u32(..5)));
    let choice = clock.rng.u8(..8);
    clock.say(format_args!("call {choice} on the group {name}: {machine:?} {flag}"));
    server.call(clock, |tx| {
        match (choice, machine) {
            (0, Some(id)) => drop(groups::terminate(tx, id, flag)?),
            (1, Some(id)) => drop(machines::terminate(tx, &[id], false)?),
            (2, Some(id)) => drop(machines::interrupt(tx, &[id], Duration::from_secs(120))?),
            (3, _) => drop(providers::update(tx, name, scaling)?),
            (4, _) => {
                templates::add_version(tx, &latest(name), version())?;
                let max_healthy_percent = if flag { 150 } else { 100 };
                let preferences = Preferences {
                    min_healthy_percent: 50,
                    max_healthy_percent,
                    protected: WhenProtected::Refresh,
                    ..Default::default()
                };
                refreshes::start(tx, name, None, preferences)?;
            }
            (5, _) => groups::update(tx, name, GroupUpdate { desired, ..Default::default() })?,
            _ => groups::update(tx, name, bounds)?,
        }
        Ok(None)
    });
}

pub fn make_room(server: &mut Server, clock: &mut Clock) {
    for name in GROUPS {
        let update = GroupUpdate { max_size: Some(ROOMY), ..Default::default() };
        server.call(clock, |tx| groups::update(tx, name, update).and(Ok(None)));
    }
}

/// Takes away what rightly keeps a machine: a standalone task, and protection that no provider lifts.
pub fn mend(server: &mut Server, clock: &mut Clock) {
    let tasks = server.snapshot().tasks_in(server.cluster, DesiredStatus::Running, None);
    let standalone: Vec<_> =
        tasks.filter(|task| task.owner.is_none()).map(|task| task.id).collect();
    let update = ProviderUpdate { protects: Some(true), ..Default::default() };
    server.call(clock, |tx| {
        standalone.into_iter().try_for_each(|task| tasks::stop(tx, CLUSTER, task, None))?;
        GROUPS.into_iter().try_for_each(|name| providers::update(tx, name, update).map(drop))?;
        Ok(None)
    });
}
