use aws::homeport::GetUsageRequest;
use aws::{brief, ecs, tail};
use maud::{Markup, html};

use super::{PAGE_SIZE, logs, tasks};
use crate::layout::{ago, badge, link, meter, optional, table, text};
use crate::{Result, Visit, chart};

const MOST_EVENTS: usize = 15;

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let (wanted, after) = (visit.query.text("q"), visit.query.text("after"));
    let mut names = visit.cluster.service_names().await?;
    names.retain(|name| name.contains(wanted) && **name > *after);
    let has_more = names.len() > PAGE_SIZE.into();
    names.truncate(PAGE_SIZE.into());
    let services = visit.cluster.services(&names).await?;
    let rows = services.iter().map(|service| {
        [
            link(visit.url("services", service.name()), service.name()),
            badge(service.condition()),
            meter((service.running_count.unwrap_or(0), service.desired_count.unwrap_or(0)), ""),
            text(tail(&service.task_definition)),
            optional(&service.news().next().map(|(_, message)| brief(message))),
        ]
    });
    let empty = html! {
        @if wanted.is_empty() { "No services yet. Start one with " code { "homeport deploy FILE" } "." }
        @else { "No service matches." }
    };
    let content = html! {
        .title { h1 { "Services" } (visit.search("Part of a name", html! {})) }
        section #services data-live {
            (table(["Service", "State", "Running", "Definition", "Latest event"], rows, empty))
            (visit.pager(names.pop().filter(|_| has_more)))
        }
        (chart::usage(visit, GetUsageRequest::default()).await?)
    };
    Ok(visit.page("services", "Services", content))
}

pub async fn one(visit: &Visit<'_>, name: &str) -> Result<Markup> {
    let service = visit.cluster.service(name).await?;
    let release = visit.cluster.release(&service).await.unwrap_or_default();
    let deployments = service.deployments.iter().flatten().map(|each| {
        let has_failed = each.rollout_state == Some(ecs::DeploymentRolloutState::Failed);
        [
            html! { (tail(&each.task_definition)) @if each.status.as_deref() != Some("PRIMARY") { " " small { "outgoing" } } },
            badge(each.rollout_state.map_or("", |state| state.as_str())),
            meter((each.running_count.unwrap_or(0), each.desired_count.unwrap_or(0)), ""),
            text(release.traffic_of(each)),
            optional(&each.pending_count),
            html! { (optional(&each.failed_tasks)) @if has_failed { " " small { (optional(&each.rollout_state_reason)) } } },
            ago(each.created_at),
        ]
    });
    let events =
        service.news().take(MOST_EVENTS).map(|(at, message)| [ago(Some(at)), text(brief(message))]);
    let own = Some(name.to_owned());
    let served = visit.cluster.targets(name).await.unwrap_or_default();
    let targets = served.targets.iter().map(|it| {
        [
            link(visit.url("tasks", &it.task), aws::short_id(&it.task)),
            text(&it.address),
            text(&it.target_group),
            badge(&it.state.to_uppercase()),
            optional(&it.reason),
        ]
    });
    let content = html! {
        .title {
            h1 #name data-live { (name) " " (badge(service.condition())) }
            @if service.scheduling_strategy != Some(ecs::SchedulingStrategy::Daemon) {
                (visit.form("scale", None, html! {
                    input type="number" name="count" min="0" required value=[service.desired_count] aria-label="Desired count";
                    button { "Scale" }
                }))
            }
            (visit.form("roll-back", Some(&format!("Roll {name} back to its previous version?")), html! { button { "Roll back" } }))
        }
        section #deployments data-live {
            h2 { "Deployments" }
            (table(["Definition", "Rollout", "Running", "Traffic", "Pending", "Failed", "Started"], deployments, text("None.")))
            @if release.pause().is_some() { (visit.form("continue", None, html! { button { "Continue the deployment" } })) }
        }
        @if service.load_balancers.as_ref().is_some_and(|all| !all.is_empty()) {
            section #targets data-live {
                h2 { "Targets" }
                @for line in served.urls.iter().chain(&served.faults) { p { (line) } }
                (table(["Task", "Address", "Group", "Health", "Why"], targets, text("None.")))
            }
        }
        (tasks::excerpt(visit, name, ecs::ListTasksRequest { service_name: own.clone(), ..Default::default() }).await?)
        (chart::usage(visit, GetUsageRequest { service: own, ..Default::default() }).await?)
        (logs::viewer(visit, "service", name))
        section #events data-live { h2 { "Events" } (table(["When", "Event"], events, text("None yet."))) }
    };
    Ok(visit.page("services", name, content))
}
