use aws::{ecs, homeport};
use maud::{Markup, html};

use super::PAGE_SIZE;
use crate::layout::{ago, badge, link, optional, table, text};
use crate::{PATH, Result, Visit};

pub async fn list(visit: &Visit<'_>) -> Result<Markup> {
    let request = ecs::ListClustersRequest {
        max_results: Some(PAGE_SIZE.into()),
        next_token: visit.query.given("after"),
    };
    let page = visit.cluster.call::<ecs::ListClusters>(request).await?;
    let mut clusters = Vec::new();
    // An empty list would mean `default`.
    if let Some(arns) = page.cluster_arns.filter(|arns| !arns.is_empty()) {
        let request = ecs::DescribeClustersRequest { clusters: Some(arns), include: None };
        clusters.extend(
            visit
                .cluster
                .call::<ecs::DescribeClusters>(request)
                .await?
                .clusters
                .into_iter()
                .flatten(),
        );
    }
    let rows = clusters.iter().map(|cluster| {
        let name = cluster.cluster_name.as_deref().unwrap_or_default();
        [
            link(format!("{PATH}/clusters/{name}/services"), name),
            badge(cluster.status.as_deref().unwrap_or_default()),
            optional(&cluster.active_services_count),
            optional(&cluster.running_tasks_count),
            optional(&cluster.pending_tasks_count),
            optional(&cluster.registered_container_instances_count),
        ]
    });
    let empty = html! { "No clusters yet. " code { "homeport deploy FILE" } " makes the first." };
    let servers = servers(visit).await;
    let content = html! {
        h1 { "Clusters" }
        section #clusters data-live {
            (table(["Cluster", "Status", "Services", "Running tasks", "Pending tasks", "Hosts"], rows, empty))
            (visit.pager(page.next_token))
            (servers)
        }
    };
    Ok(visit.page("", "Clusters", content))
}

/// Nothing, for one who may not see them.
async fn servers(visit: &Visit<'_>) -> Markup {
    let found = visit.cluster.call::<homeport::DescribeServers>(Default::default()).await;
    let Ok(found) = found else { return html! {} };
    let rows = found.servers.iter().map(|it| {
        [
            text(&it.url),
            badge(&it.status),
            text(&it.version),
            ago(Some(it.started_at)),
            optional(&it.note),
        ]
    });
    html! {
        h2 { "Servers" }
        (table(["Server", "Status", "Version", "Started", "Note"], rows, html! {}))
        @if found.unknown_task_count > 0 {
            p { "Tasks that hosts run and the server does not know: " (found.unknown_task_count) ". See " code { "homeport unknown ls" } "." }
        }
    }
}
