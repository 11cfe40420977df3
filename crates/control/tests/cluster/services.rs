use std::time::Duration;

use control::definitions::{self, Selector};
use control::services::{self, Rollout, ServiceStatus, ServiceUpdate};
use model::Status;
use serde_json::json;

use crate::world::{CLUSTER, HOUR, WEB, World, bounded, checked, count, deploy, fixed_port};

fn has_completed(world: &World) -> bool {
    matches!(&world.service().deployments[..], [only] if only.rollout == Rollout::Completed)
}

#[test]
fn a_task_that_exits_is_replaced_at_once_even_from_an_inactive_definition() {
    let mut world = World::steady(1000, count(3));
    let id = world.service().definition.clone().unwrap();
    world.execute(|tx| definitions::deregister(tx, &id)).unwrap();
    world.report(world.tasks(Status::Running)[0], Status::Stopped);
    assert_eq!((world.tasks(Status::Running).len(), world.tasks(Status::Pending).len()), (2, 1));
    assert!(world.update_service(deploy(Selector::Revision(id))).is_ok());
}

#[test]
fn a_crash_loop_slows_down_and_an_update_ends_the_wait() {
    let mut world = World::steady(1000, count(1));
    world.report(world.tasks(Status::Running)[0], Status::Stopped);
    let waits = [(); 11].map(|()| {
        world.report(world.tasks(Status::Pending)[0], Status::Stopped);
        let began = world.now;
        while world.tasks(Status::Pending).is_empty() {
            world.wait(Duration::from_secs(1));
        }
        (world.now - began).as_secs()
    });
    assert_eq!(waits, [0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]);

    world.report(world.tasks(Status::Pending)[0], Status::Stopped);
    world.update_service(ServiceUpdate::default()).unwrap();
    assert_eq!(world.tasks(Status::Pending).len(), 1);
}

#[test]
fn a_deployment_stays_within_both_percentages() {
    for (minimum, maximum) in [(100, 200), (100, 125), (50, 100), (0, 100), (75, 150)] {
        let mut world = World::steady(1000, bounded(4, minimum, maximum));
        let newer = world.define(json!({}));
        world.update_service(deploy(newer)).unwrap();
        world.obey(30, |world| {
            let running = u32::try_from(world.tasks(Status::Running).len()).unwrap();
            let pending = u32::try_from(world.tasks(Status::Pending).len()).unwrap();
            assert!(running * 25 >= minimum && (running + pending) * 25 <= maximum);
        });
        assert!(has_completed(&world), "{minimum} to {maximum}");
    }
}

#[test]
fn old_tasks_stay_while_the_new_ones_crash() {
    let mut world = World::steady(1000, count(2));
    let old = world.tasks(Status::Running);
    let broken = world.define(json!({}));
    world.update_service(deploy(broken)).unwrap();
    for _ in 0..100 {
        let new = world.tasks(Status::Pending);
        new.iter().for_each(|task| world.report(*task, Status::Running));
        world.wait(Duration::from_secs(1));
        new.iter().for_each(|task| world.report(*task, Status::Stopped));
    }
    assert_eq!(world.tasks(Status::Running), old);
}

#[test]
fn a_service_that_cannot_be_placed_says_so_once_and_wakes_for_a_host() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(fixed_port());
    world.create_service(definition, count(2)).unwrap();
    world.obey(30, |_| {});
    world.wait(HOUR);
    let complaints =
        world.service().events.iter().filter(|e| e.message.contains("already using a port"));
    assert_eq!(complaints.count(), 1);
    world.add_host(1000);
    assert_eq!(world.tasks(Status::Pending).len(), 1);
}

#[test]
fn a_large_service_is_placed_in_slices_until_it_is_whole() {
    let world = World::steady(100_000, count(180));
    assert_eq!(world.tasks(Status::Running).len(), 180);
}

#[test]
fn a_deleted_service_is_inactive_for_an_hour_and_then_gone() {
    let mut world = World::steady(1000, count(2));
    world.execute(|tx| services::delete(tx, CLUSTER, WEB, true)).unwrap();
    assert_eq!(world.tasks(Status::Stopping).len(), 2);
    assert_eq!(world.service().status, ServiceStatus::Inactive);
    world.wait(HOUR);
    assert!(world.state().service(world.cluster(), WEB).is_none());
}

#[test]
fn rolling_back_keeps_the_tasks_that_served_before() {
    let mut world = World::steady(1000, count(3));
    let (good, old) = (world.service().definition.clone().unwrap(), world.tasks(Status::Running));
    let broken = world.define(json!({}));
    world.update_service(deploy(broken)).unwrap();
    world.tasks(Status::Pending).into_iter().for_each(|task| world.report(task, Status::Running));
    world.update_service(deploy(Selector::Revision(good))).unwrap();
    assert_eq!(world.tasks(Status::Running), old);
    world.obey(30, |world| assert!(world.tasks(Status::Running).len() >= 3));
    assert!(has_completed(&world));
}

#[test]
fn a_service_that_waits_for_a_silent_host_says_so() {
    let percentages = ServiceUpdate { maximum_percent: Some(100), ..count(1) };
    let mut world = World::steady(1000, percentages);
    let task = world.tasks(Status::Running)[0];
    world.disconnect(world.task(task).instance.unwrap());
    world.execute(|tx| control::tasks::stop(tx, CLUSTER, task, None)).unwrap();
    assert!(world.service().events[0].message.contains("agent is not connected"));
}

#[test]
fn an_unhealthy_task_has_its_grace_and_is_replaced_before_it_is_stopped() {
    use model::HealthStatus::{Healthy, Unhealthy};
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(checked());
    let settings = ServiceUpdate { health_check_grace_seconds: Some(60), ..count(1) };
    world.create_service(definition, settings).unwrap();
    world.obey(10, |world| assert!(!world.service().is_steady()));
    let first = world.tasks(Status::Running)[0];
    world.report_health(first, Unhealthy);
    world.obey(49, |world| assert_eq!(world.tasks(Status::Pending), []));

    world.obey(10, |_| {});
    let second = world.tasks(Status::Running).into_iter().find(|id| *id != first).unwrap();
    assert_eq!(world.task(first).status, Status::Running);
    world.report_health(second, Healthy);
    assert_eq!(
        world.task(first).stop.as_ref().unwrap().reason,
        "Task failed container health checks"
    );
}
