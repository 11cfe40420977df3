//! Plays the shell. Effects wait in a queue, so that a test can reorder, fail or lose them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use engine::fake::FakeRuntime;
use engine::runtime::{CallError, Image, Observed};
use engine::{
    ContainerSpec, Effect, Host, ImageReference, Input, Ledger, Settings, TaskSpec, stored,
};
use model::task_definition::{Condition, ContainerDependency};
use model::{Resources, TaskId, TaskReport, Timestamp};

pub const CLEANUP_WAIT: Duration = Duration::from_secs(3600);
pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Works,
    /// It fails, or times out, without having happened.
    Fails,
    /// It happens, but that is never heard.
    AnswerIsLost,
}

pub struct Machine {
    host: Host,
    /// They apply from the next restart.
    pub settings: Settings,
    pub runtime: FakeRuntime,
    pub disk: BTreeMap<TaskId, String>,
    pub ledger: Ledger,
    pub effects: VecDeque<Effect>,
    pub probes_pass: bool,
    /// Everything that the server has heard, oldest first.
    pub reports: Vec<TaskReport>,
}

pub fn container(name: &str, command: &str) -> ContainerSpec {
    ContainerSpec {
        name: name.to_owned(),
        image: "local".to_owned(),
        essential: true,
        command: Some(vec![command.to_owned()]),
        ..Default::default()
    }
}

pub fn optional(container: ContainerSpec) -> ContainerSpec {
    ContainerSpec { essential: false, ..container }
}

pub fn after(other: &str, condition: Condition, mut container: ContainerSpec) -> ContainerSpec {
    container.depends_on.push(ContainerDependency { container_name: other.to_owned(), condition });
    container
}

/// A container's runtime name is its own, and its task's number.
pub fn task(id: u128, containers: impl Into<Vec<ContainerSpec>>) -> TaskSpec {
    let mut containers = containers.into();
    containers.iter_mut().for_each(|each| each.runtime_name = format!("{}{id}", each.name));
    TaskSpec { containers, ..TaskSpec::empty(TaskId(id), TaskId(id).to_string()) }
}

impl Machine {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            capacity: Resources { cpu: 1024, memory_mib: 1000, ..Default::default() },
            start_timeout: SECOND * 180,
            stop_timeout: SECOND * 30,
            cleanup_wait: CLEANUP_WAIT,
            ..Default::default()
        };
        change(&mut settings);
        let mut runtime = FakeRuntime::default();
        runtime.images.insert(ImageReference::parse("local").unwrap(), Image::default());
        let (disk, ledger, effects, reports) = Default::default();
        let host = Host::new(Settings::default(), Vec::new(), Ledger::default());
        let mut machine =
            Self { host, settings, runtime, disk, ledger, effects, probes_pass: true, reports };
        machine.restart();
        machine
    }

    /// Kills the agent with whatever it was about to do, and starts it again.
    pub fn restart(&mut self) {
        self.effects.clear();
        self.runtime.events.clear();
        let tasks = self.disk.values().map(|text| stored::decode(text.as_bytes()).unwrap());
        self.host = Host::new(self.settings.clone(), tasks.collect(), self.ledger.clone());
        self.give(Input::Resync);
        self.give(Input::Connected);
    }

    pub fn give(&mut self, input: Input) {
        self.effects.extend(self.host.step(input, self.runtime.now));
    }

    pub fn send(&mut self, task: TaskSpec) {
        self.give(Input::Run(Box::new(task)));
    }

    pub fn send_stop(&mut self, task: TaskSpec) {
        self.give(Input::Stop(Box::new(task)));
    }

    pub fn run(&mut self, task: TaskSpec) {
        self.send(task);
        self.settle();
    }

    pub fn stop(&mut self, id: u128) {
        self.send_stop(task(id, []));
        self.settle();
    }

    pub fn settle(&mut self) {
        self.settle_with(|_| Fate::Works);
    }

    pub fn settle_with(&mut self, mut fate: impl FnMut(&Effect) -> Fate) {
        assert!((0..10_000).any(|_| !self.step(&mut fate)), "the engine does not come to rest");
    }

    /// Carries out the next effect. Returns whether there was one.
    pub fn step(&mut self, fate: impl FnOnce(&Effect) -> Fate) -> bool {
        for arn in std::mem::take(&mut self.runtime.events) {
            self.give(Input::Changed(arn.parse().unwrap()));
        }
        let Some(effect) = self.effects.pop_front() else { return false };
        let fate = fate(&effect);
        self.carry_out(effect, fate);
        true
    }

    /// Lets time pass, stopping at each of the engine's timers.
    pub fn wait(&mut self, duration: Duration) {
        let until = self.runtime.now + duration;
        self.settle();
        while self.tick_by(until) {
            self.settle();
        }
        self.runtime.now = until;
    }

    /// Goes on to the engine's next timer, if it is no later than `until`.
    pub fn tick_by(&mut self, until: Timestamp) -> bool {
        let Some(due) = self.host.next_due().filter(|due| *due <= until) else { return false };
        self.runtime.now = self.runtime.now.max(due);
        self.give(Input::Tick);
        assert!(self.host.next_due() != Some(due), "a timer spins");
        true
    }

    pub fn carry_out(&mut self, effect: Effect, fate: Fate) {
        let (happens, is_heard) = (fate != Fate::Fails, fate == Fate::Works);
        fn heard<T>(result: Option<Result<T, CallError>>, is_heard: bool) -> Result<T, CallError> {
            result.filter(|_| is_heard).unwrap_or(Err(CallError::Unknown("no answer".to_owned())))
        }
        let answer = match effect {
            Effect::Store(record) => {
                if happens {
                    self.disk.insert(record.id(), stored::encode(&*record).unwrap());
                }
                let result = if is_heard { Ok(()) } else { Err("disk full".to_owned()) };
                Input::Stored { task: record.id(), result }
            }
            Effect::StoreLedger(ledger) => {
                self.ledger = stored::decode(stored::encode(&ledger).unwrap().as_bytes()).unwrap();
                Input::LedgerStored
            }
            Effect::Call { task, container, name, call } => {
                let result = heard(happens.then(|| self.runtime.call(&name, &call)), is_heard);
                Input::Called { task, container, result }
            }
            Effect::Resource { task, resource, call } => {
                let result = heard(happens.then(|| self.runtime.resource(&call)), is_heard);
                Input::ResourceCalled { task, resource, result }
            }
            Effect::Image { image, call } => {
                let result = heard(happens.then(|| self.runtime.image(&image, &call)), is_heard);
                Input::ImageCalled { image, result }
            }
            Effect::Probe { task, container, .. } => {
                let result = if self.probes_pass { Ok(()) } else { Err("refused".to_owned()) };
                Input::Probed { task, container, result }
            }
            Effect::Report { message, report, .. } => {
                self.reports.extend(happens.then_some(*report));
                if !is_heard {
                    return;
                }
                Input::ReportAcknowledged(message)
            }
            Effect::Forget(task) => return drop(self.disk.remove(&task)),
            Effect::CancelPull(_) | Effect::Pulled { .. } => return,
        };
        self.give(answer);
    }

    /// As for the server, a report that comes late takes nothing back.
    pub fn last_report(&self, id: u128) -> &TaskReport {
        let reports = self.reports.iter().filter(|report| report.task == TaskId(id));
        reports.max_by_key(|report| report.status).unwrap()
    }

    pub fn exit_codes(&self, id: u128) -> Vec<Option<i32>> {
        self.last_report(id).containers.iter().map(|each| each.exit_code).collect()
    }

    /// That of its first container.
    pub fn reason(&self, id: u128) -> &str {
        self.last_report(id).containers[0].reason.as_deref().unwrap_or_default()
    }

    pub fn stop_reason(&self, id: u128) -> &str {
        self.last_report(id).reason.as_deref().unwrap_or_default()
    }

    pub fn running(&self) -> Vec<&str> {
        let containers = self.runtime.containers.iter();
        let running = containers.filter(|(_, each)| matches!(each.state, Observed::Running { .. }));
        running.map(|(name, _)| name.as_str()).collect()
    }

    pub fn history(&self) -> String {
        self.runtime.history.join(" ")
    }
}
