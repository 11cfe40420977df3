//! Runs that are too long for a whole cluster: `control` alone, with one host that does as it is told.

mod calendar;
mod load;

use std::collections::BTreeMap;

pub use calendar::a_year_of_schedules;
use control::definitions::{self, Selector};
use control::instances::{self, Connection, Registration};
use control::{Change, Control, Policy, State, Tx, retention, stored, tasks};
pub use load::days_of_load;
use model::{
    DesiredStatus, Resources, Status, Tags, TaskDefinition, TaskId, TaskReport, Timestamp,
};
use serde_json::json;

const CLUSTER: &str = "default";
const FAMILY: &str = "app";
/// 2027-01-01.
const START: Timestamp = Timestamp(1_798_761_600_000);

struct Server {
    control: Control,
    rng: fastrand::Rng,
    /// What its clock says.
    now: Timestamp,
    store: BTreeMap<(&'static str, String), String>,
}

impl Server {
    fn new(seed: u64) -> Self {
        let control = Control::new(State::default(), Policy::default(), seed);
        let mut own = Self {
            control,
            rng: fastrand::Rng::with_seed(seed),
            now: START,
            store: BTreeMap::new(),
        };
        let document = json!({"family": FAMILY, "containerDefinitions": [{"name": "app", "image": "app", "memory": 8}]});
        let document =
            serde_json::from_value::<TaskDefinition>(document).unwrap().into_registered().unwrap();
        let resources = Resources { cpu: 1024, memory_mib: 100_000, ..Default::default() };
        own.execute(|tx| {
            definitions::register(tx, document, Tags::default(), String::new());
            instances::register(
                tx,
                Registration { cluster: CLUSTER.into(), resources, ..Default::default() },
            )
        });
        own.restart();
        own
    }

    fn definition() -> Selector {
        Selector::LatestActive(FAMILY.into())
    }

    fn state(&self) -> &State {
        self.control.state()
    }

    fn execute<T>(&mut self, command: impl FnOnce(&mut Tx<'_>) -> control::Result<T>) -> T {
        let (value, changes) = self.control.execute(self.now, command).unwrap();
        self.commit(&changes);
        value
    }

    fn commit(&mut self, changes: &[Change]) {
        for write in changes.iter().filter_map(|change| stored::encode(change).unwrap()) {
            match write.body {
                Some(body) => self.store.insert((write.kind, write.key), body),
                None => self.store.remove(&(write.kind, write.key)),
            };
        }
    }

    /// Runs the controllers that are due.
    fn settle(&mut self) {
        while self.control.next_due().is_some_and(|due| due <= self.now) {
            let done = self.control.reconcile(self.now);
            assert_eq!(done.set_aside, [""; 0]);
            self.commit(&done.changes);
        }
    }

    /// With only what was stored.
    fn restart(&mut self) {
        let mut state = State::default();
        self.store
            .iter()
            .for_each(|((kind, _), body)| stored::load(&mut state, kind, body).unwrap());
        let cluster = state.cluster(CLUSTER).unwrap().id;
        let instance = state.instances_in(cluster, None).next().unwrap().id;
        self.control = Control::new(state, Policy::default(), self.rng.u64(..));
        self.execute(|tx| instances::connect(tx, cluster, Connection { instance, session: 0 }));
    }

    fn tasks(&self) -> Vec<tasks::Task> {
        let cluster = self.state().cluster(CLUSTER).unwrap().id;
        DesiredStatus::ALL
            .iter()
            .flat_map(|it| self.state().tasks_in(cluster, *it, None))
            .cloned()
            .collect()
    }

    /// One that has stopped is forgotten at once.
    fn report(&mut self, task: TaskId, status: Status) {
        let (
            reason,
            containers,
            pull_started_at,
            pull_stopped_at,
            started_at,
            execution_stopped_at,
        ) = Default::default();
        let report = TaskReport {
            task,
            status,
            reason,
            containers,
            pull_started_at,
            pull_stopped_at,
            started_at,
            execution_stopped_at,
        };
        self.execute(|tx| {
            tasks::report(tx, tx.cluster(CLUSTER).unwrap().id, None, &report)?;
            retention::forget_tasks(
                tx,
                &Vec::from_iter((status == Status::Stopped).then_some(task)),
            );
            Ok(())
        });
    }
}
