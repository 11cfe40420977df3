//! The root access key: from the environment, which is never stored, or else made once and kept.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use aws::sigv4::AccessKey;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use crate::data_dir;

const FILE: &str = "root-key.json";
pub const ID_VARIABLE: &str = "HOMEPORT_ROOT_ACCESS_KEY_ID";
pub const SECRET_VARIABLE: &str = "HOMEPORT_ROOT_SECRET_ACCESS_KEY";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    access_key_id: String,
    secret_access_key: String,
}

pub fn from_environment() -> anyhow::Result<Option<AccessKey>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    match (variable(ID_VARIABLE), variable(SECRET_VARIABLE)) {
        (None, None) => Ok(None),
        (Some(id), Some(secret)) => {
            // A signature's header could not carry any other.
            let is_plain = id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
            ensure!(is_plain, "{ID_VARIABLE} can have only letters, digits and -_.");
            Ok(Some(AccessKey::new(id, secret)))
        }
        _ => bail!("set both {ID_VARIABLE} and {SECRET_VARIABLE}, or neither"),
    }
}

pub fn stored(directory: &Path) -> anyhow::Result<Option<AccessKey>> {
    let stored: Option<Stored> = data_dir::read(&directory.join(FILE))?;
    Ok(stored.map(|key| AccessKey::new(key.access_key_id, key.secret_access_key)))
}

/// The caller holds the directory's lock.
pub fn stored_or_new(directory: &Path) -> anyhow::Result<AccessKey> {
    if let Some(key) = stored(directory)? {
        return Ok(key);
    }
    let random = generate::<[u8; 46]>(&SystemRandom::new()).ok().context("no random numbers")?;
    let random = random.expose();
    let (id, secret) = random.split_at(16);
    // Shaped like AWS's, for tools that check the length, but not so that scanners take it for one.
    let letters = id
        .iter()
        .map(|byte| char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[usize::from(byte % 32)]));
    let (id, secret) = ("HPRK".chars().chain(letters).collect::<String>(), STANDARD.encode(secret));
    let stored = Stored { access_key_id: id.clone(), secret_access_key: secret.clone() };
    data_dir::write(&directory.join(FILE), &stored)?;
    Ok(AccessKey::new(id, secret))
}
