//! Plays the shell. Effects wait in a queue, so that a test can reorder, fail or lose them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use engine::fake::FakeRuntime;
use engine::runtime::{CallError, Image, ImageCall, Observed};
use engine::{ContainerSpec, Effect, Host, ImageReference, Input, Settings, TaskSpec, stored};
use model::{TaskId, TaskReport, Timestamp};

pub const CLEANUP_WAIT: Duration = Duration::from_secs(3600);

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
    pub now: Timestamp,
    pub runtime: FakeRuntime,
    pub disk: BTreeMap<TaskId, String>,
    pub effects: VecDeque<Effect>,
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

pub fn task(id: u128, containers: impl Into<Vec<ContainerSpec>>) -> TaskSpec {
    TaskSpec {
        family: "f".to_owned(),
        revision: "1".to_owned(),
        containers: containers.into(),
        ..TaskSpec::empty(TaskId(id), format!("arn-{id}"))
    }
}

pub fn stop(id: u128) -> Input {
    Input::Stop(task(id, []))
}

pub fn name(id: u128, container: &str) -> String {
    format!("ecs-f-1-{container}-{}", TaskId(id))
}

fn host(disk: &BTreeMap<TaskId, String>) -> Host {
    let settings = Settings {
        agent_id: "agent".to_owned(),
        cluster: "default".to_owned(),
        stop_timeout: Duration::from_secs(30),
        cleanup_wait: CLEANUP_WAIT,
    };
    Host::new(
        settings,
        disk.values().map(|text| stored::decode(text.as_bytes()).unwrap()).collect(),
    )
}

impl Machine {
    pub fn new() -> Self {
        let mut runtime = FakeRuntime::default();
        runtime.images.insert(ImageReference::parse("local").unwrap(), Image::default());
        let (disk, effects, reports) = Default::default();
        let mut machine =
            Self { host: host(&disk), now: Timestamp(0), runtime, disk, effects, reports };
        machine.restart();
        machine
    }

    /// Kills the agent with whatever it was about to do, and starts it again.
    pub fn restart(&mut self) {
        self.effects.clear();
        self.runtime.events.clear();
        self.host = host(&self.disk);
        self.give(Input::Resync);
        self.give(Input::Connected);
    }

    pub fn give(&mut self, input: Input) {
        self.effects.extend(self.host.step(input, self.now));
    }

    pub fn run(&mut self, task: TaskSpec) {
        self.give(Input::Run(task));
        self.settle();
    }

    pub fn settle(&mut self) {
        self.settle_with(|_| Fate::Works);
    }

    pub fn settle_with(&mut self, mut fate: impl FnMut(&Effect) -> Fate) {
        for _ in 0..10_000 {
            for name in std::mem::take(&mut self.runtime.events) {
                self.give(Input::Changed(engine::task_of_container(&name).unwrap()));
            }
            let Some(effect) = self.effects.pop_front() else { return };
            let fate = fate(&effect);
            self.carry_out(effect, fate);
        }
        panic!("the engine does not come to rest");
    }

    /// Lets time pass, stopping at each of the engine's timers.
    pub fn wait(&mut self, duration: Duration) {
        let until = self.now + duration;
        self.settle();
        while let Some(due) = self.host.next_due().filter(|due| *due <= until) {
            self.now = self.now.max(due);
            self.give(Input::Tick);
            self.settle();
        }
        self.now = until;
    }

    pub fn carry_out(&mut self, effect: Effect, fate: Fate) {
        let (happens, is_heard) = (fate != Fate::Fails, fate == Fate::Works);
        let timed_out = || CallError::Unknown("no answer".to_owned());
        let answer = match effect {
            Effect::Store(record) => {
                if happens {
                    self.disk.insert(record.id(), stored::encode(&record).unwrap());
                }
                let result = if is_heard { Ok(()) } else { Err("disk full".to_owned()) };
                Input::Stored { task: record.id(), result }
            }
            Effect::Call { task, container, name, call } => {
                let result = happens.then(|| self.runtime.call(&name, &call)).filter(|_| is_heard);
                Input::Called { task, container, result: result.unwrap_or(Err(timed_out())) }
            }
            Effect::Image(call) => {
                let result = happens.then(|| self.runtime.image(&call)).filter(|_| is_heard);
                let (ImageCall::Inspect(image) | ImageCall::Pull { image, .. }) = call;
                Input::ImageCalled { image, result: result.unwrap_or(Err(timed_out())) }
            }
            Effect::Report { message, report, .. } => {
                self.reports.extend(happens.then_some(*report));
                if !is_heard {
                    return;
                }
                Input::ReportAcknowledged(message)
            }
            Effect::Forget(task) => return drop(self.disk.remove(&task)),
        };
        self.give(answer);
    }

    /// As for the server, a report that comes late takes nothing back.
    pub fn last_report(&self, id: u128) -> &TaskReport {
        let reports = self.reports.iter().filter(|report| report.task == TaskId(id));
        reports.max_by_key(|report| report.status).unwrap()
    }

    pub fn running(&self) -> Vec<&str> {
        let containers = self.runtime.containers.iter();
        let running = containers.filter(|(_, each)| matches!(each.state, Observed::Running { .. }));
        running.map(|(name, _)| name.as_str()).collect()
    }
}
