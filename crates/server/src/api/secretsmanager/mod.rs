//! Secrets Manager's operations.

mod secrets;
mod values;

use aws::secretsmanager as sm;
use control::secrets::manager::Secret;
use model::secrets::CURRENT;

use super::access::Keys;
use super::handler::{Call, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<sm::CreateSecret>(),
        Route::to::<sm::DeleteSecret>(),
        Route::to::<sm::DescribeSecret>(),
        Route::to::<sm::GetResourcePolicy>(),
        Route::to::<sm::GetSecretValue>(),
        Route::to::<sm::ListSecretVersionIds>(),
        Route::to::<sm::ListSecrets>(),
        Route::to::<sm::PutSecretValue>(),
        Route::to::<sm::RestoreSecret>(),
        Route::to::<sm::TagResource>(),
        Route::to::<sm::UntagResource>(),
        Route::to::<sm::UpdateSecret>(),
        Route::to::<sm::UpdateSecretVersionStage>(),
    ]
}

/// For a secret that does not exist, it ends in what a policy's `-*` or `-??????` matches.
pub fn arn_of(call: &Call, id: &str) -> String {
    match call.seen.secret(id) {
        Ok(secret) => secret.arn(call.account()),
        Err(_) if id.starts_with("arn:") => id.to_owned(),
        Err(_) => call.account().arn("secretsmanager", format_args!("secret:{id}-??????")),
    }
}

/// Those of GetSecretValue.
pub fn keys(id: &str, version: Option<&str>, stage: Option<&str>) -> Keys {
    let stage = stage.or(version.is_none().then_some(CURRENT));
    let all = [("secretid", Some(id)), ("versionid", version), ("versionstage", stage)];
    all.into_iter()
        .filter_map(|(name, value)| Some((format!("secretsmanager:{name}"), value?.to_owned())))
        .collect()
}

/// The ARN and the name, with which most replies begin.
fn identify(call: &Call, secret: &Secret) -> (Option<String>, Option<String>) {
    (Some(secret.arn(call.account())), Some(secret.name.to_string()))
}
