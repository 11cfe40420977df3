use crate::api::access::Needs;
use std::borrow::Cow;
use std::sync::Arc;

use aws::ecs;
use control::State;
use control::tasks::{self, Launch, Launched, PropagateTags, Tagging, Task};
use model::{Name, TaskId};

use super::names::{Names, TASK, member_resources};
use super::parameters::{self, check_batch, convert, includes};
use super::views::{self, Batch};
use super::{launching, networking, placement};
use crate::api::errors::{ApiError, Result, invalid};
use crate::api::handler::{Call, Handler};

/// RunTask and StartTask have these parameters in common, but not a type.
macro_rules! launch {
    ($call:ident, $input:ident) => {
        Launch {
            overrides: $input.overrides.as_ref().map(convert).transpose()?.map(Arc::new),
            group: parameters::text("group", $input.group, 255)?.map(Name::from),
            started_by: parameters::text("startedBy", $input.started_by, 128)?.map(Name::from),
            tags: parameters::tags($input.tags)?,
            tagging: tagging($input.propagate_tags, $input.enable_ecs_managed_tags)?,
            allows_exec: $input.enable_execute_command == Some(true),
            trigger: Some($call.causes())
                .filter(|it| !it.is_empty())
                .map(|causes| Arc::new(model::automation::Trigger { by: None, causes })),
            ..Launch::default()
        }
    };
}

fn tagging(propagate: Option<ecs::PropagateTags>, managed: Option<bool>) -> Result<Tagging> {
    match parameters::propagate_tags(propagate).unwrap_or_default() {
        PropagateTags::Service => Err(invalid("propagateTags can be SERVICE only in a service.")),
        propagate => Ok(Tagging { propagate, managed: managed.unwrap_or(false) }),
    }
}

impl Handler for ecs::RunTask {
    const TAKES: &str = "capacityProviderStrategy clientToken cluster count enableECSManagedTags \
        enableExecuteCommand group launchType overrides placementConstraints placementStrategy \
        networkConfiguration platformVersion propagateTags referenceId startedBy tags taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        launching::resource(call, &input.task_definition)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        needs.key("ecs:cluster", names.cluster_arn());
        launching::add_needs(needs, call, &input.task_definition, &input.overrides)
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.take().as_deref())?;
        let token = parameters::client_token(input.client_token.take(), 64)?;
        let idempotency = parameters::idempotency(token, &input);
        let definition = launching::selector(&call, &input.task_definition)?;
        let count = u8::try_from(input.count.unwrap_or(1)).ok().filter(|n| (1..=10).contains(n));
        let count = count.ok_or_else(|| invalid("count must be between 1 and 10."))?;
        let launch_type = parameters::launch_type(input.launch_type)?;
        let placement = placement::read(input.placement_constraints, input.placement_strategy)?;
        let strategy = parameters::strategy(call.account(), input.capacity_provider_strategy)?
            .unwrap_or_default();
        let networking = networking::of_task(input.network_configuration, input.platform_version)?;
        let launch =
            Launch { launch_type, strategy, placement, networking, ..launch!(call, input) };
        launching::check_task_role(
            &call,
            &names,
            &input.task_definition,
            launch.overrides.as_deref(),
        )?;

        crate::agents::await_hosts(&call.shared).await;
        let cluster = names.cluster.clone();
        let run = move |tx: &mut control::Tx<'_>| match tasks::run(
            tx,
            &cluster,
            &definition,
            launch,
            count,
            idempotency,
        ) {
            Err(control::Error::Conflict(first)) => Ok(Err(first)),
            outcome => outcome.map(Ok),
        };
        let (launched, state) = call.write(run).await?;
        let launched = launched.map_err(|ids| conflict(&names, ids))?;
        let batch = launched_view(&call, &names, &state, launched).await?;
        Ok(ecs::RunTaskResponse { tasks: Some(batch.found), failures: Some(batch.failures) })
    }
}

fn conflict(names: &Names<'_>, first: Vec<TaskId>) -> ApiError {
    let resource_ids = first.iter().map(|id| names.task_arn(*id)).collect();
    ApiError(aws::Error { resource_ids, ..ApiError::from(control::Error::Conflict(first)).0 })
}

impl Handler for ecs::StartTask {
    const TAKES: &str = "cluster containerInstances enableECSManagedTags enableExecuteCommand \
        group networkConfiguration overrides propagateTags referenceId startedBy tags taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        launching::resource(call, &input.task_definition)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        needs.key("ecs:cluster", names.cluster_arn());
        for text in &input.container_instances {
            needs.key("ecs:container-instances", names.instance_arn(names.instance(text)?));
        }
        launching::add_needs(needs, call, &input.task_definition, &input.overrides)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        check_batch("containerInstances", &input.container_instances, 10)?;
        let instances = input.container_instances.iter().map(|text| names.instance(text));
        let instances = instances.collect::<Result<Vec<_>>>()?;
        let definition = launching::selector(&call, &input.task_definition)?;
        let networking = networking::of_task(input.network_configuration, None)?;
        let (cluster, launch) =
            (names.cluster.clone(), Launch { networking, ..launch!(call, input) });
        launching::check_task_role(
            &call,
            &names,
            &input.task_definition,
            launch.overrides.as_deref(),
        )?;
        crate::agents::await_hosts(&call.shared).await;
        let (launched, state) = call
            .write(move |tx| tasks::start(tx, &cluster, &definition, launch, &instances))
            .await?;
        let batch = launched_view(&call, &names, &state, launched).await?;
        Ok(ecs::StartTaskResponse { tasks: Some(batch.found), failures: Some(batch.failures) })
    }
}

async fn launched_view(
    call: &Call,
    names: &Names<'_>,
    state: &State,
    launched: Launched,
) -> Result<Batch<ecs::Task>> {
    let failures = launched.failures.into_iter().map(|failure| placement::failure(names, failure));
    let mut batch = Batch { found: Vec::new(), failures: failures.collect() };
    for id in launched.tasks {
        batch.add(names.task_arn(id), describe(call, names, state, id, true).await?);
    }
    Ok(batch)
}

/// In the state or, failing that, in the history.
pub async fn find<'s>(
    call: &Call,
    names: &Names<'_>,
    state: &'s State,
    id: TaskId,
) -> Result<Option<Cow<'s, Task>>> {
    Ok(match state.task(names.cluster(state)?.id, id) {
        Some(task) => Some(Cow::Borrowed(task)),
        None => call.history().find(&names.cluster, id).await?.map(Cow::Owned),
    })
}

async fn describe(
    call: &Call,
    names: &Names<'_>,
    state: &State,
    id: TaskId,
    with_tags: bool,
) -> Result<Option<ecs::Task>> {
    let task = find(call, names, state, id).await?;
    task.map(|task| views::task(names, state, &task, with_tags)).transpose()
}

impl Handler for ecs::StopTask {
    const TAKES: &str = "cluster reason task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, TASK, [&input.task])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let names = Names::new(call.account(), input.cluster.as_deref())?;
        let (cluster, id) = (names.cluster.clone(), names.task(&input.task)?);
        let reason = parameters::text("reason", input.reason, 255)?;
        let stopped = call.write(move |tx| tasks::stop(tx, &cluster, id, reason.as_deref())).await;
        let task = match stopped {
            Ok(((), state)) => describe(&call, &names, &state, id, true).await?,
            // One that is in the history has stopped already.
            Err(error) => {
                let old = call.history().find(&names.cluster, id).await?.ok_or(error)?;
                Some(views::task(&names, &call.read(), &old, true)?)
            }
        };
        Ok(ecs::StopTaskResponse { task })
    }
}

impl Handler for ecs::DescribeTasks {
    const TAKES: &str = "cluster include tasks";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &input.cluster, TASK, &input.tasks)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("tasks", &input.tasks, 100)?;
        let (names, state) = (Names::new(call.account(), input.cluster.as_deref())?, call.read());
        names.cluster(&state)?;
        let with_tags = includes(&input.include, ecs::TaskField::Tags);
        let mut batch = Batch::default();
        for text in &input.tasks {
            let view = match names.task(text) {
                Ok(id) => describe(&call, &names, &state, id, with_tags).await?,
                Err(_) => None,
            };
            batch.add(names.member_arn(TASK, text)?, view);
        }
        Ok(ecs::DescribeTasksResponse { tasks: Some(batch.found), failures: Some(batch.failures) })
    }
}
