use std::time::Duration;

use aws::{Empty, secretsmanager as sm};
use control::secrets::manager::{self, Secret, Update};
use model::capacity::Ec2Tags;

use super::{arn_of, identify, values};
use crate::api::ecs::parameters::{self, convert};
use crate::api::ecs::views::{text, time};
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

fn read_tags(tags: Vec<sm::Tag>) -> Ec2Tags {
    tags.into_iter()
        .map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default()))
        .collect()
}

/// An empty text is kept, since it clears what was there.
fn bounded(name: &str, text: Option<String>) -> Result<Option<String>> {
    parameters::text(name, text.clone(), 2048).and(Ok(text))
}

fn show(call: &Call, secret: &Secret) -> sm::DescribeSecretResponse {
    let (arn, name) = identify(call, secret);
    let tags =
        secret.tags.iter().map(|(key, value)| sm::Tag { key: text(key), value: text(value) });
    sm::DescribeSecretResponse {
        arn,
        name,
        created_date: time(secret.created_at),
        deleted_date: time(secret.deletion.map(|(asked_at, _)| asked_at)),
        description: secret.description.clone(),
        kms_key_id: secret.kms_key_id.clone(),
        last_changed_date: time(secret.changed_at),
        tags: Some(tags.collect()),
        version_ids_to_stages: Some(
            secret.stages.values().map(|id| (id.clone(), secret.stages_of(id))).collect(),
        ),
        ..Default::default()
    }
}

/// A value is a prefix of what is wanted or, after `!`, of what is not.
fn passes(secret: &Secret, filter: &sm::Filter) -> bool {
    use sm::FilterNameStringType::*;
    let (keys, values) = (
        secret.tags.keys().map(|key| (TagKey, &**key)),
        secret.tags.values().map(|value| (TagValue, &**value)),
    );
    let facts =
        [(Name, &*secret.name), (Description, secret.description.as_deref().unwrap_or_default())];
    let facts: Vec<_> = facts
        .into_iter()
        .chain(keys)
        .chain(values)
        .filter(|(kind, _)| filter.key.is_none_or(|key| key == All || key == *kind))
        .collect();
    let has = |prefix: &str| facts.iter().any(|(_, fact)| fact.starts_with(prefix));
    let (unwanted, wanted): (Vec<_>, Vec<_>) =
        filter.values.iter().flatten().partition(|it| it.starts_with('!'));
    !unwanted.iter().any(|it| has(&it[1..]))
        && (wanted.is_empty() || wanted.iter().any(|it| has(it)))
}

impl Handler for sm::CreateSecret {
    const TAKES: &str =
        "ClientRequestToken Description KmsKeyId Name SecretBinary SecretString Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.name)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let first = Update {
            description: bounded("Description", input.description)?,
            kms_key_id: bounded("KmsKeyId", input.kms_key_id)?,
            value: values::read(
                input.client_request_token,
                input.secret_string,
                input.secret_binary,
            )?,
        };
        let (version_id, tags) = (
            first.value.as_ref().map(|it| it.id.clone()),
            read_tags(input.tags.unwrap_or_default()),
        );
        let secret = call
            .write_sealed(move |tx, seal| manager::create(tx, seal, &input.name, tags, first))
            .await?;
        let (arn, name) = identify(&call, &secret);
        Ok(sm::CreateSecretResponse { arn, name, version_id, replication_status: None })
    }
}

impl Handler for sm::UpdateSecret {
    const TAKES: &str =
        "ClientRequestToken Description KmsKeyId SecretBinary SecretId SecretString";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let update = Update {
            description: bounded("Description", input.description)?,
            kms_key_id: bounded("KmsKeyId", input.kms_key_id)?,
            value: values::read(
                input.client_request_token,
                input.secret_string,
                input.secret_binary,
            )?,
        };
        let version_id = update.value.as_ref().map(|it| it.id.clone());
        let secret = call
            .write_sealed(move |tx, seal| manager::update(tx, seal, &input.secret_id, update))
            .await?;
        let (arn, name) = identify(&call, &secret);
        Ok(sm::UpdateSecretResponse { arn, name, version_id })
    }
}

impl Handler for sm::DescribeSecret {
    const TAKES: &str = "SecretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        Ok(show(&call, call.seen.secret(&input.secret_id)?))
    }
}

impl Handler for sm::ListSecrets {
    const TAKES: &str = "Filters IncludePlannedDeletion MaxResults NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let filters = input.filters.unwrap_or_default();
        if filters.len() > 10 || filters.iter().any(|it| it.values.iter().flatten().count() > 10) {
            return Err(invalid("There can be 10 Filters, each with 10 Values."));
        }
        let all = call
            .seen
            .secrets()
            .filter(|it| it.deletion.is_none() || input.include_planned_deletion == Some(true));
        let all = all.filter(|secret| filters.iter().all(|filter| passes(secret, filter)));
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (found, next_token) = page.of(all, |secret| secret.name.to_string());
        let entry = |secret| {
            let shown = show(&call, secret);
            Ok(sm::SecretListEntry {
                secret_versions_to_stages: shown.version_ids_to_stages.clone(),
                ..convert(&shown)?
            })
        };
        Ok(sm::ListSecretsResponse {
            secret_list: Some(found.into_iter().map(entry).collect::<Result<_>>()?),
            next_token,
        })
    }
}

impl Handler for sm::DeleteSecret {
    const TAKES: &str = "ForceDeleteWithoutRecovery RecoveryWindowInDays SecretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let days = match (
            input.force_delete_without_recovery == Some(true),
            input.recovery_window_in_days,
        ) {
            (true, None) => 0,
            (false, None) => 30,
            (false, Some(days @ 7..=30)) => days.unsigned_abs(),
            _ => {
                return Err(invalid(
                    "RecoveryWindowInDays is from 7 to 30, and does not go with ForceDeleteWithoutRecovery.",
                ));
            }
        };
        let (secret, _) = call
            .write(move |tx| manager::delete(tx, &input.secret_id, Duration::from_hours(24 * days)))
            .await?;
        let (arn, name) = identify(&call, &secret);
        Ok(sm::DeleteSecretResponse {
            arn,
            name,
            deletion_date: time(secret.deletion.map(|(_, due)| due)),
        })
    }
}

impl Handler for sm::RestoreSecret {
    const TAKES: &str = "SecretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (secret, _) = call.write(move |tx| manager::restore(tx, &input.secret_id)).await?;
        let (arn, name) = identify(&call, &secret);
        Ok(sm::RestoreSecretResponse { arn, name })
    }
}

/// No secret has one, but tools ask.
impl Handler for sm::GetResourcePolicy {
    const TAKES: &str = "SecretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (arn, name) = identify(&call, call.seen.secret(&input.secret_id)?);
        Ok(sm::GetResourcePolicyResponse { arn, name, ..Default::default() })
    }
}

impl Handler for sm::TagResource {
    const TAKES: &str = "SecretId Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| {
            manager::edit_tags(tx, &input.secret_id, |all| all.extend(read_tags(input.tags)))
        })
        .await
        .and(Ok(Empty {}))
    }
}

impl Handler for sm::UntagResource {
    const TAKES: &str = "SecretId TagKeys";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let remove = move |all: &mut Ec2Tags| all.retain(|key, _| !input.tag_keys.contains(key));
        call.write(move |tx| manager::edit_tags(tx, &input.secret_id, remove))
            .await
            .and(Ok(Empty {}))
    }
}
