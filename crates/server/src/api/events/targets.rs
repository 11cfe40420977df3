//! A rule's or a schedule's target, from how it is asked for.

use std::sync::Arc;

use aws::{ecs, events};
use control::automation::deliveries;
use control::definitions::Selector;
use model::automation::{
    ApiDestination, Destination, Function, HttpParameters, Input, Kind, Order, Target, TaskLaunch,
};
use model::{Name, TaskOverride};
use serde_json::{Value, json};

use crate::api::access::{Needs, Principal, roles};
use crate::api::automation::id_in;
use crate::api::ecs::names::{self, Names};
use crate::api::ecs::parameters::{self, convert, count};
use crate::api::ecs::{networking, placement};
use crate::api::errors::{Result, invalid, refuse_any, unsupported};
use crate::api::handler::{Call, is_blank};
use crate::api::{lambda, logs};
use crate::automation::{destinations, rights};

const TAKEN: &str =
    "Arn EcsParameters HttpParameters Id Input InputPath InputTransformer RetryPolicy RoleArn";

/// `document` is the target as it came, and `usual_role` that of its rule.
pub fn read(
    call: &Call,
    asked: &events::Target,
    document: Value,
    usual_role: Option<&String>,
) -> Result<Target> {
    let service = asked.arn.split(':').nth(2).unwrap_or_default();
    let id = match service {
        "ecs" | "events" | "lambda" | "logs" => id_in(call, &asked.arn)?,
        _ => Name::default(),
    };
    let input = input(asked)?;
    let destination = match &asked.ecs_parameters {
        Some(own) if service == "ecs" => {
            Destination::Task(Box::new(task(call, &asked.arn, own, &input)?))
        }
        None if service == "ecs" => {
            return Err(invalid("A cluster as a target needs EcsParameters."));
        }
        Some(_) => return Err(invalid("EcsParameters go with a cluster's ARN.")),
        None if id.starts_with(Function::PREFIX) => {
            Destination::Function(lambda::id(call, &asked.arn, &None)?)
        }
        None if id.starts_with("logs:") => {
            Destination::LogGroup(logs::group_name(call.account(), &asked.arn)?)
        }
        None if id.starts_with(ApiDestination::PREFIX) => http(call, &id, &asked.http_parameters)?,
        None => {
            return Err(unsupported(format_args!(
                "the target {:.300}. A target is a cluster, a function, a log group or an API destination",
                asked.arn
            )));
        }
    };
    let mut members = document.as_object().into_iter().flatten();
    if let Some((name, _)) =
        members.find(|(name, it)| !is_blank(it) && TAKEN.split(' ').all(|own| own != *name))
    {
        return Err(unsupported(format_args!("{name} in a target")));
    }
    let is_http = matches!(destination, Destination::Http { .. });
    refuse_any([(
        "HttpParameters but for an API destination",
        !is_http && !is_blank(&document["HttpParameters"]),
    )])?;

    let policy = asked.retry_policy.clone().unwrap_or_default();
    let max_age_seconds = count("MaximumEventAgeInSeconds", policy.maximum_event_age_in_seconds)?;
    let max_age_seconds = max_age_seconds.unwrap_or(Order::USUAL_AGE_SECONDS);
    if !(60..=Order::USUAL_AGE_SECONDS).contains(&max_age_seconds) {
        return Err(invalid("MaximumEventAgeInSeconds must be from 60 to 86400."));
    }
    let role = parameters::text("RoleArn", asked.role_arn.clone(), 1600)?.or(usual_role.cloned());
    let retries = count("MaximumRetryAttempts", policy.maximum_retry_attempts)?;
    // A task's input is its overrides, which an event is not.
    let input = match (&destination, input) {
        (Destination::Task(_), Input::Event) => Input::Constant("{}".to_owned()),
        (_, input) => input,
    };
    Ok(Target {
        order: Arc::new(Order { destination, role, retries, max_age_seconds }),
        input,
        document,
    })
}

fn input(asked: &events::Target) -> Result<Input> {
    let given = |text: &Option<String>| text.clone().filter(|it| !it.is_empty());
    let input =
        match (given(&asked.input), given(&asked.input_path), asked.input_transformer.clone()) {
            (None, None, None) => Input::Event,
            (Some(text), None, None) => Input::Constant(text),
            (None, Some(path), None) => Input::Path(path),
            (None, None, Some(own)) => Input::Template {
                paths: own.input_paths_map.unwrap_or_default(),
                text: own.input_template,
            },
            _ => return Err(invalid("Give only one of Input, InputPath and InputTransformer.")),
        };
    Ok(input.check().and(Ok(input))?)
}

/// Its ARN may end in an id, as AWS's do.
fn http(call: &Call, id: &str, asked: &Option<events::HttpParameters>) -> Result<Destination> {
    let name =
        model::automation::name_of::<ApiDestination>(id).split('/').next().unwrap_or_default();
    let own = call.seen.get::<ApiDestination>(&model::automation::id_of::<ApiDestination>(name))?;
    let parameters = convert::<Option<HttpParameters>>(asked)?.unwrap_or_default();
    parameters
        .headers
        .iter()
        .try_for_each(|(name, value)| destinations::header(name, value).map(drop))
        .map_err(invalid)?;
    if parameters.path.len() != own.endpoint.matches('*').count()
        || json!(parameters).to_string().len() > 8192
    {
        return Err(invalid(
            "HttpParameters has a PathParameterValue for each * of the endpoint, and at most 8192 bytes.",
        ));
    }
    Ok(Destination::Http { destination: own.id.clone(), parameters })
}

fn task(
    call: &Call,
    cluster: &str,
    asked: &events::EcsParameters,
    input: &Input,
) -> Result<TaskLaunch> {
    let selector = names::definition(call.account(), &asked.task_definition_arn)?;
    let definition = call.seen.active_definition(&selector)?;
    // A template's variables may be of any type, so only a constant can be checked now.
    let sample = input
        .render(&Value::Null, "")
        .and_then(|it| serde_json::from_str::<Value>(&it).ok())
        .unwrap_or_default();
    if let Input::Constant(_) = input {
        let overrides: TaskOverride = serde_json::from_value(sample.clone())
            .map_err(|why| invalid(format!("The Input of a task is its overrides: {why}.")))?;
        overrides.check(&definition.document)?;
    }
    let named = ["taskRoleArn", "executionRoleArn"]
        .map(|name| sample[name].as_str().filter(|it| !it.is_empty()));
    let mut roles = Vec::from_iter(
        model::roles(Some(&definition.document), None)
            .into_iter()
            .chain(named)
            .flatten()
            .map(str::to_owned),
    );
    roles
        .extend(matches!(call.principal, Principal::Root).then(|| TaskLaunch::ANY_ROLE.to_owned()));

    let vpc = asked.network_configuration.as_ref().and_then(|it| it.awsvpc_configuration.as_ref());
    let vpc = vpc.map(|it| {
        json!({"awsvpcConfiguration": {"subnets": it.subnets, "securityGroups": it.security_groups, "assignPublicIp": it.assign_public_ip}})
    });
    let tags = asked
        .tags
        .iter()
        .flatten()
        .map(|it| ecs::Tag { key: Some(it.key.clone()), value: Some(it.value.clone()) });
    let count = u8::try_from(asked.task_count.unwrap_or(1)).ok().filter(|it| (1..=10).contains(it));
    let own = TaskLaunch {
        cluster: Names::new(call.account(), Some(cluster))?.cluster,
        family: definition.id.family.clone(),
        revision: matches!(selector, Selector::Revision(_)).then_some(definition.id.revision),
        count: count.ok_or_else(|| invalid("TaskCount must be between 1 and 10."))?,
        launch_type: parameters::launch_type(convert(&asked.launch_type)?)?,
        strategy: parameters::strategy(
            call.account(),
            convert(&asked.capacity_provider_strategy)?,
        )?
        .unwrap_or_default(),
        placement: placement::read(
            convert(&asked.placement_constraints)?,
            convert(&asked.placement_strategy)?,
        )?,
        networking: networking::of_task(convert(&vpc)?, asked.platform_version.clone())?,
        group: parameters::text("Group", asked.group.clone(), 255)?.map(Name::from),
        tags: parameters::tags(Some(tags.collect()))?,
        propagates_tags: asked.propagate_tags.is_some(),
        has_managed_tags: asked.enable_ecs_managed_tags == Some(true),
        allows_exec: asked.enable_execute_command == Some(true),
        roles,
        may_reach_host: definition.document.reaches_host()
            || matches!(call.principal, Principal::Root),
    };
    Ok(deliveries::check_launch(&call.seen, &own).and(Ok(own))?)
}

/// Of whoever makes it. With no role, what it does is done on their authority.
pub fn add_needs(needs: &mut Needs, call: &Call, target: &Target, sender: &str) -> Result<()> {
    let (to, mut keys) = (&target.order.destination, Vec::new());
    if let Destination::Task(own) = to {
        own.roles.iter().for_each(|role| {
            needs.pass_role(roles::role_arn(call, role), control::identity::presets::ECS_TASKS)
        });
        roles::add_needs(
            needs,
            call,
            &call.seen.active_definition(&deliveries::selector(own))?.document,
            None,
        );
        keys.push(call.account().cluster_arn(&own.cluster));
    }
    let (action, resource) = rights::action(&call.seen, call.account(), to);
    match &target.order.role {
        Some(role) => needs.pass_role(roles::role_arn(call, role), sender),
        None if matches!(to, Destination::Function(_)) => {}
        None => needs.also_with(
            action,
            resource,
            &Vec::from_iter(keys.iter().map(|it| ("ecs:cluster", &**it))),
        ),
    }
    Ok(())
}
