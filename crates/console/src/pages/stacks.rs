use aws::client::CallError;
use aws::cloudformation::Stack;
use aws::cluster::NOT_FOUND;
use maud::{Markup, html};

use crate::layout::{ago, badge, facts, link, optional, table, text};
use crate::{Result, Visit};

const MOST_EVENTS: usize = 200;

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let all = visit.cluster.stacks().await?;
    let row = |it: &Stack| {
        [
            link(visit.url("stacks", &it.stack_name), &it.stack_name),
            badge(it.status()),
            changed(it),
            optional(&it.description),
        ]
    };
    let empty = html! { "None yet. Make one with " code { "homeport stack deploy" } "." };
    let content = html! {
        h1 { "Stacks" }
        section #stacks data-live { (table(["Stack", "State", "Changed", "Description"], all.iter().map(row), empty)) }
    };
    Ok(visit.page("stacks", "Stacks", content))
}

pub async fn one(visit: &Visit<'_>, name: &str) -> Result<Markup> {
    let absent = || CallError::Refused(aws::Error::new(NOT_FOUND, "There is no such stack."));
    let own = visit.cluster.stack(name).await?.ok_or_else(absent)?;
    let (resources, events) = (
        visit.cluster.stack_resources(own.arn()).await?,
        visit.cluster.stack_events(own.arn(), None, MOST_EVENTS).await?,
    );
    let outputs = own.outputs.iter().flatten().map(|it| {
        [optional(&it.output_key), optional(&it.output_value), optional(&it.export_name)]
    });
    let parameters = own
        .parameters
        .iter()
        .flatten()
        .map(|it| [optional(&it.parameter_key), optional(&it.parameter_value)]);
    let resources = resources.iter().map(|it| {
        [
            text(&it.logical_resource_id),
            text(&it.resource_type),
            badge(&it.resource_status),
            optional(&it.physical_resource_id),
            optional(&it.resource_status_reason),
        ]
    });
    let events = events.iter().map(|it| {
        let status = badge(it.resource_status.as_deref().unwrap_or_default());
        [
            ago(Some(it.timestamp)),
            optional(&it.logical_resource_id),
            status,
            optional(&it.resource_status_reason),
        ]
    });
    let content = html! {
        h1 { (name) }
        #stack data-live {
            section {
                (facts([
                    ("State", badge(own.status())),
                    ("Reason", optional(&own.stack_status_reason)),
                    ("Changed", changed(&own)),
                    ("Description", optional(&own.description)),
                ]))
            }
            section { h2 { "Outputs" } (table(["Output", "Value", "Export"], outputs, text("None."))) }
            section { h2 { "Resources" } (table(["Resource", "Type", "State", "Physical id", "Reason"], resources, text("None."))) }
            section { h2 { "Parameters" } (table(["Parameter", "Value"], parameters, text("None."))) }
            section { h2 { "Events" } (table(["When", "Resource", "State", "Reason"], events, text("None."))) }
        }
    };
    Ok(visit.page("stacks", name, content))
}

fn changed(own: &Stack) -> Markup {
    ago(Some(own.last_updated_time.unwrap_or(own.creation_time)))
}
