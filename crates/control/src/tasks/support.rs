//! The settings that register but that no agent is given.
//!
//! The structures are taken apart in full, so that a new field does not compile until it is
//! either delivered to agents or listed here.

use model::task_definition::{ContainerDefinition, NetworkMode, Volume, is_set};
use model::{TaskDefinition, probe, secrets};

use crate::{Error, Result};

/// Refuses what no host could ever run.
pub fn check_launchable(task: &TaskDefinition) -> Result<()> {
    let volume = |is_kind: fn(&Volume) -> bool| task.volumes.iter().any(is_kind);
    let mut refused = used([
        ("App Mesh (proxyConfiguration)", task.proxy_configuration.is_some()),
        ("EBS volumes (configuredAtLaunch)", volume(|v| v.configured_at_launch == Some(true))),
        ("FSx volumes", volume(|v| v.fsx_windows_file_server_volume_configuration.is_some())),
        ("S3 Files volumes", volume(|v| v.s3files_volume_configuration.is_some())),
    ])
    .peekable();
    if refused.peek().is_some() {
        let all = refused.chain(unsupported_settings(task));
        return Err(Error::invalid(format!("Homeport does not support {}.", listed(all))));
    }
    task.container_definitions.iter().try_for_each(ContainerDefinition::check_secret_files)?;
    let logs = task.container_definitions.iter().filter_map(|each| each.log_configuration.as_ref());
    let mut awslogs =
        logs.filter(|log| log.log_driver == "awslogs").filter_map(|log| log.options.as_ref());
    Ok(awslogs.try_for_each(|options| model::logs::Awslogs::parse(options).map(drop))?)
}

/// Also refuses what RunTask would take, and never place.
pub fn check_placeable(task: &TaskDefinition) -> Result<()> {
    check_launchable(task)?;
    unsupported_settings(task)
        .map_or(Ok(()), |all| Err(Error::invalid(format!("Homeport does not support {all}."))))
}

/// Names all that keeps a task from being placed anywhere.
pub fn unsupported_settings(task: &TaskDefinition) -> Option<String> {
    let TaskDefinition {
        family: _,
        cpu: _,
        memory: _,
        network_mode: _,
        requires_compatibilities: _,
        runtime_platform: _,
        execution_role_arn: _,
        volumes: _,
        pid_mode: _,
        ipc_mode: _,
        proxy_configuration: _,
        container_definitions,
        placement_constraints: _,
        task_role_arn: _,
        ephemeral_storage,
        enable_fault_injection,
        inference_accelerators,
        trusted_execution_configuration,
    } = task;
    let of_task = used([
        // On Fargate it is a least size, and here a task has its host's whole disk.
        (
            "ephemeralStorage",
            ephemeral_storage.is_some() && task.network_mode() != NetworkMode::Awsvpc,
        ),
        ("enableFaultInjection", *enable_fault_injection == Some(true)),
        ("inferenceAccelerators", is_set(inference_accelerators)),
        ("trustedExecutionConfiguration", trusted_execution_configuration.is_some()),
    ]);
    let of_containers = container_definitions.iter().flat_map(|container| {
        in_container(container).map(|name| format!("{name} of container '{}'", container.name))
    });
    Some(listed(of_task.chain(of_containers))).filter(|names| !names.is_empty())
}

fn in_container(container: &ContainerDefinition) -> impl Iterator<Item = String> {
    let ContainerDefinition {
        name: _,
        image: _,
        essential: _,
        cpu: _,
        memory: _,
        memory_reservation: _,
        entry_point: _,
        command: _,
        working_directory: _,
        user: _,
        environment: _,
        environment_files: _,
        stop_timeout: _,
        start_timeout: _,
        port_mappings: _,
        links: _,
        hostname: _,
        disable_networking: _,
        dns_servers: _,
        dns_search_domains: _,
        extra_hosts: _,
        mount_points: _,
        volumes_from: _,
        readonly_root_filesystem: _,
        depends_on: _,
        health_check: _,
        restart_policy: _,
        privileged: _,
        docker_security_options: _,
        linux_parameters: _,
        ulimits: _,
        system_controls: _,
        interactive: _,
        pseudo_terminal: _,
        version_consistency: _,
        repository_credentials: _,
        resource_requirements,
        secrets: _,
        credential_specs,
        docker_labels,
        log_configuration,
        firelens_configuration: _,
    } = container;
    let is_whole_gpus = resource_requirements.iter().flatten().all(|need| {
        let is_count = need.value.as_ref().is_some_and(|value| value != "ALL");
        need.r#type == "GPU" && is_count && need.sharing_strategy.is_none()
    });
    let labels = docker_labels.iter().flat_map(|labels| labels.keys());
    let is_known = |label: &str| {
        [probe::LABEL_PREFIX, secrets::FILE_LABEL_PREFIX].iter().any(|it| label.starts_with(it))
            || [model::automation::FUNCTION_LABEL, model::docker_config::WANTS_32_BITS]
                .contains(&label)
    };
    let labels = labels.filter(move |label| label.starts_with("homeport.") && !is_known(label));
    used([
        ("resourceRequirements other than a number of GPUs", !is_whole_gpus),
        ("credentialSpecs", is_set(credential_specs)),
        (
            "secretOptions of awslogs",
            log_configuration
                .as_ref()
                .is_some_and(|log| log.log_driver == "awslogs" && is_set(&log.secret_options)),
        ),
    ])
    .chain(labels.map(|label| format!("the label {label}")))
}

fn used<const N: usize>(settings: [(&'static str, bool); N]) -> impl Iterator<Item = String> {
    settings.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name.to_owned())
}

fn listed(names: impl Iterator<Item = String>) -> String {
    names.collect::<Vec<_>>().join(", ")
}
