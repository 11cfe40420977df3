//! A machine: its runtime and its disk, and the shell of the agent that comes and goes on it.

use std::collections::BTreeMap;
use std::time::Duration;

use control::instances::Registration;
use engine::fake::FakeRuntime;
use engine::runtime::{Call, CallError, Image, Observed};
use engine::{ContainerSpec, Effect, ImageReference, Input, Ledger, Settings, Task, TaskSpec};
use model::attributes::{MACHINE, ZONE};
use model::{HealthStatus, MachineId, Resources, TaskId, Timestamp};

use crate::catalogue;
use crate::clock::{Clock, Event};
use crate::network::{Link, Network, ToAgent, ToServer};
use crate::server::CLUSTER;

const DIAL_DEADLINE: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(35);

pub struct Host {
    number: usize,
    /// A machine has the one that it was launched in.
    zone: Option<String>,
    pub machine: Option<MachineId>,
    pub is_gone: bool,
    pub capacity: Resources,
    pub runtime: FakeRuntime,
    /// Every call on its runtime fails.
    pub is_sick: bool,
    tasks: BTreeMap<TaskId, Task>,
    ledger: Ledger,
    boots: u32,
    agent: Option<Agent>,
}

struct Agent {
    life: u64,
    engine: engine::Host,
    link: Option<Link>,
    is_welcome: bool,
    /// When it gives up on its link, if it has one, and dials.
    dial_at: Timestamp,
}

impl Host {
    pub fn new(number: usize, zone: u8, memory_mib: u32) -> Self {
        let mut runtime = FakeRuntime { registry: catalogue::registry(0), ..Default::default() };
        runtime.images.insert(ImageReference::parse("local").unwrap(), Image::default());
        let capacity = Resources { cpu: memory_mib, memory_mib, ..Default::default() };
        let (tasks, ledger, boots, agent, is_sick) = Default::default();
        Self {
            number,
            zone: Some(format!("z{zone}")),
            machine: None,
            is_gone: false,
            capacity,
            runtime,
            is_sick,
            tasks,
            ledger,
            boots,
            agent,
        }
    }

    pub fn of_machine(number: usize, id: MachineId, memory_mib: u32) -> Self {
        Self { zone: None, machine: Some(id), ..Self::new(number, 0, memory_mib) }
    }

    pub fn token(&self) -> String {
        format!("host-{}", self.number)
    }

    pub fn running(&self) -> impl Iterator<Item = (&String, &ContainerSpec)> {
        let containers = self.runtime.containers.iter();
        let running = containers.filter(|(_, each)| matches!(each.state, Observed::Running { .. }));
        running.map(|(name, each)| (name, &each.request.container))
    }

    pub fn start_agent(&mut self, clock: &mut Clock) {
        if self.agent.is_some() || self.is_gone {
            return;
        }
        let settings = Settings {
            boot_id: self.boots.to_string(),
            capacity: self.capacity.clone(),
            stop_timeout: Duration::from_secs(30),
            cleanup_wait: Duration::from_secs(60),
            ..Default::default()
        };
        let engine = engine::Host::new(
            settings,
            self.tasks.values().cloned().collect(),
            self.ledger.clone(),
        );
        let (life, dial_at) = (clock.number(), clock.now);
        self.agent = Some(Agent { life, engine, link: None, is_welcome: false, dial_at });
        self.give(clock, Input::Resync);
    }

    /// The kernel closes its socket.
    pub fn kill_agent(&mut self, clock: &mut Clock, network: &mut Network) {
        self.send(clock, network, &ToServer::Close);
        self.agent = None;
    }

    pub fn lose_power(&mut self) {
        (self.agent, self.boots) = (None, self.boots + 1);
        let names: Vec<_> = self.running().map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.runtime.exit(name, 255));
    }

    pub fn vanish(&mut self) {
        self.lose_power();
        self.is_gone = true;
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let agent = self.agent.as_ref()?;
        Some(agent.engine.next_due().map_or(agent.dial_at, |due| due.min(agent.dial_at)))
    }

    pub fn tick(&mut self, clock: &mut Clock, network: &mut Network) {
        self.give(clock, Input::Tick);
        if self.agent.as_ref().is_some_and(|agent| agent.dial_at <= clock.now) {
            self.send(clock, network, &ToServer::Close);
            let link = Link { host: self.number, number: clock.number() };
            self.relink(clock, Some(link), clock.now + DIAL_DEADLINE);
            self.send(clock, network, &ToServer::Hello(Box::new(self.registration())));
        }
    }

    fn relink(&mut self, clock: &mut Clock, link: Option<Link>, dial_at: Timestamp) {
        if let Some(agent) = &mut self.agent {
            (agent.link, agent.is_welcome, agent.dial_at) = (link, false, dial_at);
        }
        self.give(clock, Input::Disconnected);
    }

    fn registration(&self) -> Registration {
        let names = [
            model::AGENT_ATTRIBUTE,
            "ecs.capability.container-health-check",
            "com.amazonaws.ecs.capability.docker-remote-api.1.24",
        ];
        let roomy = (self.capacity.memory_mib > 10_000).then_some("roomy");
        let attributes = names.into_iter().chain(roomy).map(|name| (name.to_owned(), None));
        let facts = [(ZONE, self.zone.clone()), (MACHINE, self.machine.map(|id| id.to_string()))];
        let facts = facts.into_iter().filter(|(_, value)| value.is_some());
        Registration {
            cluster: CLUSTER.to_owned(),
            client_token: Some(self.token()),
            resources: self.capacity.clone(),
            attributes: attributes
                .chain(facts.map(|(name, value)| (name.to_owned(), value)))
                .collect(),
            ..Default::default()
        }
    }

    pub fn receive(
        &mut self,
        clock: &mut Clock,
        network: &mut Network,
        link: Link,
        frame: ToAgent,
    ) {
        let Some(agent) = self.agent.as_mut().filter(|agent| agent.link == Some(link)) else {
            return;
        };
        match frame {
            ToAgent::Close => {
                let dial_at = clock.later(50..3000);
                return self.relink(clock, None, dial_at);
            }
            ToAgent::Welcome => agent.is_welcome = true,
            _ if !agent.is_welcome => return,
            _ => {}
        }
        agent.dial_at = clock.now + SILENCE;
        match frame {
            ToAgent::Welcome => self.give(clock, Input::Connected),
            ToAgent::Heartbeat => self.send(clock, network, &ToServer::RuntimeIsSick(self.is_sick)),
            ToAgent::Payload { message, is_wanted, spec } => {
                self.give(clock, if is_wanted { Input::Run(spec) } else { Input::Stop(spec) });
                self.send(clock, network, &ToServer::Acknowledge(message));
            }
            ToAgent::Manifest(wanted) => {
                let surplus = agent.engine.surplus(&wanted).map(Task::id).collect();
                self.send(clock, network, &ToServer::VerifyStops(surplus));
            }
            ToAgent::Stop(tasks) => {
                for id in tasks {
                    self.give(clock, Input::Stop(Box::new(TaskSpec::empty(id, id.to_string()))));
                }
            }
            ToAgent::ReportAcknowledged(message) => {
                self.give(clock, Input::ReportAcknowledged(message))
            }
            ToAgent::Close => {}
        }
    }

    fn send(&self, clock: &mut Clock, network: &mut Network, frame: &ToServer) {
        if let Some(link) = self.agent.as_ref().and_then(|agent| agent.link) {
            network.up(clock, link, frame);
        }
    }

    /// Something happens to a container, which the agent hears of if it is there.
    pub fn disturb(&mut self, clock: &mut Clock, change: impl FnOnce(&mut FakeRuntime)) {
        self.runtime.now = clock.now;
        change(&mut self.runtime);
        for arn in std::mem::take(&mut self.runtime.events) {
            self.give(clock, Input::Changed(arn.parse().unwrap()));
        }
    }

    fn give(&mut self, clock: &mut Clock, input: Input) {
        let Some(agent) = &mut self.agent else { return };
        for effect in agent.engine.step(input, clock.now) {
            let takes = match &effect {
                Effect::Report { .. } => 0..1,
                Effect::Call { call: Call::Stop { .. }, .. } => 10..4000,
                Effect::Call { call: Call::Create(_) | Call::Start, .. } | Effect::Image { .. } => {
                    20..400
                }
                _ => 1..10,
            };
            clock.after(takes, Event::Effect { host: self.number, life: agent.life, effect });
        }
    }

    pub fn carry_out(
        &mut self,
        clock: &mut Clock,
        network: &mut Network,
        life: u64,
        effect: Effect,
    ) {
        if self.agent.as_ref().is_none_or(|agent| agent.life != life) {
            return;
        }
        // A call that times out may have happened all the same.
        let is_heard = !self.is_sick && !clock.happens(clock.rates.runtime_timeout);
        let happens = is_heard || clock.rng.bool();
        fn heard<T>(result: Option<Result<T, CallError>>, is_heard: bool) -> Result<T, CallError> {
            result.filter(|_| is_heard).unwrap_or(Err(CallError::Unknown("no answer".to_owned())))
        }
        let answer = match effect {
            Effect::Store(task) => {
                let id = task.id();
                self.tasks.insert(id, *task);
                Input::Stored { task: id, result: Ok(()) }
            }
            Effect::StoreLedger(ledger) => {
                self.ledger = ledger;
                Input::LedgerStored
            }
            Effect::Call { task, container, name, call } => {
                let (mut result, before) = (None, self.runtime.history.len());
                self.disturb(clock, |runtime| result = happens.then(|| runtime.call(&name, &call)));
                self.check_health_later(clock, before);
                Input::Called { task, container, result: heard(result, is_heard) }
            }
            Effect::Image { image, call } => {
                let result = heard(happens.then(|| self.runtime.image(&image, &call)), is_heard);
                Input::ImageCalled { image, result }
            }
            Effect::Report { message, report, .. } => {
                return self.send(clock, network, &ToServer::Report(message, report));
            }
            Effect::Forget(task) => return drop(self.tasks.remove(&task)),
            Effect::CancelPull(_) | Effect::Pulled { .. } => return,
            Effect::Resource { .. } | Effect::Probe { .. } => unreachable!("no definition has one"),
        };
        self.give(clock, answer);
    }

    /// Of the containers that have started since the history was `before` long.
    fn check_health_later(&self, clock: &mut Clock, before: usize) {
        for name in self.runtime.history[before..].iter().filter_map(|each| each.strip_prefix('+'))
        {
            let status = match name.split('-').next() {
                Some("checked") => HealthStatus::Healthy,
                Some("sickly") => HealthStatus::Unhealthy,
                _ => continue,
            };
            let container = name.to_owned();
            clock.after(3000..15_000, Event::Health { host: self.number, container, status });
        }
    }
}
