//! What a definition needs a host to be, whatever runs on it.

use model::attributes::RUNTIME;
use model::task_definition::{ContainerDefinition, NetworkMode, is_set};
use model::{AGENT_ATTRIBUTE, Attributes, Tags, TaskDefinition};

use crate::tasks::unsupported_settings;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    /// A setting that no host offers.
    Unsupported(String),
    /// A setting that only our agent has.
    OurAgent(&'static str),
    /// A setting that containerd lacks, and that no capability stands for.
    Docker(String),
    Capability(String),
    OperatingSystem(&'static str),
    Architecture(String),
    Bridge,
}

pub fn of(task: &TaskDefinition, tags: &Tags) -> impl Iterator<Item = Requirement> {
    let architecture = task.runtime_platform.as_ref().and_then(|p| p.cpu_architecture.as_ref());
    let requirements = [
        Some(Requirement::OperatingSystem(if task.is_windows() { "windows" } else { "linux" })),
        architecture.map(|name| Requirement::Architecture(name.to_lowercase())),
        unsupported_settings(task).map(Requirement::Unsupported),
        addition(task, tags).map(Requirement::OurAgent),
        task.container_definitions.iter().find_map(of_docker).map(Requirement::Docker),
        (task.network_mode() == NetworkMode::Bridge).then_some(Requirement::Bridge),
    ];
    // In a VPC, credentials are served whether or not they are on the bridge.
    let is_awsvpc = task.network_mode() == NetworkMode::Awsvpc;
    // A function's are in its environment.
    let is_function = task.container_definitions.iter().any(ContainerDefinition::is_function);
    let capabilities = task
        .requires_attributes()
        .into_iter()
        .filter(move |name| !((is_awsvpc || is_function) && name.ends_with(".task-iam-role")));
    let capabilities = capabilities.map(Requirement::Capability);
    requirements.into_iter().flatten().chain(capabilities)
}

/// Amazon's agent would ignore the first two, and go to AWS for the others.
fn addition(task: &TaskDefinition, tags: &Tags) -> Option<&'static str> {
    let any = |uses: fn(&ContainerDefinition) -> bool| task.container_definitions.iter().any(uses);
    let additions = [
        ("homeport:timeout", tags.time_limit().is_some()),
        ("probes", any(ContainerDefinition::has_probe)),
        ("awsvpc", task.network_mode() == NetworkMode::Awsvpc),
        ("awslogs", any(|each| each.log_driver() == Some("awslogs"))),
        ("FireLens", any(|each| each.firelens_configuration.is_some())),
        ("secrets", any(ContainerDefinition::uses_secrets)),
        ("environmentFiles", any(|each| is_set(&each.environment_files))),
        ("images in ECR", any(|each| each.image.contains(".dkr.ecr."))),
        ("EFS volumes", task.volumes.iter().any(|each| each.efs_volume_configuration.is_some())),
    ];
    additions.into_iter().find_map(|(name, is_used)| is_used.then_some(name))
}

fn of_docker(container: &ContainerDefinition) -> Option<String> {
    let log =
        container.log_configuration.iter().filter(|_| container.log_driver() == Some("json-file"));
    let mut log_options = log.flat_map(|it| &it.options).flatten().map(|(name, _)| name);
    let log_option = log_options.find(|name| !["max-file", "max-size"].contains(&name.as_str()));
    let mut security_options = container.docker_security_options.iter().flatten();
    let label = security_options.find(|it| it.starts_with("label:") && *it != "label:disable");
    (log_option.map(|name| format!("the log option {name}")))
        .or_else(|| Some(format!("the security option {}", label?)))
}

impl Requirement {
    pub fn is_met(&self, attributes: &Attributes) -> bool {
        let value = |name: &str| attributes.get(name).and_then(Option::as_deref);
        match self {
            Self::Unsupported(_) => false,
            Self::OurAgent(_) => attributes.contains_key(AGENT_ATTRIBUTE),
            Self::Docker(_) => value(RUNTIME) != Some("containerd"),
            Self::Capability(name) => attributes.contains_key(name),
            Self::OperatingSystem(name) => value("ecs.os-type").unwrap_or("linux") == *name,
            Self::Architecture(name) => value("ecs.cpu-architecture") == Some(name),
            // Amazon's agent always has the bridge and does not say so.
            Self::Bridge => value("homeport.bridge-network") != Some("false"),
        }
    }

    pub fn need(&self) -> String {
        match self {
            Self::Unsupported(setting) => format!("support for {setting}"),
            Self::OurAgent(setting) => format!("Homeport's own agent, for {setting}"),
            Self::Docker(setting) => format!("Docker, for {setting}"),
            Self::Capability(name) if name.ends_with(".task-iam-role") => {
                format!(
                    "the attribute {name}, which an agent has if it runs as root and serves 169.254.170.2"
                )
            }
            Self::Capability(name) if name.ends_with(".task-eni") => format!(
                "the attribute {name}, which an agent has if it runs as root beside its Docker, with ip, bridge and nft"
            ),
            Self::Capability(name) => format!("the attribute {name}"),
            Self::OperatingSystem(name) => format!("a {name} host"),
            Self::Architecture(name) => format!("an {name} processor"),
            Self::Bridge => "Docker's bridge network".into(),
        }
    }
}
