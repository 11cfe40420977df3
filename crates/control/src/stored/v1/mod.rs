//! Format 1. Once released, it only gains fields that are left out while they are unused.
//!
//! Each form mirrors a domain type, so a change to that type does not compile until someone has
//! decided what it means for old records.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::capacity::ProviderStrategy;
use model::network::{Networking, TaskNetwork};
use model::{
    DefinitionId, HealthStatus, InstanceId, LaunchType, Name, NetworkBinding, Resources, Status,
    StopCode, Tags, TaskDefinition, TaskId, TaskOverride, Timestamp,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use serde_with::{As, DeserializeAs, DisplayFromStr, Same, SerializeAs};

use crate::services::task_sets;
use crate::{
    automation, clusters, definitions, instances, network, placement, services, settings, tasks,
    teardown,
};

/// Declares each form for its domain type, which serde wants named again in a string. A field of
/// a domain type says `as` which form it takes.
macro_rules! forms {
    ($($form:ident for $domain:ty as $path:literal $fields:tt)+) => {$(
        forms!(@declare $form $path $fields);

        impl SerializeAs<$domain> for $form {
            fn serialize_as<S: Serializer>(value: &$domain, to: S) -> Result<S::Ok, S::Error> {
                Self::serialize(value, to)
            }
        }

        impl<'de> DeserializeAs<'de, $domain> for $form {
            fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<$domain, D::Error> {
                Self::deserialize(from)
            }
        }
    )+};
    (@declare $form:ident $path:literal ($inner:ty)) => {
        #[derive(Serialize, Deserialize)]
        #[serde(remote = $path)]
        pub struct $form($inner);
    };
    (@declare $form:ident $path:literal {
        $($(#[$meta:meta])* $field:ident: $type:ty $(as $with:literal)?,)+
    }) => {
        #[derive(Serialize, Deserialize)]
        #[serde(remote = $path, deny_unknown_fields)]
        pub struct $form {
            $($(#[$meta])* $(#[serde(with = $with)])? $field: $type,)+
        }
    };
}

mod capacity;
mod identity;
mod secrets;

pub use capacity::*;
pub use identity::*;
pub use secrets::*;

forms! {
    Account for model::Account as "model::Account" {
        id: String,
        region: String,
    }
    Setting for settings::Setting as "settings::Setting" {
        key: settings::SettingKey as "SettingKey",
        value: String,
    }
    SettingKey for settings::SettingKey as "settings::SettingKey" {
        principal: Option<String>,
        name: String,
    }

    ClusterId for clusters::ClusterId as "clusters::ClusterId" (u64)
    Cluster for clusters::Cluster as "clusters::Cluster" {
        id: clusters::ClusterId as "ClusterId",
        name: Name,
        tags: Tags,
        container_insights: String,
        configuration: Option<Value>,
        providers: Vec<Name>,
        default_strategy: ProviderStrategy,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        default_namespace: Option<Name>,
        teardown: Option<teardown::Teardown> as "As::<Option<Teardown>>",
        deleted_at: Option<Timestamp>,
    }
    Teardown for teardown::Teardown as "teardown::Teardown" {
        groups: Vec<(Name, u128)> as "As::<Vec<(Same, DisplayFromStr)>>",
        deadline: Timestamp,
    }

    NetworkResource for network::NetworkResource as "network::NetworkResource" {
        id: Name,
        tags: model::capacity::Ec2Tags,
        created_at: Timestamp,
        body: model::network::Body,
    }

    Automation for automation::Automation as "automation::Automation" {
        id: Name,
        tags: model::capacity::Ec2Tags,
        created_at: Timestamp,
        body: model::automation::Body,
    }

    Family for definitions::Family as "definitions::Family" {
        name: Name,
        last_revision: u32,
    }
    Definition for definitions::Definition as "definitions::Definition" {
        id: DefinitionId,
        document: Arc<TaskDefinition>,
        tags: Tags,
        registered_at: Timestamp,
        registered_by: String,
        deregistered_at: Option<Timestamp>,
        delete_requested_at: Option<Timestamp>,
    }

    Instance for instances::Instance as "instances::Instance" {
        id: InstanceId,
        cluster: clusters::ClusterId as "ClusterId",
        status: instances::InstanceStatus,
        client_token: Option<String>,
        registered: Resources,
        attributes: BTreeMap<String, Option<String>>,
        declared: BTreeMap<String, Option<String>>,
        runtime: instances::RuntimeHealth as "RuntimeHealth",
        agent: instances::AgentVersions as "AgentVersions",
        tags: Tags,
        registered_at: Timestamp,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        registered_by: Option<String>,
        lost_at: Option<Timestamp>,
        deregistered_at: Option<Timestamp>,
        version: i64,
    }
    RuntimeHealth for instances::RuntimeHealth as "instances::RuntimeHealth" {
        status: HealthStatus,
        reason: Option<String>,
        since: Timestamp,
    }
    AgentVersions for instances::AgentVersions as "instances::AgentVersions" {
        version: Option<String>,
        hash: Option<String>,
        docker: Option<String>,
    }

    Task for tasks::Task as "tasks::Task" {
        id: TaskId,
        cluster: clusters::ClusterId as "ClusterId",
        instance: Option<InstanceId>,
        provider: Option<Name>,
        queued: Option<Box<tasks::Queued>> as "As::<Option<Box<Queued>>>",
        definition: DefinitionId,
        overrides: Option<Arc<TaskOverride>>,
        owner: Option<tasks::Owner> as "As::<Option<Owner>>",
        group: Name,
        started_by: Option<Name>,
        launch_type: LaunchType,
        client_token: Option<String>,
        tags: Tags,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        allows_exec: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        network: Option<Box<TaskNetwork>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pool: Option<clusters::ClusterId> as "As::<Option<ClusterId>>",
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trigger: Option<Arc<model::automation::Trigger>>,
        resources: Resources,
        containers: Vec<tasks::Container> as "As::<Vec<Container>>",
        status: Status,
        stop: Option<tasks::Stop> as "As::<Option<Stop>>",
        created_at: Timestamp,
        placed_at: Option<Timestamp>,
        pull_started_at: Option<Timestamp>,
        pull_stopped_at: Option<Timestamp>,
        started_at: Option<Timestamp>,
        healthy_at: Option<Timestamp>,
        unhealthy_at: Option<Timestamp>,
        execution_stopped_at: Option<Timestamp>,
        stopped_at: Option<Timestamp>,
        has_failed: bool,
        protected_until: Option<Timestamp>,
        version: i64,
    }
    Queued for tasks::Queued as "tasks::Queued" {
        placement: model::placement::Placement,
        wait: tasks::Wait as "Wait",
        tried: Vec<Name>,
        retry_at: Timestamp,
    }
    Wait for tasks::Wait as "tasks::Wait" {
        reason: Name,
        is_stuck: bool,
    }
    Owner for tasks::Owner as "tasks::Owner" {
        service: services::ServiceId as "ServiceId",
        deployment: services::DeploymentId as "DeploymentId",
    }
    Stop for tasks::Stop as "tasks::Stop" {
        code: StopCode,
        reason: String,
        at: Timestamp,
    }
    Container for tasks::Container as "tasks::Container" {
        name: Name,
        image: Name,
        essential: bool,
        cpu: i32,
        memory: Option<i32>,
        memory_reservation: Option<i32>,
        gpus: Vec<String>,
        status: Status,
        health: Option<HealthStatus>,
        runtime_id: Option<String>,
        image_digest: Option<String>,
        exit_code: Option<i32>,
        reason: Option<String>,
        network_bindings: Vec<NetworkBinding>,
    }

    ClientToken for tasks::ClientToken as "tasks::ClientToken" {
        key: tasks::TokenKey as "As::<(ClusterId, Same)>",
        fingerprint: String,
        launched: tasks::Launched as "Launched",
        used_at: Timestamp,
        last_stop_at: Option<Timestamp>,
    }
    Launched for tasks::Launched as "tasks::Launched" {
        tasks: Vec<TaskId>,
        failures: Vec<placement::Failure> as "As::<Vec<Failure>>",
    }
    Failure for placement::Failure as "placement::Failure" {
        instance: Option<InstanceId>,
        reason: placement::Reason,
        detail: String,
    }

    ServiceId for services::ServiceId as "services::ServiceId" (u64)
    Service for services::Service as "services::Service" {
        id: services::ServiceId as "ServiceId",
        cluster: clusters::ClusterId as "ClusterId",
        name: Name,
        kind: services::Kind,
        status: services::ServiceStatus,
        desired_count: u32,
        definition: Option<DefinitionId>,
        deployments: Vec<services::Deployment> as "As::<Vec<Deployment>>",
        fallback: Option<services::DeploymentId> as "As::<Option<DeploymentId>>",
        ongoing: Option<services::DeploymentId> as "As::<Option<DeploymentId>>",
        configuration: services::Configuration as "Configuration",
        health_check_grace_seconds: u32,
        placement: model::placement::Placement,
        rebalancing: Option<bool>,
        moving: Option<TaskId>,
        launch_type: LaunchType,
        strategy: ProviderStrategy,
        #[serde(default, skip_serializing_if = "Networking::is_empty")]
        networking: Arc<Networking>,
        tagging: tasks::Tagging as "Tagging",
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        allows_exec: bool,
        tags: Tags,
        events: Vec<services::Event> as "As::<Vec<Event>>",
        conditions: Vec<String>,
        idempotency: Option<tasks::Idempotency> as "As::<Option<Idempotency>>",
        created_at: Timestamp,
        created_by: String,
        inactive_at: Option<Timestamp>,
    }
    Configuration for services::Configuration as "services::Configuration" {
        minimum_healthy_percent: u32,
        maximum_percent: u32,
        breaker: services::Breaker as "Breaker",
        #[serde(rename = "dormant")]
        document: Map<String, Value>,
    }
    Breaker for services::Breaker as "services::Breaker" {
        enable: bool,
        rollback: bool,
        reset_on_healthy_task: Option<bool>,
        threshold: Option<services::Threshold> as "As::<Option<Threshold>>",
    }
    Threshold for services::Threshold as "services::Threshold" {
        kind: services::ThresholdType,
        value: u32,
    }
    DeploymentId for services::DeploymentId as "services::DeploymentId" (u64)
    Deployment for services::Deployment as "services::Deployment" {
        id: services::DeploymentId as "DeploymentId",
        definition: DefinitionId,
        launch_type: LaunchType,
        strategy: ProviderStrategy,
        #[serde(default, skip_serializing_if = "Networking::is_empty")]
        networking: Arc<Networking>,
        digests: BTreeMap<Name, String>,
        desired_count: u32,
        rollout: services::Rollout,
        rollout_reason: Option<String>,
        failed_tasks: u32,
        last_failure_at: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        progress: Option<Box<services::Progress>> as "As::<Option<Box<Progress>>>",
        task_set: Option<task_sets::TaskSet> as "As::<Option<TaskSet>>",
        created_at: Timestamp,
        updated_at: Timestamp,
    }
    Progress for services::Progress as "services::Progress" {
        release: model::release::Release,
        stage: model::release::Stage,
        since: Timestamp,
        share: u32,
        hooks: Vec<services::HookRun> as "As::<Vec<HookRun>>",
        ignored_alarms: Vec<String>,
        triggered_alarms: Vec<String>,
    }
    HookRun for services::HookRun as "services::HookRun" {
        id: String,
        position: usize,
        stage: model::release::Stage,
        status: services::HookStatus,
        expires_at: Timestamp,
        trouble: Option<String>,
        details: Option<Value>,
    }
    TaskSet for task_sets::TaskSet as "task_sets::TaskSet" {
        status: task_sets::TaskSetStatus,
        percent: f64,
        external_id: Option<String>,
        tags: Tags,
        idempotency: Option<tasks::Idempotency> as "As::<Option<Idempotency>>",
        is_steady: bool,
        stability_at: Timestamp,
    }
    ServiceDeployment for services::ServiceDeployment as "services::ServiceDeployment" {
        service: services::ServiceId as "ServiceId",
        id: services::DeploymentId as "DeploymentId",
        number: u64,
        definition: DefinitionId,
        launch_type: LaunchType,
        strategy: ProviderStrategy,
        #[serde(default, skip_serializing_if = "Networking::is_empty")]
        networking: Arc<Networking>,
        digests: BTreeMap<Name, String>,
        sources: Vec<services::DeploymentId> as "As::<Vec<DeploymentId>>",
        configuration: services::Configuration as "Configuration",
        desired_count: u32,
        failed_tasks: u32,
        has_tripped: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        progress: Option<Box<services::Progress>> as "As::<Option<Box<Progress>>>",
        status: services::DeploymentStatus,
        reason: Option<String>,
        rollback: Option<services::Rollback> as "As::<Option<Rollback>>",
        created_at: Timestamp,
        updated_at: Timestamp,
        finished_at: Option<Timestamp>,
    }
    Rollback for services::Rollback as "services::Rollback" {
        to: services::DeploymentId as "DeploymentId",
        reason: String,
        started_at: Timestamp,
    }
    Tagging for tasks::Tagging as "tasks::Tagging" {
        propagate: tasks::PropagateTags,
        managed: bool,
    }
    Event for services::Event as "services::Event" {
        id: u128 as "As::<DisplayFromStr>",
        at: Timestamp,
        message: Name,
    }
    Idempotency for tasks::Idempotency as "tasks::Idempotency" {
        token: String,
        fingerprint: String,
    }
}
