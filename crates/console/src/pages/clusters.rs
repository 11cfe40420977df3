use aws::ecs;
use maud::{Markup, html};

use super::PAGE_SIZE;
use crate::layout::{badge, link, optional, table};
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
    let content = html! {
        h1 { "Clusters" }
        section #clusters data-live {
            (table(["Cluster", "Status", "Services", "Running tasks", "Pending tasks", "Hosts"], rows, empty))
            (visit.pager(page.next_token))
        }
    };
    Ok(visit.page("", "Clusters", content))
}
