use aws::cluster::{Found, Page};
use aws::homeport::GetUsageRequest;
use aws::{ecs, short_id};
use maud::{Markup, html};

use super::{PAGE_SIZE, tasks};
use crate::layout::{ago, badge, facts, link, meter, optional, table, text};
use crate::{Result, Visit, chart};

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let (hosts, next) = find(visit).await?;
    let rows = hosts.iter().map(|host| {
        [
            html! { (link(visit.url("hosts", host.id()), host.name())) " " small .id { (short_id(host.id())) } },
            badge(host.condition()),
            text(host.task_count()),
            meter(host.reserved("CPU"), ""),
            meter(host.reserved("MEMORY"), " MiB"),
            optional(&host.attribute("ecs.availability-zone")),
        ]
    });
    let empty = html! {
        @if visit.query.given("q").is_some() { "No host matches." }
        @else { "No hosts yet. Join one with " code { "homeport agent --server URL" } "." }
    };
    let content = html! {
        .title { h1 { "Hosts" } (visit.search("Name, id, or attribute:rack == a", html! {})) }
        section #hosts data-live {
            (table(["Host", "State", "Tasks", "CPU reserved", "Memory reserved", "Zone"], rows, empty))
            (visit.pager(next))
        }
    };
    Ok(visit.page("hosts", "Hosts", content))
}

async fn find(visit: &Visit<'_>) -> Result<Page<ecs::ContainerInstance>> {
    let filter = visit.query.given("q");
    if let Some(word) = filter.as_ref().filter(|text| !text.contains([' ', '=', ':'])) {
        let found = visit.cluster.find(word).await?.into_iter();
        let ids: Vec<_> = found
            .filter_map(|each| if let Found::Host(id) = each { Some(id) } else { None })
            .collect();
        return Ok((visit.cluster.hosts(&ids).await?, None));
    }
    let (max_results, next_token) = (Some(PAGE_SIZE.into()), visit.query.given("after"));
    visit
        .cluster
        .host_page(ecs::ListContainerInstancesRequest {
            filter,
            max_results,
            next_token,
            ..Default::default()
        })
        .await
}

pub async fn one(visit: &Visit<'_>, id: &str) -> Result<Markup> {
    let host = visit.cluster.host(id).await?;
    let versions = host.version_info.clone().unwrap_or_default();
    let summary = facts([
        ("CPU reserved", meter(host.reserved("CPU"), "")),
        ("Memory reserved", meter(host.reserved("MEMORY"), " MiB")),
        ("Capacity provider", optional(&host.capacity_provider_name)),
        ("Agent", optional(&versions.agent_version)),
        (
            "Docker",
            optional(&versions.docker_version.map(|text| text.replace("DockerVersion: ", ""))),
        ),
        ("Joined", ago(host.registered_at)),
        ("Trouble", optional(&host.trouble())),
    ]);
    let attributes = host.descriptive_attributes().map(|each| {
        let is_users = !["ecs.", "homeport."].iter().any(|prefix| each.name.starts_with(prefix));
        let remove = html! {
            input type="hidden" name="name" value=(each.name);
            button .quiet aria-label={ "Remove " (each.name) } { "Remove" }
        };
        [
            text(&each.name),
            optional(&each.value),
            html! { @if is_users { (visit.form("remove", None, remove)) } },
        ]
    });
    let own = Some(id.to_owned());
    let content = html! {
        #name .title data-live {
            h1 { (host.name()) " " (badge(host.condition())) }
            @match host.status.as_deref() {
                Some("ACTIVE") => (visit.form("drain", Some("Move the services' tasks off this host?"), html! { button { "Drain" } })),
                Some("DRAINING") => (visit.form("activate", None, html! { button { "Activate" } })),
                _ => {},
            }
        }
        section #summary data-live { (summary) }
        (tasks::excerpt(visit, host.id(), ecs::ListTasksRequest { container_instance: own.clone(), ..Default::default() }).await?)
        (chart::usage(visit, GetUsageRequest { container_instance: own, ..Default::default() }).await?)
        section {
            h2 { "Attributes" }
            #attributes data-live { (table(["Name", "Value", "Change"], attributes, text("None."))) }
            (visit.form("set", None, html! {
                input name="name" required placeholder="Name" aria-label="Attribute name";
                input name="value" placeholder="Value" aria-label="Attribute value";
                button { "Set" }
            }))
        }
    };
    Ok(visit.page("hosts", host.name(), content))
}
