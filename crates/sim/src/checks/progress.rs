//! Nothing that readers have seen moves backwards, across crashes too.

use std::collections::BTreeMap;
use std::sync::Arc;

use control::capacity::machines::{Machine, Phase};
use control::services::{DeploymentId, DeploymentStatus, Service, ServiceId, ServiceStatus};
use control::tasks::Task;
use control::{Change, Delta};

use crate::clock::Clock;

/// Words of events and of scaling activities, to count how often the seeds get there.
const RARE: [&str; 18] = [
    "deployment completed",
    "deployment failed",
    "rolling back",
    "due to an unhealthy status",
    "unable to consistently start",
    "AZ Rebalancing in progress",
    "tasks under protection",
    "is replacing its tasks",
    "is not replacing its tasks",
    "has paused replacing",
    "minimumHealthyPercent",
    "It failed.",
    "did not register",
    "was interrupted",
    "no longer lists it",
    "the host is lost",
    "refresh replaced it",
    "protected from scale-in",
];

#[derive(Default)]
pub struct Progress {
    tasks: BTreeMap<model::TaskId, Arc<Task>>,
    services: BTreeMap<ServiceId, ServiceStatus>,
    machines: BTreeMap<model::MachineId, Phase>,
    finished: BTreeMap<DeploymentId, DeploymentStatus>,
}

impl Progress {
    pub fn follow(&mut self, clock: &mut Clock, change: &Change) {
        match change {
            Change::Task(Delta { after: Some(task), .. }) => self.follow_task(clock, task),
            Change::Service(Delta { before, after: Some(service) }) => {
                let earlier = self.services.insert(service.id, service.status);
                assert!(earlier <= Some(service.status), "service {} came back", service.name);
                note_events(clock, before.as_deref(), service);
            }
            Change::ServiceDeployment(Delta { after: Some(record), .. }) => {
                let earlier = self.finished.get(&record.id);
                assert!(
                    earlier.is_none_or(|was| *was == record.status),
                    "{} ended twice",
                    record.id
                );
                self.finished.extend(record.finished_at.and(Some((record.id, record.status))));
            }
            Change::Instance(Delta { after: Some(host), .. }) => {
                let (token, is_lost) = (&host.client_token, host.lost_at.is_some());
                let runtime = host.runtime.status;
                clock.say(format_args!(
                    "  {token:?} {} {} {runtime} lost={is_lost}",
                    host.id, host.status
                ));
            }
            Change::Machine(Delta { after: Some(machine), .. }) => {
                let Machine { id, group, phase, departure, .. } = &**machine;
                clock.say(format_args!("  machine {id} of {group} {phase} {departure:?}"));
                assert!(self.machines.insert(*id, *phase) <= Some(*phase), "{id} moved backwards");
            }
            Change::Activity(Delta { after: Some(activity), .. }) => {
                let text = format!("{} {:?}", activity.cause, activity.message);
                RARE.into_iter().filter(|words| text.contains(words)).for_each(|w| clock.mark(w));
            }
            _ => {}
        }
    }

    fn follow_task(&mut self, clock: &Clock, task: &Arc<Task>) {
        let Task { id, status, group, definition, instance, stop, .. } = &**task;
        let (health, why) = (task.health(), stop.as_ref().map(|stop| &stop.reason));
        clock.say(format_args!(
            "  task {id} {group} {definition} on {instance:?} {status} {health:?} {why:?}"
        ));
        let Some(earlier) = self.tasks.insert(*id, task.clone()) else { return };
        let mut containers = earlier.containers.iter().zip(&task.containers);
        assert!(
            earlier.status <= *status
                && containers.all(|(was, is)| was.status <= is.status)
                && (earlier.stop.is_none() || earlier.stop == *stop)
                && (earlier.instance.is_none() || earlier.instance == *instance)
                && earlier.version < task.version,
            "task {id} moved backwards"
        );
    }
}

fn note_events(clock: &mut Clock, before: Option<&Service>, service: &Service) {
    let last_seen = before.and_then(|before| before.events.first());
    let fresh = service.events.iter().take_while(|event| Some(*event) != last_seen).count();
    for event in service.events[..fresh].iter().rev() {
        clock.say(format_args!("  {}", event.message));
        RARE.into_iter().filter(|words| event.message.contains(words)).for_each(|w| clock.mark(w));
    }
}
