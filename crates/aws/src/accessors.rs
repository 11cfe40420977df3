//! What the command line and the console both read from ECS's shapes.

use crate::ecs::{
    ContainerInstance, Deployment, DeploymentRolloutState, HealthStatus, Service, Task,
};
use crate::{EpochSeconds, ecs};

const SHORT_ID_LENGTH: usize = 8;

/// The name or id that ends an ARN.
pub fn tail(arn: &Option<String>) -> &str {
    arn.as_deref().and_then(|arn| arn.rsplit('/').next()).unwrap_or_default()
}

pub fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID_LENGTH).unwrap_or(id)
}

/// Cuts the ids in a message to the length at which we show them.
pub fn brief(message: &str) -> String {
    let words = message.split_inclusive(|c: char| !c.is_ascii_hexdigit()).map(|word| {
        let (id, rest) =
            word.split_at(word.trim_end_matches(|c: char| !c.is_ascii_hexdigit()).len());
        if id.len() == 32 { short_id(id).to_owned() + rest } else { word.to_owned() }
    });
    words.collect()
}

impl EpochSeconds {
    /// Such as `5m`.
    pub fn age(self) -> String {
        match (jiff::Timestamp::now().as_millisecond() - self.millis()).max(0) / 1000 {
            seconds @ ..120 => format!("{seconds}s"),
            seconds @ ..7200 => format!("{}m", seconds / 60),
            seconds @ ..172_800 => format!("{}h", seconds / 3600),
            seconds => format!("{}d", seconds / 86_400),
        }
    }

    /// RFC 3339, in UTC.
    pub fn spelt(self) -> String {
        format!("{:.3}", jiff::Timestamp::from_millisecond(self.millis()).unwrap_or_default())
    }
}

impl Task {
    pub fn id(&self) -> &str {
        tail(&self.task_arn)
    }

    pub fn service(&self) -> Option<&str> {
        self.group.as_ref()?.strip_prefix("service:")
    }

    pub fn status(&self) -> &str {
        self.last_status.as_deref().unwrap_or_default()
    }

    pub fn is_stopped(&self) -> bool {
        self.status() == "STOPPED"
    }

    /// Its health, if it runs and that is known. Otherwise its status.
    pub fn condition(&self) -> &str {
        match self.health_status.filter(|_| self.status() == "RUNNING") {
            Some(health @ (HealthStatus::Healthy | HealthStatus::Unhealthy)) => health.as_str(),
            _ => self.status(),
        }
    }

    pub fn each(&self) -> impl Iterator<Item = &ecs::Container> {
        self.containers.iter().flatten()
    }

    /// Such as `32768->80`, between commas.
    pub fn ports(&self) -> String {
        let bindings = self.each().flat_map(|each| each.network_bindings.iter().flatten());
        let ports = bindings.filter(|_| !self.is_stopped()).filter_map(|binding| {
            let one = binding.host_port.zip(binding.container_port);
            let range = binding.host_port_range.as_ref().zip(binding.container_port_range.as_ref());
            let is_udp = binding.protocol == Some(ecs::TransportProtocol::Udp);
            let pair = (one.map(|(host, own)| format!("{host}->{own}")))
                .or(range.map(|(host, own)| format!("{host}->{own}")))?;
            Some(pair + if is_udp { "/udp" } else { "" })
        });
        ports.collect::<Vec<_>>().join(", ")
    }

    /// Why it waits or has stopped. Empty if there is nothing to say.
    pub fn note(&self) -> String {
        let mut notes: Vec<_> = self.stopped_reason.iter().cloned().collect();
        for container in self.each() {
            let name = container.name.as_deref().unwrap_or_default();
            let exit = container.exit_code.filter(|code| *code != 0);
            notes.extend(exit.map(|code| format!("{name} exited with code {code}")));
            let is_new = |reason: &&String| !notes.iter().any(|note| note.contains(*reason));
            notes.extend(container.reason.as_ref().filter(is_new).cloned());
        }
        notes.join("; ")
    }
}

impl Service {
    pub fn name(&self) -> &str {
        self.service_name.as_deref().unwrap_or_default()
    }

    pub fn primary(&self) -> Option<&Deployment> {
        self.deployments.as_ref()?.first()
    }

    /// In one word.
    pub fn condition(&self) -> &str {
        match self.primary().and_then(|primary| primary.rollout_state) {
            _ if self.status.as_deref() != Some("ACTIVE") => "DELETED",
            Some(DeploymentRolloutState::Failed) => "FAILED",
            Some(DeploymentRolloutState::InProgress) => "DEPLOYING",
            _ if self.running_count < self.desired_count => "SHORT",
            _ if self.running_count > self.desired_count => "SCALING",
            _ => "STEADY",
        }
    }

    /// Newest first, without the name with which each begins.
    pub fn news(&self) -> impl DoubleEndedIterator<Item = (EpochSeconds, &str)> {
        self.events.iter().flatten().filter_map(|event| {
            Some((event.created_at?, event.message.as_ref()?.split_once(") ")?.1))
        })
    }
}

impl ContainerInstance {
    pub fn id(&self) -> &str {
        tail(&self.container_instance_arn)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().flatten().find(|each| each.name == name)?.value.as_deref()
    }

    pub fn name(&self) -> &str {
        self.attribute("homeport.hostname").or(self.ec2_instance_id.as_deref()).unwrap_or_default()
    }

    /// Its status, unless something is wrong.
    pub fn condition(&self) -> &str {
        let runtime =
            self.health.as_ref().and_then(|each| each.container_runtime_status.as_deref());
        match self.status.as_deref().unwrap_or_default() {
            "INACTIVE" => "INACTIVE",
            _ if self.agent_connected != Some(true) => "DISCONNECTED",
            _ if runtime == Some("UNHEALTHY") => "UNHEALTHY",
            status => status,
        }
    }

    /// How much of `CPU` or `MEMORY` its tasks have reserved, and how much it has.
    pub fn reserved(&self, resource: &str) -> (i32, i32) {
        let amount = |list: &Option<Vec<ecs::Resource>>| {
            let found = list.iter().flatten().find(|each| each.name.as_deref() == Some(resource));
            found.and_then(|each| each.integer_value).unwrap_or(0)
        };
        let whole = amount(&self.registered_resources);
        (whole - amount(&self.remaining_resources), whole)
    }

    /// Why it is DISCONNECTED or UNHEALTHY.
    pub fn trouble(&self) -> Option<&str> {
        let silent = "Its agent is not connected.";
        self.status_reason.as_deref().or(match self.condition() {
            "DISCONNECTED" => Some(silent),
            "UNHEALTHY" => {
                self.health_status.as_ref()?.details.as_ref()?.first()?.status_reason.as_deref()
            }
            _ => None,
        })
    }

    /// All but its capabilities, which are many.
    pub fn descriptive_attributes(&self) -> impl Iterator<Item = &ecs::Attribute> {
        self.attributes.iter().flatten().filter(|each| !each.name.contains("ecs.capability."))
    }

    pub fn task_count(&self) -> i32 {
        self.running_tasks_count.unwrap_or(0) + self.pending_tasks_count.unwrap_or(0)
    }
}

#[test]
fn only_ids_are_cut() {
    let (id, digest) = ("ab".repeat(16), "c".repeat(64));
    assert_eq!(brief(&format!("(task {id}) {digest}")), format!("(task abababab) {digest}"));
}
