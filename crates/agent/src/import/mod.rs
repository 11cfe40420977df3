//! Taking over from Amazon's agent: `homeport agent import`.

mod adoption;
mod bolt;
mod records;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::Read;
use std::path::Path;

use engine::Task;
use engine::runtime::CallError;

pub use records::{ContainerRecord, Dependency, Records, TaskRecord};
use records::{items, text};

use crate::Fatal;
use crate::config::Config;
use crate::docker::Docker;
use crate::payload::Decoder;
use crate::runtime::Inspector;
use crate::state_dir::{Identity, StateDir};

const LARGEST_BYTES: u64 = 1 << 30;

/// Says what `import` would do, from the file alone.
pub fn preview(config: &Config, file: &Path) -> Result<Records, Fatal> {
    let mut records = read(&open(file)?, file)?;
    let decoder = crate::decoder(config, None, &Identity::new(&config.cluster)?);
    for record in &mut records.tasks {
        judge(record, &decoder, &BTreeMap::new());
    }
    Ok(records)
}

/// Stores each task that can be adopted, for the agent's next start. It changes no container.
pub async fn import(config: &Config, file: &Path, directory: &Path) -> Result<Records, Fatal> {
    let opened = open(file)?;
    if let Err(TryLockError::WouldBlock) = opened.try_lock_shared() {
        let path = file.display();
        return Err(Fatal(format!("Amazon's agent is using {path}: stop it with SIGTERM first")));
    }
    let mut records = read(&opened, file)?;
    let (mut state, contents) = StateDir::open(directory, &config.cluster)?;
    state.join(&config.cluster, &contents.tasks)?;
    if config.runtime != crate::config::RuntimeKind::Docker {
        return Err(Fatal(
            "Amazon's agent has its containers in Docker, so this one must use Docker too"
                .to_owned(),
        ));
    }
    let (docker, facts) = Docker::connect(config).await?;
    let decoder = crate::decoder(config, facts.cgroups, &state.identity);

    let mut adopted = Vec::new();
    for record in &mut records.tasks {
        let volumes = ask_docker(&docker, record).await;
        let volumes = volumes.map_err(|error| Fatal(format!("cannot ask Docker: {error}")))?;
        adopted.extend(judge(record, &decoder, &volumes));
    }
    // What we have of a task that was imported before is newer.
    for task in adopted.iter().filter(|task| contents.tasks.iter().all(|own| own.id() != task.id()))
    {
        state.store(task).map_err(|error| Fatal(format!("cannot store a task: {error}")))?;
    }
    let instance = Some(records.container_instance_arn.clone()).filter(|arn| !arn.is_empty());
    state.edit_identity(|identity| identity.inherited_instance = instance)?;
    Ok(records)
}

fn judge(
    record: &mut TaskRecord,
    decoder: &Decoder,
    volumes: &BTreeMap<String, String>,
) -> Option<Task> {
    let adopted = adoption::adopt(record, decoder, volumes, &crate::boot_id());
    record.adoptable = adopted.is_ok();
    record.note =
        adopted.as_ref().map_or_else(|reason| Some(reason.clone()), |_| adoption::loss(record));
    adopted.ok()
}

/// Fills in the ids that the file lacks, and returns the real names of the task's volumes.
async fn ask_docker(
    docker: &Docker,
    record: &mut TaskRecord,
) -> Result<BTreeMap<String, String>, CallError> {
    let (mut labelled, mut volumes) = (docker.containers_of(&record.arn).await?, BTreeMap::new());
    for container in &mut record.containers {
        container.docker_id = container.docker_id.take().or(labelled.remove(&container.name));
        let Some(id) = &container.docker_id else { continue };
        let details = docker.describe(id).await?;
        if details.is_none() && container.status() == model::Status::Running {
            tracing::warn!(
                task = record.arn,
                "Docker lacks container {}; it will count as stopped",
                container.name
            );
        }
        for mount in details.into_iter().flat_map(|details| details.mounts) {
            let mut points = items(&container.raw, "mountPoints");
            let point = points
                .find(|point| text(point, "containerPath").trim_end_matches('/') == mount.target);
            volumes.extend(point.map(|point| text(point, "sourceVolume")).zip(mount.volume));
        }
    }
    Ok(volumes)
}

fn open(path: &Path) -> Result<File, Fatal> {
    File::open(path).map_err(|error| Fatal(format!("cannot read {}: {error}", path.display())))
}

fn read(file: &File, path: &Path) -> Result<Records, Fatal> {
    let mut bytes = Vec::new();
    let read = file.take(LARGEST_BYTES).read_to_end(&mut bytes).map_err(|error| error.to_string());
    let records = read.and_then(|_| Records::read(&bolt::buckets(&bytes)?));
    records.map_err(|cause| Fatal(format!("cannot read {}: {cause}", path.display())))
}

#[cfg(test)]
mod tests;
