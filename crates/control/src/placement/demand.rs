use model::task_definition::NetworkMode;
use model::{Resources, TaskDefinition};

use crate::instances::Attributes;
use crate::tasks::unsupported_setting;

/// What a task asks of a host.
pub(crate) struct Demand {
    pub resources: Resources,
    pub requirements: Vec<Requirement>,
}

/// A condition on a host that only its registration can change, so its result can be cached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Requirement {
    /// A setting that no host offers.
    Unsupported(String),
    OperatingSystem(&'static str),
    Architecture(String),
    Bridge,
}

impl Demand {
    pub fn of(task: &TaskDefinition) -> Self {
        let architecture = task.runtime_platform.as_ref().and_then(|p| p.cpu_architecture.as_ref());
        let requirements = [
            Some(Requirement::OperatingSystem(if task.is_windows() { "windows" } else { "linux" })),
            architecture.map(|name| Requirement::Architecture(name.to_lowercase())),
            unsupported_setting(task).map(Requirement::Unsupported),
            (task.network_mode() == NetworkMode::Bridge).then_some(Requirement::Bridge),
        ];
        Self {
            resources: task.resources(),
            requirements: requirements.into_iter().flatten().collect(),
        }
    }
}

impl Requirement {
    pub fn is_met(&self, attributes: &Attributes) -> bool {
        let value = |name: &str| attributes.get(name).and_then(Option::as_deref);
        match self {
            Self::Unsupported(_) => false,
            Self::OperatingSystem(name) => value("ecs.os-type").unwrap_or("linux") == *name,
            Self::Architecture(name) => value("ecs.cpu-architecture") == Some(name),
            // Amazon's agent always has the bridge and does not say so.
            Self::Bridge => value("homeport.bridge-network") != Some("false"),
        }
    }

    pub fn explain(&self) -> String {
        match self {
            Self::Unsupported(setting) => format!("Homeport does not support {setting}."),
            Self::OperatingSystem(name) => format!("The task needs a {name} host."),
            Self::Architecture(name) => format!("The task needs an {name} processor."),
            Self::Bridge => "The task needs Docker's bridge network, which the host lacks.".into(),
        }
    }
}
