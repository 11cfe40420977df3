//! What the server is told of a task.

use model::{ContainerReport, HealthStatus, NetworkBinding, Status, TaskReport};

use crate::task::Phase;
use crate::{Container, ContainerSpec, Network, Task};

impl Phase {
    pub fn status(self) -> Status {
        match self {
            Self::Pending | Self::Pulled | Self::Created => Status::Pending,
            Self::Running => Status::Running,
            Self::Stopped | Self::Removed => Status::Stopped,
        }
    }
}

impl Task {
    /// `waiting` says what the container at a position is waiting for.
    pub(crate) fn report(&self, waiting: impl Fn(usize) -> Option<String>) -> TaskReport {
        let users = || self.each().enumerate().filter(|(_, (spec, _))| !spec.is_holder);
        let containers = users().map(|(position, (spec, container))| {
            // The steps before RUNNING are not worth a commit each on the server.
            let status = container.phase.status();
            let begun = status != Status::Pending;
            let health = container.health(spec);
            let failed_check = (container.failed_check.as_ref())
                .filter(|_| health != Some(HealthStatus::Healthy))
                .map(|output| format!("Health check failed: {output}"));
            ContainerReport {
                name: spec.name.clone(),
                status,
                health,
                runtime_id: container.runtime_id.clone().filter(|_| begun),
                image_digest: container.image_digest.clone().filter(|_| begun),
                exit_code: container.exit_code,
                reason: container.reason.clone().or_else(|| waiting(position)).or(failed_check),
                network_bindings: self.bindings(spec, container),
            }
        });
        let essentials = users().filter(|(_, (spec, _))| spec.essential);
        TaskReport {
            task: self.id(),
            status: self.status(),
            reason: self.stop.as_ref().and_then(|stop| stop.reason.clone()),
            containers: containers.collect(),
            pull_started_at: self.pull_started_at,
            pull_stopped_at: self.pull_stopped_at,
            started_at: self.started_at,
            execution_stopped_at: essentials.filter_map(|(_, (_, each))| each.exited_at).min(),
        }
    }

    /// The runtime knows nothing of the ports of a container on the host's network.
    pub fn bindings(&self, spec: &ContainerSpec, container: &Container) -> Vec<NetworkBinding> {
        if self.spec.network != Network::Host || !container.has_run() {
            return container.bindings.clone();
        }
        let bindings = spec.ports.iter().map(|port| NetworkBinding {
            bind_ip: "0.0.0.0".to_owned(),
            container_port: port.container,
            host_port: port.container,
            count: port.count,
            protocol: port.protocol,
        });
        bindings.collect()
    }
}
