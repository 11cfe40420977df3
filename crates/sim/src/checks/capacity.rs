//! What must be so of groups and their machines.

use std::collections::BTreeSet;

use control::State;
use control::capacity::machines::Phase;
use control::services::{Kind, ServiceStatus};
use model::MachineId;

use crate::cloud::Cloud;
use crate::server::CLUSTER;

/// Once all is well, nothing has leaked, and no machine is there without a reason.
pub fn exact(state: &State, cloud: &Cloud) {
    let known = state.machines().filter(|machine| machine.phase != Phase::Terminated);
    assert!(
        known.map(|machine| machine.id).eq(cloud.machines.keys().copied()),
        "a machine has leaked, or is missing"
    );

    let cluster = state.cluster(CLUSTER).unwrap().id;
    let services =
        || state.services_in(cluster, None).filter(|each| each.status == ServiceStatus::Active);
    let daemons: BTreeSet<_> =
        services().filter(|s| s.kind == Kind::Daemon).map(|s| s.id).collect();
    for group in state.groups() {
        let (name, machines) = (&group.name, || state.machines_of(&group.name));
        assert!(machines().all(|each| each.phase == Phase::InService), "{name} is still changing");
        assert!(group.refresh().is_none(), "the refresh of {name} does not end");
        assert_eq!(state.queued_on(name).count(), 0, "tasks are still queued on {name}");

        let busy = machines().filter(|machine| {
            let mut tasks = state.live_tasks_on(machine.instance.unwrap());
            tasks.any(|task| task.owner.is_none_or(|owner| !daemons.contains(&owner.service)))
        });
        let (busy, target) =
            (busy.count(), state.provider(name).unwrap().scaling.target_capacity as usize);
        let is_enough = |size: &usize| busy * 100 <= size * target && (*size > 0 || target == 100);
        let needed = (group.min_size as usize..).find(is_enough).unwrap();
        assert_eq!(
            (group.desired as usize, machines().count()),
            (needed, needed),
            "{name} has the wrong size"
        );
    }

    for service in services().filter(|service| service.kind == Kind::Replica) {
        let tasks = || state.live_tasks_of(service.id);
        let mut split = service.deployments[0].strategy.split(|_| 0);
        let mut due: Vec<_> = tasks().map(|_| split.add()).collect();
        let mut found: Vec<_> = tasks().map(|task| task.provider.clone()).collect();
        [&mut due, &mut found].into_iter().for_each(|providers| providers.sort());
        assert_eq!(found, due, "service {} does not keep to its strategy", service.name);
    }
}

/// With no faults and no calls, the machines that are not among those `before` are there to stay.
pub fn does_not_oscillate(before: &BTreeSet<MachineId>, state: &State) {
    for group in state.groups() {
        let fresh =
            state.machines().filter(|each| each.group == group.name && !before.contains(&each.id));
        let gone = fresh.filter(|machine| !machine.is_member()).count();
        assert!(gone < 2, "{} launches machines only to let them go", group.name);
    }
}
