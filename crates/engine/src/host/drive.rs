//! Compares a task with what it should be, and does whatever can be done now.

use std::net::Ipv4Addr;
use std::time::Duration;

use model::{Status, TaskReport, Timestamp};

use super::worker::Worker;
use super::{Effect, Shared, waiting_for_runtime};
use crate::admission::Admission;
use crate::container::{Goal, Situation};
use crate::ordering::{Gate, Moment};
use crate::resource;
use crate::retry::Alarm;
use crate::task::Phase;
use crate::{ImageReference, Network, Resource};

/// The server thinks that there is room, so it would never place the task elsewhere.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(300);

impl Worker {
    pub fn advance(&mut self, shared: &mut Shared, now: Timestamp) {
        // One container's end can decide the next one's, with no call in between.
        let mut before = None;
        while before.replace(self.progress()) != Some(self.progress()) {
            self.alarm = Alarm::default();
            self.stop_if_due(shared, now);
            self.task.follow_containers(now);
            self.admit(shared, now);
            self.drive_resources(shared, now);
            self.consult_graph(shared, now);
            self.fetch_images(shared, now);
            self.drive_containers(shared, now);
        }
        self.probe(shared, now);
        self.store(shared, now);
        self.report(shared, now);
    }

    fn progress(&self) -> (bool, Vec<Phase>) {
        (self.task.is_stopping(), self.task.containers.iter().map(|each| each.phase).collect())
    }

    fn stop_if_due(&mut self, shared: &Shared, now: Timestamp) {
        let task = &mut self.task;
        if task.is_stopping() {
            return;
        }
        if task.containers.iter().all(|container| container.phase < Phase::Created) {
            task.boot_id.clone_from(&shared.settings.boot_id);
        }
        let is_over = |limit: &Duration| self.alarm.has_come(task.accepted_at + *limit, now);
        let reason = if task.boot_id != shared.settings.boot_id {
            "The host rebooted".to_owned()
        } else if self.slots.iter().any(|slot| slot.driver.met_restart) {
            "The container runtime lost its containers, as Docker does at a restart without live-restore".to_owned()
        } else if let Some(limit) = task.spec.time_limit.filter(is_over) {
            format!("Task reached its time limit of {limit:?}")
        } else {
            return;
        };
        task.request_stop(now, Some(reason));
    }

    fn admit(&mut self, shared: &mut Shared, now: Timestamp) {
        let (id, capacity) = (self.task.id(), &shared.settings.capacity);
        self.shortage = None;
        if self.task.status() == Status::Stopped {
            shared.admission.release(id);
        }
        if self.task.is_stopping() || shared.admission.is_admitted(id) {
            return;
        }
        let needs = self.task.spec.needs();
        let Some(shortage) = shared.admission.shortage(&needs, capacity) else {
            return shared.admission.charge(id, needs);
        };
        let never_fits = Admission::default().shortage(&needs, capacity).is_some();
        if never_fits || self.alarm.has_come(self.task.accepted_at + LONGEST_WAIT_FOR_ROOM, now) {
            let reason =
                format!("ResourceInitializationError: the host has no room for {shortage}");
            self.task.request_stop(now, Some(reason));
        }
        self.shortage = Some(shortage);
    }

    fn drive_resources(&mut self, shared: &mut Shared, now: Timestamp) {
        let Self { task, graph, resources, stored, shortage, alarm, .. } = self;
        // Intent first: nothing is made that a restart would not know about.
        let may_provide = stored.is_some() && shortage.is_none();
        let all_are =
            |phase| task.is_stopping() && task.containers.iter().all(|c| c.phase >= phase);
        for (position, (driver, resource)) in
            resources.iter_mut().zip(&task.spec.resources).enumerate()
        {
            let goal = match resource {
                _ if may_provide && graph.wants(task, position) => resource::Goal::Provided,
                Resource::Cgroup(_) | Resource::Secrets(_) | Resource::Interface(_)
                    if all_are(Phase::Stopped) =>
                {
                    resource::Goal::Released
                }
                Resource::Volume(_) if all_are(Phase::Removed) => resource::Goal::Released,
                _ => continue,
            };
            if let Some(call) = driver.next(resource, goal, now, alarm) {
                shared.effects.push(Effect::Resource { task: task.id(), resource: position, call });
            }
        }
    }

    fn resource_gates(&self) -> Vec<Gate> {
        self.resources
            .iter()
            .zip(&self.task.spec.resources)
            .map(|(driver, it)| driver.gate(it))
            .collect()
    }

    /// Releases the containers whose needs hold, and fails those whose needs never will.
    fn consult_graph(&mut self, shared: &Shared, now: Timestamp) {
        let resources = self.resource_gates();
        let moment =
            Moment { resources: &resources, start_timeout: shared.settings.start_timeout, now };
        // After a restart of ours, a dependency may have ended well, or a dependent be running.
        let is_sure = self.slots.iter().zip(self.task.each()).all(|(slot, (spec, container))| {
            let is_probed = spec.probe.is_some() && container.phase == Phase::Running;
            container.phase >= Phase::Stopped
                || (slot.driver.is_settled(container) && (!is_probed || slot.prober.has_answered()))
        });
        for (position, slot) in self.slots.iter_mut().enumerate() {
            let gate = match self.task.containers[position].phase {
                _ if self.task.is_stopping() || self.shortage.is_some() => Gate::Waiting(None),
                Phase::Pending | Phase::Pulled => {
                    self.graph.gate(&self.task, position, &moment, &mut self.alarm)
                }
                // It was released once. Only its resources may need providing again.
                Phase::Created => self.graph.resources_gate(position, &resources),
                Phase::Running | Phase::Stopped | Phase::Removed => Gate::Open,
            };
            (slot.is_released, slot.waiting) = (gate == Gate::Open, None);
            match gate {
                Gate::Shut(cause) if is_sure => {
                    let spec = &self.task.spec.containers[position];
                    let reason = match cause.starts_with(resource::FAILED) {
                        true => cause.clone(),
                        false => {
                            format!("Task failed to start: container '{}': {cause}", spec.name)
                        }
                    };
                    if spec.essential {
                        self.task.request_stop(now, Some(reason));
                    }
                    self.task.containers[position].fail(cause);
                }
                Gate::Waiting(reason) => slot.waiting = reason,
                Gate::Open | Gate::Shut(_) => {}
            }
        }
    }

    fn fetch_images(&mut self, shared: &mut Shared, now: Timestamp) {
        let may_pull = !self.task.is_stopping() && self.shortage.is_none();
        let resources = self.resource_gates();
        for (position, slot) in self.slots.iter_mut().enumerate() {
            let (spec, container) =
                (&self.task.spec.containers[position], &mut self.task.containers[position]);
            let has_login = || {
                spec.login().is_none()
                    || self.graph.resources_gate(position, &resources) == Gate::Open
            };
            let is_in_turn = slot.is_released || (!shared.settings.pulls_in_order && has_login());
            slot.awaited_image = None;
            if !(may_pull
                && is_in_turn
                && slot.driver.has_looked
                && container.phase == Phase::Pending)
            {
                continue;
            }
            let Some(image) = ImageReference::parse(&spec.image) else {
                container.fail(format!(
                    "CannotPullContainerError: '{}' is not an image's name",
                    spec.image
                ));
                continue;
            };
            let call = shared.images.want(&image, now, &mut self.alarm);
            shared.effects.extend(call.map(|call| Effect::Image { image: image.clone(), call }));
            if shared.images.is_pulling(&image) && !spec.is_holder {
                self.task.pull_started_at.get_or_insert(now);
            }
            slot.awaited_image = Some(image);
        }
    }

    fn drive_containers(&mut self, shared: &mut Shared, now: Timestamp) {
        let Self { task, graph, slots, stored, alarm, .. } = self;
        let cleanup_at = task.stop_acknowledged_at.map(|at| at + shared.settings.cleanup_wait);
        let is_cleaning = cleanup_at.is_some_and(|at| alarm.has_come(at, now));
        for (position, slot) in slots.iter_mut().enumerate() {
            // Intent first, as for resources.
            let phase = task.containers[position].phase;
            let is_stored = stored.as_ref().is_some_and(|s| s.containers[position].phase == phase);
            let goal = match task.is_stopping() {
                _ if is_cleaning => Goal::Removed,
                true if graph.may_stop(task, position) => Goal::Stopped,
                false if is_stored && slot.is_released => Goal::Running,
                _ => Goal::Held,
            };
            let spec = &task.spec.containers[position];
            let situation =
                Situation { settings: &shared.settings, task: &task.spec, spec, goal, now };
            if let Some(call) = slot.driver.next(&mut task.containers[position], &situation, alarm)
            {
                // An id outlasts `docker rename`.
                let id = task.containers[position].runtime_id.clone();
                let (task, name) = (task.spec.id, id.unwrap_or_else(|| spec.runtime_name.clone()));
                shared.effects.push(Effect::Call { task, container: position, name, call });
            }
        }
    }

    fn probe(&mut self, shared: &mut Shared, now: Timestamp) {
        for (position, (slot, (spec, container))) in
            self.slots.iter_mut().zip(self.task.each()).enumerate()
        {
            let Some(probe) = &spec.probe else { continue };
            if slot.prober.is_due(probe, container, now, &mut self.alarm) {
                let own =
                    (self.task.spec.network == Network::Host).then_some(Ipv4Addr::LOCALHOST.into());
                let own = own.or(self.task.spec.interface().map(crate::Interface::qualified));
                let (task, address, probe) =
                    (self.task.id(), own.or(container.address), probe.clone());
                shared.effects.push(Effect::Probe { task, container: position, address, probe });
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
        let report = self.current_report(shared);
        if let Some(message) =
            self.delivery.offer(&report, &mut shared.last_message, now, &mut self.alarm)
        {
            let (arn, report) = (self.task.spec.arn.clone(), Box::new(report));
            shared.effects.push(Effect::Report { message, arn, report });
        }
    }

    fn current_report(&self, shared: &Shared) -> TaskReport {
        self.task.report(|position| {
            let (slot, phase) = (&self.slots[position], self.task.containers[position].phase);
            let runtime = slot.driver.trouble.as_ref().map(waiting_for_runtime);
            if phase >= Phase::Running {
                return runtime.filter(|_| phase == Phase::Running);
            }
            let disk = self.store_trouble.as_ref();
            (disk.map(|cause| format!("Waiting for the agent to store its state: {cause}")))
                .or_else(|| Some(format!("Waiting for {} on the host", self.shortage.as_ref()?)))
                .or_else(|| shared.images.waiting(slot.awaited_image.as_ref()?))
                .or(runtime)
                .or_else(|| slot.waiting.clone())
        })
    }
}
