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
    if cx.changed("GenerateSecretString SecretString") {
        changes.get_or_insert_default()["SecretString"] = value(cx)?;
    }
    let Some(changes) = changes else { return Ok(()) };
    cx.once::<api::UpdateSecret>(merge(changes, target(cx))).await.map(drop)
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<api::DeleteSecret>(merge(target(cx), json!({"ForceDeleteWithoutRecovery": true}))).await
}
