//! What `deploy` supplies by itself: the default VPC, load balancers, and a name.

use anyhow::{Context as _, Result, ensure};
use aws::{ecs, homeport};
use model::task_definition::NetworkMode;
use serde_json::{Value, json};

use crate::commands::context::Context;
use crate::commands::definitions;
use crate::files::App;

/// Adds to the service's settings, and changes nothing else.
pub async fn supply(context: &Context, app: &mut App, is_rehearsal: bool) -> Result<()> {
    let is_awsvpc = app.document.network_mode() == NetworkMode::Awsvpc;
    if is_awsvpc && !app.settings.contains_key("networkConfiguration") {
        let own = match current(context, app).await?.and_then(|it| it.network_configuration) {
            Some(own) => own,
            None => definitions::default_network(context).await?,
        };
        app.settings.insert("networkConfiguration".to_owned(), json!(own));
    }
    containers(app)?;
    for port in app.ports.iter().filter(|_| is_rehearsal) {
        context.out.say(format!("{} would be published on port {}", app.name(), port.port));
    }
    Ok(())
}

/// The service that a deployment would change.
pub async fn current(context: &Context, app: &App) -> Result<Option<ecs::Service>> {
    if !context.has_cluster().await? {
        return Ok(None);
    }
    let found = context.cluster().services(&[app.name().to_owned()]).await?;
    Ok(found.into_iter().find(|it| it.status.as_deref() == Some("ACTIVE")))
}

/// That of each published port.
fn containers(app: &App) -> Result<Vec<String>> {
    let container = |port: &homeport::PublishedPort| {
        let mut all = app.document.container_definitions.iter();
        let own = all.find(|it| {
            it.port_mappings.iter().any(|it| it.container_port == Some(port.container_port))
        });
        Ok(own
            .with_context(|| {
                format!(
                    "no container of {} has the containerPort {}",
                    app.name(),
                    port.container_port
                )
            })?
            .name
            .clone())
    };
    app.ports.iter().map(container).collect()
}

pub fn is_published(app: &App) -> bool {
    !app.ports.is_empty() || app.discovery.is_some()
}

/// Makes its balancers and its name, and adds them to its settings.
pub async fn publish(context: &Context, app: &mut App) -> Result<()> {
    let (containers, settings) = (containers(app)?, Value::Object(app.settings.clone()));
    let (namespace, discovery_name) = app.discovery.clone().unzip();
    let request = homeport::PublishServiceRequest {
        cluster: context.cluster().named(),
        service: app.name().to_owned(),
        is_awsvpc: app.document.network_mode() == NetworkMode::Awsvpc,
        subnets: serde_json::from_value(
            settings["networkConfiguration"]["awsvpcConfiguration"]["subnets"].clone(),
        )?,
        ports: app.ports.clone(),
        namespace,
        discovery_name,
    };
    let made = context.cluster().call::<homeport::PublishService>(request).await?;
    let targets = made.target_group_arns.iter().zip(containers).zip(&app.ports);
    let mut targets: Vec<_> = targets.map(|((arn, name), it)| json!({"targetGroupArn": arn, "containerName": name, "containerPort": it.container_port})).collect();
    targets.sort_by_key(Value::to_string);
    targets.dedup();
    app.settings.insert("loadBalancers".to_owned(), targets.into());
    app.settings.extend(
        made.registry_arn
            .map(|arn| ("serviceRegistries".to_owned(), json!([{"registryArn": arn}]))),
    );
    Ok(())
}

/// Or says why they do not work.
pub async fn show_urls(context: &Context, app: &App) -> Result<()> {
    let Ok(found) = context.cluster().targets(app.name()).await else { return Ok(()) };
    ensure!(
        found.faults.is_empty(),
        "{} cannot be reached. {}",
        app.name(),
        found.faults.join(". ")
    );
    found.urls.iter().for_each(|url| context.out.say(format!("{}: {url}", app.name())));
    Ok(())
}
