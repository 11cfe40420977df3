//! The telemetry channel of Amazon's agent. Ours has no need of it.

use serde::{Deserialize, Serialize};

use crate::ecs::HealthStatus;

/// Where DiscoverPollEndpoint points. Agents add `/ws`.
pub const PATH: &str = "/tcs";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", content = "message")]
pub enum ToServer {
    PublishMetricsRequest {},
    PublishInstanceStatusRequest {
        #[serde(default)]
        statuses: Vec<InstanceStatus>,
    },
    PublishHealthRequest {
        #[serde(default)]
        tasks: Vec<TaskHealth>,
    },
}

impl ToServer {
    /// A frame starts with the headers of a signature, and a blank line.
    pub fn decode(frame: &str) -> serde_json::Result<Self> {
        serde_json::from_str(frame.split_once("\r\n\r\n").map_or(frame, |(_, envelope)| envelope))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskHealth {
    pub task_arn: String,
    #[serde(default)]
    pub containers: Vec<ContainerHealth>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerHealth {
    pub container_name: String,
    pub health_status: HealthStatus,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct InstanceStatus {
    pub r#type: String,
    pub status: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", content = "message")]
pub enum ToAgent {
    HeartbeatMessage { healthy: bool },
    AckPublishMetric {},
    AckPublishInstanceStatus {},
    AckPublishHealth {},
}
