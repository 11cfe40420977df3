//! Task sets, for services with the EXTERNAL deployment controller.

use super::launching;
use crate::api::access::{MOST_RESOURCES, Needs};
use aws::ecs;
use control::services::DeploymentId;
use control::services::task_sets::{self, NewTaskSet};
use control::{State, Tx};
use model::Account;

use super::names::{self, Names, SERVICE, ServicePart, TASK_SET};
use super::parameters::{self, includes};
use super::views::{self, Batch};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};

/// The service that a request is about.
struct Target<'a> {
    names: Names<'a>,
    service: String,
}

impl<'a> Target<'a> {
    fn new(account: &'a Account, cluster: &str, service: &str) -> Result<Self> {
        let names = Names::new(account, Some(cluster))?;
        Ok(Self { service: names.member(SERVICE, service)?.to_owned(), names })
    }

    /// By its id or its ARN. `None` if it cannot be one of this service's.
    fn id(&self, text: &str) -> Result<Option<DeploymentId>> {
        if !text.starts_with("arn:") {
            return Ok(text.parse().ok());
        }
        let part = ServicePart::parse(self.names.account, TASK_SET, text)?;
        Ok(part
            .id
            .filter(|_| part.names.cluster == self.names.cluster && part.service == self.service))
    }

    fn resources<'t>(&self, sets: impl IntoIterator<Item = &'t str>) -> Result<Vec<String>> {
        let arn = |text| {
            let id = self.id(text)?.map_or("*".to_owned(), |id| id.to_string());
            Ok(self.names.part_arn(TASK_SET, &self.service, id))
        };
        sets.into_iter().take(MOST_RESOURCES + 1).map(arn).collect()
    }

    /// Runs a command on one set, and shows the set as that left it.
    async fn write(
        &self,
        call: &Call,
        set: &str,
        command: impl FnOnce(&mut Tx<'_>, &str, &str, DeploymentId) -> control::Result<()>
        + Send
        + 'static,
    ) -> Result<Option<ecs::TaskSet>> {
        let id = self.id(set)?.ok_or(control::Error::TaskSetNotFound)?;
        let (cluster, service) = (self.names.cluster.clone(), self.service.clone());
        let ((), state) = call.write(move |tx| command(tx, &cluster, &service, id)).await?;
        self.show(&state, id, false)
    }

    fn show(
        &self,
        state: &State,
        id: DeploymentId,
        with_tags: bool,
    ) -> Result<Option<ecs::TaskSet>> {
        let service = self.names.service(state, &self.service)?;
        let set = service.deployment(id);
        Ok(set.and_then(|set| views::task_set(&self.names, state, service, set, with_tags)))
    }
}

fn percent(scale: ecs::Scale) -> Result<f64> {
    scale.value.ok_or_else(|| invalid("scale.value is required."))
}

impl Handler for ecs::CreateTaskSet {
    const TAKES: &str = "capacityProviderStrategy clientToken cluster externalId launchType scale \
        loadBalancers networkConfiguration platformVersion service serviceRegistries tags \
        taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Target::new(call.account(), &input.cluster, &input.service)?.resources(["*"])
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        launching::add_needs(needs, call, &input.task_definition, &None)
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let (cluster, service) =
            (std::mem::take(&mut input.cluster), std::mem::take(&mut input.service));
        let target = Target::new(call.account(), &cluster, &service)?;
        let token = parameters::client_token(input.client_token.take(), 36)?;
        let new = NewTaskSet {
            idempotency: parameters::idempotency(token, &input),
            definition: launching::selector(&call, &input.task_definition)?,
            launch_type: parameters::launch_type(input.launch_type)?,
            strategy: parameters::strategy(call.account(), input.capacity_provider_strategy)?
                .unwrap_or_default(),
            networking: super::networking::of_service(
                &call,
                (input.network_configuration, input.platform_version),
                input.load_balancers,
                input.service_registries,
            )?,
            percent: input.scale.map_or(Ok(0.0), percent)?,
            external_id: parameters::text("externalId", input.external_id, 255)?,
            tags: parameters::tags(input.tags)?,
        };
        let (cluster, service) = (target.names.cluster.clone(), target.service.clone());
        let (id, state) =
            call.write(move |tx| task_sets::create(tx, &cluster, &service, new)).await?;
        Ok(ecs::CreateTaskSetResponse { task_set: target.show(&state, id, true)? })
    }
}

impl Handler for ecs::UpdateTaskSet {
    const TAKES: &str = "cluster scale service taskSet";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Target::new(call.account(), &input.cluster, &input.service)?.resources([&*input.task_set])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let target = Target::new(call.account(), &input.cluster, &input.service)?;
        let percent = percent(input.scale)?;
        let scaled = target.write(&call, &input.task_set, move |tx, cluster, service, id| {
            task_sets::scale(tx, cluster, service, id, percent)
        });
        Ok(ecs::UpdateTaskSetResponse { task_set: scaled.await? })
    }
}

impl Handler for ecs::UpdateServicePrimaryTaskSet {
    const TAKES: &str = "cluster primaryTaskSet service";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        names::member_resources(
            call.account(),
            &Some(input.cluster.clone()),
            SERVICE,
            [&input.service],
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let target = Target::new(call.account(), &input.cluster, &input.service)?;
        let task_set = target.write(&call, &input.primary_task_set, task_sets::promote).await?;
        Ok(ecs::UpdateServicePrimaryTaskSetResponse { task_set })
    }
}

impl Handler for ecs::DeleteTaskSet {
    const TAKES: &str = "cluster force service taskSet";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Target::new(call.account(), &input.cluster, &input.service)?.resources([&*input.task_set])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let target = Target::new(call.account(), &input.cluster, &input.service)?;
        let force = input.force.unwrap_or(false);
        let deleted = target.write(&call, &input.task_set, move |tx, cluster, service, id| {
            task_sets::delete(tx, cluster, service, id, force)
        });
        Ok(ecs::DeleteTaskSetResponse { task_set: deleted.await? })
    }
}

impl Handler for ecs::DescribeTaskSets {
    const TAKES: &str = "cluster include service taskSets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let mut sets: Vec<_> = input.task_sets.iter().flatten().map(String::as_str).collect();
        if sets.is_empty() {
            sets.push("*");
        }
        Target::new(call.account(), &input.cluster, &input.service)?.resources(sets)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (target, state) =
            (Target::new(call.account(), &input.cluster, &input.service)?, call.read());
        let service = target.names.service(&state, &target.service)?;
        let mut asked = input.task_sets.unwrap_or_default();
        if asked.is_empty() {
            let sets = service.deployments.iter().filter(|each| each.task_set.is_some());
            asked.extend(sets.map(|set| set.id.to_string()));
        } else {
            parameters::check_batch("taskSets", &asked, 100)?;
        }
        let (with_tags, mut batch) =
            (includes(&input.include, ecs::TaskSetField::Tags), Batch::default());
        for text in asked {
            let view = target.id(&text)?.map(|id| target.show(&state, id, with_tags));
            batch.add(text, view.transpose()?.flatten());
        }
        Ok(ecs::DescribeTaskSetsResponse {
            task_sets: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}
