use std::collections::BTreeMap;

use control::instances::{self, Instance, InstanceStatus, Registration};
use control::placement::Reason;
use control::services::ServiceUpdate;
use control::tasks::{self, Launch, Task};
use model::attributes::ZONE;
use model::placement::{Constraint, Criterion, Placement, Strategy};
use model::{HealthStatus, InstanceId, Resources, Status};
use proptest::prelude::{
    Just, ProptestConfig, any, prop, prop_assert, prop_assert_eq, prop_oneof, proptest,
};
use proptest::sample::{Index, select};
use proptest::strategy::Strategy as Generator;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::world::{CLUSTER, World, count};

fn member_of(text: &str) -> Constraint {
    Constraint::MemberOf(text.parse().unwrap())
}

fn spread(field: &str) -> Strategy {
    Strategy::Spread(field.to_owned())
}

fn host_in(world: &mut World, zone: &str, memory_mib: u32) -> InstanceId {
    world.add_host_with(Resources { cpu: 1024, memory_mib, ..Default::default() }, &[(ZONE, zone)])
}

fn wanted_on(world: &World, hosts: &[InstanceId]) -> Vec<usize> {
    hosts
        .iter()
        .map(|host| world.state().live_tasks_on(*host).filter(|t| t.stop.is_none()).count())
        .collect()
}

#[test]
fn a_service_spreads_over_zones_then_hosts_and_scales_in_the_same_way() {
    let mut world = World::new();
    let hosts = ["a", "b", "b", "b"].map(|zone| host_in(&mut world, zone, 1000));
    let definition = world.define(json!({}));
    world.create_service(definition, count(12)).unwrap();
    world.obey(3, |_| {});
    assert_eq!(wanted_on(&world, &hosts), [6, 2, 2, 2]);
    world.update_service(count(6)).unwrap();
    assert_eq!(wanted_on(&world, &hosts), [3, 1, 1, 1]);
}

#[test]
fn binpack_fills_the_fullest_host_and_empties_the_emptiest() {
    let mut world = World::new();
    let hosts = [300, 400, 1000].map(|mib| host_in(&mut world, "a", mib));
    let definition = world.define(json!({}));
    let strategies = Some(vec![Strategy::Binpack("memory".to_owned())]);
    world.create_service(definition, ServiceUpdate { strategies, ..count(9) }).unwrap();
    world.obey(3, |_| {});
    assert_eq!(wanted_on(&world, &hosts), [3, 4, 2]);
    world.update_service(count(7)).unwrap();
    assert_eq!(wanted_on(&world, &hosts), [3, 4, 0]);
}

#[test]
fn random_uses_every_host() {
    let mut world = World::new();
    let hosts = [(); 3].map(|()| host_in(&mut world, "a", 10_000));
    let (definition, placement) = (
        world.define(json!({})),
        Placement { strategies: vec![Strategy::Random], ..Default::default() },
    );
    for _ in 0..60 {
        let launch = Launch { placement: placement.clone(), ..Launch::default() };
        world.execute(|tx| tasks::run(tx, CLUSTER, &definition, launch, 1, None)).unwrap();
    }
    let counts = wanted_on(&world, &hosts);
    assert!(counts.iter().all(|count| *count > 10) && counts != [20, 20, 20], "{counts:?}");
}

#[test]
fn a_service_that_waits_for_a_neighbour_wakes_when_one_comes() {
    let mut world = World::new();
    world.add_host(1000);
    let (definition, constraints) =
        (world.define(json!({})), Some(vec![member_of("task:group == family:app")]));
    world.create_service(definition.clone(), ServiceUpdate { constraints, ..count(1) }).unwrap();
    assert!(
        world.service().events[0].message.contains("MemberOf placement constraint unsatisfied.")
    );
    world.run(&definition, 1).unwrap();
    assert_eq!(world.tasks(Status::Pending).len(), 2);
}

#[test]
fn distinct_instances_can_be_redeployed_one_by_one() {
    let mut world = World::new();
    let hosts = [(); 2].map(|()| world.add_host(1000));
    let (definition, constraints) =
        (world.define(json!({})), Some(vec![Constraint::DistinctInstance]));
    let settings = ServiceUpdate { constraints, minimum_healthy_percent: Some(50), ..count(2) };
    world.create_service(definition, settings).unwrap();
    world.obey(5, |_| {});
    world
        .update_service(ServiceUpdate { force_new_deployment: true, ..Default::default() })
        .unwrap();
    world.obey(20, |world| assert!(wanted_on(world, &hosts).iter().all(|count| *count <= 1)));
    assert!(world.service().is_steady() && world.service().deployments.len() == 1);
}

#[test]
fn an_unhealthy_host_keeps_its_tasks_and_is_used_again_when_it_recovers() {
    let mut world = World::new();
    let host = world.add_host(1000);
    let report = |world: &mut World, status| {
        let report = |tx: &mut control::Tx<'_>| {
            instances::report_runtime(tx, host, status, Some("it hangs".to_owned()));
            Ok(())
        };
        world.execute(report).unwrap();
    };
    let definition = world.define(json!({}));
    world.create_service(definition, count(1)).unwrap();
    world.obey(5, |_| {});
    report(&mut world, HealthStatus::Unhealthy);
    world.update_service(count(2)).unwrap();
    world.obey(5, |world| assert_eq!(wanted_on(world, &[host]), [1]));
    assert!(world.service().events[0].message.contains("is UNHEALTHY: it hangs"));
    report(&mut world, HealthStatus::Healthy);
    assert_eq!(wanted_on(&world, &[host]), [2]);
}

#[test]
fn a_changed_attribute_takes_effect_and_undoes_no_callers_edit() {
    let mut world = World::new();
    let register = |world: &mut World, declared: &[(&str, &str)]| {
        let declared = declared.iter().chain(&[(model::AGENT_ATTRIBUTE, "1")]);
        let attributes =
            declared.map(|(name, value)| (name.to_string(), Some(value.to_string()))).collect();
        let registration = Registration {
            cluster: CLUSTER.into(),
            client_token: Some("a".into()),
            attributes,
            ..Default::default()
        };
        world.execute(|tx| instances::register(tx, registration)).unwrap()
    };
    let id = register(
        &mut world,
        &[("changed", "1"), ("edited", "1"), ("deleted", "1"), ("dropped", "1")],
    )
    .id;
    let edits = [
        ("edited", Some("api")),
        ("added", Some("api")),
        ("changed", Some("api")),
        ("deleted", None),
    ];
    let edits = edits.map(|(name, value)| (id, name.to_owned(), value.map(|v| Some(v.to_owned()))));
    world.execute(|tx| instances::edit_attributes(tx, CLUSTER, edits.into())).unwrap();

    let found = register(&mut world, &[("changed", "2"), ("edited", "1"), ("deleted", "1")]);
    let custom = found.attributes.iter().filter(|(name, _)| model::attributes::is_custom(name));
    let custom: Vec<_> =
        custom.map(|(name, value)| format!("{name}={}", value.as_ref().unwrap())).collect();
    assert_eq!(custom, ["added=api", "changed=2", "edited=api"]);
}

#[test]
fn amazons_agent_keeps_its_zone_and_lifecycle_across_a_restart() {
    let mut world = World::new();
    let mut register = |declared: &[(&str, &str)]| {
        let attributes =
            declared.iter().map(|(k, v)| (k.to_string(), Some(v.to_string()))).collect();
        let (cluster, client_token) = (CLUSTER.into(), Some("a".into()));
        let registration = Registration { cluster, client_token, attributes, ..Default::default() };
        world.execute(|tx| instances::register(tx, registration)).unwrap().attributes.clone()
    };
    assert_eq!(register(&[(ZONE, "b"), ("homeport.lifecycle", "spot")]), register(&[]));
}

#[test]
fn a_failure_tells_what_the_host_has_and_which_would_match_but_is_draining() {
    let mut world = World::new();
    let ([wanted, _], cluster) =
        (["a", "b"].map(|z| host_in(&mut world, z, 1000)), world.cluster());
    world.execute(|tx| instances::set_draining(tx, cluster, wanted, true)).unwrap();
    let (definition, mut launch) = (world.define(json!({})), Launch::default());
    launch.placement.constraints.push(member_of("attribute:ecs.availability-zone == a"));
    let launched = world.execute(|tx| tasks::run(tx, CLUSTER, &definition, launch, 1, None));
    let expected = format!("(ecs.availability-zone is 'b'). Host {wanted} does, but is DRAINING.");
    assert!(launched.unwrap().failures[0].detail.ends_with(&expected));
}

type Meaning = fn(&Instance, &[&Task]) -> bool;

/// Each constraint that the properties use, with what it means in plain code.
const CONSTRAINTS: [(&str, Meaning); 5] = [
    ("attribute:rack == 1", |host, _| value(host, "rack") == Some("1")),
    ("attribute:ecs.availability-zone !in [0]", |host, _| value(host, ZONE) != Some("0")),
    ("not(task:group == g0)", |_, tasks| in_group(tasks, "g0") == 0),
    ("task:group == g1 or attribute:rack !exists", |host, tasks| {
        in_group(tasks, "g1") > 0 || value(host, "rack").is_none()
    }),
    ("runningTasksCount < 2", |_, tasks| tasks.len() < 2),
];

fn value<'a>(host: &'a Instance, name: &str) -> Option<&'a str> {
    host.attributes.get(name)?.as_deref()
}

fn in_group(tasks: &[&Task], group: &str) -> usize {
    tasks.iter().filter(|task| *task.group == *group && task.stop.is_none()).count()
}

/// Where a task like `like` goes, given the live `tasks`: everything counted afresh, with no cache.
fn reference(
    world: &World,
    tasks: &[Task],
    like: &Resources,
    group: &str,
    placement: &Placement,
) -> Option<InstanceId> {
    let hosts: Vec<_> =
        world.state().instances_in(world.cluster(), None).filter(|h| h.is_registered()).collect();
    let on = |host: &Instance| {
        tasks.iter().filter(|task| task.instance == Some(host.id)).collect::<Vec<_>>()
    };
    let free_cpu = |host: &Instance| {
        host.registered.cpu - on(host).iter().map(|t| t.resources.cpu).sum::<u32>()
    };
    let free_memory = |host: &Instance| {
        host.registered.memory_mib - on(host).iter().map(|t| t.resources.memory_mib).sum::<u32>()
    };
    let fits = |host: &&Instance| {
        host.status == InstanceStatus::Active
            && world.state().connection(host.id).is_some()
            && host.runtime.status != HealthStatus::Unhealthy
            && free_cpu(host) >= like.cpu
            && free_memory(host) >= like.memory_mib
            && on(host).iter().all(|task| task.resources.ports.is_disjoint(&like.ports))
            && placement.constraints.iter().all(|constraint| match constraint {
                Constraint::DistinctInstance => on(host).iter().all(|task| *task.group != *group),
                Constraint::MemberOf(test) => CONSTRAINTS
                    .iter()
                    .find(|(text, _)| *text == test.to_string())
                    .unwrap()
                    .1(host, &on(host)),
            })
    };
    let score = |host: &Instance, strategy: &Strategy| match strategy.criterion().unwrap() {
        Criterion::FreeCpu => free_cpu(host) as usize,
        Criterion::FreeMemory => free_memory(host) as usize,
        Criterion::PeersOnHost => in_group(&on(host), group),
        Criterion::PeersByAttribute(name) => {
            let alike = hosts.iter().filter(|other| value(other, name) == value(host, name));
            alike.map(|other| in_group(&on(other), group)).sum()
        }
        Criterion::Chance => unreachable!(),
    };
    let rank = |host: &&Instance| {
        (
            placement.strategies.iter().map(|each| score(host, each)).collect::<Vec<_>>(),
            on(host).len(),
            host.id,
        )
    };
    hosts.iter().copied().filter(fits).min_by_key(rank).map(|host| host.id)
}

#[derive(Clone, Debug)]
enum Step {
    AddHost(u32, u8, Option<u8>),
    Change(Index, u8),
    Report(Index, Status),
    Stop(Index),
    Run { size: Index, group: u8, count: u8, placement: Placement },
}

fn step() -> impl Generator<Value = Step> {
    let constraint = prop_oneof![1 => Just(Constraint::DistinctInstance), 4 => select(&CONSTRAINTS[..]).prop_map(|c| member_of(c.0))];
    let strategy = prop_oneof![
        select(&["host", "attribute:rack", "attribute:ecs.availability-zone"][..]).prop_map(spread),
        select(&["cpu", "memory"][..]).prop_map(|field| Strategy::Binpack(field.to_owned())),
    ];
    let placement =
        (prop::collection::vec(constraint, 0..3), prop::collection::vec(strategy, 0..4))
            .prop_map(|(constraints, strategies)| Placement { constraints, strategies });
    prop_oneof![
        4 => (2..12_u32, 0..3_u8, prop::option::of(0..3_u8)).prop_map(|(size, zone, rack)| Step::AddHost(size * 100, zone, rack)),
        2 => (any::<Index>(), 0..8_u8).prop_map(|(host, how)| Step::Change(host, how)),
        4 => (any::<Index>(), select(&[Status::Running, Status::Stopped][..])).prop_map(|(t, s)| Step::Report(t, s)),
        1 => any::<Index>().prop_map(Step::Stop),
        5 => (any::<Index>(), 0..2_u8, 1..8_u8, placement)
            .prop_map(|(size, group, count, placement)| Step::Run { size, group, count, placement }),
    ]
}

fn change(world: &mut World, host: InstanceId, how: u8) {
    let cluster = world.cluster();
    let _ = world.execute(|tx| {
        match how {
            0 | 1 => drop(instances::set_draining(tx, cluster, host, how == 0)?),
            2 => drop(instances::deregister(tx, CLUSTER, host, true)?),
            3 | 4 => instances::report_runtime(
                tx,
                host,
                HealthStatus::ALL[usize::from(how - 3) * 2],
                None,
            ),
            5 => instances::disconnect(
                tx,
                &instances::Connection { instance: host, session: 0 },
                Default::default(),
            ),
            _ => instances::edit_attributes(
                tx,
                CLUSTER,
                vec![(host, "rack".into(), (how == 6).then(|| Some("1".into())))],
            )?,
        }
        Ok(())
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// The reference never overfills a host, breaks a constraint or refuses what fits.
    #[test]
    fn the_fast_path_chooses_as_the_reference_does(steps in prop::collection::vec(step(), 0..60)) {
        let mut world = World::new();
        let sizes = [json!({}), json!({"cpu": 300}), json!({"memory": 250}), crate::world::fixed_port()];
        let definitions = sizes.map(|each| world.define(each));
        for step in steps {
            let hosts: Vec<_> = world.state().instances_in(world.cluster(), None).map(|h| h.id).collect();
            let mut live: Vec<_> = hosts.iter().flat_map(|h| world.state().live_tasks_on(*h)).cloned().collect();
            match step {
                Step::AddHost(memory_mib, zone, rack) => {
                    let own = BTreeMap::from([(ZONE, Some(zone)), ("rack", rack)]).into_iter();
                    let own: Vec<_> = own.filter_map(|(name, n)| Some((name, ["0", "1", "2"][usize::from(n?)]))).collect();
                    world.add_host_with(Resources { cpu: 1024, memory_mib, ..Default::default() }, &own);
                }
                Step::Change(host, how) if !hosts.is_empty() => change(&mut world, *host.get(&hosts), how),
                Step::Report(task, status) if !live.is_empty() => world.report(task.get(&live).id, status),
                Step::Stop(task) if !live.is_empty() => world.execute(|tx| tasks::stop(tx, CLUSTER, task.get(&live).id, None)).unwrap(),
                Step::Run { size, group, count, placement } => {
                    let (definition, group) = (size.get(&definitions), format!("g{group}"));
                    let like = world.state().select_definition(definition).unwrap().document.resources();
                    let launch = Launch { group: Some(group.as_str().into()), placement: placement.clone(), ..Launch::default() };
                    let told = world.execute(|tx| tasks::explain(tx, CLUSTER, definition, launch.clone())).unwrap();
                    prop_assert_eq!(told.choice, reference(&world, &live, &like, &group, &placement));
                    prop_assert_eq!(told.stages.iter().map(|stage| stage.removed).sum::<usize>() + told.fitting.len(), told.hosts);

                    let launched = world.execute(|tx| tasks::run(tx, CLUSTER, definition, launch, count, None)).unwrap_or_default();
                    for task in launched.tasks.iter().map(|id| world.task(*id)) {
                        prop_assert_eq!(task.instance, reference(&world, &live, &like, &group, &placement));
                        live.push(task.clone());
                    }
                    if launched.tasks.len() < count.into() {
                        prop_assert_eq!(reference(&world, &live, &like, &group, &placement), None);
                        prop_assert!(launched.failures.iter().all(|failure| failure.reason > Reason::Inactive));
                    }
                }
                _ => {}
            }
        }
    }
}
