//! What gateways say of a service's tasks: whether they are healthy, and when they may stop.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use model::network::balancing::{DEREGISTRATION_DELAY, TargetGroup};
use model::network::plan::{Report, TargetState};
use model::network::{TargetPort, TaskNetwork};
use model::task_definition::NetworkMode;
use model::{HealthStatus, Name, Protocol, Status, TaskId, Timestamp};

use crate::tasks::{self, Task};
use crate::{State, Tx};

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
        let said = |target: &TargetPort| -> Vec<_> {
            let key = key(task.id, target);
            let state = |report: &&Report| Some(report.targets.get(&target.group)?.get(&key)?.0);
            reports.iter().map(|report| state(report).unwrap_or(TargetState::Initial)).collect()
        };
        let ports = &network.settings.load_balancers;
        // Every gateway must have found it, or one might lose its old targets before it has a new.
        let health =
            |(target, known): (&TargetPort, &HealthStatus)| match said(target).into_iter().min() {
                _ if task.status != Status::Running => *known,
                _ if !in_use.contains(&target.group) => HealthStatus::Healthy,
                Some(TargetState::Healthy) => HealthStatus::Healthy,
                Some(TargetState::Unhealthy) => HealthStatus::Unhealthy,
                _ => *known,
            };
        let has_let_go = |target: &TargetPort| {
            let group =
                state.find::<TargetGroup>(&target.group).ok().filter(|it| in_use.contains(it.id));
            let deadline = group
                .zip(task.stop.as_ref())
                .map(|(it, stop)| stop.at + it.attributes.seconds(DEREGISTRATION_DELAY, 300));
            deadline.is_none_or(|at| at <= now)
                || said(target).iter().all(|it| *it == TargetState::Drained)
        };
        let targets: Vec<_> = ports.iter().zip(&network.targets).map(health).collect();
        let is_drained = network.is_draining && ports.iter().all(has_let_go);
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
