//! Whether a delivery may be made: by its role, or by its function's own permissions.

use control::State;
use control::automation::deliveries;
use control::services::HOOK_SOURCE;
use model::automation::{self, Delivery, Destination, Function, Permission};
use model::iam::Pattern;
use model::{Account, Name};

use crate::api::access::{Keys, Needs, roles};
use crate::api::logs::group_arn;

/// The service that sends what comes from a source.
pub fn sender(source: &str) -> Option<&'static str> {
    let all = [
        ("events:", "events.amazonaws.com"),
        ("scheduler:", "scheduler.amazonaws.com"),
        ("cloudwatch:", "lambda.alarms.cloudwatch.amazonaws.com"),
        (HOOK_SOURCE, roles::ECS),
    ];
    all.into_iter().find_map(|(start, service)| source.starts_with(start).then_some(service))
}

/// The action that a delivery amounts to, and its resource.
pub fn action(state: &State, account: &Account, to: &Destination) -> (&'static str, String) {
    match to {
        Destination::Task(own) => {
            let found = state.select_definition(&deliveries::selector(own));
            let absent = || account.ecs_arn(format_args!("task-definition/{}", own.family));
            ("ecs:RunTask", found.map_or_else(absent, |it| account.definition_arn(&it.id)))
        }
        Destination::Http { destination, .. } => {
            ("events:InvokeApiDestination", automation::arn(account, destination))
        }
        Destination::LogGroup(name) => ("logs:PutLogEvents", group_arn(account, name)),
        Destination::Function(id) => ("lambda:InvokeFunction", automation::arn(account, id)),
        Destination::Bus => ("events:PutEvents", account.arn("events", "event-bus/default")),
    }
}

/// With no role, anything but a function was allowed to whoever made the target.
pub fn check(state: &State, account: &Account, delivery: &Delivery) -> Result<(), String> {
    let (source, to) = (&delivery.lane.source, &delivery.order.destination);
    let Some(service) = sender(source) else { return Ok(()) };
    // Trust policies name a schedule by its group.
    let from = match source.strip_prefix("scheduler:schedule/").and_then(|it| it.split_once('/')) {
        Some((group, _)) => account.arn("scheduler", format_args!("schedule-group/{group}")),
        None => automation::arn(account, source),
    };
    match (&delivery.order.role, to) {
        (Some(role), _) => {
            let ((action, resource), keys) =
                (action(state, account, to), keys(state, account, delivery));
            roles::allows(state, account, (role, service), &from, (action, &resource, &keys))
        }
        (None, Destination::Function(id)) => is_permitted(state, account, id, (service, &from)),
        (None, _) => Ok(()),
    }
}

/// Those that RunTask would have.
fn keys(state: &State, account: &Account, delivery: &Delivery) -> Keys {
    let Destination::Task(own) = &delivery.order.destination else { return Keys::new() };
    let mut needs = Needs::default();
    needs.key("ecs:cluster", account.cluster_arn(&own.cluster));
    needs.key("ecs:enable-execute-command", own.allows_exec);
    if let Some(found) = state.select_definition(&deliveries::selector(own)) {
        roles::add_keys(
            &mut needs,
            &found.document,
            serde_json::from_str(&delivery.input).ok().as_ref(),
        );
    }
    needs.keys().clone()
}

fn is_permitted(
    state: &State,
    account: &Account,
    id: &Name,
    (service, from): (&str, &str),
) -> Result<(), String> {
    let function = state.get::<Function>(id).map_err(|it| it.to_string())?;
    let allows = |it: &Permission| {
        it.service == service
            && Pattern::plain(&it.action).matches("lambda:InvokeFunction")
            && it.source_arn.as_ref().is_none_or(|arn| Pattern::plain(arn).matches(from))
            && it.source_account.as_ref().is_none_or(|own| *own == account.id)
    };
    let name = automation::name_of::<Function>(id);
    let why = || {
        format!(
            "The function {name} does not let {service} invoke it for {from}. Call AddPermission."
        )
    };
    function.permissions.values().any(allows).then_some(()).ok_or_else(why)
}
