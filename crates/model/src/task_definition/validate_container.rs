//! ECS's rules for one container.

use std::ops::RangeInclusive;

use super::{ContainerDefinition, NetworkMode, TaskDefinition, is_set};
use crate::docker_config::Config;
use crate::{Invalid, Probe, is_valid_name, require};

pub fn check(task: &TaskDefinition, container: &ContainerDefinition) -> Result<(), Invalid> {
    let ContainerDefinition { name, image, .. } = container;
    require!(!name.is_empty(), "Container.name should not be null or empty.");
    require!(is_valid_name(name), "Container.name contains invalid characters.");
    require!(!image.is_empty(), "Container.image should not be null or empty.");
    require!(image.len() <= 255, "Container.image should be 255 characters or less.");
    require!(
        image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:./#@".contains(&byte)),
        "Container.image contains invalid characters."
    );
    require!(container.cpu >= 0, "Invalid 'cpu' setting for container '{name}'.");
    for (field, mib) in
        [("memory", container.memory), ("memoryReservation", container.memory_reservation)]
    {
        require!(
            mib.is_none_or(|mib| mib > 0),
            "Invalid '{field}' setting for container '{name}'."
        );
    }
    require!(
        container.memory.zip(task.memory_mib()).is_none_or(|(own, all)| own.unsigned_abs() <= all),
        "The 'memory' setting for container '{name}' is greater than for the task."
    );
    check_network(task.network_mode(), container)?;

    check_memory(task, container)
        .and_then(|()| check_ports(container))
        .and_then(|()| check_environment(container))
        .and_then(|()| check_mounts(task, container))
        .and_then(|()| check_ranges(task, container))
        .and_then(|()| check_logs(container))
        .and_then(|()| check_probe(task.network_mode(), container))
        .map_err(|cause| Invalid(format!("Invalid setting for container '{name}'. {cause}")))
}

fn check_memory(task: &TaskDefinition, container: &ContainerDefinition) -> Result<(), Invalid> {
    let (limit, reservation) = (container.memory, container.memory_reservation);
    require!(
        task.memory.is_some() || limit.or(reservation).is_some(),
        "At least one of 'memory' or 'memoryReservation' must be specified."
    );
    require!(
        limit.zip(reservation).is_none_or(|(limit, reservation)| limit >= reservation),
        "'memory' must be greater than or equal to 'memoryReservation'."
    );
    Ok(())
}

fn check_network(mode: NetworkMode, container: &ContainerDefinition) -> Result<(), Invalid> {
    require!(
        mode == NetworkMode::Bridge || !is_set(&container.links),
        "Links are not supported when networkMode={mode}."
    );
    require!(
        mode != NetworkMode::Awsvpc || !is_set(&container.hostname),
        "hostname is not supported on container when networkMode=awsvpc."
    );
    require!(
        mode != NetworkMode::None || container.port_mappings.is_empty(),
        "Port mappings are not supported when networkMode=none."
    );
    require!(
        mode == NetworkMode::Bridge
            || container.port_mappings.iter().all(|each| each.host_port == each.container_port),
        "When networkMode={mode}, the host ports and container ports in port mappings must match."
    );
    Ok(())
}

fn check_ports(container: &ContainerDefinition) -> Result<(), Invalid> {
    let mut earlier = Vec::new();
    for mapping in &container.port_mappings {
        let Some((first, last)) = mapping.container_ports() else {
            return Err(Invalid(
                "A port mapping needs either a 'containerPort' from 1 to 65535, or a \
                 'containerPortRange' such as '8000-8010'."
                    .to_owned(),
            ));
        };
        within("hostPort", mapping.host_port, 0..=65535)?;
        let is_range = first < last;
        require!(
            !is_range || mapping.host_port.is_none(),
            "'hostPort' cannot be used with 'containerPortRange'."
        );
        let overlaps = earlier.iter().any(|&(protocol, start, end)| {
            protocol == mapping.protocol
                && (is_range || start < end)
                && start <= last
                && first <= end
        });
        require!(!overlaps, "A 'containerPortRange' cannot overlap another port mapping.");
        earlier.push((mapping.protocol, first, last));
    }
    Ok(())
}

fn check_environment(container: &ContainerDefinition) -> Result<(), Invalid> {
    for pair in &container.environment {
        let name = pair.name.as_deref().unwrap_or_default();
        require!(!name.is_empty(), "Environment variable name cannot be null or blank.");
        require!(!name.contains('='), "Environment variable name '{name}' cannot contain '='.");
    }
    let variables = container.variables();
    for secret in container.secrets.iter().flatten() {
        require!(
            !variables.contains_key(&secret.name),
            "The secret name must be unique and not shared with any environment variable: '{}'.",
            secret.name
        );
    }
    for file in container.environment_files.iter().flatten() {
        let object = file.value.strip_prefix("arn:").and_then(|arn| arn.split_once(":s3:::"));
        require!(
            object.is_some_and(|(_, object)| object.contains('/')),
            "An environment file must be an ARN like arn:aws:s3:::bucket/app.env, not '{}'.",
            file.value
        );
    }
    require!(
        container.environment_files.as_ref().is_none_or(|files| files.len() <= 10),
        "There can be at most 10 'environmentFiles'."
    );
    Ok(())
}

fn check_mounts(task: &TaskDefinition, container: &ContainerDefinition) -> Result<(), Invalid> {
    for mount in &container.mount_points {
        let source = mount.source_volume.as_deref().unwrap_or_default();
        require!(
            task.volumes.iter().any(|volume| volume.name == source),
            "Unknown volume '{source}'."
        );
        require!(is_set(&mount.container_path), "A mount point needs a 'containerPath'.");
    }
    Ok(())
}

fn check_ranges(task: &TaskDefinition, container: &ContainerDefinition) -> Result<(), Invalid> {
    require!(
        container
            .system_controls
            .iter()
            .all(|each| is_set(&each.namespace) && each.value.is_some()),
        "Each of 'systemControls' needs a 'namespace' and a 'value'."
    );
    within("startTimeout", container.start_timeout, 0..=i32::MAX)?;
    within("stopTimeout", container.stop_timeout, 0..=i32::MAX)?;
    if let Some(check) = &container.health_check {
        require!(!check.command.is_empty(), "You must specify a health check command.");
        within("healthCheck.interval", check.interval, 5..=300)?;
        within("healthCheck.timeout", check.timeout, 2..=60)?;
        within("healthCheck.retries", check.retries, 1..=10)?;
        within("healthCheck.startPeriod", check.start_period, 0..=300)?;
    }
    if let Some(policy) = &container.restart_policy {
        within("restartAttemptPeriod", policy.restart_attempt_period, 60..=1800)?;
        require!(
            policy.ignored_exit_codes.as_ref().is_none_or(|codes| codes.len() <= 50),
            "There can be at most 50 'ignoredExitCodes'."
        );
    }
    if let Some(linux) = &container.linux_parameters {
        within("sharedMemorySize", linux.shared_memory_size, 0..=i32::MAX)?;
        within("maxSwap", linux.max_swap, 0..=i32::MAX)?;
        require!(
            linux.max_swap.is_none() || container.memory.is_some() || task.memory.is_some(),
            "'maxSwap' needs a 'memory' limit, on the container or on the task."
        );
        within("swappiness", linux.swappiness, 0..=100)?;
        for tmpfs in linux.tmpfs.iter().flatten() {
            within("tmpfs.size", Some(tmpfs.size), 1..=i32::MAX)?;
        }
    }
    for need in container.resource_requirements.iter().flatten() {
        let is_count = |value: &str| value == "ALL" || value.parse::<u16>().is_ok_and(|n| n > 0);
        require!(
            need.r#type != "GPU" || need.value.as_deref().is_none_or(is_count),
            "The value of a GPU in 'resourceRequirements' must be a positive whole number."
        );
    }
    Ok(())
}

fn check_probe(mode: NetworkMode, container: &ContainerDefinition) -> Result<(), Invalid> {
    let has_network = mode != NetworkMode::None && container.disable_networking != Some(true);
    let probe = Probe::of(&Config::of(container))?;
    require!(has_network || probe.is_none(), "A probe needs a container with a network.");
    Ok(())
}

fn check_logs(container: &ContainerDefinition) -> Result<(), Invalid> {
    if container.log_driver() == Some("awslogs") {
        let missing: Vec<_> = ["awslogs-region", "awslogs-group"]
            .into_iter()
            .filter(|option| container.log_option(option).is_none_or(str::is_empty))
            .collect();
        require!(missing.is_empty(), "Log driver awslogs requires options: {}", missing.join(", "));
    }
    Ok(())
}

fn within(field: &str, value: Option<i32>, range: RangeInclusive<i32>) -> Result<(), Invalid> {
    match (value, range.start(), range.end()) {
        (Some(value), least, &i32::MAX) if value < *least => {
            Err(Invalid(format!("'{field}' must be at least {least}, not {value}.")))
        }
        (Some(value), least, most) if !range.contains(&value) => {
            Err(Invalid(format!("'{field}' must be between {least} and {most}, not {value}.")))
        }
        _ => Ok(()),
    }
}
