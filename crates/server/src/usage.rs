//! What tasks have used of late. It is only in memory. Services' and clusters' sums are metrics.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use control::State;
use control::tasks::Task;
use model::{InstanceId, TaskId, Timestamp};

use crate::writer::Writer;

const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// A report counts until the one after next is overdue.
const FRESH_FOR: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Instance(InstanceId),
    Task(TaskId),
}

/// CPU units and MiB.
pub type Amount = (f32, f32);

#[derive(Default)]
pub struct Usage(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    reports: HashMap<InstanceId, (Timestamp, HashMap<TaskId, Amount>)>,
    series: HashMap<Subject, VecDeque<(Timestamp, Amount)>>,
}

impl Usage {
    pub fn report(&self, instance: InstanceId, tasks: HashMap<TaskId, Amount>) {
        self.ledger().reports.insert(instance, (Timestamp::now(), tasks));
    }

    /// Oldest first.
    pub fn of(&self, subject: Subject) -> VecDeque<(Timestamp, Amount)> {
        self.ledger().series.get(&subject).cloned().unwrap_or_default()
    }

    /// Each that a fresh report tells of.
    pub fn each_task(&self, state: &State, visit: impl FnMut(&Task, Amount)) {
        self.ledger().each_task(state, Timestamp::now(), visit);
    }

    /// Runs for ever.
    pub async fn tend(&self, writer: &Writer) {
        loop {
            tokio::time::sleep(SAMPLE_EVERY).await;
            self.ledger().sample(&writer.snapshot(), Timestamp::now());
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    fn each_task(&mut self, state: &State, now: Timestamp, mut visit: impl FnMut(&Task, Amount)) {
        self.reports.retain(|_, (at, _)| now - *at < FRESH_FOR);
        for (instance, (_, report)) in &self.reports {
            for task in state.live_tasks_on(*instance) {
                report.get(&task.id).into_iter().for_each(|amount| visit(task, *amount));
            }
        }
    }

    fn sample(&mut self, state: &State, now: Timestamp) {
        let mut sums = HashMap::<Subject, Amount>::new();
        self.each_task(state, now, |task, (cpu, memory)| {
            for subject in
                task.instance.map(Subject::Instance).into_iter().chain([Subject::Task(task.id)])
            {
                let sum = sums.entry(subject).or_default();
                *sum = (sum.0 + cpu, sum.1 + memory);
            }
        });
        for (subject, sum) in sums {
            self.series.entry(subject).or_default().push_back((now, sum));
        }
        self.series.retain(|subject, samples| {
            // Tasks are many.
            let minutes = if matches!(subject, Subject::Task(_)) { 10 } else { 60 };
            samples.retain(|(at, _)| now - *at < Duration::from_mins(minutes));
            !samples.is_empty()
        });
    }
}
