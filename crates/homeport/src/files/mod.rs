//! The files that users deploy, as they really have them.

pub mod assembly;
mod compose;
mod fit;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use aws::{Operation, ecs};
use model::{Tags, TaskDefinition};
use serde_json::{Map, Value};

pub use document::nearest;
use document::{Kind, Node};
pub use fit::members;

/// What ECS adds when it describes a task definition.
const DESCRIBED_DEFINITION: [&str; 10] = [
    "$schema",
    "compatibilities",
    "deleteRequestedAt",
    "deregisteredAt",
    "registeredAt",
    "registeredBy",
    "requiresAttributes",
    "revision",
    "status",
    "taskDefinitionArn",
];
/// What it adds to a service, and what `deploy` chooses itself.
const DESCRIBED_SERVICE: [&str; 18] = [
    "clientToken",
    "clusterArn",
    "createdAt",
    "createdBy",
    "currentServiceDeployment",
    "currentServiceRevisions",
    "deployments",
    "events",
    "pendingCount",
    "platformFamily",
    "resourceManagementType",
    "roleArn",
    "runningCount",
    "serviceArn",
    "serviceName",
    "status",
    "taskDefinition",
    "taskSets",
];

/// Members of CreateService. Those that are absent stay as they are.
pub type Settings = Map<String, Value>;

/// A valid task definition, and what its file says of its service.
#[derive(Debug, PartialEq)]
pub struct App {
    pub request: ecs::RegisterTaskDefinitionRequest,
    /// As it would be registered.
    pub document: TaskDefinition,
    pub settings: Settings,
    /// Its file says that it must not be restarted.
    pub is_job: bool,
    /// Those that a load balancer serves.
    pub ports: Vec<aws::homeport::PublishedPort>,
    /// A namespace, and its name there.
    pub discovery: Option<(String, String)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub apps: Vec<App>,
    pub warnings: Vec<String>,
}

impl App {
    pub fn new(definition: Value, settings: Settings) -> Result<Self> {
        let request: ecs::RegisterTaskDefinitionRequest = serde_json::from_value(definition)?;
        let tags = request.tags.iter().flatten().cloned();
        Tags::from_user(
            tags.map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())),
        )?;
        let untagged = ecs::RegisterTaskDefinitionRequest { tags: None, ..request.clone() };
        let document: TaskDefinition = serde_json::from_value(serde_json::to_value(untagged)?)?;
        Ok(Self {
            request,
            document: document.into_registered()?,
            settings,
            is_job: false,
            ports: Vec::new(),
            discovery: None,
        })
    }

    pub fn name(&self) -> &str {
        self.settings.get("serviceName").and_then(Value::as_str).unwrap_or(&self.document.family)
    }
}

/// A task definition or a Compose file. `name` is its service's, or its Compose project's.
pub fn load(path: &Path, name: Option<&str>) -> Result<Loaded> {
    interpret(&parse(path, &document::read(path)?)?, path, name)
}

/// As with `docker compose run`, a Compose service's ports are left to the service.
pub fn load_job(path: &Path) -> Result<Loaded> {
    let root = parse(path, &document::read(path)?)?;
    let mut loaded = interpret(&root, path, None)?;
    for app in loaded.apps.iter_mut().filter(|_| root.get("services").is_some()) {
        let mut definition = serde_json::to_value(&app.request)?;
        definition["family"] = format!("run-{}", app.document.family).into();
        definition["containerDefinitions"][0]["portMappings"] = Value::Null;
        *app = App::new(definition, Settings::new())?;
    }
    Ok(loaded)
}

fn interpret(root: &Node, path: &Path, name: Option<&str>) -> Result<Loaded> {
    if let Some(services) = root.get("services") {
        if let Kind::List(_) = services.kind {
            return Err(services.fault(
                "these are ECS services. Pass them with --service, beside a task definition",
            ));
        }
        return compose::load(root, path, name);
    }
    let stem = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    let definition = definition(root, name.unwrap_or(stem))?;
    let settings = name.map(|name| ("serviceName".to_owned(), name.into())).into_iter().collect();
    let app = App::new(definition.into(), settings).with_context(|| root.file.to_string())?;
    Ok(Loaded { apps: vec![app], warnings: Vec::new() })
}

/// The input of CreateService, or the output of DescribeServices.
pub fn load_service(path: &Path) -> Result<Settings> {
    let root = parse(path, &document::read(path)?)?;
    let service = match root.get("services").map(|all| all.list("services")).transpose()? {
        Some([only]) => only,
        Some(_) => return Err(root.fault("this must describe exactly one service")),
        None => {
            root.get("service").filter(|inner| matches!(inner.kind, Kind::Map(_))).unwrap_or(&root)
        }
    };
    let mut settings =
        fit::structure(service, ecs::CreateService::INPUT, "a service", &DESCRIBED_SERVICE)?;
    if let Some(name) = service.get("serviceName") {
        settings.insert("serviceName".to_owned(), name.text("serviceName")?.into());
    }
    drop_reserved_tags(&mut settings);
    Ok(settings)
}

fn parse(path: &Path, text: &str) -> Result<Node> {
    let file = Arc::from(path.display().to_string());
    let is_yaml = path.extension().is_some_and(|kind| kind == "yaml" || kind == "yml");
    match text.trim_start().starts_with(['{', '[']) && !is_yaml {
        true => document::parse_json(&file, text),
        false => document::parse_yaml(&file, text, |_| None),
    }
}

fn definition(root: &Node, family: &str) -> Result<Map<String, Value>> {
    let with = |entries| Node { kind: Kind::Map(entries), ..root.clone() };
    let whole = match (&root.kind, root.get("taskDefinition")) {
        // As `--container-definitions` and OpenTofu take them.
        (Kind::List(_), _) => {
            let family = Node { kind: Kind::Text(family.to_owned()), ..root.clone() };
            with(vec![
                ("family".to_owned(), family),
                ("containerDefinitions".to_owned(), root.clone()),
            ])
        }
        (Kind::Map(outer), Some(Node { kind: Kind::Map(inner), .. })) => {
            let beside = outer
                .iter()
                .filter(|(key, _)| key != "taskDefinition" && key != "ResponseMetadata");
            with(inner.iter().chain(beside).cloned().collect())
        }
        (Kind::Map(_), None) => root.clone(),
        _ => return Err(root.fault("this is neither a task definition nor a Compose file")),
    };
    let shape = ecs::RegisterTaskDefinition::INPUT;
    let mut definition = fit::structure(&whole, shape, "a task definition", &DESCRIBED_DEFINITION)?;
    drop_reserved_tags(&mut definition);
    Ok(definition)
}

/// AWS put them there, and nobody else may.
fn drop_reserved_tags(resource: &mut Map<String, Value>) {
    if let Some(Value::Array(tags)) = resource.get_mut("tags") {
        tags.retain(|tag| !tag["key"].as_str().is_some_and(|key| key.starts_with("aws:")));
    }
}
