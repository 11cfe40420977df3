use std::time::Duration;

use control::definitions::{self, Selector};
use control::placement::Reason;
use control::tasks::{self, Idempotency, Launch};
use model::{Status, StopCode};
use serde_json::json;

use crate::world::{CLUSTER, HOUR, World, fixed_port};

#[test]
fn tasks_spread_and_the_nearest_miss_is_told() {
    let mut world = World::new();
    let (_small, large) = (world.add_host(50), [world.add_host(1000), world.add_host(1000)]);
    let definition = world.define(fixed_port());
    let launched = world.run(&definition, 3).unwrap();
    let hosts: Vec<_> = launched.tasks.iter().map(|id| world.task(*id).instance).collect();
    assert!(hosts.len() == 2 && large.iter().all(|host| hosts.contains(&Some(*host))));
    assert_eq!(launched.failures[0].reason, Reason::Ports);
}

#[test]
fn a_stopping_task_keeps_its_resources() {
    let mut world = World::new();
    world.add_host(100);
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    world.execute(|tx| tasks::stop(tx, CLUSTER, task, None)).unwrap();
    assert_eq!(world.run(&definition, 1).unwrap().failures[0].reason, Reason::Memory);
    world.report(task, Status::Stopped);
    assert_eq!(world.run(&definition, 1).unwrap().tasks.len(), 1);
}

#[test]
fn late_reports_and_second_stops_change_nothing() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    world.report(task, Status::Stopped);
    let stopped = world.task(task).clone();
    assert_eq!(stopped.stop.as_ref().unwrap().code, StopCode::EssentialContainerExited);

    world.report(task, Status::Running);
    world.execute(|tx| tasks::stop(tx, CLUSTER, task, Some("late"))).unwrap();
    assert_eq!(world.task(task), &stopped);
}

#[test]
fn a_token_lasts_an_hour_after_its_task_has_stopped_even_if_that_is_archived() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(json!({}));
    let run = |world: &mut World| {
        let token = Some(Idempotency { token: "once".into(), fingerprint: "same".into() });
        let launched =
            world.execute(|tx| tasks::run(tx, CLUSTER, &definition, Launch::default(), 1, token));
        launched.unwrap().tasks[0]
    };
    let task = run(&mut world);
    world.wait(HOUR * 2);
    world.report(task, Status::Stopped);
    world.archive(1);
    assert_eq!(world.tasks(Status::Stopped), [task]);
    world.archive(0);
    world.wait(HOUR - Duration::from_secs(1));
    assert_eq!(run(&mut world), task);
    world.wait(Duration::from_secs(1));
    assert_eq!(world.tasks(Status::Stopped), []);
    assert_ne!(run(&mut world), task);
}

#[test]
fn a_deleted_definition_lasts_as_long_as_its_tasks() {
    let mut world = World::new();
    world.add_host(1000);
    let definition = world.define(json!({}));
    let task = world.run(&definition, 1).unwrap().tasks[0];
    let Selector::Revision(id) = definition else { panic!() };
    world.execute(|tx| definitions::deregister(tx, &id).and(definitions::delete(tx, &id))).unwrap();
    assert!(world.state().definition(&id).is_some());
    world.report(task, Status::Stopped);
    assert!(world.state().definition(&id).is_none());
}

#[test]
fn each_gpu_goes_to_one_task_at_a_time() {
    let mut world = World::new();
    let gpus = ["a", "b", "c"].map(str::to_owned).into();
    world.add_host_with(
        model::Resources { cpu: 1024, memory_mib: 1000, gpus, ..Default::default() },
        &[],
    );
    let [one, two] = ["1", "2"]
        .map(|n| world.define(json!({"resourceRequirements": [{"type": "GPU", "value": n}]})));
    let first = world.run(&two, 2).unwrap();
    assert_eq!(first.failures[0].reason, Reason::Gpu);
    let second = world.run(&one, 1).unwrap().tasks[0];
    assert_eq!(world.task(first.tasks[0]).containers[0].gpus, ["a", "b"]);
    assert_eq!(world.task(second).containers[0].gpus, ["c"]);
    world.report(first.tasks[0], Status::Stopped);
    world.reload(2);
    assert_eq!(world.run(&two, 1).unwrap().tasks.len(), 1);
}
