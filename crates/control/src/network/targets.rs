//! What gateways say of a service's tasks: whether they are healthy, and when they may stop.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use model::network::balancing::{DEREGISTRATION_DELAY, TargetGroup};
use model::network::plan::{Report, TargetState};
use model::network::{TargetPort, TaskNetwork};
use model::task_definition::NetworkMode;
use model::{HealthStatus, Name, Protocol, Status, TaskId, Timestamp};

use crate::tasks::{self, Task};
use crate::{State, Tx};

/// For other hosts to hear that a name no longer leads to a task.
const TIME_TO_FORGET_A_NAME: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub struct Verdict {
    task: TaskId,
    targets: Vec<HealthStatus>,
    is_drained: bool,
}

/// By which gateways know a task's port.
pub fn key(task: TaskId, target: &TargetPort) -> String {
    format!("{task}:{}", target.port)
}

/// What has changed. There is one report for each gateway that is, or may be, serving.
pub fn judge(state: &State, reports: &[&Report], now: Timestamp) -> Vec<Verdict> {
    let in_use: BTreeSet<&Name> = state.groups_in_use().map(|(_, group)| group).collect();
    let judge = |(task, network): (&Task, &TaskNetwork)| {
        let said = |target: &TargetPort, report: &Report| {
            Some(report.targets.get(&target.group)?.get(&key(task.id, target))?.0)
        };
        let ports = &network.settings.load_balancers;
        let health = |(target, known): (&TargetPort, &HealthStatus)| {
            let state = |report: &&Report| said(target, report).unwrap_or(TargetState::Initial);
            // A gateway that serves the group must not lose its old targets before it has a new.
            let is_missed = |report: &&Report| {
                let mut all = report.targets.get(&target.group).into_iter().flatten();
                state(report) != TargetState::Healthy
                    && all.any(|(_, (it, _))| *it == TargetState::Healthy)
            };
            match reports.iter().map(state).min() {
                _ if task.status != Status::Running => *known,
                _ if !in_use.contains(&target.group) => HealthStatus::Healthy,
                Some(TargetState::Healthy) if !reports.iter().any(is_missed) => {
                    HealthStatus::Healthy
                }
                Some(TargetState::Unhealthy) => HealthStatus::Unhealthy,
                _ => *known,
            }
        };
        let has_waited = |time| task.stop.as_ref().is_none_or(|stop| stop.at + time <= now);
        let has_let_go = |target: &TargetPort| {
            let Ok(group) = state.find::<TargetGroup>(&target.group) else { return true };
            // Of a group that is out of use, a gateway tells only while it has requests in flight.
            let is_done = |report: &&Report| {
                said(target, report)
                    .map_or(!in_use.contains(group.id), |it| it == TargetState::Drained)
            };
            has_waited(group.attributes.seconds(DEREGISTRATION_DELAY, 300))
                || reports.iter().all(is_done)
        };
        let targets: Vec<_> = ports.iter().zip(&network.targets).map(health).collect();
        let is_drained = network.is_draining
            && ports.iter().all(has_let_go)
            && (!network.settings.gives_names() || has_waited(TIME_TO_FORGET_A_NAME));
        (is_drained || targets != network.targets).then_some(Verdict {
            task: task.id,
            targets,
            is_drained,
        })
    };
    state.networked_tasks().filter_map(judge).collect()
}

pub fn apply(tx: &mut Tx<'_>, verdicts: Vec<Verdict>) {
    for Verdict { task, targets, is_drained } in verdicts {
        tasks::edit(tx, task, |task, _| {
            if let Some(network) = &mut task.network {
                network.targets = targets;
                network.is_draining &= !is_drained;
            }
        });
    }
}

impl State {
    /// Where a container's port is reached: in its VPC, or on its host.
    pub fn address_of(&self, task: &Task, container: &str, port: u16) -> Option<SocketAddr> {
        if let Some(interface) = task.interface() {
            return Some((interface.address, port).into());
        }
        let mode = self.definition(&task.definition)?.document.network_mode();
        let bindings =
            &task.containers.iter().find(|each| *each.name == *container)?.network_bindings;
        let mut bound =
            bindings.iter().filter(|it| (it.container_port, it.protocol) == (port, Protocol::Tcp));
        let port = if mode == NetworkMode::Host { port } else { bound.next()?.host_port };
        let host: Ipv4Addr = self.host_of_task(task)?.address()?;
        Some((host, port).into())
    }

    /// The tasks that are in a target group, each with its key and its address.
    pub fn targets_of<'a>(
        &'a self,
        group: &'a str,
    ) -> impl Iterator<Item = (&'a Task, String, SocketAddr)> {
        self.task_targets()
            .filter(move |(target, ..)| *target.group == *group)
            .map(|(target, task, address)| (task, key(task.id, target), address))
    }

    pub(super) fn task_targets(&self) -> impl Iterator<Item = (&TargetPort, &Task, SocketAddr)> {
        let served = self
            .networked_tasks()
            .filter(|(task, own)| task.status == Status::Running || own.is_draining);
        served.flat_map(move |(task, own)| {
            let place = move |it| {
                let target: &TargetPort = it;
                Some((target, task, self.address_of(task, &target.container, target.port)?))
            };
            own.settings.load_balancers.iter().filter_map(place)
        })
    }
}
