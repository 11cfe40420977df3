//! Tasks that hosts run and the store lacks: listing them, and adopting or stopping one.

use std::time::Duration;

use aws::{Error, homeport};
use control::tasks::{self, Adoption};
use model::{Arn, LaunchType};
use tokio::time::timeout;

use crate::agents::UnknownTask;
use crate::api::access::Needs;
use crate::api::ecs::launching;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};

const STOP_DEADLINE: Duration = Duration::from_secs(5);

impl Handler for homeport::ListUnknownTasks {
    const TAKES: &str = "";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, _: Self::Input) -> Result<Self::Output> {
        let view = |UnknownTask { instance, described, .. }| {
            let mut clusters = call.seen.active_clusters(None);
            let cluster = clusters.find(|it| call.seen.instance(it.id, instance).is_some())?;
            Some(homeport::UnknownTask {
                task_arn: described.task_arn,
                container_instance_arn: call.account().instance_arn(&cluster.name, instance),
                task_definition: described.definition,
                service: described.service,
            })
        };
        let tasks = call.shared.unknown_tasks.list(&call.seen).into_iter().filter_map(view);
        Ok(homeport::ListUnknownTasksResponse { tasks: tasks.collect() })
    }
}

impl Handler for homeport::AdoptUnknownTask {
    const TAKES: &str = "securityGroups task taskDefinition";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![find(call, &input.task)?.described.task_arn])
    }

    /// The task gets its definition's roles.
    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        launching::add_needs(needs, call, definition(input, &find(call, &input.task)?)?, &None)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let task = find(&call, &input.task)?;
        let definition = launching::selector(&call, definition(&input, &task)?)?;
        let UnknownTask { id, instance, described } = task;
        let cluster = Arn::parse(&described.task_arn).and_then(|arn| arn.parent);
        let adoption = Adoption {
            id,
            cluster: cluster.ok_or_else(|| invalid("The task's ARN names no cluster."))?.to_owned(),
            instance,
            definition,
            containers: described.containers.into_iter().collect(),
            service: described.service,
            is_fargate: described.launch_type.as_deref() == Some(LaunchType::Fargate.as_str()),
            address: described.address,
            security_groups: input.security_groups.into_iter().flatten().map(Into::into).collect(),
        };
        call.write(move |tx| tasks::adopt(tx, adoption)).await?;
        Ok(homeport::AdoptUnknownTaskResponse { task_arn: described.task_arn })
    }
}

impl Handler for homeport::StopUnknownTask {
    const TAKES: &str = "task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![find(call, &input.task)?.described.task_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let task = find(&call, &input.task)?;
        let told = call.shared.unknown_tasks.doom(&task);
        call.shared.wakers.wake(task.instance);
        let silent = |_| Error::server("The task's agent has not answered.");
        timeout(STOP_DEADLINE, told).await.map_err(silent)?;
        Ok(homeport::StopUnknownTaskResponse { task_arn: task.described.task_arn.clone() })
    }
}

/// By its ARN or its id.
fn find(call: &Call, text: &str) -> Result<UnknownTask> {
    let id = text.rsplit('/').next().and_then(|id| id.parse().ok());
    let found = call.shared.unknown_tasks.list(&call.seen).into_iter().find(|it| Some(it.id) == id);
    found.ok_or_else(|| invalid(format!("No connected host has an unknown task {text}.")))
}

fn definition<'a>(
    input: &'a homeport::AdoptUnknownTaskRequest,
    task: &'a UnknownTask,
) -> Result<&'a str> {
    let named = input.task_definition.as_deref().or(task.described.definition.as_deref());
    named.ok_or_else(|| {
        invalid("The task's agent does not say which definition it has, so name one.")
    })
}
