//! One task from an image or a file, as `run` and `schedule add` take it.

use std::path::Path;

use anyhow::{Context as _, Result};
use aws::ecs;
use model::task_definition::NetworkMode;
use serde_json::json;

use super::context::Context;
use super::definitions;
use super::output::warn;
use crate::cli::user::Job;
use crate::files::{self, App, Settings};

/// It is no limit.
const USUAL_RESERVATION_MIB: i32 = 16;

/// With the name of the container that the command is for.
pub fn load(args: &Job) -> Result<(App, String)> {
    let source = args.words.first().context("name an image or a file")?;
    let app = app(source, args.container.as_deref())?;
    let main = app.document.container_definitions.iter().find(|each| {
        args.container.as_ref().map_or(each.is_essential(), |name| each.name == *name)
    });
    let main = main
        .with_context(|| format!("{source} has no container {}", json!(args.container)))?
        .name
        .clone();
    Ok((app, main))
}

/// Registers its definition, and makes its log groups.
pub async fn prepare(
    context: &Context,
    args: &Job,
    app: &App,
    main: &str,
) -> Result<ecs::RunTaskRequest> {
    definitions::create_log_groups(context, definitions::missing_log_groups(context, app).await?)
        .await?;
    let limit = |time: std::time::Duration| ecs::Tag {
        key: Some("homeport:timeout".to_owned()),
        value: Some(format!("{}s", time.as_secs())),
    };
    Ok(ecs::RunTaskRequest {
        network_configuration: match app.document.network_mode() {
            NetworkMode::Awsvpc => Some(definitions::default_network(context).await?),
            _ => None,
        },
        cluster: context.cluster().named(),
        task_definition: definitions::register(context, app).await?,
        overrides: Some(ecs::TaskOverride {
            container_overrides: Some(vec![overrides(args, main)]),
            ..Default::default()
        }),
        tags: args.timeout.map(|time| vec![limit(time)]),
        ..Default::default()
    })
}

fn app(source: &str, container: Option<&str>) -> Result<App> {
    let is_file = source == "-"
        || source.starts_with(['.', '/'])
        || [".json", ".yaml", ".yml"].iter().any(|end| source.ends_with(end));
    if !is_file {
        let name = source
            .rsplit('/')
            .next()
            .and_then(|name| name.split([':', '@']).next())
            .unwrap_or_default();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let own = json!({"name": container.unwrap_or(&name), "image": source, "memoryReservation": USUAL_RESERVATION_MIB});
        return App::new(
            json!({"family": format!("run-{name}"), "containerDefinitions": [own]}),
            Settings::new(),
        );
    }
    let mut loaded = files::load_job(Path::new(source))?;
    loaded.warnings.iter().for_each(warn);
    if loaded.apps.len() > 1 {
        loaded
            .apps
            .retain(|app| container.is_some_and(|name| app.document.container(name).is_some()));
    }
    loaded
        .apps
        .pop()
        .with_context(|| format!("{source} has several services: name one with --container"))
}

fn overrides(args: &Job, container: &str) -> ecs::ContainerOverride {
    let command = args.words.get(1..).unwrap_or_default();
    let command = command.strip_prefix(&["--".to_owned()]).unwrap_or(command);
    let variables = args.env.iter().filter_map(|text| {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (&**text, std::env::var(text).ok()?),
        };
        Some(ecs::KeyValuePair { name: Some(name.to_owned()), value: Some(value) })
    });
    ecs::ContainerOverride {
        name: Some(container.to_owned()),
        command: (!command.is_empty()).then(|| command.to_vec()),
        environment: Some(variables.collect()),
        memory: args.memory,
        memory_reservation: args.memory,
        cpu: args.cpu,
        ..Default::default()
    }
}
