//! Dynamic references, such as `{{resolve:secretsmanager:db:SecretString:password}}`.
//!
//! A secret is fetched only for the call that carries it, so a stack never stores one.

use aws::{secretsmanager, ssm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use crate::values::{strings, text};
use crate::{Call, Host, Owner, Result, invalid};

const OPENING: &str = "{{resolve:";
/// Begins a text that `Fn::Base64` can encode only once its references are resolved.
const TO_ENCODE: &str = "\0base64:";
const MOST_IN_A_CALL: usize = 200;

/// What stands between each `{{resolve:` and its `}}`.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split(OPENING).skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0))
}

/// Those for which `value` gives nothing stay.
pub fn substitute(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let mut parts = text.split(OPENING);
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once("}}").and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => whole.extend([&value, rest]),
            None => whole.extend([OPENING, part]),
        }
    }
    whole
}

pub fn encode(text: &str) -> String {
    match references(text).next() {
        Some(_) => format!("{TO_ENCODE}{text}"),
        None => BASE64.encode(text),
    }
}

/// The reverse of `encode`.
pub fn decode(text: &str) -> Option<String> {
    match text.strip_prefix(TO_ENCODE) {
        Some(plain) => Some(plain.to_owned()),
        None => String::from_utf8(BASE64.decode(text).ok()?).ok(),
    }
}

pub fn is_valid(reference: &str) -> bool {
    let parts = reference.split_once(':').filter(|(_, name)| !name.is_empty());
    matches!(parts, Some(("ssm" | "ssm-secure" | "secretsmanager", _)))
}

/// Gives the values that it put in.
pub async fn resolve(host: &dyn Host, owner: &Owner, input: &mut Value) -> Result<Vec<String>> {
    let (mut values, mut count) = (std::collections::BTreeMap::new(), 0);
    for text in strings(input) {
        for reference in references(text) {
            count += 1;
            if count > MOST_IN_A_CALL {
                return Err(invalid(format!(
                    "A resource can have {MOST_IN_A_CALL} dynamic references."
                )));
            }
            let value = fetch(host, owner, reference).await.map_err(|why| {
                invalid(format!(
                    "{OPENING}{reference:.300}}}}} cannot be resolved: {}",
                    why.message
                ))
            })?;
            values.insert(reference.to_owned(), value);
        }
        if count > 0 {
            *text = substitute(text, |reference| values.get(reference).cloned());
        }
        if let Some(plain) = text.strip_prefix(TO_ENCODE) {
            *text = BASE64.encode(plain);
        }
    }
    Ok(values.into_values().collect())
}

pub async fn fetch(host: &dyn Host, owner: &Owner, reference: &str) -> Result<String> {
    let (service, name) = reference.split_once(':').unwrap_or_default();
    if service != "secretsmanager" {
        let is_secure = service == "ssm-secure";
        let input = json!({"Name": name, "WithDecryption": is_secure});
        let reply = host.call(owner, Call::of::<ssm::GetParameter>(), input, None).await?;
        return match (reply["Parameter"]["Type"] == "SecureString") == is_secure {
            true => Ok(text(&reply["Parameter"]["Value"])),
            false if is_secure => Err(invalid("It is not a SecureString.")),
            false => Err(invalid("It is a SecureString, which only ssm-secure can refer to.")),
        };
    }
    let parts = Vec::from_iter(name.split(':'));
    let (id, rest) = parts.split_at(if name.starts_with("arn:") { 7 } else { 1 }.min(parts.len()));
    let part = |at: usize| rest.get(at).copied().filter(|it| !it.is_empty());
    if rest.len() > 4 || part(0).is_some_and(|it| it != "SecretString") {
        return Err(invalid("The form is SECRET:SecretString:KEY:STAGE:VERSION."));
    }
    let input = json!({"SecretId": id.join(":"), "VersionStage": part(2), "VersionId": part(3)});
    let reply = host.call(owner, Call::of::<secretsmanager::GetSecretValue>(), input, None).await?;
    let whole = reply["SecretString"].as_str().ok_or_else(|| invalid("The secret is binary."))?;
    let Some(key) = part(1) else { return Ok(whole.to_owned()) };
    let members: Value = serde_json::from_str(whole).unwrap_or_default();
    members.get(key).map(text).ok_or_else(|| invalid("The secret is not JSON with that key."))
}
