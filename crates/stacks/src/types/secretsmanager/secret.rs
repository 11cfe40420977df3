use aws::secretsmanager as api;

use super::password;
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::SecretsManager::Secret",
    request: Call::of::<api::CreateSecret>(),
    passed: "Description KmsKeyId Name SecretString",
    shapes: &[(
        "GenerateSecretString",
        &shape!(; ExcludeCharacters ExcludeLowercase ExcludeNumbers ExcludePunctuation ExcludeUppercase
            GenerateStringKey IncludeSpace PasswordLength RequireEachIncludedType SecretStringTemplate),
    )],
    refused: "ReplicaRegions",
    replacing: "Name",
    naming: "Name",
    attributes: "Id",
    tagging: Some(Tagging { add: Call::of::<api::TagResource>(), remove: Call::of::<api::UntagResource>(), target }),
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

fn target(cx: &Context) -> Value {
    json!({"SecretId": cx.id()})
}

fn value(cx: &Context) -> Result<Value> {
    let random = (0_u64..).flat_map(|block| cx.bytes(&format!("password {block}")));
    match (cx.get("SecretString"), cx.get("GenerateSecretString")) {
        (given, Value::Null) => Ok(given.clone()),
        (Value::Null, settings) => password::generate(settings, random).map(Into::into),
        _ => Err(invalid("A secret has a SecretString or a GenerateSecretString, not both.")),
    }
}

async fn create(cx: &mut Context) -> Result<()> {
    cx.make("", json!({"Name": cx.name(), "SecretString": value(cx)?})).await?;
    cx.identify(cx.name());
    let found = cx.call::<api::DescribeSecret>(target(cx)).await?;
    cx.identify(text(&found["ARN"]));
    cx.set("Id", cx.id());
    Ok(())
}

async fn update(cx: &mut Context) -> Result<()> {
    let mut changes = cx.changes(&json!({"Description": "", "KmsKeyId": ""}));
    if cx.is_rolling_back() && !cx.get("GenerateSecretString").is_null() {
        restore_version(cx).await?;
    } else if cx.changed("GenerateSecretString SecretString") {
        let token = (!cx.is_rolling_back()).then(|| cx.token_of_update());
        changes = Some(merge(changes.unwrap_or(json!({})), json!({"SecretString": value(cx)?, "ClientRequestToken": token})));
    }
    let Some(changes) = changes else { return Ok(()) };
    cx.once::<api::UpdateSecret>(merge(changes, target(cx))).await.map(drop)
}

/// A password cannot be generated again, so it is the version before the update's that must return.
async fn restore_version(cx: &mut Context) -> Result<()> {
    let found = cx.call::<api::DescribeSecret>(target(cx)).await?;
    let versions = || found["VersionIdsToStages"].as_object().into_iter().flatten();
    let [current, previous] = ["AWSCURRENT", "AWSPREVIOUS"].map(|stage| versions().find(|it| items(it.1).contains(&stage.into())).map(|it| it.0));
    if current == Some(&cx.token_of_update()) && previous.is_some() {
        let stage = json!({"VersionStage": "AWSCURRENT", "RemoveFromVersionId": current, "MoveToVersionId": previous});
        cx.call::<api::UpdateSecretVersionStage>(merge(stage, target(cx))).await?;
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeleteSecret>(merge(target(cx), json!({"ForceDeleteWithoutRecovery": true}))).await
}
