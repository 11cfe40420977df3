use std::time::Duration;

use engine::runtime::{Call, Image};
use engine::{ContainerSpec, Effect, ImageReference, Input};
use model::Status;

use crate::machine::{CLEANUP_WAIT, Fate, Machine, container, name, stop, task};

fn exit_codes(machine: &Machine, id: u128) -> Vec<Option<i32>> {
    machine.last_report(id).containers.iter().map(|each| each.exit_code).collect()
}

fn reason(machine: &Machine, id: u128) -> &str {
    machine.last_report(id).containers[0].reason.as_deref().unwrap_or_default()
}

#[test]
fn a_plain_start_costs_the_server_one_report() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "serve")]));
    assert_eq!(machine.reports.iter().map(|r| r.status).collect::<Vec<_>>(), [Status::Running]);
}

#[test]
fn only_an_essential_exit_stops_the_others() {
    let mut machine = Machine::new();
    let helper = ContainerSpec { essential: false, ..container("helper", "sh -c exit 3") };
    machine.run(task(1, [container("app", "serve"), container("side", "serve"), helper]));
    assert_eq!(machine.last_report(1).status, Status::Running);

    machine.runtime.exit(&name(1, "app"), 1);
    machine.settle();
    assert_eq!(machine.last_report(1).status, Status::Stopped);
    assert_eq!(exit_codes(&machine, 1), [Some(1), Some(137), Some(3)]);
}

#[test]
fn a_stopped_task_is_kept_for_a_while_and_then_leaves_nothing() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "sh -c exit 0")]));
    machine.restart();
    machine.wait(CLEANUP_WAIT - Duration::from_secs(1));
    assert_eq!((machine.runtime.containers.len(), machine.disk.len()), (1, 1));
    machine.wait(Duration::from_secs(1));
    assert_eq!((machine.runtime.containers.len(), machine.disk.len()), (0, 0));
}

#[test]
fn a_stop_that_the_server_has_not_heard_is_never_forgotten() {
    let mut machine = Machine::new();
    machine.give(Input::Disconnected);
    machine.run(task(1, [container("app", "sh -c exit 4")]));
    machine.wait(CLEANUP_WAIT * 2);
    machine.give(Input::Connected);
    machine.settle();
    assert_eq!(exit_codes(&machine, 1), [Some(4)]);
}

#[test]
fn nothing_is_created_while_the_disk_fails() {
    let mut machine = Machine::new();
    machine.give(Input::Run(task(1, [container("app", "serve")])));
    machine.settle_with(|e| if matches!(e, Effect::Store(_)) { Fate::Fails } else { Fate::Works });
    assert!(machine.runtime.containers.is_empty());
    assert_eq!(reason(&machine, 1), "Waiting for the agent to store its state: disk full");
    machine.wait(Duration::from_secs(60));
    assert_eq!(machine.running().len(), 1);
}

#[test]
fn a_restart_gives_a_stopping_container_no_more_time() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "serve")]));
    machine.give(stop(1));
    let mut graces = Vec::new();
    for _ in 0..2 {
        machine.settle_with(|effect| match effect {
            Effect::Call { call: Call::Stop { grace }, .. } => {
                graces.push(grace.as_secs());
                Fate::Fails
            }
            _ => Fate::Works,
        });
        machine.now = machine.now + Duration::from_secs(20);
        machine.restart();
    }
    assert_eq!(graces, [30, 10]);
}

#[test]
fn a_container_that_vanished_is_not_run_again() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "serve")]));
    machine.runtime.containers.clear();
    machine.restart();
    machine.run(task(1, [container("app", "serve")]));
    assert!(machine.runtime.containers.is_empty());
    assert!(reason(&machine, 1).contains("removed from the host"));
}

#[test]
fn a_task_whose_file_was_lost_finds_its_container() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "serve")]));
    machine.disk.clear();
    machine.restart();
    machine.run(task(1, [container("app", "serve")]));
    machine.wait(Duration::from_secs(60));
    assert_eq!(machine.last_report(1).status, Status::Running);
    assert_eq!(machine.runtime.starts[&name(1, "app")], 1);
}

#[test]
fn a_stop_for_an_unknown_task_is_answered() {
    let mut machine = Machine::new();
    machine.give(stop(1));
    machine.run(task(1, [container("app", "serve")]));
    assert_eq!((machine.last_report(1).status, machine.running().len()), (Status::Stopped, 0));
}

#[test]
fn tasks_share_a_pull_and_its_failure() {
    for is_in_registry in [true, false] {
        let mut machine = Machine::new();
        let image = ImageReference::parse("remote").unwrap();
        machine.runtime.registry.extend(is_in_registry.then_some((image, Image::default())));
        let app = ContainerSpec { image: "remote".to_owned(), ..container("app", "serve") };
        machine.give(Input::Run(task(1, [app.clone()])));
        machine.run(task(2, [app]));
        assert_eq!(machine.runtime.pulls, 1);
        for id in [1, 2] {
            assert_eq!(reason(&machine, id).starts_with("CannotPull"), !is_in_registry);
            assert_eq!(machine.last_report(id).status == Status::Running, is_in_registry);
        }
    }
}

#[test]
fn a_task_whose_file_was_lost_is_really_stopped() {
    let mut machine = Machine::new();
    machine.run(task(1, [container("app", "serve")]));
    machine.disk.clear();
    machine.restart();
    machine.give(Input::Stop(task(1, [container("app", "serve")])));
    machine.settle();
    assert_eq!((exit_codes(&machine, 1), machine.running().len()), (vec![Some(137)], 0));
}
