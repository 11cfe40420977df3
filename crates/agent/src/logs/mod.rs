//! Ships containers' output to the server.

mod assembly;
mod doorbells;
pub mod files;
mod follower;
mod position;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws::client::Client;
use aws::homeport::SubmitTaskLogsRequest;
use engine::{Phase, Task};
use model::TaskId;
use model::logs::{Awslogs, is_shipped};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::runtime::Streams;
use assembly::Assembler;
use follower::{Courier, Follower};

/// How long the removal of a container waits for its last lines.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Shipper {
    runtime: Arc<dyn Streams>,
    client: Client,
    followers: BTreeMap<(TaskId, usize), Handle>,
}

struct Handle {
    has_stopped: CancellationToken,
    /// Cancelled when the follower ends, and to end it.
    done: DropGuard,
}

impl Shipper {
    pub fn new(runtime: Arc<dyn Streams>, client: Client) -> Self {
        Self { runtime, client, followers: BTreeMap::new() }
    }

    /// Call it at each change to a task.
    pub fn follow(&mut self, task: &Task) {
        for (position, (_, container)) in task.each().enumerate() {
            let key = (task.id(), position);
            if container.phase >= Phase::Running && !self.followers.contains_key(&key) {
                let started = self.start(task, position);
                self.followers.extend(started.map(|handle| (key, handle)));
            }
            if let Some(handle) =
                self.followers.get(&key).filter(|_| container.phase >= Phase::Stopped)
            {
                handle.has_stopped.cancel();
            }
        }
    }

    pub fn drained(&self, task: TaskId, container: usize) -> impl Future<Output = ()> + use<> {
        let done = self.followers.get(&(task, container)).map(|handle| handle.done.token().clone());
        async move {
            if let Some(done) = done {
                done.run_until_cancelled(tokio::time::sleep(LONGEST_WAIT)).await;
            }
        }
    }

    pub fn forget(&mut self, task: TaskId) {
        self.followers.retain(|(id, _), _| *id != task);
    }

    /// `None` if the container's output goes elsewhere.
    fn start(&self, task: &Task, position: usize) -> Option<Handle> {
        let (spec, container) = task.each().nth(position).filter(|(spec, _)| !spec.is_holder)?;
        let log = spec.host_config.log_config.as_ref();
        is_shipped(log.map(|log| &*log.r#type)).then_some(())?;
        let options =
            log.filter(|log| log.r#type == "awslogs").map(|log| Awslogs::parse(&log.config));
        let options = options.transpose().ok()?;
        let (id, runtime_id) = (task.id().to_string(), container.runtime_id.clone()?);
        let address = SubmitTaskLogsRequest {
            cluster: model::Arn::parse(&task.spec.arn)?.parent?.to_owned(),
            log_group_name: options.as_ref().map(|each| each.group.clone()),
            log_stream_name: options.as_ref().map(|each| each.stream(&spec.name, &id, &runtime_id)),
            create_group: options.as_ref().map(|each| each.creates_group),
            create_stream: options.as_ref().map(|each| each.creates_stream),
            service: task.spec.service_name.clone(),
            container: spec.name.clone(),
            task: id,
            ..Default::default()
        };
        let (has_stopped, done) = (CancellationToken::new(), CancellationToken::new());
        let handle = Handle { has_stopped: has_stopped.clone(), done: done.clone().drop_guard() };
        let (runtime, courier) =
            (self.runtime.clone(), Courier { client: self.client.clone(), address });
        let follower = Follower {
            runtime,
            runtime_id,
            assembler: Assembler::new(options),
            courier,
            has_stopped,
        };
        tokio::spawn(async move {
            done.run_until_cancelled(follower.run()).await;
            done.cancel();
        });
        Some(handle)
    }
}
