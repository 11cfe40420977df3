use control::services::{
    self, Breaker, DeploymentId, DeploymentStatus as Record, Rollout, ServiceUpdate,
};
use control::{Error, definitions};
use model::placement::Constraint;
use model::{HealthStatus, Status, TaskId};
use serde_json::json;

use crate::world::{CLUSTER, HOUR, SECOND, WEB, World, bounded, checked, count, deploy, force};

fn guarded(desired: u32, rollback: bool) -> ServiceUpdate {
    ServiceUpdate {
        breaker: Some(Breaker { enable: true, rollback, ..Default::default() }),
        ..count(desired)
    }
}

/// Newest first.
fn rollouts(world: &World) -> Vec<(u32, Rollout)> {
    world
        .service()
        .deployments
        .iter()
        .map(|each| (each.definition.revision, each.rollout))
        .collect()
}

fn records(world: &World) -> Vec<Record> {
    world.state().service_deployments(world.service().id).iter().map(|each| each.status).collect()
}

fn of_revision(world: &World, revision: u32, status: Status) -> Vec<TaskId> {
    world
        .tasks(status)
        .into_iter()
        .filter(|id| world.task(*id).definition.revision == revision)
        .collect()
}

/// One of a revision's pending tasks runs for some seconds, and exits.
fn crash(world: &mut World, revision: u32, seconds: u32) {
    let task = of_revision(world, revision, Status::Pending)[0];
    world.report(task, Status::Running);
    world.wait(SECOND * seconds);
    world.report(task, Status::Stopped);
}

fn deploy_another(world: &mut World, settings: serde_json::Value) -> DeploymentId {
    let definition = world.define(settings);
    world.update_service(deploy(definition)).unwrap();
    world.service().deployments[0].id
}

#[test]
fn a_revision_that_exits_after_settling_rolls_back_although_the_old_tasks_are_gone() {
    let mut world = World::steady(1000, guarded(1, true));
    let first = world.service().definition.clone().unwrap();
    world.execute(|tx| definitions::deregister(tx, &first)).unwrap();
    deploy_another(&mut world, json!({}));
    for _ in 0..3 {
        assert_eq!(rollouts(&world)[0], (2, Rollout::InProgress));
        crash(&mut world, 2, 39);
        assert_eq!(of_revision(&world, 1, Status::Running), []);
    }
    assert_eq!(rollouts(&world), [(1, Rollout::InProgress)]);
    assert_eq!(records(&world), [Record::RollbackInProgress, Record::Successful]);
    assert!(
        world.has_said("deployment failed: tasks failed to start.")
            && world.has_said("rolling back")
    );

    world.obey(41, |_| {});
    assert_eq!(rollouts(&world), [(1, Rollout::Completed)]);
    assert_eq!(
        (records(&world)[0], world.service().definition.clone()),
        (Record::RollbackSuccessful, Some(first))
    );
}

#[test]
fn only_a_task_that_has_lived_forty_seconds_resets_the_count_and_only_once() {
    let mut world = World::steady(1000, guarded(2, true));
    deploy_another(&mut world, json!({}));
    world.report(of_revision(&world, 2, Status::Pending)[0], Status::Running);
    crash(&mut world, 2, 1);
    crash(&mut world, 2, 38);
    assert_eq!(world.service().deployments[0].failed_tasks, 2);
    world.wait(SECOND);
    assert_eq!(world.service().deployments[0].failed_tasks, 0);
    (0..3).for_each(|_| crash(&mut world, 2, 1));
    assert_eq!(records(&world)[0], Record::RollbackInProgress);
}

#[test]
fn a_check_that_takes_minutes_to_fail_trips_the_breaker_and_one_that_passes_needs_no_probation() {
    let mut world = World::steady(1000, guarded(1, true));
    let old = world.tasks(Status::Running);
    deploy_another(&mut world, checked());
    for _ in 0..3 {
        world.obey(90, |_| {});
        world.report_health(of_revision(&world, 2, Status::Running)[0], HealthStatus::Unhealthy);
    }
    world.obey(1, |_| {});
    assert_eq!(
        (records(&world)[0], world.tasks(Status::Running)),
        (Record::RollbackSuccessful, old)
    );

    deploy_another(&mut world, checked());
    world.obey(1, |_| {});
    world.report_health(of_revision(&world, 3, Status::Running)[0], HealthStatus::Healthy);
    world.obey(1, |_| {});
    assert_eq!(rollouts(&world), [(3, Rollout::Completed)]);
}

#[test]
fn without_rollback_a_failed_deployment_starts_nothing_and_the_old_one_is_kept_up() {
    let mut world = World::steady(1000, guarded(1, false));
    deploy_another(&mut world, json!({}));
    (0..3).for_each(|_| crash(&mut world, 2, 0));
    world.wait(HOUR);
    assert_eq!(rollouts(&world), [(2, Rollout::Failed), (1, Rollout::Completed)]);
    assert_eq!((records(&world)[0], world.tasks(Status::Pending)), (Record::Stopped, vec![]));
    world.report(world.tasks(Status::Running)[0], Status::Stopped);
    assert_eq!(of_revision(&world, 1, Status::Pending).len(), 1);
}

#[test]
fn a_first_deployment_has_nowhere_to_go_back_to_but_can_itself_be_gone_back_to() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(json!({}));
    world.create_service(definition, guarded(1, true)).unwrap();
    (0..3).for_each(|_| crash(&mut world, 1, 0));
    assert_eq!(rollouts(&world), [(1, Rollout::Failed)]);

    deploy_another(&mut world, json!({}));
    world.obey(5, |_| {});
    deploy_another(&mut world, json!({}));
    (0..3).for_each(|_| crash(&mut world, 3, 0));
    assert_eq!(rollouts(&world), [(2, Rollout::InProgress)]);
}

#[test]
fn a_superseded_deployment_is_stopped_and_a_user_rolls_back_past_it() {
    let mut world = World::steady(1000, count(2));
    let old = world.tasks(Status::Running);
    let [second, third] = [(); 2].map(|()| deploy_another(&mut world, json!({})));
    assert_eq!(of_revision(&world, 2, Status::Stopping).len(), 2);
    let mut stop = |id| world.execute(|tx| services::stop_deployment(tx, CLUSTER, WEB, id, true));
    assert!(matches!(stop(second), Err(Error::DeploymentConflict(_))));
    assert_eq!([stop(third), stop(third)], [Ok(()), Ok(())]);
    world.obey(1, |_| {});
    assert_eq!(records(&world), [Record::RollbackSuccessful, Record::Stopped, Record::Successful]);
    assert_eq!(world.tasks(Status::Running), old);
}

#[test]
fn the_latest_hundred_service_deployments_are_kept() {
    let mut world = World::steady(1000, count(0));
    (0..150).for_each(|_| world.update_service(force()).unwrap());
    assert_eq!(records(&world), [Record::Successful; 100]);
}

#[test]
fn percentages_that_leave_no_room_are_named_once() {
    let mut world = World::steady(1000, bounded(2, 100, 100));
    world.update_service(force()).unwrap();
    world.obey(60, |world| assert_eq!(world.tasks(Status::Running).len(), 2));
    assert!(world.service().events[0].message.contains("minimumHealthyPercent or maximumPercent"));
    assert!(world.service().events[1].message.contains("steady state"));
}

#[test]
fn no_task_is_stopped_for_a_revision_that_would_not_fit_even_then() {
    let constraints = Some(vec![Constraint::DistinctInstance]);
    let mut world = World::steady(1000, ServiceUpdate { constraints, ..bounded(1, 0, 200) });
    let old = world.tasks(Status::Running);
    deploy_another(&mut world, json!({"memory": 1001}));
    assert_eq!(world.tasks(Status::Running), old);
    deploy_another(&mut world, json!({"memory": 1000}));
    assert_eq!(world.tasks(Status::Stopping), old);
}

#[test]
fn the_first_digest_is_pinned_and_a_task_that_found_another_is_replaced() {
    for (settings, is_pinned) in
        [(json!({}), true), (json!({"versionConsistency": "disabled"}), false)]
    {
        let mut world = World::new();
        world.add_host(1000);
        let definition = world.define(settings);
        world.create_service(definition, count(2)).unwrap();
        for (task, digest) in world.tasks(Status::Pending).into_iter().zip(["sha256:1", "sha256:2"])
        {
            world.report_with(task, Status::Running, Some(digest));
        }
        world.obey(5, |_| {});
        let digest = |task| world.task(task).containers[0].image_digest.clone().unwrap();
        let mut digests = world.tasks(Status::Running).into_iter().map(digest);
        assert_eq!(digests.all(|each| each == "sha256:1"), is_pinned);
        world.update_service(force()).unwrap();
        assert_eq!(world.task(world.tasks(Status::Pending)[0]).containers[0].image_digest, None);
    }
}

#[test]
fn protection_holds_a_deployment_until_it_expires() {
    let mut world = World::steady(1000, count(1));
    let (old, cluster) = (world.tasks(Status::Running)[0], world.cluster());
    let protect = |world: &mut World, task| {
        world.execute(|tx| Ok(services::protect(tx, cluster, task, Some(SECOND * 60)))).unwrap()
    };
    protect(&mut world, old).unwrap();
    world.update_service(force()).unwrap();
    let new = world.tasks(Status::Pending)[0];
    assert_eq!(protect(&mut world, new), Err(services::Unprotectable::Blocked));
    world.obey(59, |world| assert_eq!(world.task(old).status, Status::Running));
    assert!(world.has_said("(reason 1 tasks under protection)"));
    world.wait(SECOND);
    assert_eq!(world.task(old).status, Status::Stopping);
}

#[test]
fn without_headroom_unhealthy_tasks_go_one_at_a_time() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(checked());
    world.create_service(definition, bounded(3, 100, 100)).unwrap();
    world.obey(1, |_| {});
    let first = world.tasks(Status::Running);
    first.iter().for_each(|task| world.report_health(*task, HealthStatus::Healthy));
    first.iter().for_each(|task| world.report_health(*task, HealthStatus::Unhealthy));
    for left in (0..3).rev() {
        world.obey(5, |_| {});
        let (old, new): (Vec<_>, Vec<_>) =
            world.tasks(Status::Running).into_iter().partition(|t| first.contains(t));
        assert_eq!(old.len(), left);
        new.iter().for_each(|task| world.report_health(*task, HealthStatus::Healthy));
    }
    assert!(world.service().is_steady() && world.has_said("failed container health checks."));
}

#[test]
fn room_that_takes_two_stops_is_made_only_if_the_floor_allows_both() {
    let mut world = World::steady(200, bounded(2, 50, 200));
    deploy_another(&mut world, json!({"memory": 150}));
    assert!(
        world.tasks(Status::Stopping).is_empty()
            && world.has_said("lower the minimumHealthyPercent")
    );
    world.update_service(bounded(2, 0, 200)).unwrap();
    assert_eq!(world.tasks(Status::Stopping).len(), 2);
}

#[test]
fn one_task_that_keeps_failing_among_many_backs_off_as_soon_as_a_lone_one() {
    let mut world = World::steady(10_000, count(50));
    world.report(world.tasks(Status::Running)[0], Status::Stopped);
    (0..4).for_each(|_| crash(&mut world, 1, 0));
    assert_eq!(world.tasks(Status::Pending), []);
}

#[test]
fn the_old_revision_grows_back_while_the_new_one_is_stuck() {
    let mut world = World::steady(1000, count(4));
    deploy_another(&mut world, json!({"memory": 2000}));
    for desired in [1, 5] {
        world.update_service(count(desired)).unwrap();
        world.obey(3, |_| {});
        assert_eq!(of_revision(&world, 1, Status::Running).len(), desired as usize);
        assert!(world.service().events[0].message.contains("insufficient memory"));
    }
}
