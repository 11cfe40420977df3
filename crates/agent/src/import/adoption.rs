//! From a task of Amazon's agent to one of ours. It is rewritten as the payload that it once was,
//! so that it is decoded as any other, and then given the names that its parts already have.

use std::collections::BTreeMap;

use engine::{Cgroup, Phase, Resource, Task, TaskSpec};
use model::{Status, Timestamp};
use serde_json::{Value, json};

use super::records::{ContainerRecord, TaskRecord, field, items, text};
use crate::payload::{self, Decoder};

const NAMESPACE_HOLDER: &str = "~internal~ecs~pause~namespace";

/// `volumes` has the names that Docker shows for the task's volumes, where it was asked.
pub fn adopt(
    record: &TaskRecord,
    decoder: &Decoder,
    volumes: &BTreeMap<String, String>,
    boot_id: &str,
) -> Result<Task, String> {
    if text(&record.raw, "NetworkMode") == "awsvpc" {
        return Err("its network interface belongs to AWS".to_owned());
    }
    let (users, internal): (Vec<_>, Vec<_>) = record.containers.iter().partition(|c| !c.internal);
    if let Some(other) = internal.iter().find(|container| container.name != NAMESPACE_HOLDER) {
        return Err(format!("its container {} belongs to AWS", other.name));
    }
    let id = payload::task_id(&record.arn).ok_or("its ARN is not a task's")?;
    let mut spec = decoder.task(id, payload_of(record, &users)?).map_err(|why| why.to_string())?;
    keep_volumes(&mut spec, record, volumes);
    keep_cgroup(&mut spec, record, decoder);

    let mut states = Vec::new();
    for container in &mut spec.containers {
        let name = if container.is_holder { NAMESPACE_HOLDER } else { &container.name };
        let mut state = engine::Container::default();
        if let Some(known) = record.containers.iter().find(|each| each.name == name) {
            let endpoint = text(&known.raw, "V3EndpointID");
            container.metadata_id =
                if endpoint.is_empty() { container.metadata_id.clone() } else { endpoint };
            container.runtime_name =
                known.docker_id.clone().unwrap_or(container.runtime_name.clone());
            state = state_of(known);
        }
        states.push(state);
    }
    let mut task = Task::new(spec, boot_id, Timestamp::now());
    task.containers = states;
    if record.desired_status == "STOPPED" {
        task.request_stop(Timestamp::now(), None);
    }
    Ok(task)
}

/// What a task that can be adopted loses by it.
pub fn loss(record: &TaskRecord) -> Option<String> {
    let variable = |each: &ContainerRecord| {
        text(field(&each.raw, "environment"), "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    };
    let has_role = record.containers.iter().any(|container| !variable(container).is_empty());
    has_role.then(|| "its role's credentials will not be renewed".to_owned())
}

/// The first inspection finds how far one that is not known to have stopped has got.
fn state_of(known: &ContainerRecord) -> engine::Container {
    engine::Container {
        phase: match (known.status(), &known.docker_id) {
            (Status::Stopped, _) => Phase::Stopped,
            (_, Some(_)) => Phase::Created,
            (_, None) => Phase::Pending,
        },
        runtime_id: known.docker_id.clone(),
        image_digest: Some(text(&known.raw, "ImageDigest")).filter(|digest| !digest.is_empty()),
        exit_code: known.exit_code.filter(|_| known.status() == Status::Stopped),
        ..Default::default()
    }
}

fn payload_of(record: &TaskRecord, users: &[&ContainerRecord]) -> Result<Value, String> {
    let mut task = pick(
        &record.raw,
        "arn family version cpu memory networkMode pidMode ipcMode launchType serviceName",
    );
    task["volumes"] =
        items(&record.raw, "volumes").map(|volume| volume_of(record, volume)).collect();
    task["containers"] = users.iter().map(|each| container_of(each)).collect::<Result<_, _>>()?;
    let gpus = users.iter().flat_map(|each| {
        items(&each.raw, "GPUIDs")
            .map(|id| json!({"type": "gpu", "name": id, "containers": [each.name]}))
    });
    task["associations"] = gpus.collect();
    Ok(task)
}

fn container_of(known: &ContainerRecord) -> Result<Value, String> {
    let raw = &known.raw;
    let mut container = pick(
        raw,
        "name containerArn image essential entryPoint command environment cpu memory mountPoints \
         volumesFrom links startTimeout stopTimeout restartPolicy",
    );
    // It adds one of these for each of `volumesFrom`, which says the same.
    let declared = items(raw, "dependsOn").filter(|each| text(each, "condition") != "CREATE");
    container["dependsOn"] = declared.cloned().collect();
    let ports = items(raw, "portMappings");
    container["portMappings"] =
        ports.map(|p| pick(p, "containerPort containerPortRange hostPort protocol")).collect();
    let docker = |name: &str| {
        serde_json::from_str(&text(field(raw, "dockerConfig"), name)).unwrap_or(json!({}))
    };
    let (mut config, mut host_config): (Value, Value) = (docker("config"), docker("hostConfig"));

    if known.docker_id.is_some() || known.status() == Status::Stopped {
        // It exists, so only what we go on deciding by matters.
        (config, host_config) =
            (pick(&config, "Healthcheck"), pick(&host_config, "MemoryReservation"));
    } else {
        let driver = text(field(&host_config, "LogConfig"), "Type");
        if items(raw, "secrets").next().is_some() || driver.starts_with("aws") {
            return Err(format!(
                "its container {} is yet to be made, and needs AWS for that",
                known.name
            ));
        }
        let command = pick(field(raw, "overrides"), "command");
        let files = items(raw, "environmentFiles").map(|file| pick(file, "type value")).collect();
        container["environmentFiles"] = files;
        if !command["command"].is_null() {
            container["command"] = command["command"].clone();
        }
    }
    let [config, host_config] = [config, host_config].map(|each| without_blanks(each).to_string());
    container["dockerConfig"] = json!({"config": config, "hostConfig": host_config});
    Ok(container)
}

/// Whatever is not a path was a Docker volume to Amazon's agent, EFS too.
fn volume_of(record: &TaskRecord, volume: &Value) -> Value {
    let name = text(volume, "name");
    let path = text(field(volume, "host"), "sourcePath");
    if !path.is_empty() {
        return json!({"type": "host", "name": name, "host": {"sourcePath": path}});
    }
    let docker = pick(docker_volume(record, &name), "scope autoprovision driver driverOpts labels");
    json!({"type": "docker", "name": name, "dockerVolumeConfiguration": docker})
}

fn docker_volume<'a>(record: &'a TaskRecord, name: &str) -> &'a Value {
    let mut all =
        items(field(&record.raw, "resources"), "dockerVolume").chain(items(&record.raw, "volumes"));
    let found = all.find(|volume| text(volume, "name") == name);
    found.map_or(&Value::Null, |volume| field(volume, "dockerVolumeConfiguration"))
}

/// A task that was sent twice has names on record that never existed, so Docker's word comes first.
fn keep_volumes(spec: &mut TaskSpec, record: &TaskRecord, seen: &BTreeMap<String, String>) {
    for name in items(&record.raw, "volumes").map(|volume| text(volume, "name")) {
        let recorded = Some(text(docker_volume(record, &name), "dockerVolumeName"));
        let Some(theirs) = seen.get(&name).cloned().or(recorded).filter(|name| !name.is_empty())
        else {
            continue;
        };
        let ours = spec.runtime_name(&name);
        let volumes = spec.resources.iter_mut().filter_map(|resource| match resource {
            Resource::Volume(volume) => Some(&mut volume.runtime_name),
            Resource::Cgroup(_) | Resource::Secrets(_) | Resource::Interface(_) => None,
        });
        let mounts =
            spec.containers.iter_mut().flat_map(|each| &mut each.mounts).map(|m| &mut m.source);
        volumes
            .chain(mounts)
            .filter(|name| **name == ours)
            .for_each(|name| name.clone_from(&theirs));
    }
}

fn keep_cgroup(spec: &mut TaskSpec, record: &TaskRecord, decoder: &Decoder) {
    spec.resources.retain(|resource| !matches!(resource, Resource::Cgroup(_)));
    let theirs =
        items(field(&record.raw, "resources"), "cgroup").map(|each| text(each, "cgroupRoot"));
    // It is removed in the end, so it must be this task's and no other.
    let id = spec.id.to_string();
    let is_own =
        |name: &String| [format!("/ecs/{id}"), format!("ecstasks-{id}.slice")].contains(name);
    if let Some(name) = theirs.into_iter().find(is_own).filter(|_| decoder.cgroups.is_some()) {
        let (cpu_limit, cpu_shares, memory_mib) = (spec.cpu, spec.needs().cpu, spec.memory_mib);
        spec.resources.push(Resource::Cgroup(Cgroup { name, cpu_limit, cpu_shares, memory_mib }));
    }
}

/// The fields with these names, spelt as given.
fn pick(record: &Value, names: &str) -> Value {
    without_blanks(
        names.split_whitespace().map(|name| (name, field(record, name).clone())).collect(),
    )
}

/// Go writes a zero value for whatever was never set.
fn without_blanks(mut record: Value) -> Value {
    let is_blank =
        |value: &Value| [json!(null), json!(""), json!(0), json!([]), json!({})].contains(value);
    if let Some(members) = record.as_object_mut() {
        members.retain(|_, value| !is_blank(value));
    }
    record
}
