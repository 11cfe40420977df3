//! One task: the work in progress on it, and what each answer does to it.

use model::{Status, Timestamp};

use super::Shared;
use crate::container::Driver;
use crate::delivery::Delivery;
use crate::images::Progress;
use crate::ordering::Graph;
use crate::prober::Prober;
use crate::resource::ResourceDriver;
use crate::retry::{Alarm, Retry};
use crate::runtime::{CallError, Outcome};
use crate::task::Phase;
use crate::{ImageReference, MessageId, Task, TaskSpec};

pub struct Worker {
    pub(super) task: Task,
    pub(super) graph: Graph,
    /// In the order of the task's containers, and of its resources.
    pub(super) slots: Vec<Slot>,
    pub(super) resources: Vec<ResourceDriver>,
    /// What keeps the task off this host for now.
    pub(super) shortage: Option<String>,
    /// What the disk is known to hold.
    pub(super) stored: Option<Task>,
    pub(super) storing: Option<Task>,
    pub(super) store_retry: Retry,
    pub(super) store_trouble: Option<String>,
    pub(super) delivery: Delivery,
    pub(super) alarm: Alarm,
}

/// The work in progress on one container.
#[derive(Default)]
pub(super) struct Slot {
    pub driver: Driver,
    pub prober: Prober,
    /// The image that it has asked for, and not yet got.
    pub awaited_image: Option<ImageReference>,
    /// Whether all that it needs holds, and if not what to tell the user.
    pub is_released: bool,
    pub waiting: Option<String>,
}

impl Worker {
    pub fn new(spec: TaskSpec, shared: &mut Shared, now: Timestamp) -> Self {
        let mut task = Task::new(spec, &shared.settings.boot_id, now);
        // The server knows that a task which it has just sent is pending.
        let delivery = Delivery::of_known(task.report(|_| None));
        if let Err(cause) = Graph::of(&task.spec) {
            task.request_stop(now, Some(format!("InvalidTaskError: {cause}")));
        }
        Self { stored: None, delivery, ..Self::resume(task, shared) }
    }

    pub fn resume(task: Task, shared: &mut Shared) -> Self {
        // Admission comes before anything else, so a task that has begun had it.
        if task.status() != Status::Stopped
            && task.containers.iter().any(|c| c.phase > Phase::Pending)
        {
            shared.admission.charge(task.id(), task.spec.needs());
        }
        let delivery = match task.stop_acknowledged_at {
            Some(_) => Delivery::of_known(task.report(|_| None)),
            None => Delivery::default(),
        };
        let mut worker = Self {
            // One that has none was stopped when it came.
            graph: Graph::of(&task.spec).unwrap_or_default(),
            slots: task.containers.iter().map(|_| Slot::default()).collect(),
            resources: task.spec.resources.iter().map(|_| ResourceDriver::default()).collect(),
            shortage: None,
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

    pub fn awaits_admission(&self) -> bool {
        self.shortage.is_some()
    }

    pub fn awaited_images(&self) -> impl Iterator<Item = ImageReference> {
        self.slots.iter().filter_map(|slot| slot.awaited_image.clone())
    }

    pub fn is_finished(&self) -> bool {
        self.task.stop_acknowledged_at.is_some()
            && self.storing.is_none()
            && self.task.containers.iter().all(|container| container.phase == Phase::Removed)
            && self.resources.iter().all(ResourceDriver::is_released)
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
        self.slots.iter_mut().for_each(|slot| slot.driver.doubt());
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
        let Task { spec, containers, .. } = &mut self.task;
        if let Some(slot) = self.slots.get_mut(position) {
            slot.driver.finish(
                (&spec.containers[position], &mut containers[position]),
                result,
                now,
            );
        }
    }

    pub fn resource_called(
        &mut self,
        position: usize,
        result: Result<(), CallError>,
        now: Timestamp,
    ) {
        if let Some(driver) = self.resources.get_mut(position) {
            driver.finish(result, now);
        }
    }

    pub fn probed(&mut self, position: usize, result: Result<(), String>, now: Timestamp) {
        let Task { spec, containers, .. } = &mut self.task;
        if let Some(probe) = spec.containers.get(position).and_then(|each| each.probe.as_ref()) {
            self.slots[position].prober.finish(probe, &mut containers[position], result, now);
        }
    }

    /// Returns whether a container was waiting for the image.
    pub fn image_progressed(
        &mut self,
        image: &ImageReference,
        progress: &Progress,
        now: Timestamp,
    ) -> bool {
        let mut was_awaited = false;
        for (slot, container) in self.slots.iter().zip(&mut self.task.containers) {
            if slot.awaited_image.as_ref() != Some(image) {
                continue;
            }
            was_awaited = true;
            match progress {
                Progress::Stalled | Progress::Call(_) => continue,
                Progress::Failed(cause) => {
                    container.fail(format!("CannotPullContainerError: {cause}"))
                }
                Progress::Ready { digest } => {
                    container.phase = Phase::Pulled;
                    container.image_digest.clone_from(digest);
                }
            }
            self.task.pull_stopped_at = self.task.pull_started_at.map(|_| now);
        }
        was_awaited
    }
}
