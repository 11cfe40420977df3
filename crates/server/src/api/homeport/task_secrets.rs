//! Giving tasks their secrets, with their execution roles' rights.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws::{Error, homeport};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::tasks::Task;
use futures_util::future::join_all;
use model::secrets::Reference;
use serde_json::{Map, Value};

use crate::api::access::{Judge, Principal, Question, roles};
use crate::api::ecs::names::{Names, TASK, member_resources};
use crate::api::errors::{ApiError, Result, invalid};
use crate::api::handler::{Call, Handler};
use crate::api::{secretsmanager, ssm};

impl Handler for homeport::ResolveTaskSecrets {
    const TAKES: &str = "cluster task";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        member_resources(call.account(), &Some(input.cluster.clone()), TASK, [&input.task])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (names, state) = (Names::new(call.account(), Some(&input.cluster))?, &call.seen);
        let task = state
            .task(names.cluster(state)?.id, names.task(&input.task)?)
            .filter(|task| task.is_live());
        let task = task.ok_or_else(|| invalid("The task was not found, or has stopped."))?;
        let arn = names.task_arn(task.id);
        call.check_is_host(task.instance, &arn)?;
        let containers = state
            .definition(&task.definition)
            .into_iter()
            .flat_map(|it| &it.document.container_definitions);
        let references = containers.flat_map(|each| {
            let login =
                each.repository_credentials.as_ref().map(|it| it.credentials_parameter.as_str());
            each.secret_references().map(|text| (text, false)).chain(login.map(|text| (text, true)))
        });
        let role = execution_role(&call, task, &arn);
        let (mut each, call, role) = (Vec::new(), &call, &role);
        for (value_from, is_login) in references.collect::<BTreeSet<_>>() {
            each.push(async move {
                let value = async {
                    read(call, role.as_ref().map_err(invalid)?, value_from, is_login).await
                }
                .await;
                let value = value.map_err(|ApiError(error)| {
                    Error::client(format!(
                        "unable to retrieve the secret {value_from}: {}",
                        error.message
                    ))
                })?;
                Ok(homeport::TaskSecret {
                    value_from: value_from.to_owned(),
                    value: BASE64.encode(value),
                })
            });
        }
        Ok(homeport::ResolveTaskSecretsResponse {
            secrets: join_all(each).await.into_iter().collect::<Result<_>>()?,
        })
    }
}

fn execution_role(call: &Call, task: &Task, arn: &str) -> std::result::Result<Principal, String> {
    let [_, role] = call.seen.roles_of(task);
    let role =
        role.ok_or("The task has no executionRoleArn, with whose rights secrets are read.")?;
    let role = roles::trusting(&call.seen, call.account(), (role, roles::assumer(task)), arn)?;
    Ok(Principal::Role(role.clone(), Arc::new(roles::session_for(role, task.id, Duration::ZERO))))
}

async fn read(call: &Call, role: &Principal, text: &str, is_login: bool) -> Result<Vec<u8>> {
    // A login can only be a secret, and so may be a secret's bare name.
    let reference = match Reference::parse(text)? {
        Reference::Parameter(arn) if is_login && !arn.starts_with("arn:") => {
            Reference::Secret { arn, json_key: None, stage: None, version: None }
        }
        other => other,
    };
    let (action, resource, keys) = match reference {
        Reference::Parameter(text) => ("ssm:GetParameters", ssm::arn_of(call, text), Vec::new()),
        Reference::Secret { arn, stage, version, .. } => (
            "secretsmanager:GetSecretValue",
            secretsmanager::arn_of(call, arn),
            secretsmanager::keys(arn, version, stage),
        ),
    };
    let judge = Judge { principal: role, ..call.judge() };
    let tags = judge.tags_of(&resource);
    let allowed = judge.check(&Question {
        action,
        resource: &resource,
        keys: &[&keys],
        tags,
        ..Question::default()
    });
    let value = allowed.map_err(Into::into).and_then(|()| value(call, reference));
    call.audit(role, action, &[resource], value.as_ref().err().map(|error| &error.0)).await;
    value
}

fn value(call: &Call, reference: Reference<'_>) -> Result<Vec<u8>> {
    let (label, json_key) = match reference {
        Reference::Parameter(text) => {
            let (parameter, version) = ssm::find(&call.seen, text)?;
            (parameter.label(version.number), None)
        }
        Reference::Secret { arn, json_key, stage, version } => {
            let secret = call.seen.secret(arn)?;
            (secret.label(&secret.version(version, stage)?.id), json_key)
        }
    };
    let whole = call.unseal(&label)?;
    let Some(key) = json_key else { return Ok(whole) };
    // The parser's own message could quote the value.
    let mut members: Map<_, _> =
        serde_json::from_slice(&whole).map_err(|_| invalid("Its value is not a JSON object."))?;
    match members.remove(key).ok_or_else(|| invalid(format!("Its JSON has no key {key}.")))? {
        Value::String(text) => Ok(text.into()),
        other => Ok(other.to_string().into()),
    }
}
