//! Stopped tasks that have left the state.
//!
//! A task is stored here before the state forgets it. So whoever looks at a snapshot first and here
//! second misses none, and a crash in between only stores it twice.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use control::tasks::Task;
use control::{retention, stored};
use model::{InstanceId, LaunchType, Name, TaskId, Timestamp};
use serde::{Deserialize, Serialize};
use store::{Entry, Series};
use tokio::time::{Instant, sleep};

use crate::writer::Writer;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const MOST_IN_MEMORY: u32 = 1000;
const BATCH: usize = 2000;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const TRIM_EVERY: Duration = Duration::from_secs(600);
/// Each task has an entry of both kinds, under its cluster's name and its id.
const TASKS: &str = "stopped-task";
const SUMMARIES: &str = "stopped-task-summary";

#[derive(Debug, thiserror::Error)]
#[error("The history of stopped tasks failed: {0}.")]
pub struct Error(String);

#[derive(Clone)]
pub struct History {
    series: Arc<Series>,
    /// In the state and here together.
    limit: u32,
}

/// What ListTasks filters by. It is stored apart, because a task is ten times as long to decode.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub service: Option<u64>,
    pub instance: Option<InstanceId>,
    pub family: Name,
    pub started_by: Option<Name>,
    pub launch_type: LaunchType,
}

impl Summary {
    pub fn of(task: &Task) -> Self {
        Self {
            service: task.owner.map(|owner| owner.service.0),
            instance: task.instance,
            family: task.definition.family.clone(),
            started_by: task.started_by.clone(),
            launch_type: task.launch_type,
        }
    }
}

impl History {
    pub fn new(series: Arc<Series>, limit: u32) -> Self {
        Self { series, limit }
    }

    pub async fn find(&self, cluster: &str, id: TaskId) -> Result<Option<Task>, Error> {
        let key = key(cluster, id);
        self.on_disk(move |series| {
            let mut found = None;
            series.scan(TASKS, (&key, &key), &mut |_, body| {
                found = Some(stored::decode_task(body));
                ControlFlow::Break(())
            })?;
            Ok(found.transpose()?)
        })
        .await
    }

    /// The first `most` that are wanted, in order of id.
    pub async fn list(
        &self,
        cluster: &str,
        after: Option<TaskId>,
        most: usize,
        is_wanted: impl Fn(&Summary) -> bool + Send + 'static,
    ) -> Result<Vec<TaskId>, Error> {
        let (first, last) = (key(cluster, after.unwrap_or(TaskId::MIN)), key(cluster, TaskId::MAX));
        self.on_disk(move |series| {
            let mut ids = Vec::new();
            series.scan(SUMMARIES, (&first, &last), &mut |key, body| {
                let id = key.rsplit('/').next().and_then(|id| id.parse().ok());
                let is_wanted = serde_json::from_str(body).is_ok_and(|each| is_wanted(&each));
                ids.extend(id.filter(|id| is_wanted && Some(*id) != after));
                if ids.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            Ok(ids)
        })
        .await
    }

    /// Runs for ever. While it fails, stopped tasks just stay in the state.
    pub async fn tend(&self, writer: &Writer) {
        let (mut trim_at, mut untrimmed, mut has_complained) = (Instant::now(), 0, false);
        loop {
            let mut outcome = self.archive(writer).await;
            untrimmed += outcome.as_ref().unwrap_or(&0);
            // Trimming counts them all, so the limit may be passed by a hundredth.
            if untrimmed > self.limit as usize / 100 || trim_at <= Instant::now() {
                (trim_at, untrimmed) = (Instant::now() + TRIM_EVERY, 0);
                outcome = self.trim().await.and(outcome);
            }
            if let (Err(error), false) = (&outcome, has_complained) {
                tracing::error!("{error}");
            }
            has_complained = outcome.is_err();
            if !matches!(outcome, Ok(BATCH)) {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    fn in_memory(&self) -> u32 {
        (self.limit / 10).min(MOST_IN_MEMORY)
    }

    async fn archive(&self, writer: &Writer) -> Result<usize, Error> {
        let (state, held, now) = (writer.snapshot(), self.in_memory() as usize, Timestamp::now());
        if retention::tasks_to_archive(&state, held, now).next().is_none() {
            return Ok(0);
        }
        let stored = self.on_disk(move |series| {
            let (mut ids, mut entries) = (Vec::new(), Vec::new());
            for (cluster, task) in retention::tasks_to_archive(&state, held, now).take(BATCH) {
                let at = task.stopped_at.unwrap_or(now).0;
                let entry = |kind, body| Entry { kind, key: key(&cluster.name, task.id), at, body };
                entries.push(entry(TASKS, stored::encode_task(task)?));
                entries.push(entry(SUMMARIES, serde_json::to_string(&Summary::of(task))?));
                ids.push(task.id);
            }
            series.append(&entries)?;
            Ok(ids)
        });
        let ids = stored.await?;
        // Not from the callers' share, or a flood of calls would keep stopped tasks in memory.
        let forgotten = writer.queue_for_agent(move |tx| {
            retention::forget_tasks(tx, &ids);
            Ok(ids.len())
        });
        forgotten.await.await.map_err(|refused| Error(refused.to_string()))
    }

    async fn trim(&self) -> Result<(), Error> {
        let until = (Timestamp::now() - KEPT_FOR).0;
        let most = self.limit - self.in_memory();
        // Summaries first, so that whatever is listed can be described.
        self.on_disk(move |series| {
            [SUMMARIES, TASKS].into_iter().try_for_each(|kind| Ok(series.trim(kind, until, most)?))
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Series) -> Result<T, Box<dyn std::error::Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let series = self.series.clone();
        let done = tokio::task::spawn_blocking(move || work(&series).map_err(|e| e.to_string()));
        done.await.map_err(|error| error.to_string()).flatten().map_err(Error)
    }
}

/// By name, since the history outlasts a deleted cluster's record.
fn key(cluster: &str, id: TaskId) -> String {
    format!("{cluster}/{id}")
}
