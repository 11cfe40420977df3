use aws::cluster::Scaling;
use maud::{Markup, html};

use crate::layout::{ago, facts, link, table, text};
use crate::{Result, Visit};

const MOST_ACTIVITIES: usize = 10;

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let all = visit.cluster.scaling(None).await?;
    let content = html! {
        h1 { "Service scaling" }
        #scaling data-live {
            @for each in &all { (service(visit, each)) }
            @if all.is_empty() {
                section { p .empty { "No service scales by itself yet. See " code { "homeport autoscale --help" } "." } }
            }
        }
    };
    Ok(visit.page("scaling", "Scaling", content))
}

fn service(visit: &Visit<'_>, own: &Scaling) -> Markup {
    let activities = own.activities.iter().take(MOST_ACTIVITIES);
    let activities =
        activities.map(|it| [ago(Some(it.start_time)), text(&it.description), text(&it.cause)]);
    html! {
        section {
            h2 { (link(visit.url("services", &own.service), &own.service)) }
            (facts([
                ("Limits", html! { (own.target.min_capacity) " to " (own.target.max_capacity) }),
                ("Scales by", text(own.methods().join(", "))),
            ]))
            (table(["When", "Activity", "Why"], activities, text("No scaling activity yet.")))
        }
    }
}
