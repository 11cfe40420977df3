//! Blue/green deployments with no load balancer. `e2e/test_releases.py` has those with one.

use control::services::{self, DeploymentStatus as Record, HookStatus, ServiceUpdate};
use model::Status;
use model::release::{HookAction, Stage};
use serde_json::{Value, json};

use crate::world::{CLUSTER, WEB, World, count, deploy};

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
fn a_third_version_takes_the_place_of_the_second_and_not_of_the_first() {
    let mut world = paused();
    let third = deploy(world.define(json!({})));
    world.update_service(third).unwrap();
    world.obey(30, |world| assert_eq!(running(world)[..2], [1, 1]));
    assert_eq!(running(&world), [1, 1, 3, 3]);
}
