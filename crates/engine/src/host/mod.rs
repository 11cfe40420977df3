mod worker;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::{TaskId, TaskReport, Timestamp};

use crate::images::{Images, Progress};
use crate::runtime::{Call, CallError, Image, ImageCall, Outcome};
use crate::{ImageReference, MessageId, Task, TaskSpec};
use worker::Worker;

#[derive(Clone, Debug)]
pub struct Settings {
    pub agent_id: String,
    pub cluster: String,
    /// For a container with no `stopTimeout`.
    pub stop_timeout: Duration,
    /// How long a stopped task's containers are kept, for their logs.
    pub cleanup_wait: Duration,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// A task that is known already is left as it is.
    Run(TaskSpec),
    /// Of a known task only the id counts. Otherwise its containers are looked for by name.
    Stop(TaskSpec),
    /// A payload that cannot be run. A task that is known already is left as it is.
    Refuse {
        task: TaskId,
        arn: String,
        reason: String,
    },
    Connected,
    Disconnected,
    ReportAcknowledged(MessageId),
    /// The runtime mentioned one of this task's containers.
    Changed(TaskId),
    /// Events may have been missed.
    Resync,
    /// It is `next_due`.
    Tick,
    Stored {
        task: TaskId,
        result: Result<(), String>,
    },
    Called {
        task: TaskId,
        container: usize,
        result: Result<Outcome, CallError>,
    },
    ImageCalled {
        image: ImageReference,
        result: Result<Option<Image>, CallError>,
    },
}

/// Effects may run in any order. Each of the first three must be answered, once.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answer `Stored`.
    Store(Box<Task>),
    /// Answer `Called`.
    Call {
        task: TaskId,
        container: usize,
        name: String,
        call: Call,
    },
    /// Answer `ImageCalled`.
    Image(ImageCall),
    Report {
        message: MessageId,
        arn: String,
        report: Box<TaskReport>,
    },
    /// Delete the stored task.
    Forget(TaskId),
}

pub struct Host {
    workers: BTreeMap<TaskId, Worker>,
    shared: Shared,
}

/// What the tasks have in common.
struct Shared {
    settings: Settings,
    images: Images,
    connected: bool,
    last_message: MessageId,
    effects: Vec<Effect>,
}

impl Host {
    /// Nothing happens to the `stored` tasks until the first `Resync`.
    pub fn new(settings: Settings, stored: Vec<Task>) -> Self {
        let images = Images::default();
        Self {
            workers: stored.into_iter().map(|task| (task.id(), Worker::resume(task))).collect(),
            shared: Shared {
                settings,
                images,
                connected: false,
                last_message: 0,
                effects: Vec::new(),
            },
        }
    }

    pub fn step(&mut self, input: Input, now: Timestamp) -> Vec<Effect> {
        for id in self.absorb(input, now) {
            let Some(worker) = self.workers.get_mut(&id) else { continue };
            worker.advance(&mut self.shared, now);
            if worker.is_finished() {
                self.workers.remove(&id);
                self.shared.effects.push(Effect::Forget(id));
            }
        }
        std::mem::take(&mut self.shared.effects)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.workers.values().filter_map(Worker::next_due).min()
    }

    /// The tasks that we mean to run, but that the server's manifest does not.
    pub fn surplus(&self, manifest: &BTreeSet<TaskId>) -> impl Iterator<Item = &Task> {
        let tasks = self.workers.values().map(Worker::task);
        tasks.filter(|task| task.stop.is_none() && !manifest.contains(&task.id()))
    }

    /// Takes in what an input tells us, and returns the tasks that it bears on.
    fn absorb(&mut self, input: Input, now: Timestamp) -> Vec<TaskId> {
        match input {
            Input::Run(spec) => {
                let id = spec.id;
                let worker = self.workers.entry(id).and_modify(Worker::report_again);
                worker.or_insert_with(|| Worker::new(spec));
                vec![id]
            }
            Input::Stop(spec) => {
                let id = spec.id;
                self.workers.entry(id).or_insert_with(|| Worker::new(spec)).stop(now, None);
                vec![id]
            }
            Input::Refuse { task, arn, reason } => {
                if let Entry::Vacant(entry) = self.workers.entry(task) {
                    entry.insert(Worker::new(TaskSpec::empty(task, arn))).stop(now, Some(reason));
                }
                vec![task]
            }
            Input::Connected => {
                self.shared.connected = true;
                self.each(Worker::reconnected)
            }
            Input::Disconnected => {
                self.shared.connected = false;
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
            Input::Called { task, container, result } => {
                self.one(task, |worker| worker.called(container, result, now))
            }
            Input::ImageCalled { image, result } => {
                let progress = self.shared.images.finish(&image, result, now);
                if let Progress::Pull(call) = &progress {
                    self.shared.effects.push(Effect::Image(call.clone()));
                }
                self.each(|worker| worker.image_progressed(&image, &progress, now))
            }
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
