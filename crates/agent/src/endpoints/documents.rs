//! Tasks and containers as the endpoints of Amazon's agent show them.

use engine::{Container, ContainerSpec, Network, Task};
use futures_util::future::join_all;
use http::StatusCode;
use model::{Status, Timestamp};
use serde_json::{Value, json};

use super::Sources;
use crate::runtime::Details;

/// A task, with what the runtime says of each container now.
pub struct Described {
    pub task: Task,
    pub details: Vec<Option<Details>>,
}

impl Described {
    pub async fn fetch(sources: &Sources, task: Task) -> Result<Self, (StatusCode, String)> {
        let each = task.each().map(async |(spec, container)| match &container.runtime_id {
            Some(id) if !spec.is_holder => sources.inspector.describe(id).await,
            _ => Ok(None),
        });
        let details: Result<_, _> = join_all(each).await.into_iter().collect();
        let details =
            details.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error}")))?;
        Ok(Self { task, details })
    }

    pub fn task(&self, cluster: &str) -> Value {
        let Task { spec, pull_started_at, pull_stopped_at, .. } = &self.task;
        let own =
            model::Arn::parse(&spec.arn).filter(|_| spec.launch_type.as_deref() == Some("FARGATE"));
        let cluster = own.and_then(|arn| arn.parent).unwrap_or(cluster);
        without_nulls(json!({
            "Cluster": cluster,
            "TaskARN": spec.arn,
            "Family": spec.family,
            "Revision": spec.revision,
            "ServiceName": spec.service_name,
            "LaunchType": spec.launch_type,
            "DesiredStatus": self.desired(),
            "KnownStatus": self.task.status(),
            "Limits": spec.cpu.or(spec.memory_mib).map(|_| without_nulls(json!({
                "CPU": spec.cpu.map(|units| f64::from(units) / 1024.0),
                "Memory": spec.memory_mib,
            }))),
            "PullStartedAt": time(*pull_started_at),
            "PullStoppedAt": time(*pull_stopped_at),
            "FaultInjectionEnabled": false,
            "Containers": self.containers(),
        }))
    }

    pub fn containers(&self) -> Vec<Value> {
        let users = (0..self.details.len()).filter(|&at| !self.task.spec.containers[at].is_holder);
        users.map(|position| self.container(position)).collect()
    }

    pub fn container(&self, position: usize) -> Value {
        let (spec, container) =
            (&self.task.spec.containers[position], &self.task.containers[position]);
        let details = self.details[position].clone().unwrap_or_default();
        let volumes = details.mounts.iter().map(|mount| {
            without_nulls(json!({"DockerName": mount.volume, "Source": mount.source, "Destination": mount.target}))
        });
        let network = self.task.spec.network;
        let addresses: Vec<_> = details
            .address
            .or(self.task.spec.interface().map(|it| it.address.into()))
            .into_iter()
            .collect();
        // It may ask about itself before we have seen it run.
        let is_running = details.started_at.is_some() && details.finished_at.is_none();
        without_nulls(json!({
            "DockerId": container.runtime_id.as_deref().unwrap_or_default(),
            "Name": spec.name,
            "DockerName": details.name,
            "Image": spec.image,
            "ImageID": details.image_id,
            "ContainerARN": spec.arn,
            "Type": "NORMAL",
            "Labels": details.labels,
            "DesiredStatus": self.desired(),
            "KnownStatus": if is_running { Status::Running } else { container.phase.status() },
            "ExitCode": container.exit_code,
            "RestartCount": spec.restart.as_ref().map(|_| container.restarts),
            "Limits": {"CPU": spec.cpu_shares, "Memory": spec.memory_mib.unwrap_or(0)},
            "CreatedAt": details.created_at,
            "StartedAt": details.started_at,
            "FinishedAt": details.finished_at,
            "LogDriver": details.log_driver,
            "Health": container.health(spec).map(|status| {
                without_nulls(json!({"status": status, "output": container.failed_check}))
            }),
            "Ports": Some(self.ports(spec, container)).filter(|ports| !ports.is_empty()),
            "Volumes": Some(volumes.collect::<Vec<_>>()).filter(|volumes| !volumes.is_empty()),
            "Networks": (network != Network::None).then(|| json!([{"NetworkMode": network, "IPv4Addresses": addresses}])),
        }))
    }

    pub fn desired(&self) -> Status {
        if self.task.is_stopping() { Status::Stopped } else { Status::Running }
    }

    fn ports(&self, spec: &ContainerSpec, container: &Container) -> Vec<Value> {
        let ports = self.task.bindings(spec, container).into_iter().flat_map(|binding| {
            (0..binding.count).map(move |offset| {
                json!({
                    "ContainerPort": binding.container_port.saturating_add(offset),
                    "HostPort": binding.host_port.saturating_add(offset),
                    "HostIp": binding.bind_ip,
                    "Protocol": binding.protocol,
                })
            })
        });
        ports.collect()
    }
}

/// The later of two samples, with the rates that version 4 adds.
pub fn statistics(mut samples: Vec<Value>) -> Value {
    let Some(mut last) = samples.pop() else { return Value::Null };
    let read_at = |sample: &Value| sample["read"].as_str()?.parse::<jiff::Timestamp>().ok();
    let total = |sample: &Value, name: &str| -> Option<f64> {
        sample["networks"].as_object()?.values().map(|interface| interface[name].as_f64()).sum()
    };
    let rate = |name: &str| {
        let first = samples.first()?;
        let seconds = read_at(&last)?.duration_since(read_at(first)?).as_secs_f64();
        Some((total(&last, name)? - total(first, name)?) / seconds)
    };
    if let (Some(received), Some(sent)) = (rate("rx_bytes"), rate("tx_bytes")) {
        last["network_rate_stats"] =
            json!({"rx_bytes_per_sec": received, "tx_bytes_per_sec": sent});
    }
    last
}

pub fn time(at: Option<Timestamp>) -> Option<String> {
    jiff::Timestamp::from_millisecond(at?.0).ok().map(|time| time.to_string())
}

fn without_nulls(mut value: Value) -> Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    value
}
