use engine::ContainerSpec;
use model::task_definition::Condition::{Complete, Healthy, Start, Success};
use model::task_definition::NamespaceMode;
use model::{HealthStatus, Status};

use crate::machine::{Machine, SECOND, after, container, optional, task};

#[test]
fn a_failed_init_container_stops_the_task_at_once_and_is_named() {
    let missing_image = ContainerSpec { image: "absent".to_owned(), ..container("init", "serve") };
    for (init, cause) in [
        (container("init", "sh -c exit 1"), "'init' (SUCCESS) exited with code 1"),
        (container("init", "/missing"), "'init' (SUCCESS) never ran: CannotStartContainerError"),
        (missing_image, "'init' (SUCCESS) never ran: CannotPullContainerError"),
    ] {
        let mut machine = Machine::new();
        let second = optional(after("init", Success, container("second", "serve")));
        machine.run(task(
            1,
            [after("second", Start, container("third", "serve")), second, optional(init)],
        ));
        assert_eq!(machine.last_report(1).status, Status::Stopped);
        let reason = machine.stop_reason(1);
        assert!(
            reason.contains("'second' (START) never ran") && reason.contains(cause),
            "{reason}"
        );
    }
}

#[test]
fn a_sidecar_that_has_already_exited_has_started() {
    let mut machine = Machine::new();
    let app = after("side", Start, after("side", Complete, container("app", "serve")));
    machine.run(task(1, [app, optional(container("side", "sh -c exit 7"))]));
    assert_eq!(machine.history(), "+side1 -side1 +app1");
}

fn checked(name: &str) -> ContainerSpec {
    let mut spec = container(name, "serve");
    spec.config.healthcheck = Some(Default::default());
    spec
}

#[test]
fn health_releases_a_dependent_with_no_timer_and_shutdown_is_in_reverse() {
    let mut machine = Machine::new();
    let mut spec = task(1, [checked("db"), after("db", Healthy, container("app", "serve"))]);
    spec.ipc_mode = Some(NamespaceMode::Task);
    spec.add_holder();
    spec.containers[2].runtime_name = "holder".to_owned();
    machine.run(spec);
    let waiting = machine.last_report(1).containers[1].reason.as_deref();
    assert_eq!(waiting, Some("Waiting for container 'db' to reach HEALTHY"));

    machine.runtime.set_health("db1", HealthStatus::Healthy);
    machine.settle();
    machine.stop(1);
    assert_eq!(machine.history(), "+holder +db1 +app1 -app1 -db1 -holder");
    assert_eq!(machine.last_report(1).containers.len(), 2);
}

#[test]
fn a_start_timeout_belongs_to_the_container_that_is_waited_for() {
    let mut machine = Machine::new();
    let db = ContainerSpec { start_timeout_seconds: Some(20), ..checked("db") };
    machine.run(task(1, [db, after("db", Healthy, container("app", "serve"))]));
    machine.wait(SECOND * 19);
    assert_eq!(machine.last_report(1).status, Status::Pending);
    machine.wait(SECOND);
    assert!(machine.stop_reason(1).contains("'db' (HEALTHY) did not get there in 20 s"));
}

#[test]
fn what_was_met_while_the_agent_was_down_is_not_taken_for_a_timeout() {
    let mut machine = Machine::new();
    let init = ContainerSpec { start_timeout_seconds: Some(20), ..container("init", "serve") };
    machine.run(task(1, [optional(init), after("init", Success, container("app", "serve"))]));
    machine.runtime.exit("init1", 0);
    machine.runtime.now = machine.runtime.now + SECOND * 100;
    machine.restart();
    machine.settle();
    assert_eq!(machine.running(), ["app1"]);
}

#[test]
fn a_cycle_is_refused_and_starts_nothing() {
    let mut machine = Machine::new();
    machine.run(task(1, [after("app", Start, container("app", "serve"))]));
    assert_eq!(machine.stop_reason(1), "InvalidTaskError: 'app' depends on a cycle");
    assert_eq!((machine.last_report(1).status, machine.history().as_str()), (Status::Stopped, ""));
}
