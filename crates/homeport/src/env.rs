//! How clients find a server: `homeport env`, and the note that a server leaves for it.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use aws::client::Client;
use aws::sigv4::AccessKey;
use serde::{Deserialize, Serialize};

use crate::data_dir::{self, DataDir};
use crate::root_key::{self, ID_VARIABLE, SECRET_VARIABLE};

const FILE: &str = "endpoint.json";
pub const FIRST_START: Duration = Duration::from_secs(3);
/// These would outrank the variables that we set, or spoil the signature.
const UNSET: &str = "AWS_PROFILE AWS_SESSION_TOKEN AWS_SECURITY_TOKEN";

/// How the latest server on this directory is reached.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    pub url: String,
    pub region: String,
    pub access_key_id: String,
}

impl Published {
    pub fn write(&self, server_directory: &Path) -> anyhow::Result<()> {
        data_dir::write(&server_directory.join(FILE), self)
    }
}

/// For the user's commands: the server that the `AWS_*` variables name, or else the local one.
pub fn client(data: &DataDir, patience: Duration) -> anyhow::Result<Client> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (url, key, region) =
        match variable("AWS_ENDPOINT_URL_ECS").or(variable("AWS_ENDPOINT_URL")) {
            Some(url) => {
                let key = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
                let (id, secret) = key.context(
                    "with AWS_ENDPOINT_URL, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY too",
                )?;
                let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION"));
                (
                    url,
                    AccessKey { id, secret },
                    region.unwrap_or_else(|| server::DEFAULT_REGION.to_owned()),
                )
            }
            None => local(data, patience)
                .map(|(published, key)| (published.url, key, published.region))?,
        };
    let endpoint =
        url.parse().map_err(|hint| anyhow::anyhow!("AWS_ENDPOINT_URL is {url:?}, but {hint}"))?;
    Ok(Client::new(endpoint, key, region))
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
    let variables = [
        ("AWS_ENDPOINT_URL", &published.url),
        ("AWS_ACCESS_KEY_ID", &key.id),
        ("AWS_SECRET_ACCESS_KEY", &key.secret),
        ("AWS_REGION", &published.region),
        ("AWS_DEFAULT_REGION", &published.region),
    ];
    let text = if as_json {
        serde_json::to_string_pretty(&std::collections::BTreeMap::from(variables))?
    } else {
        let export = |(name, value): (&str, &String)| format!("export {name}={}\n", quote(value));
        variables.map(export).concat() + "unset " + UNSET
    };
    writeln!(std::io::stdout(), "{text}").context("cannot print")
}

/// Waits a little, because scripts call us straight after `homeport up &`. If we printed nothing,
/// their next command would go to AWS.
fn published(directory: &Path, patience: Duration) -> anyhow::Result<Option<Published>> {
    let began = Instant::now();
    loop {
        match data_dir::read(&directory.join(FILE))? {
            None if began.elapsed() < patience => std::thread::sleep(FIRST_START / 100),
            found => return Ok(found),
        }
    }
}

/// For a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
