//! Writing parameters, and their tags.

use aws::ssm;
use control::secrets::parameters::{self, NewVersion, ParameterType, Settings};
use model::capacity::Ec2Tags;

use super::arn_of;
use crate::api::ecs::parameters::{check_batch, text};
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler};

fn read_tags(tags: Vec<ssm::Tag>) -> Ec2Tags {
    tags.into_iter().map(|tag| (tag.key, tag.value)).collect()
}

fn tagged(call: &Call, kind: ssm::ResourceTypeForTagging, id: &str) -> Result<Vec<String>> {
    refuse_any([(
        "a ResourceType other than Parameter",
        kind != ssm::ResourceTypeForTagging::Parameter,
    )])?;
    Ok(vec![arn_of(call, id)])
}

impl Handler for ssm::PutParameter {
    const TAKES: &str = "DataType Description KeyId Name Overwrite Tags Tier Type Value";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        refuse_any([(
            "DataType aws:ssm:integration",
            input.data_type.as_deref() == Some("aws:ssm:integration"),
        )])?;
        let is_advanced = input.tier == Some(ssm::ParameterTier::Advanced);
        let settings = Settings {
            description: text("Description", input.description, 1024)?,
            key_id: text("KeyId", input.key_id, 256)?,
            tier: is_advanced.then(|| "Advanced".to_owned()),
            data_type: text("DataType", input.data_type, 128)?,
        };
        let new = NewVersion {
            value: input.value,
            kind: input.r#type.and_then(|kind| ParameterType::parse(kind.as_str())),
            settings,
            tags: read_tags(input.tags.unwrap_or_default()),
            overwrites: input.overwrite == Some(true),
            created_by: call.caller_arn(),
        };
        let parameter =
            call.write_sealed(move |tx, seal| parameters::put(tx, seal, &input.name, new)).await?;
        let version = parameter.version(None)?;
        Ok(ssm::PutParameterResult {
            tier: super::reading::tier(version),
            version: Some(version.number.into()),
        })
    }
}

impl Handler for ssm::DeleteParameter {
    const TAKES: &str = "Name";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| parameters::delete(tx, &input.name))
            .await
            .and(Ok(ssm::DeleteParameterResult {}))
    }
}

impl Handler for ssm::DeleteParameters {
    const TAKES: &str = "Names";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        check_batch("Names", &input.names, 10)?;
        Ok(input.names.iter().map(|name| arn_of(call, name)).collect())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let deleted = call.write(move |tx| {
            Ok(input.names.into_iter().partition(|name| parameters::delete(tx, name).is_ok()))
        });
        let ((deleted, absent), _) = deleted.await?;
        Ok(ssm::DeleteParametersResult {
            deleted_parameters: Some(deleted),
            invalid_parameters: Some(absent),
        })
    }
}

impl Handler for ssm::AddTagsToResource {
    const TAKES: &str = "ResourceId ResourceType Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        tagged(call, input.resource_type, &input.resource_id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let add = |all: &mut Ec2Tags| all.extend(read_tags(input.tags));
        call.write(move |tx| parameters::edit_tags(tx, &input.resource_id, add)).await?;
        Ok(ssm::AddTagsToResourceResult {})
    }
}

impl Handler for ssm::RemoveTagsFromResource {
    const TAKES: &str = "ResourceId ResourceType TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        tagged(call, input.resource_type, &input.resource_id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let remove = move |all: &mut Ec2Tags| all.retain(|key, _| !input.tag_keys.contains(key));
        call.write(move |tx| parameters::edit_tags(tx, &input.resource_id, remove)).await?;
        Ok(ssm::RemoveTagsFromResourceResult {})
    }
}

impl Handler for ssm::ListTagsForResource {
    const TAKES: &str = "ResourceId ResourceType";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        tagged(call, input.resource_type, &input.resource_id)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let tags = call.seen.parameter(&input.resource_id)?.tags.clone().into_iter();
        Ok(ssm::ListTagsForResourceResult {
            tag_list: Some(tags.map(|(key, value)| ssm::Tag { key, value }).collect()),
        })
    }
}
