//! The task definitions in use, good and bad, and what an agent is told of a task.

use std::collections::BTreeMap;

use control::State;
use control::definitions::Selector;
use control::tasks::Task;
use engine::runtime::Image;
use engine::{ContainerSpec, ImageReference, PortSpec, TaskSpec};
use model::docker_config::Config;
use model::{DefinitionId, TaskDefinition};
use serde_json::{Value, json};

pub const GOOD: [&str; 5] = ["plain", "large", "port", "checked", "pulled"];
pub const BAD: [&str; 4] = ["crashes", "absent", "unstartable", "sickly"];
/// How many images the tag `pulled` stands for in turn.
pub const VERSIONS: u8 = 3;

pub fn definitions() -> impl Iterator<Item = TaskDefinition> {
    let check = json!({"command": ["CMD", "true"]});
    GOOD.into_iter().chain(BAD).map(move |family| {
        let own = match family {
            "large" => json!({"memory": 250, "cpu": 200}),
            "port" => json!({"portMappings": [{"containerPort": 80, "hostPort": 80}]}),
            "checked" | "sickly" => json!({"healthCheck": check}),
            "pulled" | "absent" => json!({"image": family}),
            "crashes" => json!({"command": ["sh", "-c", "exit 1"]}),
            "unstartable" => json!({"command": ["/missing"]}),
            _ => json!({}),
        };
        let mut app = json!({"name": "app", "image": "local", "memory": 100});
        app.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        let document: Value = json!({"family": family, "containerDefinitions": [app]});
        serde_json::from_value::<TaskDefinition>(document).unwrap().into_registered().unwrap()
    })
}

pub fn selector(family: &str) -> Selector {
    Selector::Revision(DefinitionId { family: family.into(), revision: 1 })
}

/// With the tag on one version.
pub fn registry(latest: u8) -> BTreeMap<ImageReference, Image> {
    let digest = |version| format!("pulled@sha256:{version}");
    let entry = |(name, version): (String, u8)| {
        let image = Image { id: version.to_string(), repository_digests: vec![digest(version)] };
        (ImageReference::parse(&name).unwrap(), image)
    };
    let names = (0..VERSIONS).map(|version| (digest(version), version));
    names.chain([("pulled".to_owned(), latest)]).map(entry).collect()
}

/// Its one container is named for its family and its id.
pub fn spec(state: &State, task: &Task) -> TaskSpec {
    let app = &state.definition(&task.definition).unwrap().document.container_definitions[0];
    let pin = task.containers[0].image_digest.as_ref().map(|digest| format!("@{digest}"));
    let ports = task.resources.ports.iter().map(|port| PortSpec {
        container: port.number,
        host: Some(port.number),
        count: 1,
        protocol: port.protocol,
    });
    let container = ContainerSpec {
        name: app.name.clone(),
        runtime_name: container_name(task),
        image: app.image.clone() + &pin.unwrap_or_default(),
        essential: true,
        command: app.command.clone(),
        cpu_shares: task.resources.cpu,
        memory_mib: Some(task.resources.memory_mib),
        ports: ports.collect(),
        config: Config::of(app),
        ..Default::default()
    };
    TaskSpec { containers: vec![container], ..TaskSpec::empty(task.id, task.id.to_string()) }
}

pub fn container_name(task: &Task) -> String {
    format!("{}-{}", task.definition.family, task.id)
}
