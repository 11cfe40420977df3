//! The order of a task's transitions, as a graph that can be asked questions.
//!
//! A container is created once all that it needs holds. It is stopped once every container that
//! needs it has stopped, so a task ends in the reverse of the order in which it began.

use std::time::Duration;

use model::task_definition::Condition;
use model::{HealthStatus, Timestamp};

use crate::retry::Alarm;
use crate::task::Phase;
use crate::{ContainerSpec, Resource, Task, TaskSpec};

/// For each container, what it needs.
#[derive(Debug, Default)]
pub struct Graph(Vec<Vec<Need>>);

/// By position in the task's resources or containers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Resource(usize),
    Container(usize, Condition),
    /// Only that it exists, for its volumes.
    Created(usize),
}

/// Whether something holds. Of several, the greatest decides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    Open,
    /// With what it waits for, unless that takes only a moment.
    Waiting(Option<String>),
    /// It never will.
    Shut(String),
}

/// What answers depend on, besides the task.
pub struct Moment<'a> {
    /// In the order of the task's resources.
    pub resources: &'a [Gate],
    pub start_timeout: Duration,
    pub now: Timestamp,
}

impl Graph {
    /// Refuses a task that could never start.
    pub fn of(task: &TaskSpec) -> Result<Self, String> {
        let needs = task.containers.iter().map(|container| needs(task, container));
        let graph = Self(needs.collect::<Result<_, _>>()?);
        let mut started = vec![false; graph.0.len()];
        let can_start = |started: &[bool], at| graph.predecessors(at).all(|other| started[other]);
        while let Some(next) =
            (0..started.len()).find(|&at| !started[at] && can_start(&started, at))
        {
            started[next] = true;
        }
        match started.iter().position(|started| !started) {
            Some(stuck) => Err(format!("'{}' depends on a cycle", task.containers[stuck].name)),
            None => Ok(graph),
        }
    }

    /// Whether a container may be created. `alarm` learns when time alone will change that.
    pub fn gate(
        &self,
        task: &Task,
        position: usize,
        moment: &Moment<'_>,
        alarm: &mut Alarm,
    ) -> Gate {
        let gates = self.needs_of(position).map(|need| match need {
            Need::Resource(resource) => moment.resources[resource].clone(),
            Need::Created(other) => created(task, other),
            Need::Container(other, condition) => meets(task, other, condition, moment, alarm),
        });
        gates.max().unwrap_or(Gate::Open)
    }

    /// As `gate`, for a container whose other needs were met once.
    pub fn resources_gate(&self, position: usize, resources: &[Gate]) -> Gate {
        let gates = self.needs_of(position).filter_map(|need| match need {
            Need::Resource(resource) => Some(resources[resource].clone()),
            Need::Container(..) | Need::Created(_) => None,
        });
        gates.max().unwrap_or(Gate::Open)
    }

    pub fn may_stop(&self, task: &Task, position: usize) -> bool {
        let mut dependents =
            (0..self.0.len()).filter(|&at| self.predecessors(at).any(|p| p == position));
        dependents.all(|dependent| task.containers[dependent].phase >= Phase::Stopped)
    }

    /// Whether a container that may yet be started needs the resource.
    pub fn wants(&self, task: &Task, resource: usize) -> bool {
        let is_needed = |at| self.needs_of(at).any(|need| need == Need::Resource(resource));
        let has_holder =
            || task.each().any(|(spec, it)| spec.is_holder && it.phase == Phase::Running);
        let is_possible =
            !matches!(task.spec.resources[resource], Resource::Interface(_)) || has_holder();
        is_possible
            && !task.is_stopping()
            && task
                .containers
                .iter()
                .enumerate()
                .any(|(at, c)| c.phase < Phase::Running && is_needed(at))
    }

    fn needs_of(&self, position: usize) -> impl Iterator<Item = Need> {
        self.0.get(position).into_iter().flatten().copied()
    }

    fn predecessors(&self, position: usize) -> impl Iterator<Item = usize> {
        self.needs_of(position).filter_map(|need| match need {
            Need::Container(other, _) | Need::Created(other) => Some(other),
            Need::Resource(_) => None,
        })
    }
}

fn needs(task: &TaskSpec, container: &ContainerSpec) -> Result<Vec<Need>, String> {
    let name = &container.name;
    let find = |other: &str| {
        task.position(other)
            .ok_or_else(|| format!("'{name}' needs '{other}', which does not exist"))
    };
    let resources = task.resources.iter().enumerate().filter(|(_, resource)| match resource {
        Resource::Cgroup(_) | Resource::Secrets(_) => true,
        Resource::Interface(_) => !container.is_holder,
        Resource::Volume(volume) => {
            container.mounts.iter().any(|m| m.source == volume.runtime_name)
        }
    });
    let mut needs: Vec<_> = resources.map(|(position, _)| Need::Resource(position)).collect();
    let holder = task.containers.iter().position(|each| each.is_holder && !container.is_holder);
    needs.extend(holder.map(|holder| Need::Container(holder, Condition::Start)));
    for link in &container.links {
        needs.push(Need::Container(find(&link.container)?, Condition::Start));
    }
    for from in &container.volumes_from {
        needs.push(Need::Created(find(&from.container)?));
    }
    for dependency in &container.depends_on {
        let (other, condition) = (&dependency.container_name, dependency.condition);
        if condition == Condition::Healthy && !task.containers[find(other)?].has_health_check() {
            return Err(format!("'{name}' needs '{other}' HEALTHY, which has no health check"));
        }
        needs.push(Need::Container(find(other)?, condition));
    }
    Ok(needs)
}

fn created(task: &Task, position: usize) -> Gate {
    let (name, other) = (&task.spec.containers[position].name, &task.containers[position]);
    match (&other.runtime_id, other.phase) {
        (Some(_), _) => Gate::Open,
        (None, Phase::Stopped | Phase::Removed) => {
            shut(task, position, "its volumes", "was not created")
        }
        (None, _) => Gate::Waiting(Some(format!("Waiting for container '{name}' to be created"))),
    }
}

fn meets(
    task: &Task,
    position: usize,
    condition: Condition,
    moment: &Moment<'_>,
    alarm: &mut Alarm,
) -> Gate {
    let (spec, other) = (&task.spec.containers[position], &task.containers[position]);
    let (has_ended, health) = (other.phase >= Phase::Stopped, other.health(spec));
    let is_met = match condition {
        Condition::Start => other.has_run(),
        Condition::Complete => has_ended && other.exit_code.is_some(),
        Condition::Success => has_ended && other.exit_code == Some(0),
        Condition::Healthy => !has_ended && health == Some(HealthStatus::Healthy),
    };
    if is_met {
        return Gate::Open;
    }
    let shut = |fate: &str| shut(task, position, condition.as_str(), fate);
    if has_ended {
        return shut(
            &other.exit_code.map_or("never ran".into(), |c| format!("exited with code {c}")),
        );
    }

    // A migration may rightly take hours, so only a failing check has a limit by default.
    let is_failing = condition == Condition::Healthy && health == Some(HealthStatus::Unhealthy);
    let own = spec.start_timeout_seconds.filter(|seconds| *seconds > 0);
    let limit =
        own.map(|s| Duration::from_secs(s.into())).or(is_failing.then_some(moment.start_timeout));
    match other.first_started_at.zip(limit) {
        Some((since, limit)) if alarm.has_come(since + limit, moment.now) => {
            shut(&format!("did not get there in {} s", limit.as_secs()))
        }
        _ if spec.is_holder => Gate::Waiting(None),
        _ => Gate::Waiting(Some(format!(
            "Waiting for container '{}' to reach {condition}",
            spec.name
        ))),
    }
}

/// Carries the other's own reason along, so that the end of a chain names its beginning.
fn shut(task: &Task, position: usize, wanted: &str, fate: &str) -> Gate {
    let (name, other) = (&task.spec.containers[position].name, &task.containers[position]);
    let cause = other.reason.as_ref().or(other.failed_check.as_ref());
    let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
    Gate::Shut(format!("DependencyError: container '{name}' ({wanted}) {fate}{cause}"))
}

#[cfg(test)]
mod tests;
