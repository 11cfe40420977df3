//! The settings that register but that no agent is given. A task with one is never placed.
//!
//! Both structures are taken apart in full, so that a new field does not compile until it is
//! either delivered to agents or listed here.

use model::TaskDefinition;
use model::task_definition::{ContainerDefinition, LinuxParameters, is_set};

pub const AWSVPC: &str = "Homeport does not support networkMode 'awsvpc'. Use 'bridge' or 'host'.";

/// Names the first such setting that a definition uses.
pub fn unsupported_setting(task: &TaskDefinition) -> Option<String> {
    let TaskDefinition {
        family: _,
        cpu: _,
        memory: _,
        network_mode: _,
        requires_compatibilities: _,
        runtime_platform: _,
        execution_role_arn: _,
        container_definitions,
        volumes,
        placement_constraints,
        task_role_arn,
        pid_mode,
        ipc_mode,
        ephemeral_storage,
        enable_fault_injection,
        proxy_configuration,
        inference_accelerators,
        trusted_execution_configuration,
    } = task;
    let setting = first_used([
        ("volumes", !volumes.is_empty()),
        ("placementConstraints", !placement_constraints.is_empty()),
        ("taskRoleArn", is_set(task_role_arn)),
        ("pidMode", pid_mode.is_some()),
        ("ipcMode", ipc_mode.is_some()),
        ("ephemeralStorage", ephemeral_storage.is_some()),
        ("enableFaultInjection", is_on(enable_fault_injection)),
        ("proxyConfiguration", proxy_configuration.is_some()),
        ("inferenceAccelerators", is_set(inference_accelerators)),
        ("trustedExecutionConfiguration", trusted_execution_configuration.is_some()),
    ]);
    setting.map(str::to_owned).or_else(|| {
        container_definitions.iter().find_map(|container| {
            Some(format!("{} of container '{}'", in_container(container)?, container.name))
        })
    })
}

fn in_container(container: &ContainerDefinition) -> Option<&'static str> {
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
        stop_timeout: _,
        // It limits the wait of a dependent, and a task with one is not placed.
        start_timeout: _,
        version_consistency,
        repository_credentials,
        resource_requirements,
        environment_files,
        secrets,
        port_mappings,
        links,
        hostname,
        disable_networking,
        dns_servers,
        dns_search_domains,
        extra_hosts,
        mount_points,
        volumes_from,
        readonly_root_filesystem,
        depends_on,
        health_check,
        restart_policy,
        privileged,
        docker_security_options,
        credential_specs,
        linux_parameters,
        ulimits,
        system_controls,
        interactive,
        pseudo_terminal,
        docker_labels,
        log_configuration,
        firelens_configuration,
    } = container;
    let mut labels = docker_labels.iter().flat_map(|labels| labels.keys());
    first_used([
        ("versionConsistency", version_consistency.as_deref() == Some("enabled")),
        ("repositoryCredentials", repository_credentials.is_some()),
        ("resourceRequirements", is_set(resource_requirements)),
        ("environmentFiles", is_set(environment_files)),
        ("secrets", is_set(secrets)),
        ("containerPortRange", port_mappings.iter().any(|m| m.container_port_range.is_some())),
        ("links", is_set(links)),
        ("hostname", is_set(hostname)),
        ("disableNetworking", is_on(disable_networking)),
        ("dnsServers", is_set(dns_servers)),
        ("dnsSearchDomains", is_set(dns_search_domains)),
        ("extraHosts", is_set(extra_hosts)),
        ("mountPoints", !mount_points.is_empty()),
        ("volumesFrom", !volumes_from.is_empty()),
        ("readonlyRootFilesystem", is_on(readonly_root_filesystem)),
        ("dependsOn", is_set(depends_on)),
        ("healthCheck", health_check.is_some()),
        ("restartPolicy", restart_policy.as_ref().is_some_and(|policy| policy.enabled)),
        ("privileged", is_on(privileged)),
        ("dockerSecurityOptions", is_set(docker_security_options)),
        ("credentialSpecs", is_set(credential_specs)),
        (
            "linuxParameters",
            linux_parameters.as_ref().is_some_and(|l| *l != LinuxParameters::default()),
        ),
        ("ulimits", is_set(ulimits)),
        ("systemControls", !system_controls.is_empty()),
        ("interactive", is_on(interactive)),
        ("pseudoTerminal", is_on(pseudo_terminal)),
        ("a homeport.* label", labels.any(|label| label.starts_with("homeport."))),
        ("logConfiguration", log_configuration.is_some()),
        ("firelensConfiguration", firelens_configuration.is_some()),
    ])
}

fn is_on(flag: &Option<bool>) -> bool {
    *flag == Some(true)
}

fn first_used<const N: usize>(settings: [(&'static str, bool); N]) -> Option<&'static str> {
    settings.into_iter().find_map(|(name, used)| used.then_some(name))
}
