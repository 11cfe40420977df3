//! Deleting a cluster with everything in it. The intent is stored, so a restart carries it on.

use std::collections::BTreeSet;

use model::{DesiredStatus, InstanceId, MachineId, Name, StopCode, TaskId, Timestamp};

use crate::agenda::Next;
use crate::capacity::groups::{self, Group};
use crate::capacity::machines::{Machine, Phase};
use crate::capacity::providers;
use crate::clusters::{self, Cluster, ClusterId};
use crate::instances::{self, Instance};
use crate::services::{self, ServiceStatus};
use crate::{Error, Result, State, Tx, tasks};

const REASON: &str = "The cluster is being deleted";

#[derive(Clone, Debug, PartialEq)]
pub struct Teardown {
    /// With their ids, since another group may take the name of one that has gone.
    pub groups: Vec<(Name, u128)>,
    /// When tasks that have not exited are given up.
    pub deadline: Timestamp,
}

/// What goes, in the order in which it does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub services: Vec<Name>,
    pub tasks: Vec<TaskId>,
    pub machines: Vec<MachineId>,
    pub groups: Vec<Name>,
    pub instances: Vec<InstanceId>,
    pub providers: Vec<Name>,
}

/// A group or a provider that another cluster uses too is left out.
pub fn plan(state: &State, cluster: &str) -> Result<Plan> {
    let cluster = state.active_cluster(cluster)?;
    let groups = state.groups().filter(|group| belongs(state, group, cluster));
    let groups: Vec<_> = groups.map(|group| group.name.clone()).collect();
    let machines = state.instances_in(cluster.id, None).filter(|host| host.is_registered());
    let mut launched = machines
        .filter_map(|host| state.machine(host.id.machine_id()))
        .filter(|m| !m.is_operators());
    if let Some(Machine { id, group, .. }) = launched.find(|each| !groups.contains(&each.group)) {
        let message = format!(
            "The Auto Scaling group {group} serves another cluster too, and would replace its host \
             {id} in this one. Delete the group, or take its hosts out of this cluster."
        );
        return Err(Error::Coded("ResourceInUseException", message));
    }
    let services =
        state.services_in(cluster.id, None).filter(|s| s.status == ServiceStatus::Active);
    let instances = state.instances_in(cluster.id, None).filter(|each| each.is_registered());
    Ok(Plan {
        services: services.map(|service| service.name.clone()).collect(),
        tasks: state.tasks_in(cluster.id, DesiredStatus::Running, None).map(|t| t.id).collect(),
        machines: groups.iter().flat_map(|name| state.machines_of(name)).map(|m| m.id).collect(),
        groups,
        instances: instances.map(|instance| instance.id).collect(),
        providers: own_providers(state, cluster),
    })
}

fn belongs(state: &State, group: &Group, cluster: &Cluster) -> bool {
    let provider = state.provider_of(&group.name);
    let served = provider.into_iter().flat_map(|provider| state.clusters_of(&provider.name));
    let hosts = state.machines_of(&group.name).filter_map(|machine| state.host_of(machine));
    let mut clusters: BTreeSet<_> = served.map(|c| c.id).chain(hosts.map(|h| h.cluster)).collect();
    if clusters.is_empty() {
        clusters.extend(group.samples.iter().filter_map(|s| Some(state.cluster(&s.cluster)?.id)));
    }
    clusters.into_iter().eq([cluster.id])
}

fn own_providers(state: &State, cluster: &Cluster) -> Vec<Name> {
    let is_own = |name: &&Name| state.clusters_of(name).count() == 1;
    cluster.providers.iter().filter(is_own).cloned().collect()
}

pub fn begin(tx: &mut Tx<'_>, name: &str) -> Result<Plan> {
    let (plan, mut cluster) = (plan(tx, name)?, Cluster::clone(tx.active_cluster(name)?));
    let live = tx.instances_in(cluster.id, None).flat_map(|host| tx.live_tasks_on(host.id));
    let deadline = tx.now + tasks::time_to_stop(tx, live);
    let teardown = cluster.teardown.get_or_insert(Teardown { groups: Vec::new(), deadline });
    for name in &plan.groups {
        let group = tx.group(name).map(|group| (name.clone(), group.id));
        teardown.groups.extend(group.filter(|group| !teardown.groups.contains(group)));
    }
    // In one commit, or the services would replace what the groups stop.
    plan.services.iter().try_for_each(|each| services::delete(tx, name, each, true).map(drop))?;
    plan.groups.iter().try_for_each(|group| groups::delete(tx, group, true))?;
    tx.put(cluster);
    Ok(plan)
}

/// A host that joins meanwhile goes too.
pub(crate) fn reconcile(tx: &mut Tx<'_>, id: ClusterId, most: usize) -> Result<Next> {
    let snapshot = tx.state.clone();
    let Some((cluster, teardown)) =
        snapshot.clusters.get(&id).and_then(|cluster| Some((cluster, cluster.teardown.as_ref()?)))
    else {
        return Ok(Next::default());
    };
    let mut is_held = false;
    for service in snapshot.services_in(id, None).filter(|s| s.status != ServiceStatus::Inactive) {
        services::delete(tx, &cluster.name, &service.name, true)?;
        is_held = true;
    }
    for task in snapshot.tasks_in(id, DesiredStatus::Running, None).take(most) {
        tasks::request_stop(tx, task.id, StopCode::UserInitiated, REASON);
        is_held = true;
    }
    let is_going = |name: &str| {
        snapshot.group(name).is_some_and(|g| teardown.groups.contains(&(g.name.clone(), g.id)))
    };
    is_held |= teardown.groups.iter().any(|(name, _)| is_going(name));

    let is_late = tx.now >= teardown.deadline;
    let hosts = || snapshot.instances_in(id, None).filter(|host| host.is_registered());
    let is_done = |host: &&Instance| {
        let mut tasks = snapshot.live_tasks_on(host.id);
        let is_given_up = is_late || host.lost_at.is_some();
        !host.group().is_some_and(is_going) && tasks.all(|task| is_given_up && task.stop.is_some())
    };
    for host in hosts().filter(is_done).take(most) {
        instances::remove(tx, host.clone(), StopCode::UserInitiated, REASON);
    }
    if is_held || hosts().next().is_some() {
        return Ok(if is_late { Next::default() } else { Next::at(teardown.deadline) });
    }

    clusters::delete(tx, &cluster.name)?;
    for provider in own_providers(&snapshot, cluster) {
        providers::delete(tx, &provider)?;
    }
    // A launch that was cut short may yet take effect, and only its record gets it terminated then.
    let was_ours = |machine: &&Machine| {
        machine.phase == Phase::Terminated
            && machine.instance.is_some()
            && teardown.groups.iter().any(|g| g.0 == machine.group)
    };
    snapshot.machines().filter(was_ours).for_each(|machine| tx.remove::<Machine>(&machine.id));
    Ok(Next::default())
}
