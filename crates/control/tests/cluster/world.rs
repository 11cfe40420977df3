use std::collections::BTreeMap;
use std::time::Duration;

use control::clusters::{self, ClusterId, ClusterSpec};
use control::definitions::{self, Selector};
use control::instances::{self, Connection, Registration};
use control::services::{self, Kind, NewService, Service, ServiceUpdate};
use control::tasks::{self, Launch, Launched, Task};
use control::{Change, Control, Policy, Result, State, Tx, retention, stored};
use model::{
    ContainerReport, DesiredStatus, InstanceId, Resources, Status, Tags, TaskDefinition, TaskId,
    TaskReport, Timestamp,
};
use serde_json::{Value, json};

pub const CLUSTER: &str = "default";
/// Every test's service.
pub const WEB: &str = "web";
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub struct World {
    control: Control,
    policy: Policy,
    pub now: Timestamp,
    /// What the store would hold, by kind and key.
    pub records: BTreeMap<(&'static str, String), String>,
}

impl World {
    pub fn new() -> Self {
        let zones = ["a", "b"].map(str::to_owned).into();
        let policy = Policy { has_driver: true, zones, ..Policy::default() };
        let control = Control::new(State::default(), policy.clone(), 1);
        let mut world =
            Self { control, policy, now: Timestamp(1_800_000_000_000), records: BTreeMap::new() };
        world.execute(|tx| clusters::create(tx, ClusterSpec::named(CLUSTER))).unwrap();
        world
    }

    /// With one host, and a service that has long been steady.
    pub fn steady(host_memory_mib: u32, settings: ServiceUpdate) -> Self {
        let mut world = Self::new();
        world.add_host(host_memory_mib);
        let definition = world.define(json!({}));
        world.create_service(definition, settings).unwrap();
        world.obey(45, |_| {});
        assert!(world.service().is_steady());
        world
    }

    /// As the server does, once it has put them in the history.
    pub fn archive(&mut self, most_held: usize) {
        let due = retention::tasks_to_archive(self.state(), most_held, self.now);
        let ids: Vec<_> = due.map(|(_, task)| task.id).collect();
        let forget = |tx: &mut Tx<'_>| {
            retention::forget_tasks(tx, &ids);
            Ok(())
        };
        self.execute(forget).unwrap();
    }

    pub fn state(&self) -> &State {
        self.control.state()
    }

    pub fn cluster(&self) -> ClusterId {
        self.state().cluster(CLUSTER).unwrap().id
    }

    /// Runs a command, and then the controllers until they rest.
    pub fn execute<T>(&mut self, command: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let (value, changes) = self.control.execute(self.now, command)?;
        self.commit(&changes);
        self.wait(Duration::ZERO);
        Ok(value)
    }

    pub fn wait(&mut self, duration: Duration) {
        let until = self.now + duration;
        for _ in 0..10_000 {
            let Some(due) = self.control.next_due().filter(|due| *due <= until) else {
                return self.now = until;
            };
            self.now = self.now.max(due);
            let done = self.control.reconcile(self.now);
            assert_eq!(done.set_aside, [""; 0]);
            self.commit(&done.changes);
        }
        panic!("the controllers do not come to rest");
    }

    fn commit(&mut self, changes: &[Change]) {
        for write in changes.iter().filter_map(|change| stored::encode(change).unwrap()) {
            match write.body {
                Some(body) => self.records.insert((write.kind, write.key), body),
                None => self.records.remove(&(write.kind, write.key)),
            };
        }
    }

    /// Loads what was stored, which must be all that there was, and sweeps over it.
    pub fn reload(&mut self, seed: u64) {
        let mut state = State::default();
        for ((kind, _), body) in &self.records {
            stored::load(&mut state, kind, body).unwrap();
        }
        state.keep_volatile_of(self.state());
        assert_eq!(&state, self.state());
        self.control = Control::new(state, self.policy.clone(), seed);
        self.wait(Duration::ZERO);
    }

    pub fn add_host(&mut self, memory_mib: u32) -> InstanceId {
        self.add_host_with(Resources { cpu: 1024, memory_mib, ..Default::default() }, &[])
    }

    pub fn add_host_with(&mut self, resources: Resources, own: &[(&str, &str)]) -> InstanceId {
        let attributes = [
            model::AGENT_ATTRIBUTE,
            "ecs.capability.container-health-check",
            "com.amazonaws.ecs.capability.docker-remote-api.1.24",
        ];
        let own = own.iter().map(|(name, value)| (name.to_string(), Some(value.to_string())));
        let attributes =
            attributes.map(|name| (name.to_owned(), None)).into_iter().chain(own).collect();
        let registration =
            Registration { cluster: CLUSTER.into(), resources, attributes, ..Default::default() };
        let id = self.execute(|tx| instances::register(tx, registration)).unwrap().id;
        self.connect(id, 0).unwrap();
        id
    }

    pub fn connect(&mut self, instance: InstanceId, session: u64) -> Result<Connection> {
        let (cluster, connection) = (self.cluster(), Connection { instance, session });
        self.execute(|tx| instances::connect(tx, cluster, connection.clone())).map(|()| connection)
    }

    pub fn disconnect(&mut self, instance: InstanceId) {
        let connection = self.state().connection(instance).unwrap().clone();
        let disconnect = |tx: &mut Tx<'_>| {
            instances::disconnect(tx, &connection, Duration::ZERO);
            Ok(())
        };
        self.execute(disconnect).unwrap();
    }

    /// A revision whose one container takes 100 MiB, unless `settings` say otherwise.
    pub fn define(&mut self, settings: Value) -> Selector {
        let mut app = json!({"name": "app", "image": "app", "memory": 100});
        app.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self.define_containers(json!([app]))
    }

    pub fn define_containers(&mut self, containers: Value) -> Selector {
        let document = json!({"family": "app", "containerDefinitions": containers});
        let document: TaskDefinition = serde_json::from_value(document).unwrap();
        let document = document.into_registered().unwrap();
        let register = |tx: &mut Tx<'_>| {
            Ok(definitions::register(tx, document, Tags::default(), "root".into()))
        };
        Selector::Revision(self.execute(register).unwrap().id.clone())
    }

    pub fn run(&mut self, definition: &Selector, count: u8) -> Result<Launched> {
        self.execute(|tx| tasks::run(tx, CLUSTER, definition, Launch::default(), count, None))
    }

    pub fn create_service(&mut self, definition: Selector, settings: ServiceUpdate) -> Result<()> {
        let settings = ServiceUpdate { definition: Some(definition), ..settings };
        let new = NewService::new(Kind::Replica, settings);
        self.execute(|tx| services::create(tx, CLUSTER, WEB, new)).map(drop)
    }

    pub fn update_service(&mut self, update: ServiceUpdate) -> Result<()> {
        self.execute(|tx| services::update(tx, CLUSTER, WEB, update)).map(drop)
    }

    pub fn service(&self) -> &Service {
        self.state().service(self.cluster(), WEB).unwrap()
    }

    pub fn has_said(&self, words: &str) -> bool {
        self.service().events.iter().any(|event| event.message.contains(words))
    }

    pub fn task(&self, id: TaskId) -> &Task {
        self.state().task(self.cluster(), id).unwrap()
    }

    pub fn tasks(&self, status: Status) -> Vec<TaskId> {
        let of = |&desired| self.state().tasks_in(self.cluster(), desired, None);
        let tasks = DesiredStatus::ALL.iter().flat_map(of);
        tasks.filter(|task| task.status == status).map(|task| task.id).collect()
    }

    /// As an agent would, with the exit code 1 for a stop.
    pub fn report(&mut self, task: TaskId, status: Status) {
        self.report_with(task, status, None);
    }

    pub fn report_with(&mut self, task: TaskId, status: Status, digest: Option<&str>) {
        let container = ContainerReport {
            name: "app".to_owned(),
            status,
            health: None,
            runtime_id: None,
            image_digest: digest.map(str::to_owned),
            exit_code: (status == Status::Stopped).then_some(1),
            reason: None,
            network_bindings: Vec::new(),
        };
        let report = TaskReport {
            task,
            status,
            reason: None,
            containers: vec![container],
            pull_started_at: None,
            pull_stopped_at: None,
            started_at: None,
            execution_stopped_at: None,
        };
        let cluster = self.cluster();
        self.execute(|tx| tasks::report(tx, cluster, None, &report)).unwrap();
    }

    pub fn report_health(&mut self, task: TaskId, health: model::HealthStatus) {
        let host = self.task(task).instance.unwrap();
        let report = |tx: &mut Tx<'_>| {
            tasks::report_health(tx, host, task, &[("app".to_owned(), health)]);
            Ok(())
        };
        self.execute(report).unwrap();
    }

    /// Agents do as they are told for some seconds. `check` sees each state on the way.
    pub fn obey(&mut self, seconds: u32, mut check: impl FnMut(&Self)) {
        for _ in 0..seconds {
            for (from, to) in
                [(Status::Pending, Status::Running), (Status::Stopping, Status::Stopped)]
            {
                for task in self.tasks(from) {
                    if self.task(task).instance.is_none() {
                        continue;
                    }
                    self.report(task, to);
                    check(self);
                }
            }
            self.wait(Duration::from_secs(1));
            check(self);
        }
    }
}

pub fn count(desired: u32) -> ServiceUpdate {
    ServiceUpdate { desired_count: Some(desired), ..Default::default() }
}

pub fn deploy(definition: Selector) -> ServiceUpdate {
    ServiceUpdate { definition: Some(definition), ..Default::default() }
}

pub fn fixed_port() -> Value {
    json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]})
}

pub fn bounded(desired: u32, minimum: u32, maximum: u32) -> ServiceUpdate {
    ServiceUpdate {
        minimum_healthy_percent: Some(minimum),
        maximum_percent: Some(maximum),
        ..count(desired)
    }
}

pub fn force() -> ServiceUpdate {
    ServiceUpdate { force_new_deployment: true, ..Default::default() }
}

pub fn checked() -> Value {
    json!({"healthCheck": {"command": ["CMD", "true"]}})
}
