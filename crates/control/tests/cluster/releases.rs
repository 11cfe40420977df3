//! Blue/green deployments with no load balancer. `e2e/test_releases.py` has those with one.

use control::services::{self, DeploymentStatus as Record, HookStatus, ServiceUpdate};
use model::Status;
use model::automation::{Alarm, AlarmState};
use model::release::{HookAction, Stage};
use serde_json::{Value, json};

use crate::world::{CLUSTER, SECOND, WEB, World, count, deploy};

/// Two tasks of revision 1, and a deployment of 2 that has begun.
fn releasing(mut configuration: Value) -> World {
    let mut world = World::steady(1000, count(2));
    configuration["strategy"] = "BLUE_GREEN".into();
    let other_configuration = configuration.as_object().unwrap().clone();
    let update = ServiceUpdate { other_configuration, ..deploy(world.define(json!({}))) };
    world.update_service(update).unwrap();
    world
}

fn running(world: &World) -> Vec<u32> {
    let mut all = Vec::from_iter(
        world.tasks(Status::Running).iter().map(|id| world.task(*id).definition.revision),
    );
    all.sort_unstable();
    all
}

fn status(world: &World) -> Record {
    world.state().service_deployments(world.service().id)[0].status
}

fn paused() -> World {
    let hook = json!({
        "targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"],
        "timeoutConfiguration": {"timeoutInMinutes": 2},
    });
    let mut world = releasing(json!({"bakeTimeInMinutes": 0, "lifecycleHooks": [hook]}));
    world.obey(30, |_| {});
    assert_eq!(world.service().progress().unwrap().hooks[0].status, HookStatus::AwaitingAction);
    world
}

#[test]
fn the_old_version_stays_whole_until_the_new_has_baked_whenever_the_server_restarts() {
    let mut world = releasing(json!({"bakeTimeInMinutes": 1}));
    for second in 0..60 {
        world.obey(1, |world| assert_eq!(running(world)[..2], [1, 1]));
        world.reload(second);
    }
    assert_eq!(
        (world.service().progress().unwrap().stage, running(&world)),
        (Stage::BakeTime, vec![1, 1, 2, 2])
    );
    world.obey(60, |_| {});
    assert_eq!((status(&world), running(&world)), (Record::Successful, vec![2, 2]));
}

#[test]
fn a_pause_ends_as_somebody_says_or_rolls_back_in_time() {
    for (action, end, left) in [
        (Some(HookAction::Continue), Record::Successful, [2, 2]),
        (Some(HookAction::Rollback), Record::RollbackSuccessful, [1, 1]),
        (None, Record::RollbackSuccessful, [1, 1]),
    ] {
        let mut world = paused();
        let (id, hook) = (
            world.service().deployments[0].id,
            world.service().progress().unwrap().hooks[0].id.clone(),
        );
        if let Some(action) = action {
            world
                .execute(|tx| {
                    services::continue_deployment(tx, (CLUSTER, WEB), (id, &hook), action)
                })
                .unwrap();
        }
        world.obey(180, |world| assert!(running(world).len() >= 2));
        assert_eq!((status(&world), running(&world)), (end, left.into()), "{action:?}");
    }
}

#[test]
fn a_release_that_is_halted_with_traffic_keeps_both_versions_whole() {
    let mut world = releasing(json!({"bakeTimeInMinutes": 60}));
    world.obey(30, |_| {});
    assert_eq!(world.state().serving_count(world.service()), 2);
    let id = world.service().deployments[0].id;
    world.execute(|tx| services::stop_deployment(tx, CLUSTER, WEB, id, false)).unwrap();
    world.tasks(Status::Running).into_iter().for_each(|task| world.report(task, Status::Stopped));
    world.obey(30, |_| {});
    assert_eq!(running(&world), [1, 1, 2, 2]);
}

#[test]
fn an_alarm_after_the_bake_does_not_halt_the_version_that_serves() {
    let alarms = json!({"alarmNames": ["errors"], "enable": true, "rollback": true});
    let mut world = releasing(json!({"bakeTimeInMinutes": 0, "alarms": alarms}));
    world.tasks(Status::Pending).into_iter().for_each(|task| world.report(task, Status::Running));
    world.wait(SECOND * 20);
    assert_eq!(world.service().progress().unwrap().stage, Stage::CleanUp);
    let line = include_str!("../golden/automation-v1.tsv")
        .lines()
        .find(|it| it.contains("\tcloudwatch:alarm:errors\t"));
    let mut sample = control::State::default();
    control::stored::load(&mut sample, "automation", line.unwrap().rsplit('\t').next().unwrap())
        .unwrap();
    let found = sample.alarm("errors").unwrap();
    let firing = Alarm { state: AlarmState::Alarm, ..found.body.clone() };
    world
        .execute(|tx| control::automation::alarms::put(tx, found.id, firing, Default::default()))
        .unwrap();
    world.obey(10, |_| {});
    assert_eq!(status(&world), Record::Successful);
}

#[test]
fn details_that_could_not_be_loaded_again_are_refused() {
    let details = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let hook = json!({"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"], "hookDetails": details});
    let other_configuration =
        json!({"strategy": "BLUE_GREEN", "lifecycleHooks": [hook]}).as_object().unwrap().clone();
    let refused = World::steady(1000, count(1))
        .update_service(ServiceUpdate { other_configuration, ..count(1) });
    assert!(refused.unwrap_err().to_string().contains("32 levels"));
}

#[test]
fn a_third_version_takes_the_place_of_the_second_and_not_of_the_first() {
    let mut world = paused();
    let third = deploy(world.define(json!({})));
    world.update_service(third).unwrap();
    world.obey(30, |world| assert_eq!(running(world)[..2], [1, 1]));
    assert_eq!(running(&world), [1, 1, 3, 3]);
}
