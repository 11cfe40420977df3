//! Task metadata, versions 3 and 4. The two have the same paths, and 4 only adds fields.

use std::net::IpAddr;

use aws::ecs;
use engine::{Network, Phase, Task};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::documents::{self, Described};
use super::{Reply, Sources, is_local, not_found};

pub async fn answer(sources: &Sources, peer: IpAddr, path: &str) -> Reply {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let ["v3" | "v4", id, rest @ ..] = &segments[..] else { return Err(not_found("path")) };
    let (found, position) = find(sources, peer, id).await?;
    match rest {
        [] => Ok(found.container(position)),
        ["task"] => Ok(found.task(&sources.cluster)),
        ["taskWithTags"] => {
            let mut task = found.task(&sources.cluster);
            let instance = sources.instance_arn.borrow().clone();
            add_tags(sources, &mut task, "TaskTags", Some(found.task.spec.arn.clone())).await;
            add_tags(sources, &mut task, "ContainerInstanceTags", instance).await;
            Ok(task)
        }
        ["stats"] => Ok(statistics(sources, &found.task, position).await?.1),
        ["task", "stats"] => {
            let users = found
                .task
                .each()
                .enumerate()
                .filter(|(_, (s, c))| !s.is_holder && c.runtime_id.is_some());
            let each = users.map(|(position, _)| statistics(sources, &found.task, position));
            join_all(each).await.into_iter().collect::<Result<Map<_, _>, _>>().map(Value::Object)
        }
        _ => Err(not_found("path")),
    }
}

/// The id is secret, and even so it works only from within its own task.
pub(super) async fn find(
    sources: &Sources,
    peer: IpAddr,
    id: &str,
) -> Result<(Described, usize), (StatusCode, String)> {
    let id = id.to_owned();
    let position =
        move |task: &Task| task.spec.containers.iter().position(|each| each.metadata_id == id);
    let is_wanted = position.clone();
    let task = sources.tasks(move |task| is_wanted(task).is_some()).await.pop();
    let (position, task) =
        task.and_then(|task| Some((position(&task)?, task))).ok_or(not_found("container"))?;
    let found = Described::fetch(sources, task).await?;
    let is_within = match found.task.spec.network {
        Network::Host => is_local(peer),
        Network::Awsvpc => found.task.spec.interface().is_some_and(|it| it.qualified() == peer),
        _ => found.details.iter().flatten().any(|details| details.address == Some(peer)),
    };
    is_within.then_some((found, position)).ok_or(not_found("container"))
}

/// By the container's id.
async fn statistics(
    sources: &Sources,
    task: &Task,
    position: usize,
) -> Result<(String, Value), (StatusCode, String)> {
    let container = &task.containers[position];
    let id = container.runtime_id.clone().unwrap_or_default();
    if container.runtime_id.is_none() || container.phase > Phase::Running {
        return Ok((id, Value::Null));
    }
    let samples = sources.inspector.statistics(&id).await;
    let samples = samples.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    Ok((id, documents::statistics(samples)))
}

/// As in ECS, a failure is listed under `Errors` and the rest is still given.
async fn add_tags(sources: &Sources, task: &mut Value, field: &str, arn: Option<String>) {
    let request = ecs::ListTagsForResourceRequest { resource_arn: arn.unwrap_or_default() };
    match sources.client.call::<ecs::ListTagsForResource>(&request).await {
        Ok(reply) => {
            let tags = reply.tags.into_iter().flatten();
            task[field] = tags.map(|tag| (tag.key.unwrap_or_default(), tag.value)).collect();
        }
        Err(error) => {
            let mut errors = task["Errors"].as_array().cloned().unwrap_or_default();
            errors.push(json!({"ErrorField": field, "ErrorMessage": error.to_string()}));
            task["Errors"] = errors.into();
        }
    }
}
