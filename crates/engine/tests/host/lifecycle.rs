use engine::runtime::{Call, Exit};
use engine::{ContainerSpec, Effect, Input, PortSpec, Resource, Restart, TaskSpec, Volume};
use model::{HealthStatus, Probe, Protocol, Status};

use crate::machine::{CLEANUP_WAIT, Fate, Machine, SECOND, container, optional, task};

fn one(id: u128) -> TaskSpec {
    task(id, [container("app", "serve")])
}

#[test]
fn a_plain_start_costs_the_server_one_report() {
    let mut machine = Machine::new();
    machine.run(one(1));
    assert_eq!(machine.reports.iter().map(|r| r.status).collect::<Vec<_>>(), [Status::Running]);
}

#[test]
fn only_an_essential_exit_stops_the_others() {
    let mut machine = Machine::new();
    let helper = optional(container("helper", "sh -c exit 3"));
    machine.run(task(1, [container("app", "serve"), container("side", "serve"), helper]));
    assert_eq!(machine.last_report(1).status, Status::Running);

    machine.runtime.exit("app1", 1);
    machine.settle();
    assert_eq!(machine.last_report(1).status, Status::Stopped);
    assert_eq!(machine.exit_codes(1), [Some(1), Some(137), Some(3)]);
}

#[test]
fn the_first_effect_of_a_stop_is_the_signal() {
    let mut machine = Machine::new();
    machine.run(one(1));
    machine.give(Input::Changed(model::TaskId(1)));
    machine.settle();
    machine.send_stop(one(1));
    assert!(matches!(machine.effects[0], Effect::Call { call: Call::Stop { .. }, .. }));
}

#[test]
fn a_stopped_task_is_kept_for_a_while_and_then_leaves_only_what_is_shared() {
    let mut machine = Machine::new();
    let mut spec = task(1, [container("app", "sh -c exit 0")]);
    for (name, is_shared) in [("own", false), ("shared", true)] {
        let volume = Volume { runtime_name: name.into(), is_shared, ..Default::default() };
        spec.resources.push(Resource::Volume(volume));
        spec.containers[0].mounts.push(engine::Mount {
            source: name.into(),
            target: "/".into(),
            read_only: false,
        });
    }
    machine.run(spec);
    machine.restart();
    let left = |m: &Machine| (m.runtime.containers.len(), m.runtime.resources.len(), m.disk.len());
    machine.wait(CLEANUP_WAIT - SECOND);
    assert_eq!(left(&machine), (1, 2, 1));
    machine.wait(SECOND);
    assert_eq!(left(&machine), (0, 1, 0));
}

#[test]
fn a_stop_that_the_server_has_not_heard_is_never_forgotten() {
    let mut machine = Machine::new();
    machine.give(Input::Disconnected);
    machine.run(task(1, [container("app", "sh -c exit 4")]));
    machine.wait(CLEANUP_WAIT * 2);
    machine.give(Input::Connected);
    machine.settle();
    assert_eq!(machine.exit_codes(1), [Some(4)]);
}

#[test]
fn nothing_is_created_while_the_disk_fails() {
    let mut machine = Machine::new();
    machine.send(one(1));
    machine.settle_with(|e| if matches!(e, Effect::Store(_)) { Fate::Fails } else { Fate::Works });
    assert!(machine.runtime.containers.is_empty());
    assert_eq!(machine.reason(1), "Waiting for the agent to store its state: disk full");
    machine.wait(SECOND * 60);
    assert_eq!(machine.running(), ["app1"]);
}

#[test]
fn a_restart_gives_a_stopping_container_no_more_time() {
    let mut machine = Machine::new();
    machine.run(one(1));
    machine.send_stop(one(1));
    let mut graces = Vec::new();
    for _ in 0..2 {
        machine.settle_with(|effect| match effect {
            Effect::Call { call: Call::Stop { grace }, .. } => {
                graces.push(grace.as_secs());
                Fate::Fails
            }
            _ => Fate::Works,
        });
        machine.runtime.now = machine.runtime.now + SECOND * 20;
        machine.restart();
    }
    assert_eq!(graces, [30, 10]);
}

#[test]
fn a_container_that_vanished_is_not_run_again() {
    let mut machine = Machine::new();
    machine.run(one(1));
    machine.runtime.containers.clear();
    machine.restart();
    machine.run(one(1));
    assert!(machine.runtime.containers.is_empty());
    assert!(machine.reason(1).contains("removed from the host"));
}

#[test]
fn a_container_that_somebody_starts_again_is_stopped_again() {
    let mut machine = Machine::new();
    machine.run(one(1));
    machine.runtime.exit("app1", 0);
    machine.settle();
    machine.runtime.call("app1", &Call::Start).unwrap();
    machine.wait(SECOND);
    assert_eq!((machine.running().len(), machine.exit_codes(1)), (0, vec![Some(0)]));
}

#[test]
fn a_task_whose_file_was_lost_finds_its_container_to_run_or_to_stop() {
    for (runs, history) in [(true, "+app1"), (false, "+app1 -app1")] {
        let mut machine = Machine::new();
        machine.run(one(1));
        machine.disk.clear();
        // The image is gone too, which is no reason to give up what runs.
        machine.runtime.images.clear();
        machine.restart();
        if runs {
            machine.send(one(1))
        } else {
            machine.send_stop(one(1))
        }
        machine.wait(SECOND * 60);
        assert_eq!(machine.last_report(1).status == Status::Running, runs);
        assert_eq!(machine.history(), history);
    }
}

#[test]
fn a_stop_for_an_unknown_task_is_answered() {
    let mut machine = Machine::new();
    machine.send_stop(task(1, []));
    machine.run(one(1));
    assert_eq!((machine.last_report(1).status, machine.running().len()), (Status::Stopped, 0));
}

#[test]
fn a_time_limit_counts_through_a_restart() {
    let mut machine = Machine::new();
    machine.run(TaskSpec { time_limit: Some(SECOND * 90), ..one(1) });
    machine.wait(SECOND * 89);
    machine.restart();
    assert_eq!(machine.running(), ["app1"]);
    machine.wait(SECOND);
    assert_eq!(
        (machine.stop_reason(1), machine.running().len()),
        ("Task reached its time limit of 90s", 0)
    );
}

fn restarting() -> ContainerSpec {
    let restart = Some(Restart { ignored_exit_codes: vec![9], after: SECOND * 60 });
    ContainerSpec { restart, ..container("app", "serve") }
}

#[test]
fn a_container_restarts_only_after_its_period_and_not_for_an_ignored_code() {
    for (seconds, code, restarts) in [(60, 1, true), (60, 0, true), (59, 1, false), (60, 9, false)]
    {
        let mut machine = Machine::new();
        machine.run(task(1, [restarting()]));
        machine.wait(SECOND * seconds);
        machine.runtime.exit("app1", code);
        machine.wait(SECOND);
        assert_eq!(machine.running().len(), usize::from(restarts), "{code} after {seconds} s");
        assert_eq!(machine.reports.len(), if restarts { 1 } else { 2 });
    }
}

#[test]
fn a_reboot_or_a_restart_of_docker_ends_a_task_whatever_its_restart_policy() {
    for (boot_id, runtime_restarted, cause) in
        [("next", true, "rebooted"), ("", true, "live-restore")]
    {
        let mut machine = Machine::new();
        machine.run(task(1, [restarting()]));
        machine.wait(SECOND * 100);
        machine
            .runtime
            .exit_as("app1", Exit { code: 255, runtime_restarted, ..Default::default() });
        machine.settings.boot_id = boot_id.to_owned();
        machine.restart();
        machine.wait(SECOND * 10);
        assert_eq!(machine.history(), "+app1 -app1");
        assert!(machine.stop_reason(1).contains(cause), "{}", machine.stop_reason(1));
    }
}

#[test]
fn only_a_main_process_that_the_kernel_killed_is_out_of_memory() {
    for (code, is_told) in [(137, true), (0, false)] {
        let mut machine = Machine::new();
        machine.run(one(1));
        machine.runtime.exit_as("app1", Exit { code, out_of_memory: true, ..Default::default() });
        machine.settle();
        assert_eq!(machine.reason(1).starts_with("OutOfMemoryError"), is_told);
    }
}

#[test]
fn a_probe_has_grace_then_retries_and_recovers() {
    let mut machine = Machine::new();
    let (interval, timeout, start_period) = (SECOND * 5, SECOND, SECOND * 30);
    let probe = Some(Probe { port: 80, path: None, interval, timeout, retries: 3, start_period });
    machine.probes_pass = false;
    machine.run(task(1, [ContainerSpec { probe, ..container("app", "serve") }]));
    let mut after = |seconds, passes| {
        machine.probes_pass = passes;
        machine.wait(SECOND * seconds);
        (machine.last_report(1).containers[0].health.unwrap(), machine.reason(1).to_owned())
    };
    let failed = "Health check failed: refused".to_owned();
    assert_eq!(after(44, false), (HealthStatus::Unknown, failed.clone()));
    assert_eq!(after(1, false), (HealthStatus::Unhealthy, failed));
    assert_eq!(after(5, true), (HealthStatus::Healthy, String::new()));
    assert_eq!(after(10, false), (HealthStatus::Healthy, String::new()));
}

#[test]
fn a_task_that_waits_for_room_holds_up_no_other() {
    let sized = |id, mib| TaskSpec { memory_mib: Some(mib), ..one(id) };
    let mut machine = Machine::new();
    [sized(1, 600), sized(2, 600), sized(3, 100), sized(4, 2000)]
        .into_iter()
        .for_each(|t| machine.run(t));
    machine.restart();
    machine.settle();
    assert_eq!(machine.running(), ["app1", "app3"]);
    assert_eq!(machine.reason(2), "Waiting for 600 MiB of memory on the host");
    assert!(machine.stop_reason(4).contains("no room for 2000 MiB"));
    machine.stop(1);
    assert_eq!(machine.running(), ["app2", "app3"]);
}

#[test]
fn a_wait_for_a_port_has_an_end() {
    let ports = vec![PortSpec { container: 80, host: Some(80), count: 1, protocol: Protocol::Tcp }];
    let mut machine = Machine::new();
    for id in [1, 2] {
        machine
            .run(task(id, [ContainerSpec { ports: ports.clone(), ..container("app", "serve") }]));
    }
    machine.wait(SECOND * 300);
    assert!(machine.stop_reason(2).contains("no room for port 80/tcp"));
}
