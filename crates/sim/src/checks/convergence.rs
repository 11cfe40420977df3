//! What must be so once the faults have ended.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use control::State;
use control::instances::{Instance, InstanceStatus};
use control::services::{Deployment, Kind, Rollout, Service, ServiceStatus};
use control::tasks::Task;
use model::{HealthStatus, Status, Timestamp};

use super::{is_allowed_on, share};
use crate::catalogue::{self, BAD};
use crate::host::Host;
use crate::server::CLUSTER;

/// Every wait has a reason that the user can read, and what was asked sensibly needs no help.
pub fn steady_or_explained(state: &State, now: Timestamp) {
    for service in services(state).filter(|service| service.status == ServiceStatus::Active) {
        // A bad revision is between two tries, and its events tell of each.
        let is_trying =
            service.deployments.iter().any(|each| BAD.contains(&&*each.definition.family));
        let is_explained =
            !service.conditions.is_empty() || service.deployments.is_empty() || is_trying;
        assert!(is_explained, "service {} is stuck, and does not say why", service.name);

        let is_guarded = service.configuration.breaker.enable && service.kind != Kind::External;
        let primary =
            service.deployments.first().filter(|each| each.rollout == Rollout::InProgress);
        let is_failing = primary
            .and_then(|each| each.last_failure_at)
            .is_some_and(|at| now - at < Duration::from_secs(70));
        assert!(
            !(is_guarded && is_failing),
            "the breaker of service {} does not trip",
            service.name
        );

        let is_sound = |each: &Deployment| {
            each.rollout != Rollout::Failed && &*each.definition.family != "port"
        };
        let is_crowded_out = state.providers().next().is_some()
            && services(state).any(|each| each.kind == Kind::Daemon);
        let has_no_excuse = !is_trying
            && !is_crowded_out
            && (service.kind, service.configuration.maximum_percent) == (Kind::Replica, 200)
            && service.placement.constraints.is_empty()
            && service.tags.iter().all(|(_, replaces_lost)| replaces_lost == "true")
            && service.deployments.iter().all(is_sound);
        assert!(
            service.is_steady() || !has_no_excuse,
            "service {} is stuck for nothing",
            service.name
        );
        let mut wanted = state.live_tasks_of(service.id).filter(|task| task.stop.is_none());
        let is_alive = |task: &Task| task.instance.and_then(|id| state.connection(id)).is_some();
        assert!(
            !has_no_excuse || wanted.all(is_alive),
            "service {} counts on a dead host",
            service.name
        );
    }
}

pub fn exact(state: &State, machines: &[Host]) {
    let cluster = state.cluster(CLUSTER).unwrap().id;
    let machines: Vec<_> = machines.iter().filter(|machine| !machine.is_gone).collect();
    let hosts: Vec<_> =
        state.instances_in(cluster, None).filter(|host| host.is_registered()).collect();
    assert_eq!(hosts.len(), machines.len(), "the hosts are not the machines");
    for machine in machines {
        // A repeated launch may make a vanished machine anew, which keeps the first one's token.
        let host = hosts.iter().find(|host| match machine.machine {
            Some(id) => host.id.machine_id() == id,
            None => host.client_token == Some(machine.token()),
        });
        assert!(host.is_some(), "{} is not registered", machine.token());
        let host = host.unwrap();
        assert!(host.lost_at.is_none(), "{} is still lost", machine.token());
        let tasks = || state.live_tasks_on(host.id);
        assert!(
            tasks().all(|task| task.status == Status::Running),
            "a task on {} is stuck",
            host.id
        );
        let expected: BTreeSet<_> = tasks().map(catalogue::container_name).collect();
        let found: BTreeSet<_> = machine.running().map(|(name, _)| name.clone()).collect();
        assert_eq!(found, expected, "{} has an orphan, or lacks a task", machine.token());
        let is_owned = |task: &Task| {
            let mut active = services(state).filter(|each| each.status == ServiceStatus::Active);
            task.owner.is_none_or(|owner| active.any(|each| each.id == owner.service))
        };
        assert!(tasks().all(is_owned), "a task has outlived its service");
    }
    for service in services(state).filter(|service| service.status != ServiceStatus::Inactive) {
        check_service(state, service, &hosts);
    }
}

fn check_service(state: &State, service: &Service, hosts: &[&Instance]) {
    let (name, tasks) = (&service.name, || state.live_tasks_of(service.id));
    assert!(service.status == ServiceStatus::Active, "service {name} is still draining");
    assert!(service.is_steady() || service.deployments.is_empty(), "service {name} is not steady");
    let open =
        hosts.iter().filter(|h| h.status == InstanceStatus::Active && is_allowed_on(service, h));
    let open: BTreeMap<_, _> = open.map(|host| (host.id, host.zone())).collect();
    assert!(
        tasks().all(|task| open.contains_key(&task.instance.unwrap())),
        "{name} is on the wrong host"
    );
    assert!(tasks().all(|task| task.health() < Some(HealthStatus::Unknown)), "{name} is unhealthy");

    let wanted = |deployment: &Deployment| match &deployment.task_set {
        Some(set) => share(service, set.percent),
        None if service.kind == Kind::Daemon => open.len(),
        None => service.desired_count as usize,
    };
    assert_eq!(
        tasks().count(),
        service.deployments.iter().map(wanted).sum::<usize>(),
        "{name} has strays"
    );
    for deployment in &service.deployments {
        let own =
            || tasks().filter(|t| t.is_of(deployment.id) && t.definition == deployment.definition);
        assert_eq!(own().count(), wanted(deployment), "service {name} has the wrong count");
        let digests: BTreeSet<_> = own().map(|task| &task.containers[0].image_digest).collect();
        assert!(digests.len() <= 1, "service {name} runs two images");
    }
    if service.kind != Kind::External {
        let is_done =
            matches!(&service.deployments[..], [only] if only.rollout == Rollout::Completed);
        let records = state.service_deployments(service.id);
        assert!(
            is_done && records.iter().all(|each| each.finished_at.is_some()),
            "{name} is deploying"
        );
    }

    // Only where nothing can stand in the way: every zone has a roomy host.
    let is_free = service.placement.constraints.is_empty()
        && state.providers().next().is_none()
        && service.configuration.maximum_percent == 200
        && tasks().all(|task| task.resources.ports.is_empty());
    if service.rebalances() && is_free {
        let counts = open
            .values()
            .map(|zone| tasks().filter(|t| open[&t.instance.unwrap()] == *zone).count());
        let (fewest, most) = (counts.clone().min().unwrap(), counts.max().unwrap());
        assert!(most - fewest < 2, "service {name} is not balanced");
    }
}

fn services(state: &State) -> impl Iterator<Item = &Service> {
    state.services_in(state.cluster(CLUSTER).unwrap().id, None)
}
