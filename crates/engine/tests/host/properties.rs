use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use engine::{ContainerSpec, Input, TaskSpec};
use model::{Status, TaskId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::machine::{CLEANUP_WAIT, Fate, Machine, container, name, stop, task};

const TASKS: u128 = 4;

#[derive(Clone, Debug)]
enum Step {
    Run(u128),
    Stop(u128),
    Kill(u128),
    /// Carries out one waiting effect, in any order.
    Effect(usize, Fate),
    Restart,
    Tick,
}

fn step() -> impl Strategy<Value = Step> {
    let fate =
        prop_oneof![6 => Just(Fate::Works), 1 => Just(Fate::Fails), 1 => Just(Fate::AnswerIsLost)];
    prop_oneof![
        4 => (0..TASKS).prop_map(Step::Run),
        1 => (0..TASKS).prop_map(Step::Stop),
        1 => (0..TASKS).prop_map(Step::Kill),
        40 => (0..4_usize, fate).prop_map(|(index, fate)| Step::Effect(index, fate)),
        2 => Just(Step::Restart),
        4 => Just(Step::Tick),
    ]
}

/// Tasks 0 and 1 run until something ends them.
fn spec(id: u128) -> TaskSpec {
    let side = |command, essential| ContainerSpec { essential, ..container("side", command) };
    let other = match id {
        0 => side("serve", true),
        1 => side("/missing", false),
        2 => side("sh -c exit 2", true),
        _ => side("/missing", true),
    };
    task(id, [container("app", "serve"), other])
}

/// What the server wants, which it sends again to an agent that reconnects.
fn resend(machine: &mut Machine, wanted: &BTreeMap<u128, bool>) {
    for (&id, &should_run) in wanted {
        machine.give(if should_run { Input::Run(spec(id)) } else { stop(id) });
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn faults_and_restarts_never_start_a_container_twice_or_leave_one_behind(
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let mut machine = Machine::new();
        let (mut wanted, mut killed) = (BTreeMap::new(), BTreeSet::new());
        for step in steps {
            match step {
                Step::Run(id) if *wanted.entry(id).or_insert(true) => machine.give(Input::Run(spec(id))),
                Step::Stop(id) => {
                    wanted.insert(id, false);
                    machine.give(stop(id));
                }
                Step::Kill(id) if machine.running().contains(&name(id, "app").as_str()) => {
                    killed.insert(id);
                    machine.runtime.exit(&name(id, "app"), 137);
                }
                Step::Effect(index, fate) if !machine.effects.is_empty() => {
                    let effect = machine.effects.remove(index % machine.effects.len()).unwrap();
                    machine.carry_out(effect, fate);
                }
                Step::Restart => {
                    machine.restart();
                    resend(&mut machine, &wanted);
                }
                _ => {
                    machine.now = machine.now + Duration::from_secs(1);
                    machine.give(Input::Tick);
                }
            }
        }

        machine.wait(CLEANUP_WAIT * 2);
        prop_assert!(machine.runtime.starts.values().all(|starts| *starts == 1));
        for (&id, &should_run) in &wanted {
            let runs = should_run && id < 2 && !killed.contains(&id);
            let status = if runs { Status::Running } else { Status::Stopped };
            prop_assert_eq!(machine.last_report(id).status, status);
            prop_assert_eq!(machine.running().contains(&name(id, "app").as_str()), runs);
            prop_assert_eq!(machine.runtime.containers.contains_key(&name(id, "app")), runs);
            prop_assert_eq!(machine.disk.contains_key(&TaskId(id)), runs);
        }
    }
}
