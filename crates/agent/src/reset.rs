//! `homeport agent reset`.

use std::path::Path;

use engine::runtime::{Call, CallError, ResourceCall};
use engine::{Resource, Task};
use model::Timestamp;

use crate::Fatal;
use crate::config::Config;
use crate::endpoints::link_local;
use crate::network::Network;
use crate::runtime::Runtime;
use crate::secrets;
use crate::state_dir::StateDir;

const REASON: &str = "Its containers were removed by `homeport agent reset`";

/// Undoes what the agent of a directory did to the host's network and, if asked, removes its
/// tasks' containers, volumes and cgroups. Returns how many tasks that was.
pub async fn reset(config: &Config, directory: &Path, with_tasks: bool) -> Result<usize, Fatal> {
    if !directory.exists() {
        return Err(Fatal(format!(
            "no agent has run in {}: pass its --data-dir",
            directory.display()
        )));
    }
    let (mut state, contents) = StateDir::open(directory, &config.cluster)?;
    if !with_tasks
        && state.identity.uses_containerd
        && overlay::Bridge::is_in_use(&state.identity.id)
    {
        return Err(Fatal(
            "containers are running on this agent's bridge: stop their tasks, or pass --tasks"
                .to_owned(),
        ));
    }
    if state.identity.has_nft_table {
        link_local::remove(&state.identity.id).await.map_err(Fatal)?;
        state.edit_identity(|identity| identity.has_nft_table = false)?;
    }
    let node = overlay::Node::new(&state.identity.id, ([0; 4], 0).into(), true);
    let undone = Network::new(node, directory, Some(Vec::new())).reset().await;
    undone.map_err(|error| Fatal(format!("cannot remove a VPC: {error}")))?;
    let mut tasks = contents.tasks;
    tasks.retain(|task| with_tasks && !task.containers.is_empty());
    if !tasks.is_empty() {
        remove_all(&*crate::connect(config, &state).await?.0, &state, &tasks).await?;
    }
    if state.identity.uses_containerd {
        let memo = state.directory.join("containerd").join(crate::containerd::FORWARDING_MEMO);
        let undone = overlay::Bridge::remove(&state.identity.id, &memo);
        undone.map_err(|error| Fatal(format!("cannot remove the bridge: {error}")))?;
    }
    Ok(tasks.len())
}

async fn remove_all(runtime: &dyn Runtime, state: &StateDir, tasks: &[Task]) -> Result<(), Fatal> {
    let removals = tasks.iter().map(async |task| {
        remove(runtime, task).await.map_err(|error| error.to_string())?;
        secrets::files::remove(&state.identity.id, task.id())
            .and(state.forget(task.id()))
            .and(task.farewell(REASON, Timestamp::now()).map_or(Ok(()), |it| state.store(&it)))
            .map_err(|error| error.to_string())
    });
    let removed: Result<Vec<()>, _> =
        futures_util::future::join_all(removals).await.into_iter().collect();
    removed.map(drop).map_err(|cause| Fatal(format!("cannot remove a task: {cause}")))
}

async fn remove(runtime: &dyn Runtime, task: &Task) -> Result<(), CallError> {
    for (spec, container) in task.each() {
        runtime
            .call(container.runtime_id.as_ref().unwrap_or(&spec.runtime_name), &Call::Remove)
            .await?;
    }
    let is_shared =
        |resource: &&Resource| matches!(resource, Resource::Volume(volume) if volume.is_shared);
    for resource in task.spec.resources.iter().filter(|resource| !is_shared(resource)) {
        runtime.resource(&ResourceCall::Release(resource.clone())).await?;
    }
    Ok(())
}
