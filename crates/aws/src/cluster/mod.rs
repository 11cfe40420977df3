//! The calls on a cluster that the command line and the console both make.

mod automation;
mod stacks;

use std::collections::BTreeMap;

pub use automation::Scaling;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{self, CallError, Transport};
use crate::{Error, Operation, ecs, homeport, tail};

type Result<T> = std::result::Result<T, CallError>;
/// Some of a list, and the token for the rest.
pub type Page<T> = (Vec<T>, Option<String>);

pub const NOT_FOUND: &str = "ResourceNotFoundException";

#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    pub api: &'a dyn Transport,
    pub name: &'a str,
}

/// What a user's word stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Service(String),
    Task(String),
    Host(String),
}

impl Cluster<'_> {
    pub async fn call<O>(&self, input: O::Input) -> Result<O::Output>
    where
        O: Operation<Input: Serialize, Output: DeserializeOwned>,
    {
        client::call::<O>(self.api, &input).await
    }

    /// As a request's `cluster`.
    pub fn named(&self) -> Option<String> {
        Some(self.name.to_owned())
    }

    /// By a name, or by the start of an id. A service comes first.
    pub async fn find(&self, name: &str) -> Result<Vec<Found>> {
        let request =
            homeport::FindResourcesRequest { cluster: self.named(), name: name.to_owned() };
        let resources = self.call::<homeport::FindResources>(request).await?.resources.into_iter();
        let found = resources.filter_map(|each| match each.r#type?.as_str() {
            "service" => each.id.map(Found::Service),
            "task" => each.id.map(Found::Task),
            _ => each.id.map(Found::Host),
        });
        Ok(found.collect())
    }

    pub async fn service_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut request = ecs::ListServicesRequest {
            cluster: self.named(),
            max_results: Some(100),
            ..Default::default()
        };
        loop {
            let page = self.call::<ecs::ListServices>(request.clone()).await?;
            names.extend(
                page.service_arns.into_iter().flatten().map(|arn| tail(&Some(arn)).to_owned()),
            );
            request.next_token = page.next_token;
            if request.next_token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn services(&self, names: &[String]) -> Result<Vec<ecs::Service>> {
        let mut services = Vec::new();
        for some in names.chunks(10) {
            let include = Some(vec![ecs::ServiceField::Tags]);
            let request = ecs::DescribeServicesRequest {
                cluster: self.named(),
                services: some.into(),
                include,
            };
            services.extend(
                self.call::<ecs::DescribeServices>(request).await?.services.into_iter().flatten(),
            );
        }
        Ok(services)
    }

    pub async fn service(&self, name: &str) -> Result<ecs::Service> {
        self.one("service", name, self.services(&[name.to_owned()]).await?)
    }

    pub async fn task_page(&self, filter: ecs::ListTasksRequest) -> Result<Page<ecs::Task>> {
        let page = self
            .call::<ecs::ListTasks>(ecs::ListTasksRequest { cluster: self.named(), ..filter })
            .await?;
        Ok((self.tasks(&page.task_arns.unwrap_or_default()).await?, page.next_token))
    }

    /// Newest first.
    pub async fn all_tasks(&self, mut filter: ecs::ListTasksRequest) -> Result<Vec<ecs::Task>> {
        let mut tasks = Vec::new();
        loop {
            let page;
            (page, filter.next_token) = self.task_page(filter.clone()).await?;
            tasks.extend(page);
            if filter.next_token.is_none() {
                tasks.sort_by_key(|task| task.created_at.map(|time| -time.millis()));
                return Ok(tasks);
            }
        }
    }

    pub async fn tasks(&self, ids: &[String]) -> Result<Vec<ecs::Task>> {
        let mut tasks = Vec::new();
        for some in ids.chunks(100) {
            let include = Some(vec![ecs::TaskField::Tags]);
            let request =
                ecs::DescribeTasksRequest { cluster: self.named(), tasks: some.into(), include };
            tasks.extend(
                self.call::<ecs::DescribeTasks>(request).await?.tasks.into_iter().flatten(),
            );
        }
        Ok(tasks)
    }

    pub async fn task(&self, id: &str) -> Result<ecs::Task> {
        self.one("task", id, self.tasks(&[id.to_owned()]).await?)
    }

    pub async fn timeline(&self, task: &str) -> Result<Vec<homeport::Moment>> {
        let request =
            homeport::DescribeTaskTimelineRequest { cluster: self.named(), task: task.to_owned() };
        Ok(self.call::<homeport::DescribeTaskTimeline>(request).await?.timeline.unwrap_or_default())
    }

    pub async fn host_page(
        &self,
        filter: ecs::ListContainerInstancesRequest,
    ) -> Result<Page<ecs::ContainerInstance>> {
        let request = ecs::ListContainerInstancesRequest { cluster: self.named(), ..filter };
        let page = self.call::<ecs::ListContainerInstances>(request).await?;
        Ok((self.hosts(&page.container_instance_arns.unwrap_or_default()).await?, page.next_token))
    }

    pub async fn all_hosts(&self, filter: Option<String>) -> Result<Vec<ecs::ContainerInstance>> {
        let (mut hosts, mut request) =
            (Vec::new(), ecs::ListContainerInstancesRequest { filter, ..Default::default() });
        loop {
            let page;
            (page, request.next_token) = self.host_page(request.clone()).await?;
            hosts.extend(page);
            if request.next_token.is_none() {
                hosts.sort_by(|a, b| a.name().cmp(b.name()));
                return Ok(hosts);
            }
        }
    }

    pub async fn hosts(&self, ids: &[String]) -> Result<Vec<ecs::ContainerInstance>> {
        let mut hosts = Vec::new();
        for some in ids.chunks(100) {
            let request = ecs::DescribeContainerInstancesRequest {
                cluster: self.named(),
                container_instances: some.into(),
                include: Some(vec![ecs::ContainerInstanceField::ContainerInstanceHealth]),
            };
            let reply = self.call::<ecs::DescribeContainerInstances>(request).await?;
            hosts.extend(reply.container_instances.into_iter().flatten());
        }
        Ok(hosts)
    }

    pub async fn host(&self, id: &str) -> Result<ecs::ContainerInstance> {
        self.one("host", id, self.hosts(&[id.to_owned()]).await?)
    }

    /// By id.
    pub async fn host_names(&self, tasks: &[ecs::Task]) -> Result<BTreeMap<String, String>> {
        let mut arns: Vec<_> =
            tasks.iter().filter_map(|task| task.container_instance_arn.clone()).collect();
        arns.sort();
        arns.dedup();
        let hosts = self.hosts(&arns).await?;
        Ok(hosts.iter().map(|host| (host.id().to_owned(), host.name().to_owned())).collect())
    }

    pub async fn targets(&self, service: &str) -> Result<homeport::DescribeServiceTargetsResponse> {
        let request = homeport::DescribeServiceTargetsRequest {
            cluster: self.named(),
            service: service.to_owned(),
        };
        self.call::<homeport::DescribeServiceTargets>(request).await
    }

    pub async fn capacity(&self) -> Result<Vec<homeport::Capacity>> {
        let request = homeport::DescribeCapacityRequest { cluster: self.named() };
        Ok(self.call::<homeport::DescribeCapacity>(request).await?.providers)
    }

    pub async fn update(
        &self,
        service: &str,
        changes: ecs::UpdateServiceRequest,
    ) -> Result<ecs::Service> {
        let request = ecs::UpdateServiceRequest {
            cluster: self.named(),
            service: service.to_owned(),
            ..changes
        };
        Ok(self.call::<ecs::UpdateService>(request).await?.service.unwrap_or_default())
    }

    pub async fn scale(&self, service: &str, count: i32) -> Result<ecs::Service> {
        self.update(
            service,
            ecs::UpdateServiceRequest { desired_count: Some(count), ..Default::default() },
        )
        .await
    }

    /// To the latest other task definition that was deployed and did not fail.
    pub async fn roll_back(&self, name: &str) -> Result<ecs::Service> {
        let service = self.service(name).await?;
        let older = service.deployments.iter().flatten().skip(1);
        let is_under_way = older
            .clone()
            .any(|each| each.rollout_state == Some(ecs::DeploymentRolloutState::Completed));
        if let Some(arn) = service
            .current_service_deployment
            .clone()
            .filter(|_| is_under_way && service.condition() == "DEPLOYING")
        {
            let stop_type = Some(ecs::StopServiceDeploymentStopType::Rollback);
            let request =
                ecs::StopServiceDeploymentRequest { service_deployment_arn: arn, stop_type };
            self.call::<ecs::StopServiceDeployment>(request).await?;
            return self.service(name).await;
        }
        let task_definition = self.earlier_definition(&service).await?;
        if task_definition.is_none() {
            return Err(CallError::Refused(Error::client(format!(
                "{name} has no earlier version to go back to."
            ))));
        }
        self.update(name, ecs::UpdateServiceRequest { task_definition, ..Default::default() }).await
    }

    async fn earlier_definition(&self, service: &ecs::Service) -> Result<Option<String>> {
        use ecs::ServiceDeploymentStatus::{Stopped, Successful};
        let request = ecs::ListServiceDeploymentsRequest {
            cluster: self.named(),
            service: service.name().to_owned(),
            // One that is superseded while the circuit breaker still watches it is STOPPED.
            status: Some(vec![Successful, Stopped]),
            max_results: Some(20),
            ..Default::default()
        };
        let listed = self.call::<ecs::ListServiceDeployments>(request).await?.service_deployments;
        for brief in listed.into_iter().flatten() {
            let service_deployment_arns = brief.service_deployment_arn.into_iter().collect();
            let request = ecs::DescribeServiceDeploymentsRequest { service_deployment_arns };
            let record =
                self.call::<ecs::DescribeServiceDeployments>(request).await?.service_deployments;
            let failures = record
                .into_iter()
                .flatten()
                .find_map(|each| each.deployment_circuit_breaker?.failure_count);
            let service_revision_arns = brief.target_service_revision_arn.into_iter().collect();
            let request = ecs::DescribeServiceRevisionsRequest { service_revision_arns };
            let revision =
                self.call::<ecs::DescribeServiceRevisions>(request).await?.service_revisions;
            let definition = revision.into_iter().flatten().find_map(|each| each.task_definition);
            if (brief.status == Some(Successful) || failures == Some(0))
                && definition != service.task_definition
            {
                return Ok(definition);
            }
        }
        Ok(None)
    }

    /// Lets a release that is paused go on, or rolls it back.
    pub async fn resume(
        &self,
        name: &str,
        action: ecs::DeploymentLifecycleHookAction,
    ) -> Result<ecs::Service> {
        let service = self.service(name).await?;
        let release = self.release(&service).await?;
        let not_paused = || {
            CallError::Refused(Error::invalid_parameter(format!(
                "{name} has no deployment that is paused."
            )))
        };
        let request = ecs::ContinueServiceDeploymentRequest {
            hook_id: release.pause().ok_or_else(not_paused)?.to_owned(),
            service_deployment_arn: release.service_deployment_arn.unwrap_or_default(),
            action: Some(action),
        };
        self.call::<ecs::ContinueServiceDeployment>(request).await.and(Ok(service))
    }

    pub async fn stop(&self, task: &str, reason: &str) -> Result<ecs::Task> {
        let request = ecs::StopTaskRequest {
            cluster: self.named(),
            task: task.to_owned(),
            reason: Some(reason.to_owned()),
        };
        Ok(self.call::<ecs::StopTask>(request).await?.task.unwrap_or_default())
    }

    pub async fn set_draining(
        &self,
        host: &str,
        is_draining: bool,
    ) -> Result<ecs::ContainerInstance> {
        use ecs::ContainerInstanceStatus::{Active, Draining};
        let request = ecs::UpdateContainerInstancesStateRequest {
            cluster: self.named(),
            container_instances: vec![host.to_owned()],
            status: if is_draining { Draining } else { Active },
        };
        let reply = self.call::<ecs::UpdateContainerInstancesState>(request).await?;
        self.one("host", host, reply.container_instances.unwrap_or_default())
    }

    pub async fn put_attributes(&self, host: &str, attributes: Vec<ecs::Attribute>) -> Result<()> {
        let request =
            ecs::PutAttributesRequest { cluster: self.named(), attributes: on(host, attributes) };
        self.call::<ecs::PutAttributes>(request).await.map(drop)
    }

    pub async fn delete_attributes(&self, host: &str, names: &[String]) -> Result<()> {
        let attributes =
            on(host, names.iter().map(|name| ecs::Attribute::new(name, None)).collect());
        let request = ecs::DeleteAttributesRequest { cluster: self.named(), attributes };
        self.call::<ecs::DeleteAttributes>(request).await.map(drop)
    }

    fn one<T>(&self, kind: &str, name: &str, mut found: Vec<T>) -> Result<T> {
        let message = || format!("The cluster {} has no {kind} {name}.", self.name);
        found.pop().ok_or_else(|| CallError::Refused(Error::new(NOT_FOUND, message())))
    }
}

fn on(host: &str, attributes: Vec<ecs::Attribute>) -> Vec<ecs::Attribute> {
    let (target_id, target_type) =
        (Some(host.to_owned()), Some(ecs::TargetType::ContainerInstance));
    attributes
        .into_iter()
        .map(|each| ecs::Attribute { target_id: target_id.clone(), target_type, ..each })
        .collect()
}
