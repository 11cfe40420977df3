//! How clients find a server: `homeport env`, and the note that a server leaves for it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use aws::client::Client;
use aws::sigv4::AccessKey;
use aws::tls::{Pin, Trust};
use serde::{Deserialize, Serialize};

use crate::data_dir::{self, DataDir};
use crate::root_key::{self, ID_VARIABLE, SECRET_VARIABLE};

const FILE: &str = "endpoint.json";
pub const FIRST_START: Duration = Duration::from_secs(3);
/// These would outrank the variables that we set, or spoil the signature.
const UNSET: &str = "AWS_PROFILE AWS_SESSION_TOKEN AWS_SECURITY_TOKEN";

/// How the latest server on this directory is reached.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    pub url: String,
    pub region: String,
    pub access_key_id: String,
    /// For clients that have no pin, if it differs.
    pub public_url: Option<String>,
    pub pin: Option<Pin>,
    pub ca_bundle: Option<PathBuf>,
    /// Without its password, if the server has one and not SQLite's files.
    pub database: Option<String>,
}

impl Published {
    pub fn client(&self, key: AccessKey) -> anyhow::Result<Client> {
        let trust = self.pin.map(Trust::Pinned).unwrap_or_default();
        let client =
            self.url.parse().and_then(|url| Client::new(url, &trust, key, self.region.clone()));
        client.map_err(anyhow::Error::msg)
    }

    fn bundle(&self) -> Option<String> {
        self.ca_bundle.as_ref().map(|path| path.display().to_string())
    }

    pub fn read(server_directory: &Path) -> anyhow::Result<Option<Self>> {
        data_dir::read(&server_directory.join(FILE))
    }

    pub fn write(&self, server_directory: &Path) -> anyhow::Result<()> {
        data_dir::write(&server_directory.join(FILE), self)
    }
}

/// For the user's commands: the server that the `AWS_*` variables name, or else the local one.
pub fn client(data: &DataDir, patience: Duration) -> anyhow::Result<Client> {
    client_of(data, endpoint_url(), patience)
}

pub fn client_of(
    data: &DataDir,
    url: Option<String>,
    patience: Duration,
) -> anyhow::Result<Client> {
    let Some(url) = url else {
        return local(data, patience).and_then(|(published, key)| published.client(key));
    };
    let key = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
    let (id, secret) = key.context(
        "with AWS_ENDPOINT_URL or --server, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY too",
    )?;
    let key = AccessKey::new(id, secret).with_token(variable("AWS_SESSION_TOKEN"));
    let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or_else(|| server::DEFAULT_REGION.to_owned());
    let trust = variable("AWS_CA_BUNDLE").map(|path| Trust::Bundle(path.into()));
    let endpoint =
        url.parse().map_err(|hint| anyhow::anyhow!("AWS_ENDPOINT_URL is {url:?}, but {hint}"))?;
    Client::new(endpoint, &trust.unwrap_or_default(), key, region).map_err(anyhow::Error::msg)
}

/// That of the server which `client` calls.
pub fn ca_bundle(data: &DataDir) -> Option<String> {
    match endpoint_url() {
        Some(url) => variable("AWS_CA_BUNDLE").filter(|_| url.starts_with("https:")),
        None => published(&data.server(), Duration::ZERO).ok()??.bundle(),
    }
}

pub fn endpoint_url() -> Option<String> {
    variable("AWS_ENDPOINT_URL_ECS").or(variable("AWS_ENDPOINT_URL"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn local(data: &DataDir, patience: Duration) -> anyhow::Result<(Published, AccessKey)> {
    let directory = data.server();
    let published = published(&directory, patience)?.with_context(|| {
        let path = directory.display();
        format!("no server has run in {path}: start `homeport up`, or pass its --data-dir")
    })?;
    let mut keys = root_key::from_environment()?.into_iter().chain(root_key::stored(&directory)?);
    let key = keys.find(|key| key.id == published.access_key_id).with_context(|| {
        format!("the server's key is not stored: set {ID_VARIABLE} and {SECRET_VARIABLE} as it did")
    })?;
    Ok((published, key))
}

pub fn print(data: &DataDir, as_json: bool) -> anyhow::Result<()> {
    let (published, key) = local(data, FIRST_START)?;
    let bundle = published.bundle();
    export(
        variables(published.public_url.unwrap_or(published.url), key, &published.region, bundle),
        as_json,
    )
}

pub fn variables(
    url: String,
    key: AccessKey,
    region: &str,
    bundle: Option<String>,
) -> Vec<(&'static str, String)> {
    let usual = [
        ("AWS_ENDPOINT_URL", url),
        ("AWS_ACCESS_KEY_ID", key.id),
        ("AWS_SECRET_ACCESS_KEY", key.secret),
        ("AWS_REGION", region.to_owned()),
        ("AWS_DEFAULT_REGION", region.to_owned()),
    ];
    usual.into_iter().chain(bundle.map(|path| ("AWS_CA_BUNDLE", path))).collect()
}

pub fn export(variables: Vec<(&str, String)>, as_json: bool) -> anyhow::Result<()> {
    let text = if as_json {
        serde_json::to_string_pretty(&std::collections::BTreeMap::from_iter(variables))?
    } else {
        let export = |(name, value): (&str, String)| format!("export {name}={}\n", quote(&value));
        variables.into_iter().map(export).collect::<String>() + "unset " + UNSET
    };
    writeln!(std::io::stdout(), "{text}").context("cannot print")
}

/// Waits a little, because scripts call us straight after `homeport up &`. If we printed nothing,
/// their next command would go to AWS.
fn published(directory: &Path, patience: Duration) -> anyhow::Result<Option<Published>> {
    let began = Instant::now();
    loop {
        match Published::read(directory)? {
            None if began.elapsed() < patience => std::thread::sleep(FIRST_START / 100),
            found => return Ok(found),
        }
    }
}

/// For a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
