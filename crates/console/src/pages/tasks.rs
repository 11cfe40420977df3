use aws::cluster::{Found, Page};
use aws::homeport::GetUsageRequest;
use aws::{brief, ecs, short_id, tail};
use maud::{Markup, html};

use super::{PAGE_SIZE, logs};
use crate::layout::{ago, badge, facts, link, optional, table, text};
use crate::{Result, Visit, chart};

const EXCERPT_SIZE: i32 = 10;

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let is_stopped = visit.query.text("status") == "stopped";
    let (tasks, next) = find(visit, is_stopped).await?;
    let status = html! {
        select name="status" aria-label="Status" {
            option value="running" { "Running" }
            option value="stopped" selected[is_stopped] { "Stopped" }
        }
    };
    let content = html! {
        .title { h1 { "Tasks" } (visit.search("Service, family, host or id", status)) }
        section #tasks data-live { (rows(visit, &tasks).await?) (visit.pager(next)) }
    };
    Ok(visit.page("tasks", "Tasks", content))
}

async fn find(visit: &Visit<'_>, is_stopped: bool) -> Result<Page<ecs::Task>> {
    let mut filter = ecs::ListTasksRequest {
        desired_status: is_stopped.then_some(ecs::DesiredStatus::Stopped),
        max_results: Some(PAGE_SIZE.into()),
        next_token: visit.query.given("after"),
        ..Default::default()
    };
    if let Some(word) = visit.query.given("q") {
        let mut ids = Vec::new();
        match visit.cluster.find(&word).await?.as_slice() {
            [] => filter.family = Some(word),
            [Found::Service(name), ..] => filter.service_name = Some(name.clone()),
            [Found::Host(id)] | [Found::Host(id), Found::Host(_), ..] => {
                filter.container_instance = Some(id.clone())
            }
            found => {
                for each in found {
                    if let Found::Task(id) = each {
                        ids.push(id.clone());
                    }
                }
                return Ok((visit.cluster.tasks(&ids).await?, None));
            }
        }
    }
    visit.cluster.task_page(filter).await
}

/// The first few, and links to the rest, which `word` finds.
pub async fn excerpt(
    visit: &Visit<'_>,
    word: &str,
    filter: ecs::ListTasksRequest,
) -> Result<Markup> {
    let filter = ecs::ListTasksRequest { max_results: Some(EXCERPT_SIZE), ..filter };
    let ((tasks, next), all) =
        (visit.cluster.task_page(filter).await?, visit.url("tasks", "") + "?q=" + word);
    Ok(html! {
        section #tasks data-live {
            h2 { "Tasks" }
            (rows(visit, &tasks).await?)
            nav .pager aria-label="More tasks" {
                @if next.is_some() { a href=(all) { "All running tasks" } }
                a href={ (all) "&status=stopped" } { "Stopped tasks" }
            }
        }
    })
}

async fn rows(visit: &Visit<'_>, tasks: &[ecs::Task]) -> Result<Markup> {
    let names = visit.cluster.host_names(tasks).await?;
    let rows = tasks.iter().map(|task| {
        let (host, service) =
            (tail(&task.container_instance_arn), task.service().unwrap_or_default());
        [
            html! { a .id href=(visit.url("tasks", task.id())) { (short_id(task.id())) } },
            badge(task.condition()),
            link(visit.url("services", service), service),
            text(tail(&task.task_definition_arn)),
            link(visit.url("hosts", host), names.get(host).map_or(short_id(host), String::as_str)),
            ago(task.created_at),
            text(Some(task.note()).filter(|note| !note.is_empty()).unwrap_or_else(|| task.ports())),
        ]
    });
    Ok(table(
        ["Task", "State", "Service", "Definition", "Host", "Created", "Ports or reason"],
        rows,
        text("No tasks."),
    ))
}

pub async fn one(visit: &Visit<'_>, id: &str) -> Result<Markup> {
    let (task, timeline) = (visit.cluster.task(id).await?, visit.cluster.timeline(id).await?);
    let (host, service) = (tail(&task.container_instance_arn), task.service().unwrap_or_default());
    let names = visit.cluster.host_names(std::slice::from_ref(&task)).await?;
    let tags = task.tags.iter().flatten();
    let summary = facts([
        ("Service", link(visit.url("services", service), service)),
        ("Definition", text(tail(&task.task_definition_arn))),
        (
            "Host",
            link(visit.url("hosts", host), names.get(host).map_or(short_id(host), String::as_str)),
        ),
        ("Ports", text(task.ports())),
        (
            "Reserved",
            html! { (optional(&task.cpu)) " CPU units, " (optional(&task.memory)) " MiB" },
        ),
        (
            "Tags",
            html! { @for tag in tags { code { (optional(&tag.key)) "=" (optional(&tag.value)) } " " } },
        ),
        ("Reason", text(task.note())),
    ]);
    let containers = task.each().map(|each| {
        let health = each.health_status.filter(|health| *health != ecs::HealthStatus::Unknown);
        [
            optional(&each.name),
            html! { (badge(each.last_status.as_deref().unwrap_or_default())) @if let Some(health) = health { " " (badge(health.as_str())) } },
            optional(&each.image),
            optional(&each.exit_code),
        ]
    });
    let moments = timeline.iter().map(|each| {
        [
            ago(each.at),
            optional(&each.event.as_deref().map(str::to_lowercase)),
            optional(&each.detail.as_deref().map(brief)),
        ]
    });
    let title = format!("Task {}", short_id(id));
    let content = html! {
        #name .title data-live {
            h1 { (title) " " (badge(task.condition())) }
            @if task.desired_status.as_deref() != Some("STOPPED") {
                (visit.form("stop", Some("Stop this task?"), html! { button { "Stop" } }))
            }
        }
        section #summary data-live { (summary) }
        div #life .columns data-live {
            section { h2 { "Containers" } (table(["Container", "State", "Image", "Exit code"], containers, text("None."))) }
            section { h2 { "Timeline" } (table(["When", "Event", "Detail"], moments, text("Nothing yet."))) }
        }
        (logs::viewer(visit, "task", task.id()))
        @if !task.is_stopped() {
            (chart::usage(visit, GetUsageRequest { task: Some(id.to_owned()), ..Default::default() }).await?)
        }
    };
    Ok(visit.page("tasks", &title, content))
}
