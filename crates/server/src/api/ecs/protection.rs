//! Task protection.

use std::time::Duration;

use aws::ecs;
use control::State;
use control::services::{self, Unprotectable};
use model::{TaskId, Timestamp};

use super::names::{Names, TASK, member_resources};
use super::parameters::check_batch;
use super::views::{self, Batch};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};

const USUAL_MINUTES: i32 = 120;
const MOST_MINUTES: u64 = 2880;

impl Handler for ecs::UpdateTaskProtection {
    const TAKES: &str = "cluster expiresInMinutes protectionEnabled tasks";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &Some(input.cluster.clone()), TASK, &input.tasks)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("tasks", &input.tasks, 10)?;
        let minutes = u64::try_from(input.expires_in_minutes.unwrap_or(USUAL_MINUTES)).ok();
        let minutes =
            minutes.filter(|minutes| (1..=MOST_MINUTES).contains(minutes)).ok_or_else(|| {
                invalid(format!("expiresInMinutes must be between 1 and {MOST_MINUTES}."))
            })?;
        let duration = input.protection_enabled.then_some(Duration::from_mins(minutes));
        let names = Names::new(call.account(), Some(&input.cluster))?;
        let (cluster, ids) = (names.cluster.clone(), ids(&names, &input.tasks)?);
        let protect = move |tx: &mut control::Tx<'_>| {
            let cluster = tx.active_cluster(&cluster)?.id;
            Ok(ids
                .into_iter()
                .map(|id| (id, services::protect(tx, cluster, id, duration)))
                .collect())
        };
        let (outcomes, state) = call.write(protect).await?;
        let batch = show(&names, &state, outcomes)?;
        Ok(ecs::UpdateTaskProtectionResponse {
            protected_tasks: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

impl Handler for ecs::GetTaskProtection {
    const TAKES: &str = "cluster tasks";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(
            call.account(),
            &Some(input.cluster.clone()),
            TASK,
            input.tasks.iter().flatten(),
        )
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let tasks = input.tasks.unwrap_or_default();
        check_batch("tasks", &tasks, 100)?;
        let names = Names::new(call.account(), Some(&input.cluster))?;
        let asked = ids(&names, &tasks)?.into_iter().map(|id| (id, Ok(()))).collect();
        let batch = show(&names, &call.read(), asked)?;
        Ok(ecs::GetTaskProtectionResponse {
            protected_tasks: Some(batch.found),
            failures: Some(batch.failures),
        })
    }
}

fn ids(names: &Names<'_>, tasks: &[String]) -> Result<Vec<TaskId>> {
    tasks.iter().map(|text| names.task(text)).collect()
}

fn show(
    names: &Names<'_>,
    state: &State,
    outcomes: Vec<(TaskId, std::result::Result<(), Unprotectable>)>,
) -> Result<Batch<ecs::ProtectedTask>> {
    let (cluster, mut batch) = (names.cluster(state)?.id, Batch::default());
    for (id, outcome) in outcomes {
        match outcome.and_then(|()| services::protectable(state, cluster, id)) {
            Ok(task) => {
                let until = task.protection(Timestamp::now());
                batch.found.push(ecs::ProtectedTask {
                    task_arn: Some(names.task_arn(id)),
                    protection_enabled: Some(until.is_some()),
                    expiration_date: views::time(until),
                });
            }
            Err(why) => batch.failures.push(ecs::Failure {
                detail: Some(why.detail().to_owned()),
                ..views::failure(names.task_arn(id), why.as_str())
            }),
        }
    }
    Ok(batch)
}
