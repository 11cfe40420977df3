//! What the agent is, and what it runs, for whoever is on the host.

use engine::Task;
use http::Uri;
use serde_json::json;

use super::documents::Described;
use super::{Reply, Sources, not_found};

/// The length at which Docker shows ids.
const SHORTEST_ID: usize = 12;

pub async fn answer(sources: &Sources, uri: &Uri) -> Reply {
    match uri.path() {
        "/" => Ok(json!({"AvailableCommands": ["/v1/metadata", "/v1/tasks"]})),
        "/v1/metadata" => Ok(json!({
            "Cluster": sources.cluster,
            "ContainerInstanceArn": *sources.instance_arn.borrow(),
            "Version": concat!("Homeport Agent - v", env!("CARGO_PKG_VERSION")),
        })),
        "/v1/tasks" => tasks(sources, uri.query().unwrap_or_default()).await,
        _ => Err(not_found("path")),
    }
}

async fn tasks(sources: &Sources, query: &str) -> Reply {
    let Some((key, value)) = form_urlencoded::parse(query.as_bytes()).into_owned().next() else {
        let mut all = Vec::new();
        for task in sources.tasks(|_| true).await {
            all.push(document(sources, task).await?);
        }
        return Ok(json!({"Tasks": all}));
    };
    let is_wanted = move |task: &Task| match key.as_str() {
        "taskarn" => task.spec.arn == value,
        "dockerid" if value.len() >= SHORTEST_ID => task
            .containers
            .iter()
            .filter_map(|c| c.runtime_id.as_ref())
            .any(|id| id.starts_with(&value)),
        _ => false,
    };
    document(sources, sources.tasks(is_wanted).await.pop().ok_or(not_found("task"))?).await
}

async fn document(sources: &Sources, task: Task) -> Reply {
    let found = Described::fetch(sources, task).await?;
    let mut containers = found.containers();
    // A container on the host's network can ask too, so nothing that a user wrote is shown.
    for container in containers.iter_mut().filter_map(|container| container.as_object_mut()) {
        container.retain(|name, _| !["Health", "Labels", "Volumes"].contains(&name.as_str()));
    }
    let spec = &found.task.spec;
    Ok(json!({
        "Arn": spec.arn,
        "DesiredStatus": found.desired(),
        "KnownStatus": found.task.status(),
        "Family": spec.family,
        "Version": spec.revision,
        "Containers": containers,
    }))
}
