use control::definitions::Selector;
use model::Status;
use serde_json::json;

use crate::world::{SECOND, World, bounded, deploy};

#[test]
fn no_task_is_stopped_for_room_until_its_host_has_pulled_or_has_taken_too_long() {
    for answer in [Some(None), Some(Some("no such image")), None] {
        let mut world = World::new();
        let resources = model::Resources { cpu: 1024, memory_mib: 1024, ..Default::default() };
        let host = world.add_host_with(resources, &[(model::attributes::PULLS_AHEAD, "true")]);
        let (old, new) = (world.define(json!({})), world.define(json!({"image": "new"})));
        world.create_service(old, bounded(2, 50, 100)).unwrap();
        world.obey(10, |_| {});
        let before = world.tasks(Status::Running);
        world.update_service(deploy(new)).unwrap();
        world.obey(60, |world| assert_eq!(world.tasks(Status::Running), before));
        let (deployment, pull) = world.state().pulls_on(host).next().unwrap();
        assert!(pull.images == ["new"] && world.has_said("is pulling"));
        match answer {
            Some(failure) => {
                for _ in failure.into_iter().flat_map(|_| 0..8) {
                    world
                        .hear(|tx| control::services::report_pull(tx, (host, deployment), failure));
                    assert!(world.state().pulls_on(host).next().is_none());
                    world.obey(61, |world| assert_eq!(world.tasks(Status::Running), before));
                }
                world.hear(|tx| control::services::report_pull(tx, (host, deployment), None))
            }
            None => world.wait(900 * SECOND),
        }
        world.obey(30, |_| {});
        assert!(world.service().is_steady());
        assert_eq!(world.has_said("could not pull ahead"), answer != Some(None));
    }
}

/// Two hosts with a task each, which have been asked to pull `new`.
fn pulling(new: impl FnOnce(&mut World) -> Selector) -> (World, [model::InstanceId; 2]) {
    let mut world = World::new();
    let resources = model::Resources { cpu: 1024, memory_mib: 1024, ..Default::default() };
    let hosts = [(); 2].map(|()| {
        world.add_host_with(resources.clone(), &[(model::attributes::PULLS_AHEAD, "true")])
    });
    let (old, new) = (world.define(json!({})), new(&mut world));
    world.create_service(old, bounded(2, 50, 100)).unwrap();
    world.obey(10, |_| {});
    world.update_service(deploy(new)).unwrap();
    world.obey(1, |_| {});
    (world, hosts)
}

/// Gives the images that the host was asked for, if any.
fn answer_pull(world: &mut World, host: model::InstanceId, failure: Option<&str>) -> Vec<String> {
    let asked = world.state().pulls_on(host).next().map(|it| (it.0, it.1.images.clone()));
    let Some((deployment, images)) = asked else { return Vec::new() };
    world.hear(|tx| control::services::report_pull(tx, (host, deployment), failure));
    images
}

fn failures(world: &World) -> u32 {
    world.service().deployments.iter().map(|it| it.failed_tasks).sum()
}

#[test]
fn one_host_that_cannot_pull_neither_fails_nor_holds_up_a_deployment_whose_images_another_gets() {
    let (mut world, [bad, slow]) = pulling(|it| it.define(json!({"image": "new"})));
    for _ in 0..20 {
        answer_pull(&mut world, bad, Some("the disk is full"));
        world.obey(1, |world| assert_eq!(failures(world), 0));
    }
    answer_pull(&mut world, slow, None);
    world.obey(60, |world| assert_eq!(failures(world), 0));
    assert!(world.service().is_steady());
}

#[test]
fn each_host_counts_towards_the_breaker_once_all_have_failed_to_pull() {
    let (mut world, hosts) = pulling(|it| it.define(json!({"image": "new"})));
    let counts = [hosts, hosts].concat().into_iter().map(|host| {
        answer_pull(&mut world, host, Some("no such image"));
        world.obey(5, |_| {});
        failures(&world)
    });
    assert_eq!(Vec::from_iter(counts), [0, 2, 2, 4]);
}

#[test]
fn a_pull_that_hangs_is_no_sign_that_the_images_are_good() {
    let (mut world, [refused, _]) = pulling(|it| it.define(json!({"image": "new"})));
    let before = world.tasks(Status::Running);
    for _ in 0..20 {
        answer_pull(&mut world, refused, Some("no such image"));
        world.obey(60, |world| assert_eq!(world.tasks(Status::Running), before));
    }
    assert!(failures(&world) > 0);
}

#[test]
fn an_image_that_is_not_essential_is_pulled_ahead_once_and_fails_no_deployment() {
    let containers = json!([
        {"name": "app", "image": "new", "memory": 100},
        {"name": "extra", "image": "extra", "memory": 100, "essential": false},
    ]);
    let (mut world, hosts) = pulling(|it| it.define_containers(containers));
    for host in hosts {
        assert_eq!(answer_pull(&mut world, host, Some("no such image")), ["new", "extra"]);
    }
    world.obey(5, |_| {});
    for host in hosts {
        assert_eq!(answer_pull(&mut world, host, None), ["new"]);
    }
    world.obey(60, |world| assert_eq!(failures(world), 0));
    assert!(world.service().is_steady());
}
