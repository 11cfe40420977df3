//! One task, and the work in progress on it.

use model::{Status, TaskReport, Timestamp};

use super::{Effect, Shared};
use crate::container::{Driver, Goal, Situation};
use crate::delivery::Delivery;
use crate::images::{Images, Progress};
use crate::request::container_name;
use crate::retry::{Alarm, Retry};
use crate::runtime::{CallError, Outcome};
use crate::task::Phase;
use crate::{ImageReference, MessageId, Task, TaskSpec};

pub struct Worker {
    task: Task,
    drivers: Vec<Driver>,
    /// What the disk is known to hold.
    stored: Option<Task>,
    storing: Option<Task>,
    store_retry: Retry,
    store_trouble: Option<String>,
    delivery: Delivery,
    alarm: Alarm,
}

impl Worker {
    pub fn new(spec: TaskSpec) -> Self {
        let task = Task::new(spec);
        // The server knows that a task which it has just sent is pending.
        let delivery = Delivery::of_known(task.report(|_| None));
        Self { stored: None, delivery, ..Self::resume(task) }
    }

    pub fn resume(task: Task) -> Self {
        let delivery = match task.stop_acknowledged_at {
            Some(_) => Delivery::of_known(task.report(|_| None)),
            None => Delivery::default(),
        };
        let mut worker = Self {
            drivers: task.containers.iter().map(|_| Driver::default()).collect(),
            stored: Some(task.clone()),
            storing: None,
            store_retry: Retry::default(),
            store_trouble: None,
            delivery,
            alarm: Alarm::default(),
            task,
        };
        worker.doubt();
        worker
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.alarm.0
    }

    pub fn is_finished(&self) -> bool {
        self.task.stop_acknowledged_at.is_some()
            && self.storing.is_none()
            && self.task.containers.iter().all(|container| container.phase == Phase::Removed)
    }

    pub fn stop(&mut self, now: Timestamp, reason: Option<String>) {
        self.task.request_stop(now, reason);
        self.report_again();
    }

    /// For when the server shows that it lacks what it acknowledged.
    pub fn report_again(&mut self) {
        if self.task.status() != Status::Pending {
            self.delivery = Delivery::default();
        }
    }

    pub fn reconnected(&mut self) -> bool {
        let is_open = self.task.stop_acknowledged_at.is_none();
        if is_open {
            self.delivery = Delivery::default();
        }
        is_open
    }

    pub fn acknowledge(&mut self, message: MessageId, now: Timestamp) -> bool {
        let status = self.delivery.acknowledge(message).map(|report| report.status);
        if status == Some(Status::Stopped) {
            self.task.stop_acknowledged_at.get_or_insert(now);
        }
        status.is_some()
    }

    pub fn doubt(&mut self) {
        self.drivers.iter_mut().for_each(Driver::doubt);
    }

    pub fn stored(&mut self, result: Result<(), String>, now: Timestamp) {
        // After a failure the disk may hold either version.
        self.stored = self.storing.take().filter(|_| result.is_ok());
        match result {
            Ok(()) => self.store_retry = Retry::default(),
            Err(_) => self.store_retry.attempted(now),
        }
        self.store_trouble = result.err();
    }

    pub fn called(&mut self, position: usize, result: Result<Outcome, CallError>, now: Timestamp) {
        if let Some((driver, container)) =
            self.drivers.get_mut(position).zip(self.task.containers.get_mut(position))
        {
            driver.finish(container, result, now);
        }
    }

    /// Returns whether a container was waiting for the image.
    pub fn image_progressed(
        &mut self,
        image: &ImageReference,
        progress: &Progress,
        now: Timestamp,
    ) -> bool {
        let waiting: Vec<_> = (0..self.drivers.len())
            .filter(|&position| self.awaited_image(position).as_ref() == Some(image))
            .collect();
        for &position in &waiting {
            let container = &mut self.task.containers[position];
            match progress {
                Progress::Stalled | Progress::Pull(_) => continue,
                Progress::Failed(cause) => container.fail(cannot_pull(cause)),
                Progress::Ready { digest } => {
                    container.phase = Phase::Pulled;
                    container.image_digest.clone_from(digest);
                }
            }
            self.task.pull_stopped_at = self.task.pull_started_at.map(|_| now);
        }
        !waiting.is_empty()
    }

    fn awaited_image(&self, position: usize) -> Option<ImageReference> {
        (self.task.containers[position].phase == Phase::Pending)
            .then(|| ImageReference::parse(&self.task.spec.containers[position].image))?
    }

    /// Does whatever can be done now.
    pub fn advance(&mut self, shared: &mut Shared, now: Timestamp) {
        self.alarm = Alarm::default();
        self.fetch_images(shared, now);
        self.task.follow_containers(now);
        self.drive_containers(shared, now);
        self.store(shared, now);
        self.report(shared, now);
    }

    fn fetch_images(&mut self, shared: &mut Shared, now: Timestamp) {
        for position in 0..self.drivers.len() {
            if self.task.stop.is_some() || self.task.containers[position].phase != Phase::Pending {
                continue;
            }
            let Some(image) = self.awaited_image(position) else {
                let name = &self.task.spec.containers[position].image;
                let reason = cannot_pull(&format!("'{name}' is not a valid image name"));
                self.task.containers[position].fail(reason);
                continue;
            };
            let call = shared.images.want(&image, now, &mut self.alarm);
            shared.effects.extend(call.map(Effect::Image));
            if shared.images.is_pulling(&image) {
                self.task.pull_started_at.get_or_insert(now);
            }
        }
    }

    fn drive_containers(&mut self, shared: &mut Shared, now: Timestamp) {
        let Self { task, drivers, stored, alarm, .. } = self;
        let cleanup_at = task.stop_acknowledged_at.map(|at| at + shared.settings.cleanup_wait);
        let cleaning = cleanup_at.is_some_and(|at| alarm.has_come(at, now));
        for (position, (driver, container)) in
            drivers.iter_mut().zip(&mut task.containers).enumerate()
        {
            // Intent first: nothing is created or started that a restart would not know about.
            let is_stored =
                stored.as_ref().is_some_and(|s| s.containers[position].phase == container.phase);
            let goal = match (cleaning, &task.stop) {
                (true, _) => Goal::Removed,
                (false, Some(_)) => Goal::Stopped,
                (false, None) if is_stored => Goal::Running,
                (false, None) => Goal::Held,
            };
            let spec = &task.spec.containers[position];
            let situation =
                Situation { settings: &shared.settings, task: &task.spec, spec, goal, now };
            if let Some(call) = driver.next(container, &situation, alarm) {
                let name = container_name(&task.spec, spec);
                shared.effects.push(Effect::Call {
                    task: task.spec.id,
                    container: position,
                    name,
                    call,
                });
            }
        }
    }

    fn store(&mut self, shared: &mut Shared, now: Timestamp) {
        let is_needed = self.stored.as_ref() != Some(&self.task) && !self.is_finished();
        if is_needed && self.storing.is_none() && self.store_retry.is_due(now, &mut self.alarm) {
            self.storing = Some(self.task.clone());
            shared.effects.push(Effect::Store(Box::new(self.task.clone())));
        }
    }

    fn report(&mut self, shared: &mut Shared, now: Timestamp) {
        // The server hears nothing that a restart would take back, unless the disk has failed.
        let is_settled = self.stored.as_ref() == Some(&self.task) || self.store_trouble.is_some();
        if !(shared.connected && is_settled) {
            return;
        }
        let report = self.current_report(&shared.images);
        if let Some(message) =
            self.delivery.offer(&report, &mut shared.last_message, now, &mut self.alarm)
        {
            let (arn, report) = (self.task.arn().to_owned(), Box::new(report));
            shared.effects.push(Effect::Report { message, arn, report });
        }
    }

    fn current_report(&self, images: &Images) -> TaskReport {
        self.task.report(|position| {
            let image = self.awaited_image(position);
            let runtime_trouble = (self.drivers[position].trouble.as_ref())
                .or_else(|| images.trouble(image.as_ref()?));
            if let Some(cause) = &self.store_trouble {
                Some(format!("Waiting for the agent to store its state: {cause}"))
            } else if let Some(image) = image.filter(|image| images.is_pulling(image)) {
                Some(format!("Pulling {image}"))
            } else {
                runtime_trouble.map(|cause| format!("Waiting for the container runtime: {cause}"))
            }
        })
    }
}

fn cannot_pull(cause: &str) -> String {
    format!("CannotPullContainerError: {cause}")
}
