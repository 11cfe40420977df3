//! What the log says about committed changes.

use control::capacity::activities::ActivityStatus;
use control::services::Service;
use control::tasks::Task;
use control::{Change, Delta};
use model::HealthStatus::Unhealthy;
use model::Status;

pub fn log(change: &Change) {
    match change {
        Change::Task(Delta { before, after: Some(task) }) => log_task(before.as_deref(), task),
        Change::Service(Delta { before, after: Some(service) }) => {
            log_events(before.as_deref(), service);
        }
        Change::Instance(Delta { before: Some(before), after: Some(after) }) => {
            let (instance, reason) = (after.id, after.runtime.reason.as_deref());
            match (before.runtime.status, after.runtime.status) {
                (Unhealthy, Unhealthy) => {}
                (_, Unhealthy) => tracing::warn!(%instance, reason, "a host is UNHEALTHY"),
                (Unhealthy, _) => tracing::info!(%instance, "a host is no longer UNHEALTHY"),
                _ => {}
            }
            match (before.lost_at, after.lost_at) {
                (None, Some(_)) => tracing::warn!(%instance, "a host is lost"),
                (Some(_), None) => tracing::info!(%instance, "a lost host is back"),
                _ => {}
            }
        }
        Change::Activity(Delta { before, after: Some(activity) })
            if before.as_ref().is_none_or(|before| before.status != activity.status) =>
        {
            let (group, status, message) =
                (&*activity.group, activity.status, activity.message.as_deref());
            match status {
                ActivityStatus::Failed => {
                    tracing::warn!(group, %status, cause = message, "{}", activity.description)
                }
                _ => {
                    tracing::info!(group, %status, cause = message.unwrap_or(&activity.cause), "{}", activity.description)
                }
            }
        }
        Change::Absence(Delta { after: Some(absence), .. }) if absence.is_held() => {
            let instance = absence.instance();
            tracing::warn!(%instance, "over half of a cluster is silent, so this host is not given up");
        }
        _ => {}
    }
}

fn log_task(before: Option<&Task>, task: &Task) {
    if before.is_some_and(|before| before.status == task.status) {
        return;
    }
    let (id, definition) = (task.id, &task.definition);
    match (task.status, &task.stop) {
        (Status::Running, _) => tracing::info!(task = %id, %definition, "a task is running"),
        (Status::Stopped, Some(stop)) => {
            let cause = task.containers.iter().find_map(|each| each.reason.as_deref());
            let reason = stop.reason.as_str();
            tracing::info!(task = %id, %definition, reason, cause, "a task has stopped");
        }
        _ => {}
    }
}

fn log_events(before: Option<&Service>, service: &Service) {
    let last_told = before.and_then(|before| before.events.first()).map(|event| event.id);
    let fresh = service.events.iter().take_while(|event| Some(event.id) != last_told).count();
    for event in service.events.iter().take(fresh).rev() {
        tracing::info!("{}", event.message);
    }
}
