use std::collections::{BTreeMap, BTreeSet};

use engine::{Cgroup, ContainerSpec, Input, Mount, Resource, TaskSpec, Volume, VolumesFrom};
use model::task_definition::{Condition, NamespaceMode};
use model::{HealthStatus, Status, TaskId};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::machine::{CLEANUP_WAIT, Fate, Machine, SECOND, after, container, task};

/// Up to four containers, each of which may need any before it.
fn random_task(id: u128) -> impl Strategy<Value = TaskSpec> {
    let command =
        select(&["serve", "serve", "serve", "sh -c exit 0", "sh -c exit 1", "/missing"][..]);
    let image = prop_oneof![9 => Just("local"), 1 => Just("absent")];
    let needs =
        prop::collection::vec((any::<Index>(), prop::option::of(select(Condition::ALL))), 0..3);
    let containers = prop::collection::vec((command, image, any::<[bool; 2]>(), needs), 1..5);
    (containers, any::<[bool; 2]>()).prop_map(move |(containers, [has_holder, has_cgroup])| {
        let volume = format!("volume{id}");
        let each = containers.into_iter().enumerate().map(
            |(at, (command, image, [essential, mounts], needs))| {
                let mut spec = ContainerSpec {
                    image: image.to_owned(),
                    essential: essential || at == 0,
                    start_timeout_seconds: Some(600),
                    ..container(&format!("c{at}-"), command)
                };
                spec.config.healthcheck = Some(Default::default());
                spec.mounts.extend(mounts.then(|| Mount {
                    source: volume.clone(),
                    target: "/v".into(),
                    read_only: false,
                }));
                for (other, condition) in needs.into_iter().filter(|_| at > 0) {
                    let other = format!("c{}-", other.index(at));
                    match condition {
                        Some(condition) => spec = after(&other, condition, spec),
                        None => spec
                            .volumes_from
                            .push(VolumesFrom { container: other, read_only: false }),
                    }
                }
                spec
            },
        );
        let mut spec = task(id, each.collect::<Vec<_>>());
        // The first container is the one that others can need, so the last is the main one.
        spec.containers[0].essential = spec.containers.len() == 1;
        spec.containers.last_mut().unwrap().essential = true;
        spec.pid_mode = has_holder.then_some(NamespaceMode::Task);
        spec.add_holder();
        let cgroup = Cgroup {
            name: format!("cgroup{id}"),
            cpu_limit: None,
            cpu_shares: 2,
            memory_mib: None,
        };
        spec.resources.extend(has_cgroup.then_some(Resource::Cgroup(cgroup)));
        spec.resources
            .push(Resource::Volume(Volume { runtime_name: volume, ..Default::default() }));
        spec
    })
}

/// Whatever runs passes its health check.
fn pass_checks(machine: &mut Machine) {
    let is_unchecked = |each: &engine::fake::FakeContainer| {
        matches!(
            each.state,
            engine::runtime::Observed::Running { health: HealthStatus::Unknown, .. }
        )
    };
    let names = machine.runtime.containers.iter().filter(|(_, each)| is_unchecked(each));
    for name in names.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        machine.runtime.set_health(&name, HealthStatus::Healthy);
    }
}

fn assert_nothing_started_twice(machine: &Machine) {
    let mut seen = BTreeSet::new();
    assert!(
        machine.runtime.history.iter().all(|entry| seen.insert(entry)),
        "{}",
        machine.history()
    );
}

/// How a task ended up: its status, what runs, and what is left of it once it is cleaned up.
type End = (Status, Vec<String>, bool);

/// Plays one task through, killing the agent after `fatal_step` effects. Also counts the effects.
fn play(spec: &TaskSpec, fatal_step: usize) -> (End, usize) {
    let mut machine = Machine::new();
    machine.send(spec.clone());
    let (until, mut steps) = (machine.runtime.now + CLEANUP_WAIT * 3, 0);
    while machine.step(|_| Fate::Works) || machine.tick_by(until) {
        pass_checks(&mut machine);
        steps += 1;
        if steps == fatal_step {
            machine.restart();
            // The server sends what it does not know to have stopped.
            if machine.reports.iter().all(|report| report.status != Status::Stopped) {
                machine.send(spec.clone());
            }
        }
    }
    assert_nothing_started_twice(&machine);
    let runtime = &machine.runtime;
    let is_gone =
        runtime.containers.is_empty() && runtime.resources.is_empty() && machine.disk.is_empty();
    let running = machine.running().into_iter().map(str::to_owned).collect();
    ((machine.last_report(0).status, running, is_gone), steps)
}

#[derive(Clone, Debug)]
enum Step {
    Run(usize),
    Stop(usize),
    Kill(Index),
    /// Carries out one waiting effect, in any order.
    Effect(usize, Fate),
    Restart,
    Tick,
}

fn step() -> impl Strategy<Value = Step> {
    let fate =
        prop_oneof![6 => Just(Fate::Works), 1 => Just(Fate::Fails), 1 => Just(Fate::AnswerIsLost)];
    prop_oneof![
        4 => (0..3_usize).prop_map(Step::Run),
        1 => (0..3_usize).prop_map(Step::Stop),
        1 => any::<Index>().prop_map(Step::Kill),
        60 => (0..4_usize, fate).prop_map(|(index, fate)| Step::Effect(index, fate)),
        2 => Just(Step::Restart),
        5 => Just(Step::Tick),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_restart_at_any_step_reaches_the_same_end(spec in random_task(0)) {
        let (end, steps) = play(&spec, 0);
        prop_assert!(end.0 != Status::Pending && end.2 == (end.0 == Status::Stopped), "{end:?}");
        for fatal_step in 1..=steps {
            prop_assert_eq!(&play(&spec, fatal_step).0, &end, "killed at step {}", fatal_step);
        }
    }

    #[test]
    fn faults_and_restarts_never_start_a_container_twice_or_leave_one_behind(
        specs in [random_task(0), random_task(1), random_task(2)],
        steps in prop::collection::vec(step(), 0..400),
    ) {
        let (mut machine, mut wanted) = (Machine::new(), BTreeMap::new());
        let tell = |machine: &mut Machine, id: usize, runs: bool| match runs {
            true => machine.send(specs[id].clone()),
            false => machine.send_stop(specs[id].clone()),
        };
        for step in steps {
            match step {
                Step::Run(id) => tell(&mut machine, id, *wanted.entry(id).or_insert(true)),
                Step::Stop(id) => tell(&mut machine, id, *wanted.entry(id).insert_entry(false).get()),
                Step::Kill(which) if !machine.running().is_empty() => {
                    let name = which.get(&machine.running()).to_string();
                    machine.runtime.exit(&name, 137);
                }
                Step::Effect(index, fate) if !machine.effects.is_empty() => {
                    let effect = machine.effects.remove(index % machine.effects.len()).unwrap();
                    machine.carry_out(effect, fate);
                }
                Step::Restart => {
                    machine.restart();
                    wanted.iter().for_each(|(id, runs)| tell(&mut machine, *id, *runs));
                }
                _ => {
                    pass_checks(&mut machine);
                    machine.runtime.now = machine.runtime.now + SECOND;
                    machine.give(Input::Tick);
                }
            }
        }

        // Four containers in a row can each wait out a timeout.
        machine.wait(SECOND * 3000);
        for &id in wanted.keys() {
            prop_assert_ne!(machine.last_report(id as u128).status, Status::Pending);
            tell(&mut machine, id, false);
        }
        machine.wait(CLEANUP_WAIT * 2);
        assert_nothing_started_twice(&machine);
        prop_assert!(machine.runtime.containers.is_empty() && machine.runtime.resources.is_empty());
        prop_assert_eq!(machine.disk.keys().collect::<Vec<&TaskId>>(), Vec::<&TaskId>::new());
    }
}
