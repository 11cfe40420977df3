//! A secret's versions.

use aws::secretsmanager as sm;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::secrets::manager::{self, NewValue, Update};
use model::secrets::CURRENT;

use super::{arn_of, identify};
use crate::api::access::Needs;
use crate::api::call::request_id;
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::paging::PageSize;

pub fn read(
    token: Option<String>,
    text: Option<String>,
    binary: Option<String>,
) -> Result<Option<NewValue>> {
    let (bytes, is_binary) = match (text, binary) {
        (None, None) => return Ok(None),
        (Some(text), None) => (text.into_bytes(), false),
        (None, Some(text)) => {
            (BASE64.decode(text).map_err(|_| invalid("SecretBinary is not in base64."))?, true)
        }
        _ => return Err(invalid("Give a SecretString or a SecretBinary, not both.")),
    };
    let id = token.unwrap_or_else(request_id);
    if !(32..=64).contains(&id.len())
        || !id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/')
    {
        return Err(invalid("ClientRequestToken has 32 to 64 ASCII characters, and no /."));
    }
    Ok(Some(NewValue { id, bytes, is_binary, stages: Vec::new() }))
}

impl Handler for sm::GetSecretValue {
    const TAKES: &str = "SecretId VersionId VersionStage";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    fn also_needs(input: &Self::Input, _: &Call, needs: &mut Needs) -> Result<()> {
        if input.version_id.is_none() && input.version_stage.is_none() {
            needs.key("secretsmanager:VersionStage", CURRENT);
        }
        Ok(())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let secret = call.seen.secret(&input.secret_id)?;
        let version =
            secret.version(input.version_id.as_deref(), input.version_stage.as_deref())?;
        let (value, (arn, name)) =
            (call.unseal(&secret.label(&version.id))?, identify(&call, secret));
        Ok(sm::GetSecretValueResponse {
            arn,
            name,
            created_date: time(version.created_at),
            secret_binary: version.is_binary.then(|| BASE64.encode(&value)),
            secret_string: (!version.is_binary).then(|| String::from_utf8_lossy(&value).into()),
            version_id: Some(version.id.clone()),
            version_stages: Some(secret.stages_of(&version.id)),
        })
    }
}

impl Handler for sm::PutSecretValue {
    const TAKES: &str = "ClientRequestToken SecretBinary SecretId SecretString VersionStages";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let value = read(input.client_request_token, input.secret_string, input.secret_binary)?;
        let value = value.ok_or_else(|| invalid("Give a SecretString or a SecretBinary."))?;
        let (id, stages) = (value.id.clone(), input.version_stages.unwrap_or_default());
        let update = Update { value: Some(NewValue { stages, ..value }), ..Update::default() };
        let secret = call
            .write_sealed(move |tx, seal| manager::update(tx, seal, &input.secret_id, update))
            .await?;
        let (arn, name) = identify(&call, &secret);
        Ok(sm::PutSecretValueResponse {
            arn,
            name,
            version_stages: Some(secret.stages_of(&id)),
            version_id: Some(id),
        })
    }
}

impl Handler for sm::UpdateSecretVersionStage {
    const TAKES: &str = "MoveToVersionId RemoveFromVersionId SecretId VersionStage";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let moved = call.write(move |tx| {
            let (from, to) =
                (input.remove_from_version_id.as_deref(), input.move_to_version_id.as_deref());
            manager::move_stage(tx, &input.secret_id, &input.version_stage, from, to)
        });
        let (arn, name) = identify(&call, &moved.await?.0);
        Ok(sm::UpdateSecretVersionStageResponse { arn, name })
    }
}

impl Handler for sm::ListSecretVersionIds {
    const TAKES: &str = "IncludeDeprecated MaxResults NextToken SecretId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        Ok(vec![arn_of(call, &input.secret_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let secret = call.seen.secret(&input.secret_id)?;
        let all = secret.versions.iter().map(|version| sm::SecretVersionsListEntry {
            created_date: time(version.created_at),
            version_id: Some(version.id.clone()),
            version_stages: Some(secret.stages_of(&version.id)).filter(|stages| !stages.is_empty()),
            ..Default::default()
        });
        let mut all: Vec<_> = all
            .filter(|it| it.version_stages.is_some() || input.include_deprecated == Some(true))
            .collect();
        all.sort_by(|a, b| a.version_id.cmp(&b.version_id));
        let page = call.page(PageSize::HUNDRED, input.max_results, &input.next_token)?;
        let (versions, next_token) = page.of(all, |it| it.version_id.clone().unwrap_or_default());
        let (arn, name) = identify(&call, secret);
        Ok(sm::ListSecretVersionIdsResponse { arn, name, next_token, versions: Some(versions) })
    }
}
