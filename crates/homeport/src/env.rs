//! `homeport env`, and the note that a server leaves for it.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::data_dir::{self, DataDir};
use crate::root_key::{self, ID_VARIABLE, SECRET_VARIABLE};

const FILE: &str = "endpoint.json";
const FIRST_START: Duration = Duration::from_secs(3);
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

pub fn print(data: &DataDir, as_json: bool) -> anyhow::Result<()> {
    let directory = data.server();
    let published = published(&directory)?.with_context(|| {
        let path = directory.display();
        format!("no server has run in {path}: start `homeport up`, or pass its --data-dir")
    })?;
    let mut keys = root_key::from_environment()?.into_iter().chain(root_key::stored(&directory)?);
    let key = keys.find(|key| key.id == published.access_key_id).with_context(|| {
        format!("the server's key is not stored: set {ID_VARIABLE} and {SECRET_VARIABLE} as it did")
    })?;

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
fn published(directory: &Path) -> anyhow::Result<Option<Published>> {
    let began = Instant::now();
    loop {
        match data_dir::read(&directory.join(FILE))? {
            None if began.elapsed() < FIRST_START => std::thread::sleep(FIRST_START / 100),
            found => return Ok(found),
        }
    }
}

/// For a POSIX shell.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
