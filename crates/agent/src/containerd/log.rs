//! A container's output, which `programs/scribe.rs` writes.

use std::path::Path;

use model::docker_config::LogConfig;
use serde::{Deserialize, Serialize};

use super::api::{Result, refused};
use super::record::Container;
use crate::logs::files;
use crate::runtime::{Record, Records};

const FILE: &str = "output.log";
const MOST_FILES: u32 = 1000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Settings {
    None,
    Kept { most_bytes: Option<u64>, most_files: u32 },
}

impl Settings {
    pub fn of(given: Option<&LogConfig>) -> Result<Self> {
        let (mut most_bytes, mut most_files) = (None, 1);
        match given.map(|it| it.r#type.as_str()) {
            None | Some("json-file") => {}
            Some("none") => return Ok(Self::None),
            Some(other) => return Err(refused(format!("the log driver {other} needs Docker"))),
        }
        for (name, value) in given.iter().flat_map(|it| &it.config) {
            let invalid = || refused(format!("the log option {name} cannot be {value}"));
            match name.as_str() {
                "max-size" if value == "-1" => {}
                "max-size" => {
                    most_bytes =
                        Some(model::parse_bytes(value).filter(|it| *it > 0).ok_or_else(invalid)?)
                }
                "max-file" => {
                    most_files = value
                        .parse()
                        .ok()
                        .filter(|it| (1..=MOST_FILES).contains(it))
                        .ok_or_else(invalid)?
                }
                _ => return Err(refused(format!("the log option {name} needs Docker"))),
            }
        }
        Ok(Self::Kept { most_bytes, most_files })
    }

    pub fn driver(&self) -> &'static str {
        if matches!(self, Self::None) { "none" } else { "json-file" }
    }

    /// So that it can be followed from before the start.
    pub fn begin(&self, directory: &Path) -> std::io::Result<()> {
        if matches!(self, Self::None) { Ok(()) } else { std::fs::write(directory.join(FILE), "") }
    }

    /// What tells containerd where the output goes.
    pub fn uri(&self, programs: &Path, container: &Container) -> Result<String> {
        let quote = |path: &Path| {
            shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(refused)
        };
        let arguments = match self {
            // A terminal must be read.
            Self::None if container.record.has_terminal => "/dev/null".to_owned(),
            Self::None => return Ok(String::new()),
            Self::Kept { most_bytes, most_files } => {
                format!(
                    "{} {} {most_files}",
                    quote(&container.directory.join(FILE))?,
                    most_bytes.unwrap_or(u64::MAX)
                )
            }
        };
        // The shim waits for 5 to close. At the end it sends SIGTERM, with lines still unread.
        let script =
            format!("trap '' TERM; exec {} {arguments} 5>&-", quote(&programs.join("scribe"))?);
        Ok(format!(
            "binary:///bin/sh?-c={}",
            String::from_iter(form_urlencoded::byte_serialize(script.as_bytes()))
        ))
    }
}

pub fn read(container: &Container, since: i64, follow: bool) -> Result<Records> {
    files::read(container.directory.join(FILE), record, since, follow)
        .ok_or_else(|| refused("it has no log"))
}

fn record(line: &[u8]) -> Option<Record> {
    let mut parts = line.splitn(4, |byte| *byte == b' ');
    let at = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    let (is_stderr, is_whole) = (parts.next()? == b"e", parts.next()? == b"F");
    Some(Record {
        at,
        is_stderr,
        text: [parts.next()?, if is_whole { b"\n" } else { b"" }].concat(),
    })
}
