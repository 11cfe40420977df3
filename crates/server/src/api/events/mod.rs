//! EventBridge: the default bus, its rules, and API destinations.

mod connections;
mod destinations;
mod rules;
pub mod targets;

use aws::{Error, events};
use control::automation::deliveries;
use model::Timestamp;
use model::automation::{LARGEST_EVENT_BYTES, Pattern};
use serde_json::{Map, Value, json};

use super::access::Needs;
use super::automation::time;
use super::ecs::parameters::check_batch;
use super::errors::{Result, invalid};
use super::handler::{Call, Handler, Route, any_resource};
use super::reply;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<events::CreateApiDestination>(),
        Route::to::<events::CreateConnection>(),
        Route::to::<events::DeleteApiDestination>(),
        Route::to::<events::DeleteConnection>(),
        Route::to::<events::DeleteRule>(),
        Route::to::<events::DescribeApiDestination>(),
        Route::to::<events::DescribeConnection>(),
        Route::to::<events::DescribeEventBus>(),
        Route::to::<events::DescribeRule>(),
        Route::to::<events::DisableRule>(),
        Route::to::<events::EnableRule>(),
        Route::to::<events::ListApiDestinations>(),
        Route::to::<events::ListConnections>(),
        Route::to::<events::ListRuleNamesByTarget>(),
        Route::to::<events::ListRules>(),
        Route::to::<events::ListTargetsByRule>(),
        Route::to::<events::PutEvents>(),
        Route::to::<events::PutRule>(),
        Route::to::<events::PutTargets>(),
        Route::to::<events::RemoveTargets>(),
        Route::to::<events::TestEventPattern>(),
        Route::to::<events::UpdateApiDestination>(),
        Route::to::<events::UpdateConnection>(),
    ]
}

fn bus_arn(call: &Call) -> String {
    call.account().arn("events", "event-bus/default")
}

fn check_bus(name: &Option<String>) -> Result<()> {
    match name
        .as_deref()
        .and_then(|it| it.rsplit('/').next())
        .filter(|it| !["", "default"].contains(it))
    {
        Some(other) => {
            let message = format!(
                "Event bus {other:.256} does not exist. Homeport has only the default one."
            );
            Err(Error::new("ResourceNotFoundException", message).into())
        }
        None => Ok(()),
    }
}

fn pattern(text: &str) -> Result<Pattern> {
    Ok(text
        .parse()
        .map_err(|why: model::Invalid| Error::new("InvalidEventPatternException", why.0))?)
}

/// For those that a user makes, which cannot pass for AWS's.
pub fn check_source(source: &str, detail_type: &str) -> Result<()> {
    if source.starts_with("aws.") {
        return Err(Error::new(
            "NotAuthorizedForSourceException",
            "A Source cannot begin with 'aws.'.",
        )
        .into());
    }
    let is_valid = (1..=256).contains(&source.len()) && (1..=128).contains(&detail_type.len());
    Ok(is_valid.then_some(()).ok_or(Error::new(
        "InvalidArgument",
        "Source has 1 to 256 characters, and DetailType 1 to 128.",
    ))?)
}

fn event(call: &Call, entry: events::PutEventsRequestEntry) -> Result<Value> {
    check_bus(&entry.event_bus_name)?;
    let (source, kind) = (entry.source.unwrap_or_default(), entry.detail_type.unwrap_or_default());
    check_source(&source, &kind)?;
    let (detail, resources) =
        (entry.detail.unwrap_or_default(), entry.resources.unwrap_or_default());
    if detail.len() + resources.iter().map(String::len).sum::<usize>() > LARGEST_EVENT_BYTES {
        return Err(Error::new(
            "InvalidArgument",
            format!("An event has at most {LARGEST_EVENT_BYTES} bytes."),
        )
        .into());
    }
    let detail: Map<_, _> = serde_json::from_str(&detail).map_err(|why| {
        Error::new("MalformedDetail", format!("Detail is not a JSON object: {why}."))
    })?;
    let mut event =
        crate::automation::event(call.account(), (&source, &kind), &resources, detail.into());
    time(entry.time).iter().for_each(|at| event["time"] = at.to_the_second().into());
    Ok(event)
}

impl Handler for events::PutEvents {
    const TAKES: &str = "Entries";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![bus_arn(call)])
    }

    fn also_needs(input: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        for entry in &input.entries {
            entry.source.iter().for_each(|it| needs.key("events:source", it));
            entry.detail_type.iter().for_each(|it| needs.key("events:detail-type", it));
        }
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("Entries", &input.entries, 10)?;
        let (matcher, causes) = (call.shared.rules.of(&call.seen), call.causes());
        let (mut entries, mut found) = (Vec::new(), Vec::new());
        for entry in input.entries {
            entries.push(match event(&call, entry) {
                Ok(event) => {
                    found.extend(
                        matcher.iter().flat_map(|it| it.route(&event, &causes, Timestamp::now())),
                    );
                    events::PutEventsResultEntry {
                        event_id: event["id"].as_str().map(Into::into),
                        ..Default::default()
                    }
                }
                Err(error) => events::PutEventsResultEntry {
                    event_id: None,
                    error_code: Some(error.0.code),
                    error_message: Some(error.0.message),
                },
            });
        }
        if !found.is_empty() {
            call.write(|tx| {
                Ok(found.into_iter().map(|it| deliveries::queue_for_rule(tx, it)).count())
            })
            .await?;
        }
        let failed = entries.iter().filter(|it| it.event_id.is_none()).count();
        Ok(events::PutEventsResponse {
            failed_entry_count: failed.try_into().ok(),
            entries: Some(entries),
        })
    }
}

impl Handler for events::TestEventPattern {
    const TAKES: &str = "Event EventPattern";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(_: Call, input: Self::Input) -> Result<Self::Output> {
        let event: Map<_, _> = serde_json::from_str(&input.event)
            .map_err(|why| invalid(format!("Event is not a JSON object: {why}.")))?;
        reply(json!({"Result": pattern(&input.event_pattern)?.matches(&event.into())}))
    }
}

impl Handler for events::DescribeEventBus {
    const TAKES: &str = "Name";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![bus_arn(call)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_bus(&input.name)?;
        reply(json!({"Name": "default", "Arn": bus_arn(&call)}))
    }
}
