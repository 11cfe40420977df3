use crate::api::access::Needs;
use aws::ecs;
use control::instances;

use super::names::{INSTANCE, Names, cluster_resource, member_resources};
use super::parameters::{check_batch, includes};
use super::views::{self, Batch};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

impl Handler for ecs::DescribeContainerInstances {
    const TAKES: &str = "cluster containerInstances include";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, INSTANCE, &input.container_instances)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("containerInstances", &input.container_instances, 100)?;
        let with_health =
            includes(&input.include, ecs::ContainerInstanceField::ContainerInstanceHealth);
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let cluster = names.cluster(&state)?.id;
        let with_tags = includes(&input.include, ecs::ContainerInstanceField::Tags);
        let mut batch = Batch::default();
        for text in &input.container_instances {
            let found = names.instance(text).ok().and_then(|id| state.instance(cluster, id));
            let view = found.map(|instance| ecs::ContainerInstance {
                health_status: with_health.then(|| views::instance_health(&state, instance)),
                ..views::instance(&names, &state, instance, with_tags)
            });
            batch.add(names.member_arn(INSTANCE, text)?, view);
        }
        Ok(ecs::DescribeContainerInstancesResponse {
            container_instances: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::ListContainerInstances {
    const TAKES: &str = "cluster filter maxResults nextToken status";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let filter =
            input.filter.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose()?;
        let ids = (state.instances_in(names.cluster(&state)?.id, page.after))
            .filter(|instance| instance.is_registered())
            .filter(|instance| input.status.is_none_or(|s| s.as_str() == instance.status.as_str()))
            .filter(|instance| {
                filter.as_ref().is_none_or(|test| state.instance_matches(instance, test))
            })
            .map(|instance| instance.id);
        let (container_instance_arns, next_token) = page.fill(ids, |id| names.instance_arn(*id));
        Ok(ecs::ListContainerInstancesResponse { container_instance_arns, next_token })
    }
}

impl Handler for ecs::UpdateContainerInstancesState {
    const TAKES: &str = "cluster containerInstances status";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, INSTANCE, &input.container_instances)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        match call.principal.entity().is_none()
            && input.status != ecs::ContainerInstanceStatus::Draining
        {
            true => Err(call
                .judge()
                .denial(&call.action, &needs.resources.join(", "), "a host can only drain itself")
                .into()),
            false => Ok(()),
        }
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("containerInstances", &input.container_instances, 10)?;
        let draining = match input.status {
            ecs::ContainerInstanceStatus::Active => false,
            ecs::ContainerInstanceStatus::Draining => true,
            _ => return Err(invalid("status must be ACTIVE or DRAINING.")),
        };
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let cluster = names.cluster.clone();
        let ids: Vec<_> =
            input.container_instances.iter().map(|t| names.instance(t).ok()).collect();
        let update = move |tx: &mut control::Tx<'_>| {
            let cluster = tx.active_cluster(&cluster)?.id;
            let set = |id: Option<_>| {
                let id = id.filter(|id| tx.instance(cluster, *id).is_some())?;
                Some(instances::set_draining(tx, cluster, id, draining))
            };
            Ok(ids.into_iter().map(set).collect::<Vec<_>>())
        };
        let (updated, state) = call.write(update).await?;
        let mut batch = Batch::default();
        for (text, outcome) in input.container_instances.iter().zip(updated) {
            let arn = names.member_arn(INSTANCE, text)?;
            match outcome.transpose() {
                Ok(found) => {
                    batch.add(arn, found.map(|each| views::instance(&names, &state, &each, false)));
                }
                Err(error) => batch.failures.push(ecs::Failure {
                    detail: views::text(error),
                    ..views::failure(arn, "INACTIVE")
                }),
            }
        }
        Ok(ecs::UpdateContainerInstancesStateResponse {
            container_instances: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::DeregisterContainerInstance {
    const TAKES: &str = "cluster containerInstance force";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let (cluster, id) = (names.cluster.clone(), names.instance(&input.container_instance)?);
        let force = input.force.unwrap_or(false);
        let (instance, state) =
            call.write(move |tx| instances::deregister(tx, &cluster, id, force)).await?;
        let container_instance = Some(views::instance(&names, &state, &instance, false));
        Ok(ecs::DeregisterContainerInstanceResponse { container_instance })
    }
}
