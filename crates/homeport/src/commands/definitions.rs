//! What `deploy` and `run` both do before they start anything.

use std::collections::BTreeSet;

use anyhow::Result;
use aws::client::CallError;
use aws::{ecs, homeport, logs};
use model::TaskDefinition;
use serde_json::{Value, json};

use super::context::Context;
use super::diff;
use crate::files::App;

pub struct Registered {
    pub arn: String,

    pub document: TaskDefinition,
    tags: Option<Vec<ecs::Tag>>,
}

impl Registered {
    /// By its ARN, or the latest of a family.
    pub async fn find(context: &Context, name: &str) -> Result<Option<Self>> {
        let include = Some(vec![ecs::TaskDefinitionField::Tags]);
        let request =
            ecs::DescribeTaskDefinitionRequest { task_definition: name.to_owned(), include };
        let reply = match context.cluster().call::<ecs::DescribeTaskDefinition>(request).await {
            Err(CallError::Refused(error)) if error.code == "ClientException" => return Ok(None),
            reply => reply?,
        };
        let described = reply.task_definition.unwrap_or_default();
        // This drops what ECS adds.
        let own: ecs::RegisterTaskDefinitionRequest = serde_json::from_value(json!(described))?;
        Ok(Some(Self {
            arn: described.task_definition_arn.unwrap_or_default(),

            document: serde_json::from_value(json!(own))?,
            tags: reply.tags,
        }))
    }

    pub fn changes_to(&self, app: &App) -> Vec<String> {
        diff::whole(
            &with_tags(&self.document, &self.tags),
            &with_tags(&app.document, &app.request.tags),
        )
    }
}

fn with_tags(document: &TaskDefinition, tags: &Option<Vec<ecs::Tag>>) -> Value {
    let tag =
        |tag: &ecs::Tag| json!({"key": tag.key, "value": tag.value.clone().unwrap_or_default()});
    let mut whole = json!(document);
    whole["tags"] = tags.iter().flatten().map(tag).collect();
    whole
}

/// Its ARN. It makes no new revision if the family's latest says the same.
pub async fn register(context: &Context, app: &App) -> Result<String> {
    let latest = Registered::find(context, &app.document.family).await?;
    if let Some(same) = latest.filter(|latest| latest.changes_to(app).is_empty()) {
        return Ok(same.arn);
    }
    let reply = context.cluster().call::<ecs::RegisterTaskDefinition>(app.request.clone()).await?;
    Ok(reply.task_definition.and_then(|each| each.task_definition_arn).unwrap_or_default())
}

pub async fn missing_log_groups(context: &Context, app: &App) -> Result<BTreeSet<String>> {
    let containers = app
        .document
        .container_definitions
        .iter()
        .filter(|each| each.log_driver() == Some("awslogs"));
    let mut names: BTreeSet<_> =
        containers.filter_map(|each| each.log_option("awslogs-group")).map(str::to_owned).collect();
    if !names.is_empty() {
        let log_group_identifiers = Some(names.iter().cloned().collect());
        let request =
            logs::DescribeLogGroupsRequest { log_group_identifiers, ..Default::default() };
        let present = context.cluster().call::<logs::DescribeLogGroups>(request).await?.log_groups;
        names.retain(|name| {
            present.iter().flatten().all(|group| group.log_group_name.as_ref() != Some(name))
        });
    }
    Ok(names)
}

pub async fn create_log_groups(context: &Context, names: BTreeSet<String>) -> Result<()> {
    for log_group_name in names {
        let request = logs::CreateLogGroupRequest { log_group_name, ..Default::default() };
        match context.cluster().call::<logs::CreateLogGroup>(request).await {
            Err(CallError::Refused(error)) if error.code == "ResourceAlreadyExistsException" => {}
            created => _ = created?,
        }
    }
    Ok(())
}

pub async fn create_cluster(context: &Context) -> Result<()> {
    let request =
        ecs::CreateClusterRequest { cluster_name: context.cluster().named(), ..Default::default() };
    Ok(context.cluster().call::<ecs::CreateCluster>(request).await.map(drop)?)
}

/// Where one more task could go as things are, for a service with these settings.
pub async fn try_placement(
    context: &Context,
    app: &App,
    mut settings: Value,
) -> Result<homeport::ExplainPlacementResponse, CallError> {
    settings["serviceName"] = app.name().into();
    let request = homeport::ExplainPlacementRequest {
        cluster: context.cluster().named(),
        definition_document: Some(json!(app.document).to_string()),
        service_document: Some(settings.to_string()),
        ..Default::default()
    };
    context.cluster().call::<homeport::ExplainPlacement>(request).await
}

pub async fn default_network(context: &Context) -> Result<ecs::NetworkConfiguration> {
    let request = homeport::FindDefaultNetworkRequest { cluster: context.cluster().named() };
    let subnets = context.cluster().call::<homeport::FindDefaultNetwork>(request).await?.subnets;
    Ok(ecs::NetworkConfiguration {
        awsvpc_configuration: Some(ecs::AwsVpcConfiguration { subnets, ..Default::default() }),
    })
}
