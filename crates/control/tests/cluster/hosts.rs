//! Services as hosts come, drain, fall silent and return.

use control::services::{self, Kind, NewService, ServiceUpdate};
use control::tags::{self, Taggable};
use control::{Control, Policy, State, instances};
use model::attributes::ZONE;
use model::placement::Constraint;
use model::{InstanceId, Resources, Status, Tags, TaskId};
use serde_json::json;

use crate::world::{CLUSTER, HOUR, SECOND, WEB, World, bounded, count, fixed_port, force};

/// A steady service with one task on each host.
fn spread<const N: usize>(settings: ServiceUpdate) -> (World, [InstanceId; N]) {
    let mut world = World::new();
    let hosts = [(); N].map(|()| world.add_host(1000));
    let definition = world.define(json!({}));
    world.create_service(definition, settings).unwrap();
    world.obey(5, |_| {});
    (world, hosts)
}

fn task_on(world: &World, host: InstanceId) -> TaskId {
    world.state().live_tasks_on(host).next().unwrap().id
}

fn drain(world: &mut World, host: InstanceId) {
    let cluster = world.cluster();
    world.execute(|tx| instances::set_draining(tx, cluster, host, true)).unwrap();
}

fn create_daemon(world: &mut World, container: serde_json::Value) {
    let settings =
        ServiceUpdate { definition: Some(world.define(container)), ..Default::default() };
    world
        .execute(|tx| {
            services::create(tx, CLUSTER, "daemon", NewService::new(Kind::Daemon, settings))
        })
        .unwrap();
}

fn groups_on(world: &World, host: InstanceId) -> Vec<String> {
    let mut groups: Vec<_> =
        world.state().live_tasks_on(host).map(|t| format!("{} {}", t.group, t.status)).collect();
    groups.sort();
    groups
}

#[test]
fn a_lost_hosts_tasks_are_replaced_but_a_short_silence_or_a_standalone_task_is_left_alone() {
    let (mut world, [silent, _]) = spread(count(2));
    let (task, definition) = (task_on(&world, silent), world.define(json!({})));
    world.run(&definition, 2).unwrap();
    world.obey(1, |_| {});
    world.disconnect(silent);
    world.wait(SECOND * 59);
    world.connect(silent, 1).unwrap();
    world.disconnect(silent);
    world.wait(SECOND * 59);
    assert!(world.service().is_steady() && world.tasks(Status::Pending).is_empty());

    world.wait(SECOND);
    let [replacement] = world.tasks(Status::Pending)[..] else { panic!() };
    assert!(world.task(task).stop.is_none());
    world.report(replacement, Status::Running);
    world.wait(SECOND * 2);
    world.reload(2);
    assert_eq!(groups_on(&world, silent), ["family:app RUNNING", "service:web STOPPING"]);
    assert!(world.service().is_steady());
}

#[test]
fn a_task_that_could_not_be_replaced_serves_on_when_its_host_returns() {
    let (mut world, [only]) = spread(count(1));
    let task = task_on(&world, only);
    world.disconnect(only);
    world.wait(HOUR);
    assert_eq!(world.state().service_counts(world.service().id, None).running, 0);
    world.connect(only, 1).unwrap();
    world.obey(5, |world| assert_eq!(world.tasks(Status::Running), [task]));
    assert!(world.service().is_steady());
}

#[test]
fn at_most_one_waits_for_deregistration_and_the_tag_overrides_either_way() {
    for (maximum, tag, replaces) in
        [(100, None, false), (100, Some("true"), true), (200, Some("false"), false)]
    {
        let (mut world, [silent, _]) = spread(bounded(2, 0, maximum));
        let added =
            Tags::from_user(tag.map(|value| ("homeport:replace-lost".into(), value.into())))
                .unwrap();
        let service = Taggable::Service(CLUSTER.into(), WEB.into());
        world.execute(|tx| tags::edit(tx, &service, |tags| tags.with(&added))).unwrap();
        world.disconnect(silent);
        world.wait(HOUR);
        assert_eq!(world.tasks(Status::Pending).len(), usize::from(replaces));
        assert_eq!(world.has_said("is not replacing its tasks"), !replaces);
        world.execute(|tx| instances::deregister(tx, CLUSTER, silent, true)).unwrap();
        assert_eq!(world.tasks(Status::Pending).len(), 1);
    }
}

#[test]
fn replacement_pauses_while_over_half_are_silent_and_the_rest_then_get_a_fresh_grace() {
    let (mut world, hosts) = spread::<5>(count(5));
    hosts[..3].iter().for_each(|host| world.disconnect(*host));
    world.wait(HOUR);
    assert!(world.tasks(Status::Pending).is_empty() && world.has_said("has paused replacing"));
    world.connect(hosts[0], 1).unwrap();
    world.wait(SECOND * 59);
    assert_eq!(world.tasks(Status::Pending), []);
    world.wait(SECOND);
    assert_eq!(world.tasks(Status::Pending).len(), 2);
}

#[test]
fn time_in_which_the_server_was_not_listening_is_not_held_against_a_host() {
    let (mut world, [host]) = spread(count(1));
    world.disconnect(host);
    let is_lost = |state: &State| state.instance(world.cluster(), host).unwrap().lost_at.is_some();
    let mut control = Control::new(world.state().clone(), Policy::default(), 2);
    for (after, expected) in [(0, false), (0, false), (59, false), (60, true)] {
        control.reconcile(world.now + HOUR + SECOND * after);
        assert_eq!(is_lost(control.state()), expected);
    }
}

#[test]
fn a_daemon_comes_first_to_a_new_host_and_leaves_a_draining_one_last() {
    let mut world = World::new();
    let definition = world.define(json!({}));
    world.create_service(definition, bounded(3, 0, 200)).unwrap();
    create_daemon(&mut world, json!({}));
    let host = world.add_host(200);
    world.obey(5, |_| {});
    assert_eq!(groups_on(&world, host), ["service:daemon RUNNING", "service:web RUNNING"]);
    drain(&mut world, host);
    assert_eq!(groups_on(&world, host), ["service:daemon RUNNING", "service:web STOPPING"]);
    world.report(world.tasks(Status::Stopping)[0], Status::Stopped);
    assert_eq!(groups_on(&world, host), ["service:daemon STOPPING"]);
}

#[test]
fn a_daemon_is_not_held_up_by_a_full_host_or_by_a_crash_loop_on_another() {
    let mut world = World::new();
    let (_full, looping) = (world.add_host(50), world.add_host(1000));
    create_daemon(&mut world, fixed_port());
    (0..4).for_each(|_| world.report(task_on(&world, looping), Status::Stopped));
    assert_eq!(groups_on(&world, looping), [""; 0]);
    let sound = world.add_host(1000);
    world.obey(1, |_| {});
    let first = task_on(&world, sound);
    world.execute(|tx| services::update(tx, CLUSTER, "daemon", force())).unwrap();
    world.obey(2, |_| {});
    assert_ne!(task_on(&world, sound), first);
    assert_eq!(world.state().service(world.cluster(), "daemon").unwrap().desired_count, 3);
}

#[test]
fn zones_stay_apart_in_a_deployment_and_are_evened_out_when_one_is_added() {
    let mut world = World::new();
    let add = |world: &mut World, zone| {
        world.add_host_with(
            Resources { cpu: 1024, memory_mib: 2000, ..Default::default() },
            &[(ZONE, zone)],
        )
    };
    let mut hosts = ["a", "b", "c"].map(|zone| add(&mut world, zone)).to_vec();
    let counts = |world: &World, hosts: &[InstanceId]| {
        let mut counts: Vec<_> = hosts.iter().map(|host| groups_on(world, *host).len()).collect();
        counts.sort();
        counts
    };
    let definition = world.define(json!({}));
    world.create_service(definition, count(2)).unwrap();
    for (minimum, maximum) in [(100, 200), (50, 100), (100, 150)] {
        world.obey(10, |_| {});
        let update = ServiceUpdate { force_new_deployment: true, ..bounded(2, minimum, maximum) };
        world.update_service(update).unwrap();
        world.obey(10, |_| {});
        assert_eq!(counts(&world, &hosts), [0, 1, 1]);
    }
    world.update_service(count(12)).unwrap();
    world.obey(5, |_| {});
    hosts.push(add(&mut world, "d"));
    world.obey(15, |world| assert!(world.tasks(Status::Running).len() >= 12));
    assert_eq!(counts(&world, &hosts), [3; 4]);
    assert!(
        world.service().events[1].message.contains("is AZ balanced with 3 tasks in a, 3 tasks")
    );
}

#[test]
fn a_daemon_is_not_driven_off_a_host_by_its_own_task() {
    let mut world = World::new();
    let host = world.add_host(1000);
    let constraints = Some(vec![Constraint::MemberOf("runningTasksCount < 1".parse().unwrap())]);
    create_daemon(&mut world, json!({}));
    let update = ServiceUpdate { constraints, ..Default::default() };
    world.execute(|tx| services::update(tx, CLUSTER, "daemon", update)).unwrap();
    world.obey(5, |world| assert_eq!(groups_on(world, host), ["service:daemon RUNNING"]));
}

#[test]
fn a_zone_whose_hosts_all_return_in_one_call_is_used_again() {
    let mut world = World::new();
    let resources = Resources { cpu: 1024, memory_mib: 1000, ..Default::default() };
    let hosts = ["a", "b", "b"].map(|zone| world.add_host_with(resources.clone(), &[(ZONE, zone)]));
    hosts[1..].iter().for_each(|host| drain(&mut world, *host));
    let (definition, cluster) = (world.define(json!({})), world.cluster());
    world.create_service(definition, count(2)).unwrap();
    world.obey(5, |_| {});
    let both = |tx: &mut control::Tx<'_>| {
        hosts[1..]
            .iter()
            .try_for_each(|host| instances::set_draining(tx, cluster, *host, false).map(drop))
    };
    world.execute(both).unwrap();
    assert!(world.has_said("AZ Rebalancing in progress"));
}
