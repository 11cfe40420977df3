use std::collections::BTreeSet;
use std::time::Duration;

use control::definitions::Selector;
use control::services::{self, ServiceStatus};
use control::{instances, tasks};
use model::{InstanceId, Status};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::world::{CLUSTER, HOUR, WEB, World, count, deploy, fixed_port};

#[derive(Clone, Debug)]
enum Step {
    AddHost(u32),
    Drain(Index, bool),
    Deregister(Index),
    Run(Index, u8),
    Stop(Index),
    Report(Index, Status),
    Scale(u32),
    Deploy(Index),
    DeleteService,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let status = prop_oneof![3 => Just(Status::Running), 2 => Just(Status::Stopped)];
    prop_oneof![
        2 => (100..600_u32).prop_map(Step::AddHost),
        1 => any::<(Index, bool)>().prop_map(|(host, draining)| Step::Drain(host, draining)),
        1 => any::<Index>().prop_map(Step::Deregister),
        2 => (any::<Index>(), 1..4_u8).prop_map(|(definition, count)| Step::Run(definition, count)),
        2 => any::<Index>().prop_map(Step::Stop),
        12 => (any::<Index>(), status).prop_map(|(task, status)| Step::Report(task, status)),
        3 => (0..6_u32).prop_map(Step::Scale),
        2 => any::<Index>().prop_map(Step::Deploy),
        1 => Just(Step::DeleteService),
        4 => prop_oneof![4 => 1..15_u64, 1 => Just(4000)].prop_map(Step::Wait),
    ]
}

/// A step may be refused, which is as much a test as its success.
fn apply(world: &mut World, definitions: &[Selector], step: &Step) {
    let cluster = world.cluster();
    let hosts: Vec<InstanceId> = world.state().instances_in(cluster, None).map(|h| h.id).collect();
    let live =
        [Status::Pending, Status::Running, Status::Stopping].map(|s| world.tasks(s)).concat();
    match step {
        Step::AddHost(memory_mib) => drop(world.add_host(*memory_mib)),
        Step::Drain(host, draining) if !hosts.is_empty() => {
            drop(
                world.execute(|tx| {
                    instances::set_draining(tx, cluster, *host.get(&hosts), *draining)
                }),
            );
        }
        Step::Deregister(host) if !hosts.is_empty() => {
            drop(world.execute(|tx| instances::deregister(tx, CLUSTER, *host.get(&hosts), true)));
        }
        Step::Run(definition, count) => drop(world.run(definition.get(definitions), *count)),
        Step::Stop(task) if !live.is_empty() => {
            world.execute(|tx| tasks::stop(tx, CLUSTER, *task.get(&live), None)).unwrap();
        }
        Step::Report(task, status) if !live.is_empty() => world.report(*task.get(&live), *status),
        Step::Scale(desired) => {
            drop(world.create_service(definitions[0].clone(), count(*desired)));
            drop(world.update_service(count(*desired)));
        }
        Step::Deploy(which) => drop(world.update_service(deploy(which.get(definitions).clone()))),
        Step::DeleteService => drop(world.execute(|tx| services::delete(tx, CLUSTER, WEB, true))),
        Step::Wait(seconds) => world.wait(Duration::from_secs(*seconds)),
        _ => {}
    }
}

fn play(steps: &[Step], mut after_each: impl FnMut(&mut World)) -> World {
    let mut world = World::new();
    let definitions = [json!({}), json!({"cpu": 400}), fixed_port()].map(|each| world.define(each));
    for step in steps {
        apply(&mut world, &definitions, step);
        after_each(&mut world);
    }
    world
}

fn assert_no_host_is_overfilled(world: &mut World) {
    for host in world.state().instances_in(world.cluster(), None) {
        let charges: Vec<_> = world.state().live_tasks_on(host.id).map(|t| &t.resources).collect();
        assert!(host.is_registered() || charges.is_empty());
        assert!(charges.iter().map(|each| each.cpu).sum::<u32>() <= host.registered.cpu);
        assert!(
            charges.iter().map(|each| each.memory_mib).sum::<u32>() <= host.registered.memory_mib
        );
        let mut taken = BTreeSet::new();
        assert!(charges.iter().flat_map(|each| &each.ports).all(|port| taken.insert(port)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_host_is_ever_overfilled(steps in prop::collection::vec(step(), 0..80)) {
        play(&steps, assert_no_host_is_overfilled);
    }

    #[test]
    fn a_reload_finds_everything_and_its_sweep_changes_nothing(
        steps in prop::collection::vec(step(), 0..60),
    ) {
        let mut seeds = 2..;
        play(&steps, |world| {
            let before = world.records.clone();
            world.reload(seeds.next().unwrap());
            assert_eq!(world.records, before);
        });
    }

    #[test]
    fn one_seed_gives_one_history(steps in prop::collection::vec(step(), 0..40)) {
        prop_assert_eq!(play(&steps, |_| {}).records, play(&steps, |_| {}).records);
    }

    #[test]
    fn given_room_and_obedient_agents_a_service_converges(
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let mut world = play(&steps, |_| {});
        for _ in 0..10 {
            world.add_host(1000);
        }
        world.obey(90, |_| {});
        if let Some(service) = world.state().service(world.cluster(), WEB) {
            let tasks: Vec<_> = world.state().live_tasks_of(service.id).collect();
            prop_assert_eq!(tasks.len(), service.desired_count as usize);
            prop_assert!(tasks.iter().all(|task| Some(&task.definition) == service.definition.as_ref()));
            prop_assert!(service.is_steady() || service.status == ServiceStatus::Inactive);
        }
        world.wait(HOUR);
        world.archive(usize::MAX);
        prop_assert_eq!(world.tasks(Status::Stopped), []);
    }
}
