//! Service deployments, and the service revisions that they deploy.

use aws::ecs;
use control::State;
use control::services::{self, Service, ServiceDeployment};
use model::Account;
use model::release::HookAction;

use super::names::{self, Names, SERVICE, SERVICE_DEPLOYMENT, SERVICE_REVISION, ServicePart};
use super::parameters::{check_batch, convert};
use super::views::{self, Batch};
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

impl Handler for ecs::ListServiceDeployments {
    const TAKES: &str = "cluster createdAt maxResults nextToken service status";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![names_of(call.account(), input)?.member_arn(SERVICE, &input.service)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let page =
            call.page(PageSize { usual: 20, most: 100 }, input.max_results, &input.next_token)?;
        let (names, state) = (names_of(call.account(), &input)?, call.read());
        let service = names.service(&state, &input.service)?;
        let (statuses, created) =
            (input.status.unwrap_or_default(), input.created_at.unwrap_or_default());
        let records = state.service_deployments(service.id);
        let wanted = records.iter().filter(|record| {
            page.after.is_none_or(|after: u64| record.number < after)
                && (statuses.is_empty() || statuses.iter().any(|s| s.as_str() == record.status.as_str()))
                // Our times are cut to the millisecond, so one that ties may well be later.
                && created.after.is_none_or(|after| record.created_at.0 + 1 >= after.millis())
                && created.before.is_none_or(|before| record.created_at.0 < before.millis())
        });
        let (briefs, next_token) = page.fill(wanted.map(|record| record.number), |number| {
            let record = records.iter().find(|record| record.number == *number);
            record.map(|record| views::service_deployment_brief(&names, service, record))
        });
        let service_deployments = briefs.map(|briefs| briefs.into_iter().flatten().collect());
        Ok(ecs::ListServiceDeploymentsResponse { service_deployments, next_token })
    }
}

/// Here a service's ARN is enough to name its cluster.
fn names_of<'a>(
    account: &'a Account,
    input: &ecs::ListServiceDeploymentsRequest,
) -> Result<Names<'a>> {
    let in_arn = names::own_arn(account, &input.service).ok().and_then(|arn| arn.parent);
    Names::new(account, input.cluster.as_deref().or(in_arn))
}

impl Handler for ecs::DescribeServiceDeployments {
    const TAKES: &str = "serviceDeploymentArns";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call.account(), SERVICE_DEPLOYMENT, &input.service_deployment_arns)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("serviceDeploymentArns", &input.service_deployment_arns, 20)?;
        let arns = input.service_deployment_arns;
        let batch = describe(&call, SERVICE_DEPLOYMENT, arns, views::service_deployment)?;
        Ok(ecs::DescribeServiceDeploymentsResponse {
            service_deployments: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::DescribeServiceRevisions {
    const TAKES: &str = "serviceRevisionArns";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(call.account(), SERVICE_REVISION, &input.service_revision_arns)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("serviceRevisionArns", &input.service_revision_arns, 20)?;
        let batch = describe(
            &call,
            SERVICE_REVISION,
            input.service_revision_arns,
            views::service_revision,
        )?;
        Ok(ecs::DescribeServiceRevisionsResponse {
            service_revisions: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::StopServiceDeployment {
    const TAKES: &str = "serviceDeploymentArn stopType";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(
            call.account(),
            SERVICE_DEPLOYMENT,
            std::slice::from_ref(&input.service_deployment_arn),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let part =
            ServicePart::parse(call.account(), SERVICE_DEPLOYMENT, &input.service_deployment_arn)?;
        let id = part.id.ok_or(control::Error::ServiceDeploymentNotFound)?;
        let (cluster, service) = (part.names.cluster.clone(), part.service.to_owned());
        let rolls_back = input.stop_type != Some(ecs::StopServiceDeploymentStopType::Abort);
        call.write(move |tx| services::stop_deployment(tx, &cluster, &service, id, rolls_back))
            .await?;
        let arn = part.names.part_arn(SERVICE_DEPLOYMENT, part.service, id.digits());
        Ok(ecs::StopServiceDeploymentResponse { service_deployment_arn: Some(arn) })
    }
}

impl Handler for ecs::ContinueServiceDeployment {
    const TAKES: &str = "action hookId serviceDeploymentArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resources(
            call.account(),
            SERVICE_DEPLOYMENT,
            std::slice::from_ref(&input.service_deployment_arn),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let part =
            ServicePart::parse(call.account(), SERVICE_DEPLOYMENT, &input.service_deployment_arn)?;
        let id = part.id.ok_or(control::Error::ServiceDeploymentNotFound)?;
        let (cluster, service, hook) =
            (part.names.cluster.clone(), part.service.to_owned(), input.hook_id);
        let action = convert::<Option<_>>(&input.action)?.unwrap_or(HookAction::Continue);
        call.write(move |tx| {
            services::continue_deployment(tx, (&cluster, &service), (id, &hook), action)
        })
        .await?;
        let arn = part.names.part_arn(SERVICE_DEPLOYMENT, part.service, id.digits());
        Ok(ecs::ContinueServiceDeploymentResponse { service_deployment_arn: Some(arn) })
    }
}

fn resources(account: &Account, kind: &str, arns: &[String]) -> Result<Vec<String>> {
    let own = |text: &String| {
        let ServicePart { names, service, id } = ServicePart::parse(account, kind, text)?;
        Ok(names.part_arn(kind, service, id.map(|id| id.digits()).unwrap_or_default()))
    };
    arns.iter().map(own).collect()
}

fn describe<T: Default>(
    call: &Call,
    kind: &str,
    arns: Vec<String>,
    show: fn(&Names<'_>, &State, &Service, &ServiceDeployment) -> Result<T>,
) -> Result<Batch<T>> {
    let (state, mut batch) = (call.read(), Batch::default());
    for arn in arns {
        let ServicePart { names, service, id } = ServicePart::parse(call.account(), kind, &arn)?;
        let view = names.service(&state, service).ok().and_then(|service| {
            Some(show(&names, &state, service, state.service_deployment(service.id, id?)?))
        });
        batch.add(arn.clone(), view.transpose()?);
    }
    Ok(batch)
}
