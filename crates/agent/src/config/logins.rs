//! `ECS_ENGINE_AUTH_DATA`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::Variables;
use crate::Fatal;

#[derive(Clone, PartialEq)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").field("username", &self.username).finish_non_exhaustive()
    }
}

pub fn read(variables: &mut Variables) -> Result<BTreeMap<String, Login>, Fatal> {
    // Each entry shows for itself which of the two forms it has.
    let is_known = |text: &str| ["docker", "dockercfg"].contains(&text).then_some(());
    variables.take("ECS_ENGINE_AUTH_TYPE", "docker or dockercfg", is_known)?;
    let expected =
        r#"JSON like {"HOST": {"username": "…", "password": "…"}} or {"HOST": {"auth": "…"}}"#;
    let parse = |text: &str| {
        let entries: BTreeMap<String, Value> = serde_json::from_str(text).ok()?;
        entries.iter().map(|(url, entry)| Some((registry(url), login(entry)?))).collect()
    };
    Ok(variables.take("ECS_ENGINE_AUTH_DATA", expected, parse)?.unwrap_or_default())
}

fn registry(url: &str) -> String {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    match address.split_once('/').map_or(address, |(host, _)| host) {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".to_owned(),
        host => host.to_owned(),
    }
}

pub fn login(entry: &Value) -> Option<Login> {
    let text = |name: &str| entry[name].as_str().map(str::to_owned);
    let (username, password) = text("username").zip(text("password")).or_else(|| {
        let pair = String::from_utf8(STANDARD.decode(text("auth")?).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    })?;
    Some(Login { username, password })
}
