use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use crate::task_definition::{
    ContainerDefinition, EnvironmentFile, EphemeralStorage, KeyValuePair, ResourceRequirement,
    is_set,
};
use crate::{Invalid, TaskDefinition, require};

const MOST_CHARACTERS: usize = 8192;

/// What one task changes in its definition, as the caller sent it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskOverride {
    pub container_overrides: Option<Vec<ContainerOverride>>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
    pub task_role_arn: Option<String>,
    pub execution_role_arn: Option<String>,
    pub ephemeral_storage: Option<EphemeralStorage>,
    pub inference_accelerator_overrides: Option<Vec<Value>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerOverride {
    pub name: String,
    pub command: Option<Vec<String>>,
    pub environment: Option<Vec<KeyValuePair>>,
    pub environment_files: Option<Vec<EnvironmentFile>>,
    pub cpu: Option<i32>,
    pub memory: Option<i32>,
    pub memory_reservation: Option<i32>,
    pub resource_requirements: Option<Vec<ResourceRequirement>>,
}

impl TaskOverride {
    /// Checks the overrides against a definition, and returns what the task then runs.
    pub fn check(&self, definition: &TaskDefinition) -> Result<TaskDefinition, Invalid> {
        let length = serde_json::to_string(self).map_or(0, |json| json.chars().count());
        require!(
            length <= MOST_CHARACTERS,
            "Container Overrides length must be at most {MOST_CHARACTERS}"
        );
        for ContainerOverride { name, .. } in self.container_overrides.iter().flatten() {
            require!(
                definition.container(name).is_some(),
                "Override for container named {name} is not a container in the TaskDefinition."
            );
        }
        self.apply(definition).into_runnable()
    }

    /// The definition with these overrides in it.
    pub fn apply(&self, definition: &TaskDefinition) -> TaskDefinition {
        let mut task = definition.clone();
        replace(&mut task.cpu, &self.cpu);
        replace(&mut task.memory, &self.memory);
        replace(&mut task.task_role_arn, &self.task_role_arn);
        replace(&mut task.execution_role_arn, &self.execution_role_arn);
        task.ephemeral_storage = self.ephemeral_storage.clone().or(task.ephemeral_storage);
        replace(&mut task.inference_accelerators, &self.inference_accelerator_overrides);
        for change in self.container_overrides.iter().flatten() {
            let named = |container: &&mut ContainerDefinition| container.name == change.name;
            if let Some(container) = task.container_definitions.iter_mut().find(named) {
                change.apply(container);
            }
        }
        task
    }
}

impl ContainerOverride {
    fn apply(&self, container: &mut ContainerDefinition) {
        replace(&mut container.command, &self.command);
        container.memory = self.memory.or(container.memory);
        container.memory_reservation = self.memory_reservation.or(container.memory_reservation);
        replace(&mut container.resource_requirements, &self.resource_requirements);
        container.cpu = self.cpu.unwrap_or(container.cpu);
        // Of two variables that disagree the later wins, and of two files the earlier.
        container.environment.extend(self.environment.iter().flatten().cloned());
        if let Some(files) = &self.environment_files {
            container.environment_files.get_or_insert_default().splice(..0, files.iter().cloned());
        }
    }
}

/// A task's task role and its execution role.
pub fn roles<'a>(
    definition: Option<&'a TaskDefinition>,
    overrides: Option<&'a TaskOverride>,
) -> [Option<&'a str>; 2] {
    let given = |role: &'a Option<String>| role.as_deref().filter(|role| !role.is_empty());
    [
        overrides
            .and_then(|it| given(&it.task_role_arn))
            .or_else(|| given(&definition?.task_role_arn)),
        overrides
            .and_then(|it| given(&it.execution_role_arn))
            .or_else(|| given(&definition?.execution_role_arn)),
    ]
}

/// An empty text or list is how tools write "no override".
fn replace<T: Clone + AsRef<[U]>, U>(setting: &mut Option<T>, change: &Option<T>) {
    if is_set(change) {
        setting.clone_from(change);
    }
}

#[test]
fn a_blank_override_erases_nothing() {
    let definition: TaskDefinition = serde_json::from_value(serde_json::json!({
        "cpu": "256", "memory": "64", "taskRoleArn": "role",
        "containerDefinitions": [{
            "name": "app", "command": ["run"], "resourceRequirements": [{"type": "GPU", "value": "1"}],
        }],
    }))
    .unwrap();
    let blank: TaskOverride = serde_json::from_value(serde_json::json!({
        "cpu": "", "memory": "", "taskRoleArn": "",
        "containerOverrides": [{"name": "app", "command": [], "resourceRequirements": []}],
    }))
    .unwrap();
    assert_eq!(blank.apply(&definition), definition);
}
