//! Taking an agent's word. Statuses only move forwards, so a late or repeated report is harmless.

use model::{
    ContainerReport, HealthStatus, InstanceId, Status, StopCode, TaskId, TaskReport, Timestamp,
};

use super::{Container, Task};
use crate::clusters::ClusterId;
use crate::{Error, Result, Tx, automation, services};

/// `sender` is the instance whose connection carried the report, if one did.
pub fn report(
    tx: &mut Tx<'_>,
    cluster: ClusterId,
    sender: Option<InstanceId>,
    report: &TaskReport,
) -> Result<()> {
    // A host of the pool speaks from its own cluster.
    let guest = tx.task_anywhere(report.task).filter(|task| task.pool == Some(cluster));
    let cluster = guest.map_or(cluster, |task| task.cluster);
    let task = super::existing(tx, cluster, report.task)?;
    if !task.is_live() {
        return Ok(());
    }
    if task.instance.is_none_or(|host| sender.is_some_and(|sender| sender != host)) {
        return Err(Error::invalid("The referenced task belongs to another container instance."));
    }
    let was_wanted = task.stop.is_none();
    super::edit(tx, report.task, |task, now| apply(task, report, now));

    let task = super::existing(tx, cluster, report.task)?;
    if was_wanted && task.stop.is_some() {
        // The report may have waited for us, so the agent's own two times are better than ours.
        let by_agent = report.started_at.zip(report.execution_stopped_at);
        let life = by_agent.or(task.started_at.zip(Some(tx.now)));
        let lived = life.map(|(start, end)| end - start).unwrap_or_default();
        services::note_exit(tx, &task.clone(), lived);
    }
    automation::note_end(tx, report.task);
    Ok(())
}

/// Amazon's agent tells of health apart, on its telemetry socket.
pub fn report_health(
    tx: &mut Tx<'_>,
    sender: InstanceId,
    task: TaskId,
    containers: &[(String, HealthStatus)],
) {
    super::edit(tx, task, |task, _| {
        if task.instance != Some(sender) || !task.is_live() {
            return;
        }
        for container in task.containers.iter_mut().filter(|each| each.health.is_some()) {
            let told = containers.iter().find(|(name, _)| **name == *container.name);
            container.health = told.map(|(_, health)| *health).or(container.health);
        }
    });
}

fn apply(task: &mut Task, report: &TaskReport, now: Timestamp) {
    for change in &report.containers {
        if let Some(container) = task.containers.iter_mut().find(|c| *c.name == change.name) {
            apply_container(container, change);
        }
    }
    task.pull_started_at = task.pull_started_at.or(report.pull_started_at);
    task.pull_stopped_at = task.pull_stopped_at.max(report.pull_stopped_at);
    task.execution_stopped_at = task.execution_stopped_at.or(report.execution_stopped_at);
    // By our clock, which also measures how long it lives. It may have ended already.
    if report.status == Status::Running || report.started_at.is_some() {
        task.started_at.get_or_insert(now);
    }
    if report.status == Status::Running {
        task.status = task.status.max(Status::Running);
    }

    // A replacement need not wait for the other containers to stop.
    let ended = || task.containers.iter().filter(|c| c.essential && c.status == Status::Stopped);
    if report.status == Status::Stopped || ended().next().is_some() {
        let ran = task.started_at.is_some()
            || (ended().any(|container| container.exit_code.is_some())
                && ended().all(|c| c.exit_code.is_some() || c.reason.is_none()));
        let (code, usual) = match ran {
            true => (StopCode::EssentialContainerExited, "Essential container in task exited"),
            false => (StopCode::TaskFailedToStart, "Task failed to start"),
        };
        task.request_stop(code, report.reason.as_deref().unwrap_or(usual), now);
    }
    if report.status == Status::Stopped {
        task.finish(now);
    }
}

fn apply_container(container: &mut Container, change: &ContainerReport) {
    if change.status < container.status {
        return;
    }
    // What a container waited for, or how a check failed, is no reason for what happens next.
    if container.status != Status::Stopped || change.reason.is_some() {
        container.reason.clone_from(&change.reason);
    }
    container.status = change.status;
    container.health = container.health.map(|known| change.health.unwrap_or(known));
    container.runtime_id = change.runtime_id.clone().or(container.runtime_id.take());
    let digest = || change.image_digest.clone().filter(|digest| is_digest(digest));
    container.image_digest = container.image_digest.take().or_else(digest);
    if change.status == Status::Stopped {
        container.exit_code = container.exit_code.or(change.exit_code);
    }
    if !change.network_bindings.is_empty() {
        container.network_bindings.clone_from(&change.network_bindings);
    }
}

/// It may become part of an image's name for other hosts.
fn is_digest(text: &str) -> bool {
    let is_plain = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
    text.split_once(':').is_some_and(|(algorithm, hash)| is_plain(algorithm) && is_plain(hash))
}
