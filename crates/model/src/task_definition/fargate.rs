//! What a definition must be to say FARGATE.

use super::{ContainerDefinition, NamespaceMode, NetworkMode, TaskDefinition, is_set};
use crate::{Invalid, require};

pub fn check(task: &TaskDefinition) -> Result<(), Invalid> {
    require!(
        task.network_mode() == NetworkMode::Awsvpc,
        "Fargate only supports network mode ‘awsvpc’."
    );
    let undefined =
        |field| Invalid(format!("Fargate requires that '{field}' be defined at the task level."));
    let cpu = task.cpu_units().ok_or_else(|| undefined("cpu"))?;
    let memory_mib = task.memory_mib().ok_or_else(|| undefined("memory"))?;
    require!(
        is_offered(cpu, memory_mib),
        "No Fargate configuration exists for given values: {cpu} CPU, {memory_mib} memory."
    );
    require!(
        task.placement_constraints.is_empty(),
        "Fargate does not support task placement constraints."
    );
    let volumes = || task.volumes.iter();
    refuse([
        ("ipcMode", task.ipc_mode.is_some()),
        ("pidMode 'host'", task.pid_mode == Some(NamespaceMode::Host)),
        ("a volume's sourcePath", volumes().any(|volume| volume.source_path().is_some())),
        ("dockerVolumeConfiguration", volumes().any(|v| v.docker_volume_configuration.is_some())),
    ])?;
    task.container_definitions.iter().try_for_each(check_container)
}

fn is_offered(cpu: u32, memory_mib: u32) -> bool {
    let (gib, step) = match cpu {
        256 => return [512, 1024, 2048].contains(&memory_mib),
        512 => (1..=4, 1),
        1024 => (2..=8, 1),
        2048 => (4..=16, 1),
        4096 => (8..=30, 1),
        8192 => (16..=60, 4),
        16384 => (32..=120, 8),
        _ => return false,
    };
    memory_mib.is_multiple_of(step * 1024) && gib.contains(&(memory_mib / 1024))
}

fn check_container(container: &ContainerDefinition) -> Result<(), Invalid> {
    let linux = container.linux_parameters.as_ref();
    let driver = container.log_driver();
    refuse([
        ("privileged", container.privileged == Some(true)),
        ("resourceRequirements", is_set(&container.resource_requirements)),
        ("dockerSecurityOptions", is_set(&container.docker_security_options)),
        ("devices", linux.is_some_and(|linux| is_set(&linux.devices))),
        ("a stopTimeout above 120", container.stop_timeout.is_some_and(|seconds| seconds > 120)),
        (
            "log drivers other than awslogs, splunk and awsfirelens",
            !matches!(driver, None | Some("awslogs" | "splunk" | "awsfirelens")),
        ),
    ])?;
    require!(
        driver != Some("awslogs") || container.log_option("awslogs-stream-prefix").is_some(),
        "Fargate requires log configuration options to include awslogs-stream-prefix to support \
         log driver awslogs."
    );
    Ok(())
}

fn refuse<const N: usize>(settings: [(&str, bool); N]) -> Result<(), Invalid> {
    match settings.into_iter().find(|(_, used)| *used) {
        Some((setting, _)) => Err(Invalid(format!("Fargate does not support {setting}."))),
        None => Ok(()),
    }
}
