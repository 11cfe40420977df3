//! Auto Scaling groups, with no provider.

use control::capacity::groups::{self, GroupUpdate};
use control::capacity::machines::{self, Answer, Phase};
use control::capacity::refreshes::{self, Preferences, RefreshStatus, WhenProtected};
use control::capacity::templates;
use model::capacity::{LaunchSource, MixedPolicy, Override};

use crate::cloud::{POOL, latest, version};
use crate::world::{HOUR, SECOND, World};

fn unprotected() -> World {
    let mut world = World::new();
    world.add_group(POOL);
    world.update_group(POOL, GroupUpdate { protects_new: Some(false), ..Default::default() });
    world
}

fn mixed(on_demand_base: u32, on_demand_percent: u32, types: &[&str]) -> World {
    let each = |name: &&str| Override { instance_type: Some(name.to_string()), template: None };
    let (template, overrides, dormant) =
        (latest(POOL), types.iter().map(each).collect(), Default::default());
    let mix = MixedPolicy { template, overrides, on_demand_base, on_demand_percent, dormant };
    let (mut world, source) = (unprotected(), Some(LaunchSource::Mixed(Box::new(mix))));
    world.update_group(POOL, GroupUpdate { source, ..Default::default() });
    world
}

fn types(world: &World, phase: Phase) -> Vec<&str> {
    let kinds = world.machines(phase).into_iter().flat_map(|id| &world.machine(id).offer.kind);
    kinds.map(|kind| &*kind.instance_type).collect()
}

#[test]
fn the_mix_and_the_zones_hold_on_the_way_up_and_down() {
    let mut world = mixed(4, 25, &[]);
    for (size, on_demand) in [(2, 2), (8, 5), (10, 6), (8, 5), (6, 5), (4, 4)] {
        world.resize(size);
        world.drive();
        let offers = || world.state().members_of(&POOL.into()).map(|machine| &machine.offer);
        assert_eq!(offers().filter(|offer| !offer.is_spot).count(), on_demand, "of {size}");
        assert!(
            offers().filter(|offer| offer.zone == "a").count().abs_diff(size as usize / 2) <= 1
        );
    }
}

#[test]
fn failed_launches_back_off_try_the_next_type_and_recover_with_one_success() {
    let mut world = mixed(0, 0, &["t3.micro", "t3.small"]);
    world.resize(3);
    for (pause, next) in [(2, "t3.small"), (4, "t3.small"), (8, "t3.micro")] {
        for id in world.machines(Phase::Requested) {
            let answer = Answer { failure: Some("No capacity.".to_owned()), ..Default::default() };
            world.hear(|tx| machines::launched(tx, id, answer));
            world.hear(|tx| machines::terminated(tx, id, Answer::default()));
        }
        world.wait((pause - 1) * SECOND);
        assert_eq!(world.machines(Phase::Requested), []);
        world.wait(SECOND);
        assert_eq!(types(&world, Phase::Requested), [next]);
    }
    world.drive();
    assert_eq!(world.machines(Phase::Requested).len(), 2);
}

#[test]
fn a_failed_launch_that_cannot_be_terminated_holds_up_the_next_until_it_is_forced() {
    let mut world = unprotected();
    world.resize(1);
    let ids = world.machines(Phase::Requested);
    world.hear(|tx| machines::launched(tx, ids[0], Answer::default()));
    world.wait(HOUR / 2);
    assert_eq!(world.state().machines().count(), 1);
    world.execute(|tx| machines::terminate(tx, &ids, true)).unwrap();
    assert_eq!(world.machines(Phase::Requested).len(), 1);
}

#[test]
fn a_lost_host_that_has_tasks_is_given_five_minutes_to_return() {
    let mut world = unprotected();
    world.resize(1);
    world.drive();
    let (definition, id) =
        (world.define(serde_json::json!({})), world.machines(Phase::InService)[0]);
    world.run(&definition, 1).unwrap();
    world.disconnect(world.machine(id).instance.unwrap());
    world.wait(299 * SECOND);
    assert_eq!(world.machine(id).phase, Phase::InService);
    world.wait(2 * SECOND);
    assert_eq!(world.machine(id).phase, Phase::Terminating);
}

#[test]
fn a_protected_host_stays_and_an_activity_says_so() {
    let mut world = unprotected();
    world.resize(2);
    world.drive();
    let kept = world.machines(Phase::InService)[0];
    world.execute(|tx| groups::set_protection(tx, POOL, &[kept], true)).unwrap();
    world.resize(0);
    assert_eq!(world.machines(Phase::InService), [kept]);
    let last = world.state().activities_of(&POOL.into()).next_back().unwrap();
    assert!(last.message.as_ref().unwrap().contains("protected from scale-in"));
}

#[test]
fn a_host_whose_agent_stays_silent_is_replaced() {
    let mut world = unprotected();
    world.resize(1);
    world.drive();
    let dead = world.machines(Phase::InService)[0];
    world.disconnect(world.machine(dead).instance.unwrap());
    world.live(59 * SECOND, |_| {});
    assert_eq!(world.machines(Phase::InService), [dead]);
    world.live(3 * SECOND, |_| {});
    assert_eq!(
        (world.machines(Phase::Terminated), world.machines(Phase::InService).len()),
        (vec![dead], 1)
    );
}

#[test]
fn a_refresh_replaces_every_host_and_keeps_to_its_percentages() {
    for (least, most, most_hosts) in [(50, 100, 4), (100, 125, 5), (90, 100, 5)] {
        let mut world = unprotected();
        world.resize(4);
        world.drive();
        world.execute(|tx| templates::add_version(tx, &latest(POOL), version("t3.small"))).unwrap();
        let preferences = Preferences {
            min_healthy_percent: least,
            max_healthy_percent: most,
            warmup_seconds: Some(5),
            skips_matching: false,
            protected: WhenProtected::Wait,
        };
        world.execute(|tx| refreshes::start(tx, POOL, None, preferences)).unwrap();
        world.live(40 * SECOND, |world| {
            assert!(world.machines(Phase::InService).len() * 25 >= least as usize);
            assert!(world.state().members_of(&POOL.into()).count() <= most_hosts);
        });
        assert_eq!(world.pool().refreshes[0].status, RefreshStatus::Successful);
        assert_eq!(types(&world, Phase::InService), ["t3.small"; 4]);
    }
}
