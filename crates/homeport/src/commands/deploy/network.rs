//! What `deploy` supplies by itself: the default VPC, load balancers, and a name.

use anyhow::{Context as _, Result};
use aws::client::CallError;
use aws::homeport;
use model::task_definition::NetworkMode;
use serde_json::{Value, json};

use crate::commands::context::Context;
use crate::commands::definitions;
use crate::files::App;

/// Adds to the service's settings. A rehearsal changes nothing else.
pub async fn supply(context: &Context, app: &mut App, is_rehearsal: bool) -> Result<()> {
    let is_awsvpc = app.document.network_mode() == NetworkMode::Awsvpc;
    if is_awsvpc && !app.settings.contains_key("networkConfiguration") {
        let names = [app.name().to_owned()];
        let found = if context.has_cluster().await? {
            context.cluster().services(&names).await?
        } else {
            Vec::new()
        };
        let own = match found
            .into_iter()
            .find(|it| it.status.as_deref() == Some("ACTIVE"))
            .and_then(|it| it.network_configuration)
        {
            Some(own) => own,
            None => definitions::default_network(context).await?,
        };
        app.settings.insert("networkConfiguration".to_owned(), json!(own));
    }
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
    let containers = app.ports.iter().map(container).collect::<Result<Vec<_>>>()?;
    if is_rehearsal {
        app.ports.iter().for_each(|it| {
            context.out.say(format!("{} is published on port {}", app.name(), it.port))
        });
    }
    if is_rehearsal || (app.ports.is_empty() && app.discovery.is_none()) {
        return Ok(());
    }
    // The plan is about to say why it cannot run.
    let settings = Value::Object(app.settings.clone());
    let trial = definitions::try_placement(context, app, settings.clone()).await;
    if matches!(trial, Err(CallError::Refused(error)) if error.code != "ClusterNotFoundException") {
        return Ok(());
    }
    let (namespace, discovery_name) = app.discovery.clone().unzip();
    let request = homeport::PublishServiceRequest {
        cluster: context.cluster().named(),
        service: app.name().to_owned(),
        is_awsvpc,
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

pub async fn show_urls(context: &Context, app: &App) {
    let Ok(found) = context.cluster().targets(app.name()).await else { return };
    found.urls.iter().for_each(|url| context.out.say(format!("{}: {url}", app.name())));
    found.faults.iter().for_each(crate::commands::output::warn);
}
