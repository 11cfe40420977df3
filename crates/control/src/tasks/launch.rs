//! How a task comes to be, for RunTask, StartTask and services alike.

use std::sync::Arc;

use model::automation::Trigger;
use model::capacity::ProviderStrategy;
use model::network::{Networking, TaskNetwork};
use model::placement::Placement;
use model::{
    HealthStatus, InstanceId, LaunchType, Name, Status, Tags, TaskId, TaskOverride, named_enum,
};

use super::{Container, Owner, Queued, Task, Wait};
use crate::clusters::Cluster;
use crate::definitions::Definition;
use crate::placement::Demand;
use crate::services::{Digests, Service};
use crate::{Result, State, Tx, network};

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
#[derive(Clone, Debug, Default)]
pub struct Launch {
    pub overrides: Option<Arc<TaskOverride>>,
    pub group: Option<Name>,
    pub started_by: Option<Name>,
    pub launch_type: Option<LaunchType>,
    pub strategy: ProviderStrategy,
    pub tags: Tags,
    pub tagging: Tagging,
    pub allows_exec: bool,
    pub placement: Placement,
    pub networking: Arc<Networking>,
    pub trigger: Option<Arc<Trigger>>,
}

impl Launch {
    pub(crate) fn is_fargate(&self) -> bool {
        self.launch_type == Some(LaunchType::Fargate)
    }
}

/// A task that lacks only its id and its instance.
pub(crate) struct Template {
    pub task: Task,
    pub demand: Demand,
    placement: Placement,
}

impl Template {
    pub fn new(
        state: &State,
        cluster: &Cluster,
        definition: &Definition,
        launch: Launch,
        service: Option<&Service>,
    ) -> Result<Self> {
        let overridden = (launch.overrides.as_ref())
            .map(|overrides| overrides.check(&definition.document))
            .transpose()?;
        let document = overridden.as_ref().unwrap_or(&definition.document);

        let is_fargate = launch.is_fargate();
        if is_fargate {
            document.check_fargate()?;
        }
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
        let demand = Demand::of(document, &tags, group.clone(), &launch.placement)?
            .within(network::zones(state, &launch.networking), is_fargate);
        let network = (!launch.networking.is_empty()).then(|| TaskNetwork {
            targets: vec![HealthStatus::Unknown; launch.networking.load_balancers.len()],
            settings: launch.networking,
            interface: None,
            is_draining: false,
        });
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
            instance: None,
            provider: None,
            queued: None,
            definition: definition.id.clone(),
            overrides: launch.overrides,
            owner: None,
            group,
            started_by: launch.started_by,
            launch_type: launch.launch_type.unwrap_or(LaunchType::Ec2),
            client_token: None,
            tags,
            allows_exec: launch.allows_exec,
            network: network.map(Box::new),
            pool: None,
            trigger: launch.trigger,
            resources: demand.resources.clone(),
            containers: containers.collect(),
            status: Status::Pending,
            stop: None,
            created_at: model::Timestamp(0),
            placed_at: None,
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
        Ok(Self { task, demand, placement: launch.placement })
    }

    /// What a queued task was made from, as far as placement goes.
    pub fn of_queued(state: &State, task: &Task) -> Option<Self> {
        let service = task.owner.and_then(|owner| state.services.get(&owner.service));
        let launch = Launch {
            overrides: task.overrides.clone(),
            group: Some(task.group.clone()),
            tags: task.tags.clone(),
            networking: task.network.as_ref().map(|it| it.settings.clone()).unwrap_or_default(),
            placement: service.map_or(&task.queued.as_ref()?.placement, |s| &s.placement).clone(),
            ..Launch::default()
        };
        let (cluster, definition) =
            (state.clusters.get(&task.cluster)?, state.definition(&task.definition)?);
        Self::new(state, cluster, definition, launch, service.map(Arc::as_ref)).ok()
    }

    /// To a provider's hosts. One that has been deleted has none.
    pub fn confine_to(&mut self, state: &State, provider: Option<&Name>) {
        if let Some(name) = provider.filter(|_| !self.demand.is_for_pool()) {
            let group = state.provider(name).map(|provider| provider.group.clone());
            self.demand.confine_to(&group.unwrap_or_default());
        }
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
        let mut task = Task { placed_at: Some(tx.now), ..self.fresh(tx) };
        task.assign(instance, tx.fleets.free_gpus(self.task.cluster, instance));
        task.settle_in(tx);
        tx.put(task).id
    }

    pub fn enqueue(&self, tx: &mut Tx<'_>) -> TaskId {
        let placement = self.placement.clone();
        let queued =
            Queued { placement, wait: Wait::default(), tried: Vec::new(), retry_at: tx.now };
        let task = Task { queued: Some(Box::new(queued)), ..self.fresh(tx) };
        tx.put(task).id
    }

    fn fresh(&self, tx: &mut Tx<'_>) -> Task {
        Task { id: TaskId(tx.rng.u128(..)), created_at: tx.now, ..self.task.clone() }
    }
}
