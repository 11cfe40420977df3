use model::TaskId;
use model::task_definition::{ContainerDependency, NamespaceMode};

use super::*;
use crate::{Cgroup, Container, Link, Mount, Volume, VolumesFrom};

fn container(name: &str, needs: &[(&str, Condition)]) -> ContainerSpec {
    let depends_on = needs.iter().map(|&(other, condition)| ContainerDependency {
        container_name: other.to_owned(),
        condition,
    });
    let mut spec =
        ContainerSpec { name: name.into(), depends_on: depends_on.collect(), ..Default::default() };
    spec.config.healthcheck = Some(Default::default());
    spec
}

fn spec(containers: impl Into<Vec<ContainerSpec>>) -> TaskSpec {
    TaskSpec { containers: containers.into(), ..TaskSpec::empty(TaskId(1), String::new()) }
}

fn gate_at(task: &Task, position: usize, resources: &[Gate], seconds: i64) -> Gate {
    let (start_timeout, now) = (Duration::from_secs(180), Timestamp(seconds * 1000));
    let moment = Moment { resources, start_timeout, now };
    Graph::of(&task.spec).unwrap().gate(task, position, &moment, &mut Alarm::default())
}

/// `o` is open, `w` waiting and `x` shut.
fn letter(gate: &Gate) -> char {
    match gate {
        Gate::Open => 'o',
        Gate::Waiting(_) => 'w',
        Gate::Shut(_) => 'x',
    }
}

fn running(checked: HealthStatus) -> Container {
    Container {
        phase: Phase::Running,
        first_started_at: Some(Timestamp(0)),
        started_at: Some(Timestamp(500)),
        checked,
        ..Default::default()
    }
}

fn exited(code: i32) -> Container {
    Container { phase: Phase::Stopped, exit_code: Some(code), ..running(HealthStatus::Healthy) }
}

#[test]
fn each_condition_against_each_fate() {
    let never_ran = Container { phase: Phase::Stopped, ..Default::default() };
    // START, COMPLETE, SUCCESS, HEALTHY
    for (other, start_timeout_seconds, seconds, expected) in [
        (Container::default(), Some(5), 999, "wwww"),
        (running(HealthStatus::Unknown), None, 999, "owww"),
        (running(HealthStatus::Unknown), Some(5), 4, "owww"),
        (running(HealthStatus::Unknown), Some(5), 5, "oxxx"),
        (running(HealthStatus::Healthy), None, 0, "owwo"),
        (running(HealthStatus::Unhealthy), None, 179, "owww"),
        (running(HealthStatus::Unhealthy), None, 180, "owwx"),
        (exited(0), Some(5), 999, "ooox"),
        (exited(1), None, 0, "ooxx"),
        (never_ran, None, 0, "xxxx"),
    ] {
        let found = Condition::ALL.iter().map(|&condition| {
            let first = ContainerSpec { start_timeout_seconds, ..container("a", &[]) };
            let mut task =
                Task::new(spec([first, container("b", &[("a", condition)])]), "", Timestamp(0));
            task.containers[0] = other.clone();
            letter(&gate_at(&task, 1, &[], seconds))
        });
        assert_eq!(found.collect::<String>(), expected, "{other:?} at {seconds} s");
    }
}

#[test]
fn a_task_that_could_never_start_is_refused() {
    let start = Condition::Start;
    let unchecked = ContainerSpec { config: Default::default(), ..container("a", &[]) };
    for (containers, words) in [
        (vec![container("a", &[("a", start)])], "cycle"),
        (vec![container("a", &[("b", start)]), container("b", &[("a", start)])], "cycle"),
        (vec![container("a", &[("b", start)])], "does not exist"),
        (vec![unchecked, container("b", &[("a", Condition::Healthy)])], "no health check"),
    ] {
        assert!(Graph::of(&spec(containers)).unwrap_err().contains(words));
    }
}

#[test]
fn only_those_that_mount_a_volume_wait_for_it_and_all_wait_for_the_cgroup() {
    let mounts = vec![Mount { source: "data".into(), target: "/data".into(), read_only: false }];
    let mut spec = spec([ContainerSpec { mounts, ..container("a", &[]) }, container("b", &[])]);
    spec.resources = vec![
        Resource::Cgroup(Cgroup {
            name: "/c".into(),
            cpu_limit: None,
            cpu_shares: 2,
            memory_mib: None,
        }),
        Resource::Volume(Volume { runtime_name: "data".into(), ..Default::default() }),
    ];
    let task = Task::new(spec, "", Timestamp(0));
    let letters =
        |resources: [Gate; 2]| [0, 1].map(|at| letter(&gate_at(&task, at, &resources, 0)));
    assert_eq!(letters([Gate::Waiting(None), Gate::Open]), ['w', 'w']);
    assert_eq!(letters([Gate::Open, Gate::Shut(String::new())]), ['x', 'o']);
}

#[test]
fn a_task_stops_in_reverse_with_its_holder_last() {
    let links = vec![Link { container: "db".into(), alias: "db".into() }];
    let volumes_from = vec![VolumesFrom { container: "app".into(), read_only: true }];
    let mut spec = spec([
        container("db", &[]),
        ContainerSpec { links, ..container("app", &[]) },
        ContainerSpec { volumes_from, ..container("shipper", &[]) },
    ]);
    spec.pid_mode = Some(NamespaceMode::Task);
    spec.add_holder();
    let (graph, mut task) = (Graph::of(&spec).unwrap(), Task::new(spec, "", Timestamp(0)));
    task.containers.fill(running(HealthStatus::Healthy));
    for expected in [2, 1, 0, 3] {
        let free = (0..4)
            .filter(|&at| task.containers[at].phase == Phase::Running && graph.may_stop(&task, at));
        assert_eq!(free.collect::<Vec<_>>(), [expected]);
        task.containers[expected] = exited(0);
    }
}
