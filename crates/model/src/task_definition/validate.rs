//! ECS's rules and defaults for a whole definition. Messages are ECS's where they are known.

use std::collections::BTreeSet;

use super::{
    Compatibility, Condition, ContainerDefinition, NetworkMode, Scope, TaskDefinition, Volume,
    fargate, is_set, validate_container,
};
use crate::{Arn, Invalid, is_valid_name, require};

const MOST_BYTES: usize = 64 * 1024;
const MOST_CONTAINERS: usize = 10;

impl TaskDefinition {
    /// Checks a definition as RegisterTaskDefinition does, and fills in ECS's defaults.
    pub fn into_registered(self) -> Result<Self, Invalid> {
        let length = serde_json::to_vec(&self).map_or(0, |json| json.len());
        require!(
            length <= MOST_BYTES,
            "Actual length: '{length}'. Max allowed length is '{MOST_BYTES}' bytes."
        );
        let definition = self.into_runnable()?;
        let required = definition.requires_compatibilities.as_deref().unwrap_or_default();
        if required.contains(&Compatibility::Fargate) {
            fargate::check(&definition)?;
        }
        require!(
            !required.contains(&Compatibility::External)
                || definition.network_mode() != NetworkMode::Awsvpc,
            "The EXTERNAL launch type does not support network mode 'awsvpc'."
        );
        Ok(definition)
    }

    /// The rules that must also hold once overrides are applied.
    pub(crate) fn into_runnable(mut self) -> Result<Self, Invalid> {
        require!(!self.family.is_empty(), "Family can not be blank.");
        require!(
            is_valid_name(&self.family),
            "Family contains invalid characters. Use up to 255 letters, digits, hyphens and \
             underscores."
        );
        self.normalize_size()?;
        self.fill_in_defaults();
        self.check_containers()?;
        self.check_totals()?;
        self.check_ports()?;
        self.check_ordering()?;
        self.check_volumes()?;
        self.check_task_settings()?;
        Ok(self)
    }

    fn normalize_size(&mut self) -> Result<(), Invalid> {
        if is_set(&self.cpu) {
            let units = self.cpu_units().filter(|units| (128..=196_608).contains(units));
            require!(
                units.is_some(),
                "Invalid 'cpu' setting for task. Use 128 to 196608 units, or a form like '1 vCPU'."
            );
        }
        if is_set(&self.memory) {
            let fits = |mib: &u32| *mib > 0 && i32::try_from(*mib).is_ok();
            require!(
                self.memory_mib().filter(fits).is_some(),
                "Invalid 'memory' setting for task. Use a number of MiB, or a form like '1 GB'."
            );
        }
        self.cpu = self.cpu_units().map(|units| units.to_string());
        self.memory = self.memory_mib().map(|mib| mib.to_string());
        Ok(())
    }

    fn fill_in_defaults(&mut self) {
        let shares_ports = matches!(self.network_mode(), NetworkMode::Host | NetworkMode::Awsvpc);
        for container in &mut self.container_definitions {
            container.essential = Some(container.is_essential());
            for mapping in &mut container.port_mappings {
                if mapping.container_port.is_some() && mapping.host_port.unwrap_or(0) == 0 {
                    mapping.host_port = if shares_ports { mapping.container_port } else { Some(0) };
                }
            }
            if let Some(check) = &mut container.health_check {
                check.interval.get_or_insert(30);
                check.timeout.get_or_insert(5);
                check.retries.get_or_insert(3);
            }
        }
    }

    fn check_containers(&self) -> Result<(), Invalid> {
        let containers = &self.container_definitions;
        require!(!containers.is_empty(), "Container list cannot be empty.");
        require!(
            containers.len() <= MOST_CONTAINERS,
            "Too many containers. A task definition can have at most {MOST_CONTAINERS}."
        );
        for container in containers {
            validate_container::check(self, container)?;
        }
        if let Some(name) = first_repeat(containers.iter().map(|container| &container.name)) {
            return Err(Invalid(format!("Container name '{name}' is used multiple times.")));
        }
        require!(
            containers.iter().any(ContainerDefinition::is_essential),
            "Task definition doesn't have any essential container."
        );
        require!(
            containers.iter().all(|container| container.log_driver() != Some("awsfirelens"))
                || containers.iter().any(|container| container.firelens_configuration.is_some()),
            "When awsfirelens log driver is specified in log configuration, a firelens \
             configuration object must be configured for one of the containers."
        );
        Ok(())
    }

    fn check_totals(&self) -> Result<(), Invalid> {
        require!(
            self.cpu_units().is_none_or(|units| self.container_cpu() <= units),
            "The sum of the containers' 'cpu' is greater than the task's 'cpu'."
        );
        require!(
            self.memory_mib().is_none_or(|mib| self.container_memory_mib() <= mib),
            "The sum of the containers' memory is greater than the task's 'memory'."
        );
        Ok(())
    }

    fn check_ports(&self) -> Result<(), Invalid> {
        if let Some(port) = first_repeat(self.fixed_ports()) {
            let protocol = port.protocol.as_str().to_uppercase();
            return Err(Invalid(format!(
                "{protocol} host port '{}' is mapped multiple times in task.",
                port.number
            )));
        }
        let names = self.port_mappings().filter_map(|mapping| mapping.name.as_ref());
        match first_repeat(names.filter(|name| !name.is_empty())) {
            Some(name) => Err(Invalid(format!("Port name '{name}' is used multiple times."))),
            None => Ok(()),
        }
    }

    fn check_ordering(&self) -> Result<(), Invalid> {
        for container in &self.container_definitions {
            for name in predecessors(container) {
                require!(
                    self.container(name).is_some(),
                    "Invalid setting for container '{}'. Its dependsOn, links or volumesFrom name \
                     container '{name}', which does not exist.",
                    container.name
                );
            }
            for dependency in container.depends_on.iter().flatten() {
                let Some(other) = self.container(&dependency.container_name) else { continue };
                match dependency.condition {
                    Condition::Start => {}
                    Condition::Complete | Condition::Success => require!(
                        !other.is_essential(),
                        "A dependency container with SUCCESS or COMPLETE condition cannot be an \
                         essential container: '{}'.",
                        other.name
                    ),
                    Condition::Healthy => require!(
                        other.has_health_check(),
                        "A dependency container with HEALTHY condition must have health check \
                         configured: '{}'.",
                        other.name
                    ),
                }
            }
        }

        // Whatever cannot be reached by starting containers in order lies on a cycle.
        let mut started = BTreeSet::new();
        while let Some(next) = self.container_definitions.iter().find(|container| {
            !started.contains(container.name.as_str())
                && predecessors(container).all(|name| started.contains(name))
        }) {
            started.insert(next.name.as_str());
        }
        require!(
            started.len() == self.container_definitions.len(),
            "Container dependsOn contains a cycle."
        );
        Ok(())
    }

    fn check_volumes(&self) -> Result<(), Invalid> {
        self.volumes.iter().try_for_each(check_volume)?;
        match first_repeat(self.volumes.iter().map(|volume| &volume.name)) {
            Some(name) => Err(Invalid(format!("Volume name '{name}' is used multiple times."))),
            None => Ok(()),
        }
    }

    fn check_task_settings(&self) -> Result<(), Invalid> {
        let roles =
            [("taskRoleArn", &self.task_role_arn), ("executionRoleArn", &self.execution_role_arn)];
        for (field, role) in roles {
            require!(
                role.as_deref().is_none_or(is_role),
                "Role is not valid: {field} must be the ARN or the name of an IAM role."
            );
        }
        require!(
            self.placement_constraints.iter().all(|constraint| is_set(&constraint.expression)),
            "A memberOf placement constraint requires an expression."
        );
        crate::placement::Placement::default().constraints_with(self)?;
        require!(
            self.ephemeral_storage.as_ref().is_none_or(|s| (21..=200).contains(&s.size_in_gib)),
            "ephemeralStorage.sizeInGiB must be between 21 and 200."
        );
        if let Some(proxy) = &self.proxy_configuration {
            let name = proxy["containerName"].as_str().unwrap_or_default();
            require!(
                self.container(name).is_some(),
                "proxyConfiguration names container '{name}', which does not exist."
            );
        }
        Ok(())
    }
}

/// The containers that must exist before this one.
fn predecessors(container: &ContainerDefinition) -> impl Iterator<Item = &str> {
    let waits = container.depends_on.iter().flatten().map(|each| each.container_name.as_str());
    let links = container.links.iter().flatten().filter_map(|link| link.split(':').next());
    let sources = container.volumes_from.iter();
    waits.chain(links).chain(sources.map(|from| from.source_container.as_deref().unwrap_or("")))
}

fn check_volume(volume: &Volume) -> Result<(), Invalid> {
    let name = &volume.name;
    require!(is_valid_name(name), "Volume name '{name}' is empty or contains invalid characters.");
    let kinds = [
        volume.source_path().is_some(),
        volume.docker_volume_configuration.is_some(),
        volume.efs_volume_configuration.is_some(),
        volume.s3files_volume_configuration.is_some(),
        volume.fsx_windows_file_server_volume_configuration.is_some(),
        volume.configured_at_launch == Some(true),
    ];
    require!(
        kinds.into_iter().filter(|is_kind| *is_kind).count() <= 1,
        "Volume '{name}' can have only one kind of configuration."
    );
    let root = volume.efs_volume_configuration.as_ref().and_then(|efs| efs.root_directory.as_ref());
    require!(
        root.is_none_or(|root| root.split('/').all(|part| part != "..")),
        "The rootDirectory of volume '{name}' cannot contain '..'."
    );
    if let Some(docker) = &volume.docker_volume_configuration {
        require!(
            docker.autoprovision != Some(true) || docker.scope == Some(Scope::Shared),
            "Volume '{name}' can use autoprovision only with the 'shared' scope."
        );
    }
    Ok(())
}

/// Tools write an empty text for "no role".
fn is_role(text: &str) -> bool {
    let name = match Arn::parse(text) {
        Some(Arn { service: "iam", kind: "role", name, account, .. }) if account.len() == 12 => {
            name
        }
        _ => text,
    };
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+=,.@_-/".contains(&byte))
}

fn first_repeat<T: Ord + Clone>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.find(|item| !seen.insert(item.clone()))
}
