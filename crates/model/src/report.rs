use serde::{Deserialize, Serialize};

use crate::{HealthStatus, Protocol, Status, TaskId, Timestamp};

/// What an agent knows of a task. Reports may repeat and arrive late.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskReport {
    pub task: TaskId,
    pub status: Status,
    /// Why the agent stopped the task, when its containers do not tell.
    pub reason: Option<String>,
    /// Ours lists every container. Amazon's lists those that changed, some of them twice.
    pub containers: Vec<ContainerReport>,
    pub pull_started_at: Option<Timestamp>,
    pub pull_stopped_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub execution_stopped_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerReport {
    pub name: String,
    pub status: Status,
    /// Ours says so of every container that has a check.
    pub health: Option<HealthStatus>,
    pub runtime_id: Option<String>,
    pub image_digest: Option<String>,
    pub exit_code: Option<i32>,
    /// Why it stopped or, while it is pending, what it waits for.
    pub reason: Option<String>,
    pub network_bindings: Vec<NetworkBinding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkBinding {
    pub bind_ip: String,
    pub container_port: u16,
    pub host_port: u16,
    /// More than one is a range, which starts at those two.
    pub count: u16,
    pub protocol: Protocol,
}
