use aws::client::CallError;
use aws::cluster::NOT_FOUND;
use aws::homeport::Rule;
use maud::{Markup, html};

use crate::layout::{ago, badge, facts, link, optional, table, text};
use crate::{Result, Visit};

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let all = visit.cluster.rules(None).await?;
    let (timed, others): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.schedule.is_some());
    let row = |it: &Rule, detail: Markup| {
        [
            link(visit.url("schedules", &it.name), &it.name),
            badge(it.condition()),
            text(format_args!("{:.100}", it.trigger())),
            detail,
            text(it.targets.join(", ")),
            html! { @if let Some(latest) = it.entries.first() { (latest.summary) ", " (ago(Some(latest.at))) } },
        ]
    };
    let empty = html! { "None yet. Make one with " code { "homeport schedule add" } "." };
    let content = html! {
        h1 { "Schedules" }
        section #schedules data-live {
            (table(["Schedule", "State", "When", "Next", "Targets", "Latest"], timed.iter().map(|it| row(it, next(it))), empty))
        }
        section #rules data-live {
            h2 { "Rules and functions" }
            (table(["Name", "State", "Pattern", "Kind", "Targets", "Latest"], others.iter().map(|it| row(it, text(&it.kind))), text("None yet.")))
        }
    };
    Ok(visit.page("schedules", "Schedules", content))
}

pub async fn one(visit: &Visit<'_>, name: &str) -> Result<Markup> {
    let all = visit.cluster.rules(Some(name)).await?;
    if all.is_empty() {
        return Err(CallError::Refused(aws::Error::new(
            NOT_FOUND,
            "There is no such schedule, rule or function.",
        )));
    }
    let content = html! {
        h1 { (name) }
        #history data-live { @for it in &all {
            section {
                h2 { (it.kind) " " (badge(it.condition())) }
                (facts([
                    ("When", text(it.trigger())),
                    ("Next", next(it)),
                    ("Targets", text(it.targets.join(", "))),
                    ("Waiting deliveries", text(it.waiting_count)),
                ]))
                (table(["When", "Outcome", "What"], it.entries.iter().map(|it| [ago(Some(it.at)), badge(&it.outcome), text(it.told())]), text("Nothing to report.")))
            }
        } }
    };
    Ok(visit.page("schedules", name, content))
}

fn next(own: &Rule) -> Markup {
    optional(&own.next_at.map(|at| format!("{:.19}Z", at.spelt())))
}
