//! The command channel between a server and an agent, as Amazon's agent speaks it.
//!
//! `Homeport…` messages are ours, and are sent only to our own agents.

mod task;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use task::*;

use crate::{EpochSeconds, ecs};

/// Where DiscoverPollEndpoint points. Agents add `/ws`.
pub const PATH: &str = "/acs";
/// The code with which a deregistered instance's connection is refused.
pub const INACTIVE_INSTANCE: &str = "InactiveInstanceException";
pub const TASK_ROLE: &str = "TaskApplication";
/// The default is 128 KiB a socket, allocated at once.
pub const READ_BUFFER_BYTES: usize = 4096;
pub const LARGEST_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "message", rename_all_fields = "camelCase")]
pub enum ToAgent {
    HeartbeatMessage {
        message_id: String,
        #[serde(default)]
        healthy: bool,
    },
    PayloadMessage {
        message_id: String,
        cluster_arn: String,
        container_instance_arn: String,
        /// Each is a [`Task`], decoded apart so that one bad task cannot lose the others.
        tasks: Vec<Value>,
    },
    #[serde(rename = "IAMRoleCredentialsMessage")]
    RoleCredentials {
        message_id: String,
        task_arn: String,
        /// `TASK_ROLE`, or the execution role, which we never send.
        role_type: String,
        role_credentials: RoleCredentials,
    },
    TaskManifestMessage {
        message_id: String,
        cluster_arn: String,
        container_instance_arn: String,
        timeline: i64,
        tasks: Vec<TaskIdentifier>,
    },
    TaskStopVerificationAck {
        message_id: String,
        stop_tasks: Vec<TaskIdentifier>,
    },
    /// The agent calls back at `exec::agent_path`.
    HomeportExec(crate::exec::Order),
    /// Only to an agent that has `homeport.pull-ahead`. It answers `HomeportPulled`.
    HomeportPull {
        deployment: u64,
        images: Vec<String>,
    },
    /// The report is durable.
    HomeportReportAck {
        message_id: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "message", rename_all_fields = "camelCase")]
pub enum ToServer {
    HeartbeatAckRequest {
        message_id: String,
    },
    AckRequest {
        message_id: String,
        cluster: String,
        container_instance: String,
    },
    TaskStopVerificationMessage {
        message_id: String,
        stop_candidates: Vec<TaskIdentifier>,
    },
    #[serde(rename = "IAMRoleCredentialsAckRequest")]
    RoleCredentialsAck {
        message_id: String,
        credentials_id: String,
        expiration: String,
    },
    /// Sent at each change, and again with each heartbeat. With no `fault` it is healthy.
    HomeportRuntimeHealth {
        fault: Option<String>,
    },
    HomeportPulled {
        deployment: u64,
        failure: Option<String>,
    },
    /// By task id: CPU units and MiB.
    HomeportUsage {
        tasks: BTreeMap<String, (f32, f32)>,
    },
    /// What is known of the tasks that a manifest lacks. It comes before the question about them.
    HomeportSurplus {
        tasks: Vec<SurplusTask>,
    },
    /// SubmitTaskStateChange, without a second connection.
    HomeportReport {
        message_id: String,
        change: Box<ecs::SubmitTaskStateChangeRequest>,
        started_at: Option<EpochSeconds>,
        /// By the names of the containers that have a check.
        #[serde(default)]
        health: BTreeMap<String, ecs::HealthStatus>,
    },
}

/// Every field is always sent: Amazon's agent crashes on an entry with no `desiredStatus`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskIdentifier {
    pub task_arn: String,
    pub task_cluster_arn: String,
    pub desired_status: ecs::DesiredStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SurplusTask {
    pub task_arn: String,
    /// `FAMILY:REVISION`.
    pub definition: Option<String>,
    pub containers: Vec<String>,
    pub service: Option<String>,
    pub launch_type: Option<String>,
    /// Its VPC's number, and its address there.
    pub address: Option<(u32, std::net::Ipv4Addr)>,
}
