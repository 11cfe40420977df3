//! Capacity providers.

use control::capacity::groups::{self, GroupUpdate};
use control::capacity::machines::{self, Answer, Phase};
use control::capacity::providers::{self, ProviderUpdate};
use control::capacity::{renaming, templates};
use control::services::{self, Kind, NewService, ServiceUpdate};
use control::tags::{self, Taggable};
use control::teardown;
use model::placement::Constraint;
use model::{Status, StopCode, Tags};
use serde_json::json;

use crate::cloud::{POOL, latest, managed, version};
use crate::world::{CLUSTER, HOUR, SECOND, WEB, World, count, deploy, fixed_port};

/// With a steady service, two of whose tasks fit a machine.
fn serving(settings: ProviderUpdate, tasks: u32) -> World {
    let mut world = World::elastic(settings);
    let definition = world.define(json!({"memory": 500}));
    world
        .create_service(definition, ServiceUpdate { rebalancing: Some(false), ..count(tasks) })
        .unwrap();
    world.live(10 * SECOND, |_| {});
    world
}

#[test]
fn the_queue_is_packed_so_that_no_more_hosts_are_launched_than_it_needs() {
    for (settings, tasks, hosts) in
        [(json!({}), 1, 1), (json!({"memory": 300}), 7, 3), (fixed_port(), 4, 4)]
    {
        let mut world = World::elastic(managed());
        let definition = world.define(settings);
        world.run(&definition, tasks).unwrap();
        assert_eq!(world.machines(Phase::Requested).len(), hosts);
        world.live(5 * SECOND, |_| {});
        assert_eq!(world.tasks(Status::Running).len(), usize::from(tasks));
        assert_eq!(world.state().machines().count(), hosts);
    }
}

#[test]
fn a_task_that_no_new_host_could_run_launches_none_holds_up_no_other_and_ends() {
    let mut world = World::elastic(managed());
    let (huge, small) = (world.define(json!({"memory": 2000})), world.define(json!({})));
    let task = world.run(&huge, 1).unwrap().tasks[0];
    assert_eq!(world.pool().desired, 0);
    assert!(world.task(task).queued.as_ref().unwrap().wait.reason.contains("2000 MiB"));
    world.run(&small, 1).unwrap();
    world.live(2 * SECOND, |_| {});
    assert_eq!(world.tasks(Status::Running).len(), 1);
    world.wait(HOUR / 2);
    assert_eq!(world.task(task).stop.as_ref().unwrap().code, StopCode::TaskFailedToStart);
}

#[test]
fn a_constraint_that_the_groups_hosts_turn_out_not_to_meet_stops_its_growth() {
    let mut world = World::elastic(managed());
    let (definition, mut settings) = (world.define(json!({})), count(1));
    settings.constraints =
        Some(vec![Constraint::MemberOf("attribute:gpu exists".parse().unwrap())]);
    world.create_service(definition, settings).unwrap();
    world.live(300 * SECOND, |_| {});
    assert_eq!((world.state().machines().count(), world.pool().desired), (1, 0));
    assert!(world.has_said("will not grow"));
}

#[test]
fn a_daemon_for_other_hosts_does_not_keep_a_group_from_its_first() {
    let mut world = World::elastic(managed());
    let mut settings = deploy(world.define(json!({"memory": 1000})));
    settings.constraints =
        Some(vec![Constraint::MemberOf("attribute:gpu exists".parse().unwrap())]);
    let daemon = NewService::new(Kind::Daemon, settings);
    world.execute(|tx| services::create(tx, CLUSTER, "drivers", daemon)).unwrap();
    let definition = world.define(json!({"memory": 1000}));
    world.create_service(definition, count(1)).unwrap();
    world.live(5 * SECOND, |_| {});
    assert_eq!((world.tasks(Status::Running).len(), world.state().machines().count()), (1, 1));
}

fn in_zone_b(tasks: u32) -> World {
    let mut world = World::elastic(managed());
    let test = "attribute:ecs.availability-zone == b".parse().unwrap();
    let constraints = Some(vec![Constraint::MemberOf(test)]);
    let definition = world.define(json!({"memory": 1000}));
    world.create_service(definition, ServiceUpdate { constraints, ..count(tasks) }).unwrap();
    world
}

#[test]
fn hosts_are_launched_in_the_zone_that_the_tasks_need() {
    let mut world = in_zone_b(7);
    world.live(5 * SECOND, |_| {});
    assert_eq!((world.tasks(Status::Running).len(), world.state().machines().count()), (7, 7));
}

#[test]
fn a_zone_whose_launches_fail_does_not_fill_the_group_with_useless_hosts() {
    let mut world = in_zone_b(1);
    for _ in 0..900 {
        for id in world.machines(Phase::Requested) {
            let failure = (world.machine(id).offer.zone == "b").then(|| "Full.".to_owned());
            if failure.is_some() {
                world.hear(|tx| {
                    machines::launched(tx, id, Answer { failure, ..Default::default() })
                });
            }
        }
        world.live(SECOND, |world| assert!(world.pool().desired <= 1));
    }
    world.live(310 * SECOND, |_| {});
    assert_eq!(world.tasks(Status::Running).len(), 1);
}

#[test]
fn steps_are_bounded_and_wait_for_the_warm_up() {
    let steps = ProviderUpdate {
        minimum_step: Some(2),
        maximum_step: Some(3),
        warmup_seconds: Some(30),
        ..managed()
    };
    let mut world = serving(steps, 8);
    assert_eq!(world.pool().desired, 3);
    assert!(world.has_said("warm-up"));
    world.wait(20 * SECOND);
    assert_eq!(world.pool().desired, 5);
    world.live(90 * SECOND, |_| {});
    assert_eq!(world.machines(Phase::InService).len(), 4);
}

#[test]
fn a_target_below_100_keeps_spare_hosts() {
    let mut world = serving(ProviderUpdate { target_capacity: Some(60), ..managed() }, 6);
    assert_eq!(world.machines(Phase::InService).len(), 5);
    world.update_service(count(0)).unwrap();
    world.live(70 * SECOND, |_| {});
    assert_eq!(world.machines(Phase::InService).len(), 1);
}

#[test]
fn protection_that_keeps_an_idle_host_is_told_of() {
    let mut world = serving(ProviderUpdate { protects: Some(false), ..managed() }, 1);
    world.update_service(count(0)).unwrap();
    world.live(70 * SECOND, |_| {});
    let last = world.state().activities_of(&POOL.into()).next_back().unwrap();
    assert!(last.message.as_ref().unwrap().contains("managedTerminationProtection"));
}

#[test]
fn a_host_with_only_a_daemon_goes_after_the_delay_and_its_daemon_stops_first() {
    let mut world = serving(managed(), 2);
    let daemon = NewService::new(Kind::Daemon, deploy(world.define(json!({"memory": 10}))));
    world.execute(|tx| services::create(tx, CLUSTER, "logs", daemon)).unwrap();
    world.update_service(count(0)).unwrap();
    world.live(59 * SECOND, |_| {});
    assert_eq!(
        (world.machines(Phase::InService).len(), world.tasks(Status::Running).len()),
        (1, 1)
    );
    world.wait(SECOND);
    assert_eq!(
        (world.machines(Phase::Draining).len(), world.tasks(Status::Stopping).len()),
        (1, 1)
    );
    world.live(2 * SECOND, |_| {});
    assert_eq!(world.machines(Phase::Terminated).len(), 1);
}

#[test]
fn a_new_provider_protects_the_busy_hosts_until_it_is_deleted() {
    let mut world = World::new();
    world.add_group(POOL);
    world.resize(2);
    world.drive();
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    let busy = world.task(task).instance.unwrap().machine_id();
    world.add_provider(POOL, managed());
    world.resize(0);
    assert_eq!(world.machines(Phase::InService), [busy]);
    assert!(world.state().is_protected(world.machine(busy)));

    world.execute(|tx| providers::delete(tx, POOL)).unwrap();
    assert_eq!(world.machines(Phase::InService), []);
}

#[test]
fn a_host_that_must_go_is_drained_within_the_services_bounds() {
    let mut world = serving(managed(), 2);
    let old = world.machines(Phase::InService)[0];
    world.execute(|tx| groups::terminate(tx, old, false)).unwrap();
    world.live(10 * SECOND, |world| assert!(world.tasks(Status::Running).len() >= 2));
    assert_eq!(world.machines(Phase::Terminated), [old]);
    assert!(world.service().is_steady());
}

#[test]
fn a_group_with_the_drain_tag_is_drained_though_its_provider_does_not_ask() {
    for tag in ["true", "false"] {
        let mut world = serving(ProviderUpdate { drains: Some(false), ..managed() }, 2);
        let tags = [("homeport:drain".to_owned(), Some((tag.to_owned(), false)))].into();
        world.update_group(POOL, GroupUpdate { tags, ..Default::default() });
        let (old, mut fewest) = (world.machines(Phase::InService)[0], 2);
        world.execute(|tx| groups::terminate(tx, old, false)).unwrap();
        world.live(10 * SECOND, |world| fewest = fewest.min(world.tasks(Status::Running).len()));
        assert_eq!((world.machines(Phase::Terminated), fewest == 2), (vec![old], tag == "true"));
    }
}

#[test]
fn a_renamed_provider_keeps_its_tasks_and_goes_on_growing() {
    let mut world = serving(managed(), 2);
    let before = world.tasks(Status::Running);
    world.execute(|tx| renaming::rename(tx, POOL, "other")).unwrap();
    world.update_service(count(5)).unwrap();
    world.live(600 * SECOND, |_| {});
    let after = world.tasks(Status::Running);
    assert!(after.len() == 5 && before.iter().all(|it| after.contains(it)));
    assert!(after.iter().all(|it| world.task(*it).provider == Some("other".into())));
    assert!(world.execute(|tx| renaming::rename(tx, POOL, "third")).is_err());
}

#[test]
fn an_interrupted_hosts_standalone_task_is_stopped_in_time_for_its_stop_timeout() {
    let mut world = World::elastic(managed());
    let mut spot = version("t3.micro");
    spot.data.is_spot = true;
    let template = latest(POOL);
    world.execute(|tx| templates::add_version(tx, &template, spot)).unwrap();
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    world.live(SECOND, |_| {});
    let ids = world.machines(Phase::InService);
    world.execute(|tx| machines::interrupt(tx, &ids, 120 * SECOND)).unwrap();
    world.wait(60 * SECOND);
    assert_eq!(world.task(task).stop, None);
    world.wait(30 * SECOND);
    assert_eq!(world.task(task).stop.as_ref().unwrap().code, StopCode::SpotInterruption);
    world.wait(30 * SECOND);
    assert_eq!(world.machines(Phase::Terminating), ids);
}

#[test]
fn only_a_service_that_asks_for_it_falls_back_from_a_full_provider() {
    let mut world = World::elastic(managed());
    world.add_group("other");
    world.add_provider("other", managed());
    world.share_out(&[(POOL, 1), ("other", 1)]);
    world.update_group(POOL, GroupUpdate { max_size: Some(1), ..Default::default() });
    let definition = world.define(json!({"memory": 1000}));
    world.create_service(definition, count(4)).unwrap();
    world.live(10 * SECOND, |_| {});
    assert_eq!(world.tasks(Status::Running).len(), 3);
    assert!(world.has_said("MaxSize of 1"));

    let tag = Tags::from_user([("homeport:provider-fallback".to_owned(), "true".to_owned())]);
    let service = Taggable::Service(CLUSTER.to_owned(), WEB.to_owned());
    world.update_group("other", GroupUpdate { max_size: Some(2), ..Default::default() });
    world.execute(|tx| tags::edit(tx, &service, |_| tag.clone())).unwrap();
    world.update_group("other", GroupUpdate { max_size: Some(3), ..Default::default() });
    world.live(130 * SECOND, |_| {});
    assert_eq!(world.tasks(Status::Running).len(), 4);
}

#[test]
fn force_delete_waits_for_nothing_but_the_stop_timeout() {
    let mut world = serving(managed(), 2);
    let (task, cluster) = (world.tasks(Status::Running)[0], world.cluster());
    world.execute(|tx| Ok(services::protect(tx, cluster, task, Some(HOUR)).is_ok())).unwrap();
    world.execute(|tx| groups::delete(tx, POOL, true)).unwrap();
    assert_eq!(world.tasks(Status::Stopping).len(), 2);
    world.wait(60 * SECOND);
    world.drive();
    assert!(world.state().group(POOL).is_none() && world.tasks(Status::Stopping).is_empty());
    assert!(world.has_said("has been deleted"));
}

#[test]
fn a_cascade_goes_on_after_a_restart_and_spares_another_clusters_group() {
    let mut world = serving(managed(), 3);
    world.add_group("other");
    world.execute(|tx| teardown::begin(tx, CLUSTER)).unwrap();
    world.reload(2);
    let definition = world.define(json!({}));
    assert!(world.run(&definition, 1).is_err());
    world.live(5 * SECOND, |_| {});
    let state = world.state();
    assert!(state.active_cluster(CLUSTER).is_err());
    assert_eq!((state.machines().count(), state.providers().count()), (0, 0));
    assert!(state.groups().map(|group| &*group.name).eq(["other"]));
}
