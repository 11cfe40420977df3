//! Format 1 of providers, groups and what they launch.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::capacity::{Ec2Tags, LaunchData, LaunchSource, Origin};
use model::{Attributes, InstanceId, MachineId, Name, Resources, StopCode, Tags, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use serde_with::{As, DeserializeAs, DisplayFromStr, SerializeAs};

use super::{AgentVersions, Idempotency};
use crate::capacity::{activities, groups, machines, providers, refreshes, templates};
use crate::{instances, tasks};

forms! {
    Provider for providers::Provider as "providers::Provider" {
        name: Name,
        group: Name,
        group_arn: String,
        scaling: providers::ManagedScaling as "ManagedScaling",
        protects: bool,
        drains: bool,
        steps: Vec<(Timestamp, u32)>,
        is_updated: bool,
        tags: Tags,
    }
    ManagedScaling for providers::ManagedScaling as "providers::ManagedScaling" {
        is_enabled: bool,
        target_capacity: u32,
        minimum_step: u32,
        maximum_step: u32,
        warmup_seconds: u32,
    }
    LaunchTemplate for templates::LaunchTemplate as "templates::LaunchTemplate" {
        id: Name,
        name: Name,
        default_version: u32,
        last_version: u32,
        tags: Ec2Tags,
        idempotency: Option<tasks::Idempotency> as "As::<Option<Idempotency>>",
        created_at: Timestamp,
        created_by: String,
    }
    TemplateVersion for templates::TemplateVersion as "templates::TemplateVersion" {
        template: Name,
        number: u32,
        description: Option<String>,
        data: Arc<LaunchData>,
        idempotency: Option<tasks::Idempotency> as "As::<Option<Idempotency>>",
        created_at: Timestamp,
        created_by: String,
    }
    LaunchConfiguration for templates::LaunchConfiguration as "templates::LaunchConfiguration" {
        name: Name,
        id: u128 as "As::<DisplayFromStr>",
        data: Arc<LaunchData>,
        created_at: Timestamp,
    }
    Group for groups::Group as "groups::Group" {
        name: Name,
        id: u128 as "As::<DisplayFromStr>",
        min_size: u32,
        max_size: u32,
        desired: u32,
        resize_cause: String,
        grown_at: Timestamp,
        source: LaunchSource,
        zones: Vec<String>,
        subnets: String,
        protects_new: bool,
        termination_policies: Vec<groups::TerminationPolicy>,
        health_check_grace_seconds: u32,
        warmup_seconds: Option<u32>,
        max_lifetime_seconds: u32,
        dormant: Map<String, Value>,
        tags: Ec2Tags,
        propagated: BTreeSet<String>,
        kinds: Vec<machines::Kind> as "As::<Vec<Kind>>",
        samples: Vec<machines::Sample> as "As::<Vec<Sample>>",
        next_zones: Vec<String>,
        shunned: Vec<machines::Shunned> as "As::<Vec<Shunned>>",
        failures: u32,
        retry_at: Timestamp,
        obstacle: Option<String>,
        refreshes: Vec<refreshes::Refresh> as "As::<Vec<Refresh>>",
        is_deleting: bool,
        created_at: Timestamp,
    }
    Kind for machines::Kind as "machines::Kind" {
        origin: Origin,
        instance_type: String,
    }
    Shunned for machines::Shunned as "machines::Shunned" {
        kind: machines::Kind as "Kind",
        zone: String,
        until: Timestamp,
    }
    Sample for machines::Sample as "machines::Sample" {
        kind: Option<machines::Kind> as "As::<Option<Kind>>",
        is_spot: bool,
        machine: MachineId,
        requested_at: Timestamp,
        cluster: Name,
        resources: Resources,
        attributes: Attributes,
        agent: instances::AgentVersions as "AgentVersions",
    }
    Refresh for refreshes::Refresh as "refreshes::Refresh" {
        id: u128 as "As::<DisplayFromStr>",
        status: refreshes::RefreshStatus,
        reason: Option<String>,
        preferences: refreshes::Preferences as "Preferences",
        source: Option<LaunchSource>,
        outdated: BTreeSet<MachineId>,
        total: usize,
        started_at: Timestamp,
        progressed_at: Timestamp,
        ended_at: Option<Timestamp>,
    }
    Preferences for refreshes::Preferences as "refreshes::Preferences" {
        min_healthy_percent: u32,
        max_healthy_percent: u32,
        warmup_seconds: Option<u32>,
        skips_matching: bool,
        protected: refreshes::WhenProtected,
    }
    Machine for machines::Machine as "machines::Machine" {
        id: MachineId,
        group: Name,
        offer: machines::Offer as "Offer",
        image_id: Option<String>,
        launch: Option<Arc<LaunchData>>,
        phase: machines::Phase,
        phase_at: Timestamp,
        instance: Option<InstanceId>,
        address: Option<String>,
        protection: machines::Protection,
        idle_since: Option<Timestamp>,
        departure: Option<machines::Departure> as "As::<Option<Departure>>",
        activity: u64,
        tags: Ec2Tags,
        requested_at: Timestamp,
    }
    Offer for machines::Offer as "machines::Offer" {
        kind: Option<machines::Kind> as "As::<Option<Kind>>",
        zone: String,
        is_spot: bool,
    }
    Departure for machines::Departure as "machines::Departure" {
        cause: String,
        stop_code: StopCode,
        evict_at: Timestamp,
        gone_at: Option<Timestamp>,
    }
    Activity for activities::Activity as "activities::Activity" {
        group: Name,
        number: u64,
        id: u128 as "As::<DisplayFromStr>",
        description: String,
        cause: String,
        status: activities::ActivityStatus,
        message: Option<String>,
        output: Option<String>,
        started_at: Timestamp,
        ended_at: Option<Timestamp>,
    }
}
