//! How a task comes to be, for RunTask, StartTask and services alike.

use std::sync::Arc;

use model::placement::Placement;
use model::{
    HealthStatus, InstanceId, LaunchType, Name, Status, Tags, TaskId, TaskOverride, named_enum,
};

use super::{Container, Owner, Task};
use crate::clusters::Cluster;
use crate::definitions::Definition;
use crate::placement::Demand;
use crate::services::{Digests, Service};
use crate::{Result, Tx};

named_enum! {
    #[derive(Default)]
    PropagateTags {
        #[default]
        None = "NONE",
        Service = "SERVICE",
        TaskDefinition = "TASK_DEFINITION",
    }
}

/// Which tags a task gets without being given them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tagging {
    pub propagate: PropagateTags,
    pub managed: bool,
}

/// What the caller chooses about new tasks, besides their definition and their place.
#[derive(Clone, Debug)]
pub struct Launch {
    pub overrides: Option<Arc<TaskOverride>>,
    pub group: Option<Name>,
    pub started_by: Option<Name>,
    pub launch_type: LaunchType,
    pub tags: Tags,
    pub tagging: Tagging,
    pub placement: Placement,
}

impl Default for Launch {
    fn default() -> Self {
        Self {
            overrides: None,
            group: None,
            started_by: None,
            launch_type: LaunchType::Ec2,
            tags: Tags::default(),
            tagging: Tagging::default(),
            placement: Placement::default(),
        }
    }
}

/// A task that lacks only its id and its instance.
pub(crate) struct Template {
    task: Task,
    pub demand: Demand,
}

impl Template {
    pub fn new(
        cluster: &Cluster,
        definition: &Definition,
        launch: Launch,
        service: Option<&Service>,
    ) -> Result<Self> {
        let overridden = (launch.overrides.as_ref())
            .map(|overrides| overrides.check(&definition.document))
            .transpose()?;
        let document = overridden.as_ref().unwrap_or(&definition.document);

        let mut tags = match (launch.tagging.propagate, service) {
            (PropagateTags::TaskDefinition, _) => definition.tags.with(&launch.tags)?,
            (PropagateTags::Service, Some(service)) => service.tags.with(&launch.tags)?,
            _ => launch.tags,
        };
        if launch.tagging.managed {
            tags.set_managed("clusterName", &cluster.name);
            if let Some(service) = service {
                tags.set_managed("serviceName", &service.name);
            }
        }

        let group = launch.group.unwrap_or_else(|| format!("family:{}", document.family).into());
        let demand = Demand::of(document, &tags, group.clone(), &launch.placement)?;
        let demand = if service.is_some() { demand.with_service_default() } else { demand };
        let containers = document.container_definitions.iter().map(|container| Container {
            name: container.name.as_str().into(),
            image: container.image.as_str().into(),
            essential: container.is_essential(),
            cpu: container.cpu,
            memory: container.memory,
            memory_reservation: container.memory_reservation,
            // Placeholders, until a host is chosen.
            gpus: vec![String::new(); container.gpu_count()],
            status: Status::Pending,
            health: container.has_health_check().then_some(HealthStatus::Unknown),
            runtime_id: None,
            image_digest: None,
            exit_code: None,
            reason: None,
            network_bindings: Vec::new(),
        });
        let task = Task {
            id: TaskId::MIN,
            cluster: cluster.id,
            instance: InstanceId::MIN,
            definition: definition.id.clone(),
            overrides: launch.overrides,
            owner: None,
            group,
            started_by: launch.started_by,
            launch_type: launch.launch_type,
            client_token: None,
            tags,
            resources: demand.resources.clone(),
            containers: containers.collect(),
            status: Status::Pending,
            stop: None,
            created_at: model::Timestamp(0),
            pull_started_at: None,
            pull_stopped_at: None,
            started_at: None,
            healthy_at: None,
            unhealthy_at: None,
            execution_stopped_at: None,
            stopped_at: None,
            has_failed: false,
            protected_until: None,
            version: 1,
        };
        Ok(Self { task, demand })
    }

    pub fn owned_by(mut self, owner: Owner, digests: &Digests) -> Self {
        for container in &mut self.task.containers {
            container.image_digest = digests.get(&container.name).cloned();
        }
        self.task.owner = Some(owner);
        self
    }

    pub fn guarded_by(mut self, client_token: Option<String>) -> Self {
        self.task.client_token = client_token;
        self
    }

    pub fn start_on(&self, tx: &mut Tx<'_>, instance: InstanceId) -> TaskId {
        let id = TaskId(tx.rng.u128(..));
        let mut task = Task { id, instance, created_at: tx.now, ..self.task.clone() };
        let slots = task.containers.iter_mut().flat_map(|container| &mut container.gpus);
        for (slot, gpu) in slots.zip(tx.fleets.free_gpus(task.cluster, instance)) {
            slot.clone_from(gpu);
            task.resources.gpus.insert(gpu.clone());
        }
        tx.put(task);
        id
    }
}
