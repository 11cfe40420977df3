//! Our own operations. `models/homeport.json` describes them, for the generator and for clients.

mod audit;
mod capacity;
mod joining;
mod lookup;
mod output;
mod plans;
mod publishing;
mod rules;
mod secrets;
mod servers;
mod task_secrets;
mod unknown_tasks;
mod users;

use crate::api::access::Needs;
use std::time::Duration;

use aws::homeport;
use control::capacity::machines;
use control::definitions::Definition;
use control::tasks::{self, Launch};
use control::{Tx, services, teardown};
use model::Name;

use super::ec2;
use super::ecs::names::{self, Names, cluster_resource};
use super::ecs::parameters::{self, convert};
use super::ecs::{placement, views};
use super::errors::{Result, invalid};
use super::handler::{Call, Handler, Route};

const MOST_LISTED: usize = 100;
/// EC2's.
const USUAL_NOTICE_SECONDS: u32 = 120;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<homeport::DescribeTaskTimeline>(),
        Route::to::<homeport::DestroyCluster>(),
        Route::to::<homeport::InterruptInstances>(),
        Route::to::<homeport::ExplainPlacement>(),
        Route::to::<homeport::AddCapacity>(),
        Route::to::<homeport::DescribeCapacity>(),
        Route::to::<homeport::RemoveCapacity>(),
        Route::to::<homeport::RenameCapacityProvider>(),
        Route::to::<homeport::FindResources>(),
        Route::to::<homeport::GetUsage>(),
        Route::to::<homeport::ReadTaskLogs>(),
        Route::to::<homeport::SubmitTaskLogs>(),
        Route::to::<homeport::StartExecSession>(),
        Route::to::<homeport::CreateSignInLink>(),
        Route::to::<homeport::CreateJoinToken>(),
        Route::to::<homeport::ListJoinTokens>(),
        Route::to::<homeport::DeleteJoinToken>(),
        Route::to::<homeport::JoinCluster>(),
        Route::to::<homeport::RotateHostKey>(),
        Route::to::<homeport::ResolveTaskSecrets>(),
        Route::to::<homeport::GrantSecret>(),
        Route::to::<homeport::RotateSealingKey>(),
        Route::to::<homeport::AddUser>(),
        Route::to::<homeport::RemoveUser>(),
        Route::to::<homeport::ReadAuditLog>(),
        Route::to::<homeport::DescribeServiceTargets>(),
        Route::to::<homeport::FindDefaultNetwork>(),
        Route::to::<homeport::PollGateway>(),
        Route::to::<homeport::PollNetwork>(),
        Route::to::<homeport::PublishService>(),
        Route::to::<homeport::SubmitTargetHealth>(),
        Route::to::<homeport::DescribeServers>(),
        Route::to::<homeport::ListUnknownTasks>(),
        Route::to::<homeport::AdoptUnknownTask>(),
        Route::to::<homeport::StopUnknownTask>(),
        Route::to::<homeport::AddAlternateTargetGroup>(),
        Route::to::<homeport::DescribeRules>(),
        Route::to::<homeport::PollInvocation>(),
        Route::to::<homeport::SubmitInvocationResult>(),
    ]
}

impl Handler for homeport::DescribeTaskTimeline {
    const TAKES: &str = "cluster task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        names::member_resources(call.account(), &input.cluster, names::TASK, [&input.task])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        let task = super::ecs::tasks::find(&call, &names, &state, names.task(&input.task)?).await?;
        let task = task.ok_or_else(|| invalid("The referenced task was not found."))?;
        let moments = state.timeline(&task).into_iter().map(|moment| homeport::Moment {
            at: views::time(moment.at),
            event: Some(moment.milestone.to_string()),
            detail: moment.detail,
        });
        Ok(homeport::DescribeTaskTimelineResponse {
            task_arn: Some(names.task_arn(task.id)),
            timeline: Some(moments.collect()),
        })
    }
}

impl Handler for homeport::ExplainPlacement {
    const TAKES: &str = "cluster definitionDocument group placementConstraints placementStrategy \
        service serviceDocument taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), input.cluster.as_deref())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let launch = Launch {
            group: parameters::text("group", input.group, 255)?.map(Name::from),
            placement: placement::read(
                convert(&input.placement_constraints)?,
                convert(&input.placement_strategy)?,
            )?,
            ..Launch::default()
        };
        let launch = match &input.service_document {
            None => launch,
            Some(json) if launch.placement == Default::default() && input.service.is_none() => {
                Launch {
                    group: launch.group,
                    ..super::ecs::services::rehearse(&call, &names, json)?
                }
            }
            Some(_) => {
                return Err(invalid(
                    "A serviceDocument has its own constraints, strategy and name.",
                ));
            }
        };
        // It changes nothing, but only the writer has the hosts laid out for placement.
        let (cluster, is_plain) = (
            names.cluster.clone(),
            launch.group.is_none() && launch.placement == Default::default(),
        );
        let (explanation, _) = match (
            input.task_definition,
            input.definition_document,
            input.service,
        ) {
            (None, Some(json), None) => {
                let document: model::TaskDefinition = serde_json::from_str(&json)
                    .map_err(|error| invalid(format!("definitionDocument: {error}.")))?;
                let draft = Definition::draft(document.into_registered()?);
                tasks::check_placeable(&draft.document)?;
                call.write(move |tx: &mut Tx<'_>| {
                    tasks::explain_draft(tx, &cluster, &draft, launch)
                })
                .await?
            }
            (Some(text), None, None) => {
                let definition = names::definition(call.account(), &text)?;
                call.write(move |tx: &mut Tx<'_>| tasks::explain(tx, &cluster, &definition, launch))
                    .await?
            }
            (None, None, Some(text)) if is_plain => {
                let service = names.member(names::SERVICE, &text)?.to_owned();
                call.write(move |tx: &mut Tx<'_>| services::explain(tx, &cluster, &service)).await?
            }
            _ => {
                return Err(invalid(
                    "Give a taskDefinition, a definitionDocument, or a service and nothing more.",
                ));
            }
        };

        let filters = explanation.stages.into_iter().map(|stage| homeport::Filter {
            needs: Some(stage.need),
            reason: Some(stage.reason.to_string()),
            removed_count: views::number(stage.removed),
        });
        let fitting = explanation.fitting.iter().take(MOST_LISTED);
        Ok(homeport::ExplainPlacementResponse {
            registered_count: views::number(explanation.hosts),
            filters: Some(filters.collect()),
            fitting_count: views::number(explanation.fitting.len()),
            fitting_arns: Some(fitting.map(|id| names.instance_arn(*id)).collect()),
            preferred_arn: explanation.choice.map(|id| names.instance_arn(id)),
            nearest_miss: convert(
                &explanation.nearest_miss.map(|miss| placement::failure(&names, miss)),
            )?,
        })
    }
}

impl Handler for homeport::DestroyCluster {
    const TAKES: &str = "cluster dryRun";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        cluster_resource(call.account(), Some(&input.cluster))
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let names = Names::to_delete(call.account(), &input.cluster)?;
        let plan = teardown::plan(&call.seen, &names.cluster).unwrap_or_default();
        needs.also("ecs:DeleteCluster", names.cluster_arn());
        plan.services
            .iter()
            .for_each(|name| needs.also("ecs:DeleteService", names.service_arn(name)));
        for name in &plan.providers {
            needs.also("ecs:DeleteCapacityProvider", names::provider_arn(names.account, name));
        }
        for name in &plan.groups {
            needs
                .also("autoscaling:DeleteAutoScalingGroup", super::autoscaling::arn_of(call, name));
        }
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::to_delete(call.account(), &input.cluster)?;
        let cluster = names.cluster.clone();
        let plan = match input.dry_run {
            Some(true) => teardown::plan(&call.read(), &cluster)?,
            _ => call.write(move |tx| teardown::begin(tx, &cluster)).await?.0,
        };
        let provider_arn = |name: &Name| names::provider_arn(names.account, name);
        let steps: [(_, Vec<_>); 7] = [
            (names::SERVICE, plan.services.iter().map(|name| names.service_arn(name)).collect()),
            (names::TASK, plan.tasks.iter().map(|id| names.task_arn(*id)).collect()),
            ("instance", plan.machines.iter().map(ToString::to_string).collect()),
            (names::INSTANCE, plan.instances.iter().map(|id| names.instance_arn(*id)).collect()),
            ("auto-scaling-group", plan.groups.iter().map(ToString::to_string).collect()),
            (names::CLUSTER, vec![names.cluster_arn()]),
            (names::PROVIDER, plan.providers.iter().map(provider_arn).collect()),
        ];
        let resources = steps.into_iter().flat_map(|(kind, ids)| {
            ids.into_iter()
                .map(move |id| homeport::Resource { r#type: views::text(kind), id: Some(id) })
        });
        Ok(homeport::DestroyClusterResponse { resources: Some(resources.collect()) })
    }
}

impl Handler for homeport::InterruptInstances {
    const TAKES: &str = "instanceIds noticeSeconds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        ec2::instance_resources(call.account(), &input.instance_ids)
    }

    fn also_needs(_: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        needs
            .resources
            .clone()
            .into_iter()
            .for_each(|arn| needs.also("ec2:TerminateInstances", arn));
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        parameters::check_batch("instanceIds", &input.instance_ids, 1000)?;
        let ids = ec2::instance_ids(&input.instance_ids)?;
        let seconds = parameters::count("noticeSeconds", input.notice_seconds)?;
        let notice = Duration::from_secs(seconds.unwrap_or(USUAL_NOTICE_SECONDS).into());
        let (at, _) = call.write(move |tx| machines::interrupt(tx, &ids, notice)).await?;
        Ok(homeport::InterruptInstancesResponse { termination_time: views::time(at) })
    }
}
