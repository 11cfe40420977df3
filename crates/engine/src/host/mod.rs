mod drive;
mod messages;
mod worker;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use model::{TaskId, Timestamp};

pub use messages::{Effect, Input};
use worker::Worker;

use crate::admission::Admission;
use crate::images::{Ahead, Images, Progress};
use crate::{ImageReference, Ledger, MessageId, Settings, Task, TaskSpec};

pub struct Host {
    workers: BTreeMap<TaskId, Worker>,
    shared: Shared,
    ahead: Ahead,
    /// What the disk holds, or is being given.
    stored_ledger: Ledger,
    is_storing_ledger: bool,
    next_image_cleanup: Option<Timestamp>,
}

/// What the tasks have in common.
struct Shared {
    settings: Settings,
    images: Images,
    admission: Admission,
    connected: bool,
    last_message: MessageId,
    effects: Vec<Effect>,
}

impl Host {
    /// Nothing happens to the `stored` tasks until the first `Resync`.
    pub fn new(settings: Settings, stored: Vec<Task>, ledger: Ledger) -> Self {
        let (images, admission, effects) = Default::default();
        let mut shared =
            Shared { settings, images, admission, effects, connected: false, last_message: 0 };
        shared.images.ledger = ledger.clone();
        let workers = stored.into_iter().map(|task| (task.id(), Worker::resume(task, &mut shared)));
        let workers = workers.collect();
        Self {
            workers,
            shared,
            ahead: Ahead::default(),
            stored_ledger: ledger,
            is_storing_ledger: false,
            next_image_cleanup: None,
        }
    }

    pub fn step(&mut self, input: Input, now: Timestamp) -> Vec<Effect> {
        let mut woken = self.absorb(input, now);
        while !woken.is_empty() {
            woken.drain(..).for_each(|id| self.advance(id, now));
            if std::mem::take(&mut self.shared.admission.has_news) {
                woken = self.each(|worker| worker.awaits_admission());
            }
        }
        self.tend_images(now);
        std::mem::take(&mut self.shared.effects)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.workers
            .values()
            .filter_map(Worker::next_due)
            .chain(self.next_image_cleanup)
            .chain(self.ahead.alarm.0)
            .min()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.workers.values().map(Worker::task)
    }

    /// The tasks that we mean to run, but that the server's manifest does not.
    pub fn surplus(&self, manifest: &BTreeSet<TaskId>) -> impl Iterator<Item = &Task> {
        self.tasks().filter(|task| !task.is_stopping() && !manifest.contains(&task.id()))
    }

    fn advance(&mut self, id: TaskId, now: Timestamp) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.advance(&mut self.shared, now);
        if worker.is_finished() {
            self.workers.remove(&id);
            self.shared.effects.push(Effect::Forget(id));
        }
    }

    /// Takes in what an input tells us, and returns the tasks that it bears on.
    fn absorb(&mut self, input: Input, now: Timestamp) -> Vec<TaskId> {
        let Self { workers, shared, .. } = self;
        match input {
            Input::Run(spec) => {
                let id = spec.id;
                let worker = workers.entry(id).and_modify(Worker::report_again);
                worker.or_insert_with(|| Worker::new(*spec, shared, now));
                vec![id]
            }
            Input::Stop(spec) => {
                let id = spec.id;
                workers
                    .entry(id)
                    .or_insert_with(|| Worker::new(*spec, shared, now))
                    .stop(now, None);
                vec![id]
            }
            Input::Refuse { task, arn, reason } => {
                if let Entry::Vacant(entry) = workers.entry(task) {
                    let worker = Worker::new(TaskSpec::empty(task, arn), shared, now);
                    entry.insert(worker).stop(now, Some(reason));
                }
                vec![task]
            }
            Input::Pull { deployment, images } => {
                self.ahead.ask(deployment, &images);
                Vec::new()
            }
            Input::Connected => {
                shared.connected = true;
                self.each(Worker::reconnected)
            }
            Input::Disconnected => {
                shared.connected = false;
                Vec::new()
            }
            Input::ReportAcknowledged(message) => {
                self.each(|worker| worker.acknowledge(message, now))
            }
            Input::Changed(task) => self.one(task, Worker::doubt),
            Input::Resync => self.each(|worker| {
                worker.doubt();
                true
            }),
            Input::Tick => self.each(|worker| worker.next_due().is_some_and(|due| due <= now)),
            Input::Stored { task, result } => self.one(task, |worker| worker.stored(result, now)),
            Input::LedgerStored => {
                self.is_storing_ledger = false;
                Vec::new()
            }
            Input::Called { task, container, result } => {
                self.one(task, |worker| worker.called(container, result, now))
            }
            Input::ResourceCalled { task, resource, result } => {
                self.one(task, |worker| worker.resource_called(resource, result, now))
            }
            Input::Probed { task, container, result } => {
                self.one(task, |worker| worker.probed(container, result, now))
            }
            Input::ImageCalled { image, result } => {
                let progress = shared.images.finish(&image, result, &shared.settings, now);
                if let Progress::Call(call) = &progress {
                    shared.effects.push(Effect::Image { image: image.clone(), call: call.clone() });
                }
                self.ahead.progressed(&image, &progress);
                self.each(|worker| worker.image_progressed(&image, &progress, now))
            }
        }
    }

    fn tend_images(&mut self, now: Timestamp) {
        let Shared { images, settings, effects, .. } = &mut self.shared;
        effects.extend(self.ahead.advance(images, now));
        let workers = || self.workers.values();
        let cancelled = images.keep_only(|| {
            workers().flat_map(Worker::awaited_images).chain(self.ahead.awaited()).collect()
        });
        effects.extend(cancelled.into_iter().map(Effect::CancelPull));

        if self.next_image_cleanup.take_if(|due| *due <= now).is_some() {
            let containers = workers().flat_map(|worker| &worker.task().spec.containers);
            let in_use = containers.filter_map(|each| ImageReference::parse(&each.image)).collect();
            let removals = images.clean_up(&in_use, settings, now).into_iter();
            effects.extend(removals.map(|(image, call)| Effect::Image { image, call }));
        }
        if let Some(cleanup) = settings.image_cleanup.filter(|_| !images.ledger.is_empty()) {
            self.next_image_cleanup.get_or_insert(now + cleanup.interval);
        }

        if !self.is_storing_ledger && self.stored_ledger != images.ledger {
            (self.is_storing_ledger, self.stored_ledger) = (true, images.ledger.clone());
            effects.push(Effect::StoreLedger(images.ledger.clone()));
        }
    }

    fn one(&mut self, task: TaskId, update: impl FnOnce(&mut Worker)) -> Vec<TaskId> {
        self.workers.get_mut(&task).map(update).map(|()| task).into_iter().collect()
    }

    /// `update` says whether the input bears on the task.
    fn each(&mut self, mut update: impl FnMut(&mut Worker) -> bool) -> Vec<TaskId> {
        self.workers.iter_mut().filter_map(|(id, worker)| update(worker).then_some(*id)).collect()
    }
}

pub(crate) fn waiting_for_runtime(cause: &impl std::fmt::Display) -> String {
    format!("Waiting for the container runtime: {cause}")
}
