//! From a task and its definition to what an agent is told to run.

use aws::{acs, ecs};
use control::State;
use control::clusters::Cluster;
use control::tasks::Task;
use model::docker_config::{Config, HostConfig, filled};
use model::network::vpc::{Subnet, Vpc, nth_address};
use model::task_definition::{ContainerDefinition, Scope, Volume};
use model::{Account, TaskDefinition};

use crate::api::ecs::parameters::convert;
use crate::api::errors::Result;

/// An order to stop is whole too, so that an agent that lost its file can find the containers.
pub fn encode(
    account: &Account,
    state: &State,
    cluster: &Cluster,
    task: &Task,
) -> Result<acs::Task> {
    // A live task's definition is never removed.
    let definition = state.definition(&task.definition);
    let document =
        &definition.ok_or_else(|| aws::Error::server("Its definition is gone."))?.document;
    let overridden = task.overrides.as_ref().map(|overrides| overrides.apply(document));
    let document = overridden.as_ref().unwrap_or(document);

    let containers = document.container_definitions.iter().zip(&task.containers).enumerate();
    let containers = containers.map(|(position, (each, known))| {
        let arn = account.container_arn(&cluster.name, task.id, position);
        let image = each.pinned_image(known.image_digest.as_ref());
        Ok(acs::Container { image, ..container(document, each, arn)? })
    });
    let associations = task.containers.iter().flat_map(|container| {
        let containers = vec![container.name.to_string()];
        let gpu = move |id: &String| acs::Association::Gpu {
            name: id.clone(),
            containers: containers.clone(),
        };
        container.gpus.iter().map(gpu)
    });
    let service = task.owner.and_then(|_| task.group.strip_prefix("service:"));
    let time_limit = task.tags.time_limit().map(|limit| limit.as_millis());
    Ok(acs::Task {
        arn: account.task_arn(&cluster.name, task.id),
        desired_status: task.ordered().to_string(),
        family: task.definition.family.to_string(),
        version: task.definition.revision.to_string(),
        cpu: document.cpu_units().map(|units| f64::from(units) / 1024.0),
        memory: document.memory_mib(),
        network_mode: Some(document.network_mode().to_string()),
        pid_mode: document.pid_mode.map(|mode| mode.to_string()),
        ipc_mode: document.ipc_mode.map(|mode| mode.to_string()),
        launch_type: Some(task.launch_type.to_string()),
        service_name: service.map(str::to_owned),
        volumes: document.volumes.iter().map(volume).collect::<Result<_>>()?,
        associations: associations.collect(),
        containers: containers.collect::<Result<_>>()?,
        role_credentials: None,
        homeport_interface: interface(state, task),
        homeport_time_limit_millis: time_limit.map(|millis| millis.try_into().unwrap_or(u64::MAX)),
    })
}

fn interface(state: &State, task: &Task) -> Option<acs::Interface> {
    let own = task.interface()?;
    let (vpc, subnet) =
        (state.find::<Vpc>(&own.vpc).ok()?, state.find::<Subnet>(&own.subnet).ok()?);
    Some(acs::Interface {
        vpc_number: vpc.number,
        address: own.address,
        prefix_length: subnet.range.prefix_len(),
        router: nth_address(subnet.range, 1),
        resolver: nth_address(vpc.range, 2),
    })
}

fn volume(volume: &Volume) -> Result<acs::Volume> {
    let name = volume.name.clone();
    Ok(match (volume.docker_volume_configuration.clone(), &volume.efs_volume_configuration) {
        (Some(mut docker), _) => {
            docker.scope.get_or_insert(Scope::Task);
            acs::Volume::Docker { name, docker_volume_configuration: convert(&docker)? }
        }
        (_, Some(efs)) => acs::Volume::Efs { name, efs_volume_configuration: convert(efs)? },
        (None, None) => {
            let source_path = volume.source_path().map(str::to_owned);
            acs::Volume::Host { name, host: ecs::HostVolumeProperties { source_path } }
        }
    })
}

fn container(
    task: &TaskDefinition,
    definition: &ContainerDefinition,
    arn: String,
) -> Result<acs::Container> {
    let amount = |number: Option<i32>| u32::try_from(number?).ok();
    let port = |number: Option<i32>| u16::try_from(number?).ok();
    let ports = definition.port_mappings.iter().map(|mapping| acs::PortMapping {
        container_port: port(mapping.container_port),
        container_port_range: mapping.container_port_range.clone(),
        host_port: port(mapping.host_port).unwrap_or(0),
        protocol: ecs::TransportProtocol::parse(mapping.protocol.as_str()),
    });
    let host_config = HostConfig::of(definition, task.network_mode(), task.memory_mib());
    Ok(acs::Container {
        name: definition.name.clone(),
        container_arn: Some(arn),
        image: definition.image.clone(),
        essential: definition.is_essential(),
        entry_point: filled(&definition.entry_point),
        command: filled(&definition.command),
        environment: definition.variables(),
        environment_files: convert(&filled(&definition.environment_files))?,
        secrets: Some(secrets(definition)).filter(|all| !all.is_empty()),
        cpu: amount(Some(definition.cpu)).unwrap_or(0),
        memory: amount(definition.memory),
        port_mappings: ports.collect(),
        mount_points: convert(&definition.mount_points)?,
        volumes_from: convert(&definition.volumes_from)?,
        links: definition.links.clone().unwrap_or_default(),
        depends_on: convert(&definition.depends_on.as_deref().unwrap_or_default())?,
        start_timeout: amount(definition.start_timeout),
        stop_timeout: amount(definition.stop_timeout),
        restart_policy: convert(
            &definition.restart_policy.as_ref().filter(|policy| policy.enabled),
        )?,
        health_check_type: definition.command_check().map(|_| "docker".to_owned()),
        firelens_configuration: convert(&definition.firelens_configuration)?,
        docker_config: acs::DockerConfig {
            config: serde_json::to_string(&Config::of(definition)).ok(),
            host_config: serde_json::to_string(&host_config).ok(),
        },
    })
}

fn secrets(definition: &ContainerDefinition) -> Vec<acs::Secret> {
    use acs::SecretTarget::*;
    let options = definition.log_configuration.as_ref().and_then(|log| log.secret_options.as_ref());
    let named = [(definition.secrets.as_ref(), Container), (options, LogDriver)].into_iter();
    let named = named.flat_map(|(all, target)| {
        all.into_iter()
            .flatten()
            .map(move |each| (each.name.clone(), each.value_from.clone(), target))
    });
    let login = definition.repository_credentials.iter();
    let login = login.map(|it| (String::new(), it.credentials_parameter.clone(), Registry));
    named
        .chain(login)
        .map(|(name, value_from, target)| acs::Secret { name, value_from, target })
        .collect()
}
