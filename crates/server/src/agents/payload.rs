//! From a task and its definition to what an agent is told to run.

use aws::{acs, ecs};
use control::State;
use control::clusters::Cluster;
use control::tasks::Task;
use model::Account;
use model::task_definition::{ContainerDefinition, NetworkMode};

/// An order to stop is whole too, so that an agent that lost its file can find the containers.
/// A live task's definition is never removed, so `None` does not arise.
pub fn encode(
    account: &Account,
    state: &State,
    cluster: &Cluster,
    task: &Task,
) -> Option<acs::Task> {
    let identity = acs::Task {
        arn: account.task_arn(&cluster.name, task.id),
        desired_status: task.desired().to_string(),
        family: task.definition.family.to_string(),
        version: task.definition.revision.to_string(),
        ..Default::default()
    };

    let document = &state.definition(&task.definition)?.document;
    let overridden = task.overrides.as_ref().map(|overrides| overrides.apply(document));
    let document = overridden.as_ref().unwrap_or(document);
    let containers = document.container_definitions.iter().enumerate().map(|(position, each)| {
        let arn = account.container_arn(&cluster.name, task.id, position);
        container(each, arn, document.network_mode())
    });
    let service = task.owner.and_then(|_| task.group.strip_prefix("service:"));
    Some(acs::Task {
        cpu: document.cpu_units().map(|units| f64::from(units) / 1024.0),
        memory: document.memory_mib(),
        network_mode: Some(document.network_mode().to_string()),
        launch_type: Some(task.launch_type.to_string()),
        service_name: service.map(str::to_owned),
        containers: containers.collect(),
        ..identity
    })
}

fn container(definition: &ContainerDefinition, arn: String, mode: NetworkMode) -> acs::Container {
    let amount = |number: Option<i32>| u32::try_from(number?).ok();
    let port = |number: Option<i32>| u16::try_from(number?).ok();
    // Tools write an empty list or text for "as the image has it".
    let words = |words: &Option<Vec<String>>| words.clone().filter(|words| !words.is_empty());
    let text = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let ports = definition.port_mappings.iter().filter_map(|mapping| {
        Some(acs::PortMapping {
            container_port: port(mapping.container_port)?,
            host_port: port(mapping.host_port).unwrap_or(0),
            protocol: ecs::TransportProtocol::parse(mapping.protocol.as_str()),
        })
    });
    acs::Container {
        name: definition.name.clone(),
        container_arn: Some(arn),
        image: definition.image.clone(),
        essential: definition.is_essential(),
        entry_point: words(&definition.entry_point),
        command: words(&definition.command),
        environment: definition.variables(),
        cpu: amount(Some(definition.cpu)).unwrap_or(0),
        memory: amount(definition.memory),
        port_mappings: ports.collect(),
        stop_timeout: amount(definition.stop_timeout),
        docker_config: acs::DockerConfig {
            config: acs::Config {
                labels: definition.docker_labels.clone(),
                user: text(&definition.user),
                working_dir: text(&definition.working_directory),
            },
            host_config: acs::HostConfig {
                network_mode: Some(mode.to_string()),
                memory_reservation: amount(definition.memory_reservation)
                    .map(|m| u64::from(m) << 20),
            },
        },
    }
}
