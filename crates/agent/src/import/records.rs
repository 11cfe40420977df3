//! What Amazon's agent stored, made consistent. It serializes as `import` shows it.

use std::collections::BTreeMap;

use model::Status;
use serde::Serialize;
use serde_json::Value;

use super::bolt::Bucket;

/// Before 1.82.3, these keys were numbers, and `MANIFEST_PULLED` did not exist.
const NUMBERED_STATUSES: [&str; 7] =
    ["NONE", "PULLED", "CREATED", "RUNNING", "RESOURCES_PROVISIONED", "STOPPED", "ZOMBIE"];
const RESOURCE_STATUSES: [&str; 3] = ["NONE", "CREATED", "REMOVED"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Records {
    pub agent_version: String,
    pub cluster: String,
    pub container_instance_arn: String,
    pub tasks: Vec<TaskRecord>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub arn: String,
    pub family: String,
    pub revision: String,
    pub desired_status: String,
    /// From its containers, because a task's own record lags.
    pub known_status: Status,
    pub adoptable: bool,
    /// Why it is not adoptable, or what it loses by being adopted.
    pub note: Option<String>,
    pub containers: Vec<ContainerRecord>,
    #[serde(skip)]
    pub(super) raw: Value,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRecord {
    pub name: String,
    pub internal: bool,
    pub essential: bool,
    pub known_status: String,
    pub docker_id: Option<String>,
    pub exit_code: Option<i32>,
    /// Such as `0.0.0.0:32768->80/tcp`.
    pub ports: Vec<String>,
    pub dependencies: Vec<Dependency>,
    #[serde(skip)]
    pub(super) raw: Value,
}

/// Before its container reaches the status `before`, `name` must have reached `condition`.
#[derive(Debug, PartialEq, Serialize)]
pub struct Dependency {
    pub before: String,
    /// `container` or `resource`.
    pub kind: &'static str,
    pub name: String,
    pub condition: String,
}

/// The keys' case is not consistent between fields, or between versions.
pub(super) fn field<'a>(record: &'a Value, name: &str) -> &'a Value {
    let mut members = record.as_object().into_iter().flatten();
    members.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

pub(super) fn text(record: &Value, name: &str) -> String {
    field(record, name).as_str().unwrap_or_default().to_owned()
}

pub(super) fn items<'a>(
    record: &'a Value,
    name: &str,
) -> impl Iterator<Item = &'a Value> + use<'a> {
    field(record, name).as_array().into_iter().flatten()
}

impl Records {
    pub(super) fn read(buckets: &BTreeMap<&[u8], Bucket<'_>>) -> Result<Self, String> {
        let bucket = |name: &str| -> Result<BTreeMap<String, Value>, String> {
            let entries =
                buckets.get(name.as_bytes()).ok_or(format!("it has no bucket of {name}"))?;
            let entry = |(key, value): (&&[u8], &&[u8])| {
                let key = String::from_utf8_lossy(key).into_owned();
                let value =
                    serde_json::from_slice(value).map_err(|e| format!("{name} {key:?}: {e}"))?;
                Ok((key, value))
            };
            entries.iter().map(entry).collect()
        };
        let (metadata, containers) =
            (bucket("metadata")?.into_iter().collect(), bucket("containers")?);
        let tasks =
            bucket("tasks")?.into_iter().map(|(id, task)| TaskRecord::new(&id, task, &containers));
        Ok(Self {
            agent_version: text(&metadata, "agent-version"),
            cluster: text(&metadata, "cluster-name"),
            container_instance_arn: text(&metadata, "container-instance-arn"),
            tasks: tasks.collect(),
        })
    }
}

impl TaskRecord {
    pub(super) fn new(id: &str, raw: Value, own_records: &BTreeMap<String, Value>) -> Self {
        // A task's copies lag, but a container that has not progressed has no other record.
        let containers = items(&raw, "Containers").map(|copy| {
            match own_records.get(&format!("{id}-{}", text(copy, "Name"))) {
                Some(own) => ContainerRecord::new(field(own, "Container"), text(own, "DockerId")),
                None => ContainerRecord::new(copy, String::new()),
            }
        });
        let containers: Vec<_> = containers.collect();
        let statuses = || containers.iter().map(ContainerRecord::status);
        Self {
            arn: text(&raw, "Arn"),
            family: text(&raw, "Family"),
            revision: text(&raw, "Version"),
            desired_status: text(&raw, "DesiredStatus"),
            known_status: statuses().min().unwrap_or(Status::Stopped),
            adoptable: false,
            note: None,
            containers,
            raw,
        }
    }
}

impl ContainerRecord {
    fn new(raw: &Value, docker_id: String) -> Self {
        let ports = items(raw, "KnownPortBindings").map(|each| {
            let (host, container) = (field(each, "HostPort"), field(each, "ContainerPort"));
            let address = text(each, "BindIp");
            let address = if address.contains(':') { format!("[{address}]") } else { address };
            format!("{address}:{host}->{container}/{}", text(each, "Protocol"))
        });
        Self {
            name: text(raw, "Name"),
            internal: !["", "NORMAL"].contains(&text(raw, "IsInternal").as_str()),
            essential: field(raw, "Essential") == true,
            known_status: text(raw, "KnownStatus"),
            docker_id: [docker_id, text(raw, "RuntimeID")].into_iter().find(|id| !id.is_empty()),
            exit_code: field(raw, "KnownExitCode").as_i64().and_then(|code| code.try_into().ok()),
            ports: ports.collect(),
            dependencies: dependencies(raw),
            raw: raw.clone(),
        }
    }

    pub(super) fn status(&self) -> Status {
        match self.known_status.as_str() {
            "STOPPED" => Status::Stopped,
            "RUNNING" | "RESOURCES_PROVISIONED" => Status::Running,
            _ => Status::Pending,
        }
    }
}

fn dependencies(container: &Value) -> Vec<Dependency> {
    let named = |names: &[&str], value: &Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse()
            .ok()
            .and_then(|number: usize| names.get(number))
            .map_or(text, ToString::to_string)
    };
    let declared = items(container, "dependsOn").map(|each| Dependency {
        before: "PULLED".to_owned(),
        kind: "container",
        name: text(each, "containerName"),
        condition: text(each, "condition"),
    });
    let mut all: Vec<_> = declared.collect();
    for (status, set) in
        field(container, "TransitionDependencySet").as_object().into_iter().flatten()
    {
        let before = named(&NUMBERED_STATUSES, &status.as_str().into());
        all.extend(items(set, "ContainerDependencies").map(|each| Dependency {
            before: before.clone(),
            kind: "container",
            name: text(each, "ContainerName"),
            condition: named(&NUMBERED_STATUSES, field(each, "SatisfiedStatus")),
        }));
        all.extend(items(set, "ResourceDependencies").map(|each| Dependency {
            before: before.clone(),
            kind: "resource",
            name: text(each, "Name"),
            condition: named(&RESOURCE_STATUSES, field(each, "RequiredStatus")),
        }));
    }
    all
}
