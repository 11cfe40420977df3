//! Random API calls, many of them unwise.

use std::time::Duration;

use control::services::task_sets::{self, NewTaskSet};
use control::services::{
    self, Breaker, Kind, NewService, Rollout, Service, ServiceStatus, ServiceUpdate,
};
use control::tags::{self, Taggable};
use control::tasks::{self, Launch};
use control::{State, Tx, instances};
use model::placement::{Constraint, Strategy};
use model::{DesiredStatus, Tags};

use crate::catalogue::{BAD, GOOD, selector};
use crate::checks::promises::Promise;
use crate::clock::Clock;
use crate::groups;
use crate::server::{CLUSTER, Server};
use crate::world::World;

const SERVICES: [&str; 4] = ["a", "b", "c", "d"];
/// The one constraint in use, which the checks know.
pub const BARRED_ZONE: &str = "z2";

pub fn call(server: &mut Server, clock: &mut Clock) {
    let (state, cluster) = (server.snapshot().clone(), server.cluster);
    let host = clock.pick(state.instances_in(cluster, None).map(|host| host.id));
    let task =
        clock.pick(state.tasks_in(cluster, DesiredStatus::Running, None).map(|task| task.id));
    match (clock.rng.u8(..30), host, task) {
        (0 | 1, ..) => {
            let (definition, count) = (selector(family(clock)), clock.rng.u8(1..3));
            call_plain(server, clock, "RunTask", move |tx| {
                let launched =
                    tasks::run(tx, CLUSTER, &definition, Launch::default(), count, None)?;
                Ok(launched.tasks.first().copied().map(Promise::Exists))
            });
        }
        (2, _, Some(task)) => call_plain(server, clock, "StopTask", |tx| {
            tasks::stop(tx, CLUSTER, task, None).map(|()| Some(Promise::Stops(task)))
        }),
        (3 | 4, _, Some(task)) => {
            let duration = Duration::from_secs(clock.rng.u64(60..120));
            call_plain(server, clock, "UpdateTaskProtection", |tx| {
                Ok(services::protect(tx, cluster, task, Some(duration)).ok().and(None))
            });
        }
        (5..8, Some(host), _) => {
            let drains = clock.happens(600);
            call_plain(server, clock, "UpdateContainerInstancesState", |tx| {
                instances::set_draining(tx, cluster, host, drains).and(Ok(None))
            });
        }
        (8, Some(host), _) => call_plain(server, clock, "DeregisterContainerInstance", |tx| {
            instances::deregister(tx, CLUSTER, host, true).and(Ok(None))
        }),
        _ => call_on_service(server, clock, &state),
    }
}

fn call_plain(
    server: &mut Server,
    clock: &mut Clock,
    name: &str,
    command: impl FnOnce(&mut Tx<'_>) -> control::Result<Option<Promise>>,
) {
    clock.say(format_args!("{name}"));
    server.call(clock, command);
}

fn call_on_service(server: &mut Server, clock: &mut Clock, state: &State) {
    let name = clock.pick(SERVICES).unwrap();
    let call = server.promises.about_to_change(name);
    let promise = move |service: std::sync::Arc<Service>| Some(Promise::Service(call, service));
    let Some(service) =
        state.service(server.cluster, name).filter(|s| s.status == ServiceStatus::Active)
    else {
        let kind =
            clock.pick([Kind::Replica, Kind::Replica, Kind::Replica, Kind::Daemon, Kind::External]);
        let new = new_service(clock, kind.unwrap());
        clock.say(format_args!("CreateService {name} {:?} {:?}", new.kind, new.settings));
        return server.call(clock, |tx| services::create(tx, CLUSTER, name, new).map(promise));
    };
    let (deployment, flag) =
        (clock.pick(service.deployments.iter().map(|each| each.id)), clock.rng.bool());
    let percent = clock.pick([0.0, 33.0, 50.0, 100.0]).unwrap();
    match (clock.rng.u8(..24), service.kind, deployment) {
        (0, ..) => call_plain(server, clock, "DeleteService", |tx| {
            services::delete(tx, CLUSTER, name, true).map(promise)
        }),
        (1, ..) => call_plain(server, clock, "TagResource", |tx| {
            let tag = Tags::from_user([("homeport:replace-lost".to_owned(), flag.to_string())])?;
            let resource = Taggable::Service(CLUSTER.to_owned(), name.to_owned());
            tags::edit(tx, &resource, |tags| tags.with(&tag)).and(Ok(None))
        }),
        (2..8, Kind::External, Some(set)) => call_plain(server, clock, "UpdateTaskSet", |tx| {
            task_sets::scale(tx, CLUSTER, name, set, percent).and(Ok(None))
        }),
        (8..11, Kind::External, Some(set)) => call_plain(server, clock, "DeleteTaskSet", |tx| {
            task_sets::delete(tx, CLUSTER, name, set, flag).and(Ok(None))
        }),
        (..20, Kind::External, _) if service.deployments.len() < 3 => {
            let (launch_type, strategy, networking, external_id, tags, idempotency) =
                Default::default();
            let definition = selector(family(clock));
            let new = NewTaskSet {
                definition,
                launch_type,
                strategy,
                networking,
                percent,
                external_id,
                tags,
                idempotency,
            };
            call_plain(server, clock, "CreateTaskSet", |tx| {
                task_sets::create(tx, CLUSTER, name, new).and(Ok(None))
            });
        }
        (2 | 3, _, Some(id)) => call_plain(server, clock, "StopServiceDeployment", |tx| {
            services::stop_deployment(tx, CLUSTER, name, id, flag).and(Ok(None))
        }),
        (_, kind, _) => {
            let mut update = settings(clock, kind, 350);
            let is_elastic = kind == Kind::Replica && state.providers().next().is_some();
            update.providers = (is_elastic && clock.happens(150)).then(|| groups::strategy(clock));
            clock.say(format_args!("UpdateService {name} {update:?}"));
            server.call(clock, |tx| services::update(tx, CLUSTER, name, update).map(promise));
        }
    }
}

fn family(clock: &mut Clock) -> &'static str {
    if clock.happens(250) { clock.pick(BAD) } else { clock.pick(GOOD) }.unwrap()
}

fn new_service(clock: &mut Clock, kind: Kind) -> NewService {
    let mut settings = settings(clock, kind, 600);
    settings.definition = Some(selector(family(clock)));
    settings.desired_count = (kind != Kind::Daemon).then(|| clock.rng.u32(1..7));
    settings.constraints = match clock.rng.u8(..8) {
        0 => Some(vec![Constraint::DistinctInstance]),
        1 => {
            let test = format!("attribute:{} != {BARRED_ZONE}", model::attributes::ZONE);
            Some(vec![Constraint::MemberOf(test.parse().unwrap())])
        }
        _ => None,
    };
    let packs = kind != Kind::Daemon && clock.happens(150);
    settings.strategies = packs.then(|| vec![Strategy::Binpack("memory".to_owned())]);
    NewService::new(kind, settings)
}

/// Each setting is given with this `chance`.
fn settings(clock: &mut Clock, kind: Kind, chance: u32) -> ServiceUpdate {
    let (is_daemon, deploys) = (kind == Kind::Daemon, kind != Kind::External);
    let breaker =
        Breaker { enable: clock.happens(800), rollback: clock.happens(750), ..Default::default() };
    ServiceUpdate {
        desired_count: (!is_daemon && clock.happens(chance)).then(|| clock.rng.u32(..7)),
        definition: (deploys && clock.happens(chance)).then(|| selector(family(clock))),
        force_new_deployment: deploys && clock.happens(100),
        minimum_healthy_percent: clock
            .happens(chance / 2)
            .then(|| clock.pick([0, 34, 50, 75, 100]).unwrap()),
        maximum_percent: (!is_daemon && clock.happens(chance / 2))
            .then(|| clock.pick([100, 125, 150, 200]).unwrap()),
        breaker: (deploys && clock.happens(chance)).then_some(breaker),
        health_check_grace_seconds: clock.happens(100).then(|| clock.rng.u32(..20)),
        ..Default::default()
    }
}

/// Takes back what could never work: bad revisions, a port that several want, too tight a fit.
/// Whatever is steady is left alone, except in an elastic run. There daemons may fill each new
/// machine, and only a deployment restores shares that were lost while a provider was full.
pub fn mend(World { clock, server, is_elastic, .. }: &mut World) {
    if *is_elastic {
        groups::mend(server, clock);
    }
    let state = server.snapshot().clone();
    let active =
        state.services_in(server.cluster, None).filter(|s| s.status == ServiceStatus::Active);
    for service in active.filter(|service| !service.is_steady() || *is_elastic) {
        let name = &*service.name;
        server.promises.about_to_change(name);
        let is_unwise = |family: &str| family == "port" || BAD.contains(&family);
        let mut update = ServiceUpdate {
            minimum_healthy_percent: Some(0),
            constraints: Some(Vec::new()),
            force_new_deployment: *is_elastic && service.kind == Kind::Replica,
            ..Default::default()
        };
        if service.kind == Kind::External {
            for set in service.deployments.iter().filter(|set| is_unwise(&set.definition.family)) {
                server.call(clock, |tx| {
                    task_sets::delete(tx, CLUSTER, name, set.id, true).and(Ok(None))
                });
            }
        } else if service.deployments.first().is_some_and(|primary| {
            primary.rollout == Rollout::Failed || is_unwise(&primary.definition.family)
        }) {
            (update.definition, update.force_new_deployment) = (Some(selector("plain")), true);
        }
        clock.say(format_args!("mending {name}"));
        // Small hosts may be full for good.
        if service.kind == Kind::Daemon {
            let test = "attribute:roomy exists".parse().unwrap();
            update.constraints = Some(vec![Constraint::MemberOf(test)]);
        }
        server.call(clock, |tx| services::update(tx, CLUSTER, name, update).and(Ok(None)));
    }
}
