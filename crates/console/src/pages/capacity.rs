use aws::homeport::Capacity;
use maud::{Markup, html};

use crate::layout::{ago, badge, facts, meter, optional, table, text};
use crate::{Result, Visit};

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let providers = visit.cluster.capacity().await?;
    let content = html! {
        h1 { "Capacity providers" }
        #providers data-live {
            @for each in &providers { (provider(each)) }
            @if providers.is_empty() {
                section { p .empty { "None yet. " code { "homeport capacity add" } " makes one that adds and removes hosts." } }
            }
        }
    };
    Ok(visit.page("capacity", "Capacity", content))
}

fn provider(provider: &Capacity) -> Markup {
    let activities = provider.activities.iter().map(|each| {
        [
            ago(Some(each.at)),
            badge(&each.status.replace("InProgress", "IN_PROGRESS")),
            text(&each.description),
            optional(&each.message),
        ]
    });
    html! {
        section {
            h2 { (provider.name) @if provider.is_default { " " small { "default" } } }
            (facts([
                ("Hosts, of those desired", meter((provider.in_service_count, provider.desired_capacity), "")),
                ("Limits", html! { (provider.min_size) " to " (provider.max_size) }),
                ("Instance types", text(provider.instance_types.join(", "))),
                ("Scaling", text(if provider.is_managed { "Managed" } else { "By hand" })),
                ("Waiting tasks", text(provider.queued_tasks_count)),
                ("Trouble", optional(&provider.obstacle)),
            ]))
            (table(["When", "State", "Activity", "Detail"], activities, text("No scaling activity yet.")))
        }
    }
}
