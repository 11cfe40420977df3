//! `$ECS_AGENT_URI/task-protection/v1/state`: a task asks the server, through us, about itself.

use aws::client::CallError;
use aws::{Error, ecs};
use http::StatusCode;
use model::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Sources, documents};

/// Amazon's agent takes any case, and these are the two that people write.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Update {
    #[serde(alias = "protectionEnabled")]
    protection_enabled: bool,
    #[serde(alias = "expiresInMinutes")]
    expires_in_minutes: Option<i32>,
}

/// `update` is the body of a PUT.
pub async fn answer(sources: &Sources, arn: String, update: Option<&[u8]>) -> (StatusCode, Value) {
    match call(sources, arn.clone(), update).await {
        Ok((Some(task), _)) => {
            let expires = task.expiration_date.map(|at| Timestamp(at.millis()));
            let protection = json!({
                "ExpirationDate": documents::time(expires),
                "ProtectionEnabled": task.protection_enabled,
                "TaskArn": task.task_arn,
            });
            (StatusCode::OK, json!({ "protection": protection }))
        }
        Ok((None, failure)) => {
            let ecs::Failure { arn, detail, reason } = failure.unwrap_or_default();
            (StatusCode::OK, json!({"failure": {"Arn": arn, "Detail": detail, "Reason": reason}}))
        }
        Err(error) => {
            let Error { status, code, message, .. } = match error {
                CallError::Refused(error) => error,
                CallError::Unreachable(cause) => {
                    Error::new("RequestCanceled", cause).with_status(StatusCode::GATEWAY_TIMEOUT)
                }
            };
            (status, json!({"error": {"Arn": arn, "Code": code, "Message": message}}))
        }
    }
}

async fn call(
    Sources { client, cluster, .. }: &Sources,
    arn: String,
    update: Option<&[u8]>,
) -> Result<(Option<ecs::ProtectedTask>, Option<ecs::Failure>), CallError> {
    // In the pool it is of another cluster than its host.
    let cluster = model::Arn::parse(&arn).and_then(|it| it.parent).unwrap_or(cluster).to_owned();
    let tasks = vec![arn];
    let (protected, failures) = match update.map(serde_json::from_slice) {
        None => {
            let request = ecs::GetTaskProtectionRequest { cluster, tasks: Some(tasks) };
            let reply = client.call::<ecs::GetTaskProtection>(&request).await?;
            (reply.protected_tasks, reply.failures)
        }
        Some(Ok(Update { protection_enabled, expires_in_minutes })) => {
            let request = ecs::UpdateTaskProtectionRequest {
                cluster,
                tasks,
                protection_enabled,
                expires_in_minutes,
            };
            let reply = client.call::<ecs::UpdateTaskProtection>(&request).await?;
            (reply.protected_tasks, reply.failures)
        }
        Some(Err(why)) => {
            return Err(CallError::Refused(Error::invalid_parameter(format!(
                "Invalid request: {why}"
            ))));
        }
    };
    Ok((protected.unwrap_or_default().pop(), failures.unwrap_or_default().pop()))
}
