//! A task's two roles: who may give them to it, and whether ECS may assume them.

use std::sync::Arc;
use std::time::Duration;

use control::State;
use control::identity::entities::Entity;
use control::identity::presets::ECS_TASKS;
use control::tasks::Task;
use model::iam::{Request, Target, Verdict};
use model::{Account, TaskDefinition, TaskId, TaskOverride};

use super::sessions::Session;
use super::{Judge, Keys, Needs, Principal, Question};
use crate::api::handler::Call;
use crate::reach::Origin;

pub const ECS: &str = "ecs.amazonaws.com";
pub const LAMBDA: &str = "lambda.amazonaws.com";

/// With its path, if it exists.
pub fn role_arn(call: &Call, text: &str) -> String {
    match call.seen.role(text) {
        Some(role) => role.arn(call.account()),
        None if text.starts_with("arn:") => text.to_owned(),
        None => {
            call.account().global_arn("iam", format_args!("role/{}", text.trim_start_matches('/')))
        }
    }
}

/// For a request that registers this definition, or runs it.
pub fn add_needs(
    needs: &mut Needs,
    call: &Call,
    task: &TaskDefinition,
    overrides: Option<&TaskOverride>,
) {
    for role in model::roles(Some(task), overrides).into_iter().flatten() {
        needs.pass_role(role_arn(call, role), ECS_TASKS);
    }
    add_keys(needs, task, overrides);
}

pub fn add_keys(needs: &mut Needs, task: &TaskDefinition, overrides: Option<&TaskOverride>) {
    needs.key("ecs:privileged", task.is_privileged());
    needs.key("homeport:host-access", task.reaches_host());
    let sized = overrides.map(|overrides| overrides.apply(task));
    let sized = sized.as_ref().unwrap_or(task);
    sized.cpu_units().into_iter().for_each(|units| needs.key("ecs:task-cpu", units));
    sized.memory_mib().into_iter().for_each(|mib| needs.key("ecs:task-memory", mib));
}

/// The service that assumes a task's roles.
pub fn assumer(task: &Task) -> &'static str {
    if task.function().is_some() { LAMBDA } else { ECS_TASKS }
}

/// `source` is the ARN of what the service acts for.
pub fn trusting<'a>(
    state: &'a State,
    account: &Account,
    (role, service): (&str, &str),
    source: &str,
) -> Result<&'a Arc<Entity>, String> {
    let facts = vec![("aws:SourceAccount", account.id.as_str()), ("aws:SourceArn", source)];
    let request =
        Request { action: "sts:assumerole", target: Target::Principal(&[service]), facts: &facts };
    let why = match state.role(role) {
        Some(found)
            if found.trust.as_ref().is_some_and(|it| it.judge(&request) == Verdict::Allow) =>
        {
            return Ok(found);
        }
        Some(_) => format!("Its trust policy does not allow {service}, for {source}."),
        None => format!("The account {} has no such role.", account.id),
    };
    Err(match service {
        ECS_TASKS => format!(
            "ECS was unable to assume the role '{role}' that was provided for this task. {why}"
        ),
        _ => format!("The role '{role}' cannot be assumed. {why}"),
    })
}

/// Whether a service that assumes the role for `source` may take the action.
pub fn allows(
    state: &State,
    account: &Account,
    (role, service): (&str, &str),
    source: &str,
    (action, resource, keys): (&str, &str, &Keys),
) -> Result<(), String> {
    let role = trusting(state, account, (role, service), source)?;
    let session = Session::new(role, service.to_owned(), Duration::ZERO);
    let (principal, origin) = (Principal::Role(role.clone(), Arc::new(session)), Origin::default());
    let judge = Judge { state, account, principal: &principal, origin: &origin };
    let question = Question {
        action,
        resource,
        keys: &[keys],
        tags: judge.tags_of(resource),
        ..Question::default()
    };
    judge.check(&question).map_err(|denial| denial.message)
}

pub fn session_for(role: &Entity, task: TaskId, life: Duration) -> Session {
    let mut session = Session::new(role, task.to_string(), life);
    session.task = Some(task);
    session
}
