//! The data directory, with a folder for each role.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use agent::config::{Config, RuntimeKind};
use anyhow::{Context, anyhow};

pub struct DataDir(PathBuf);

impl DataDir {
    pub fn choose(given: Option<PathBuf>) -> anyhow::Result<Self> {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|p| p.is_absolute());
        let usual = || match rustix::process::geteuid().is_root() {
            true => Some(PathBuf::from("/var/lib")),
            false => {
                absolute("XDG_DATA_HOME").or_else(|| Some(absolute("HOME")?.join(".local/share")))
            }
        };
        let path = given.or_else(|| Some(usual()?.join("homeport")));
        path.map(Self).context("HOME is not set: pass --data-dir")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn server(&self) -> PathBuf {
        self.0.join("server")
    }

    /// An agent here that was told to use containerd by a flag has left that in no `config`.
    pub fn runtime(&self, config: &Config) -> RuntimeKind {
        let used = agent::runtime_of(&self.agent());
        used.filter(|it| *it == RuntimeKind::Containerd).unwrap_or(config.runtime)
    }

    pub fn agent(&self) -> PathBuf {
        self.0.join("agent")
    }

    pub fn gateway(&self) -> PathBuf {
        self.0.join("gateway")
    }

    pub fn create_server(&self) -> anyhow::Result<PathBuf> {
        create_private(self.server())
    }
}

/// Only its owner may enter it, since it holds keys.
pub fn create_private(path: PathBuf) -> anyhow::Result<PathBuf> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    created.map_err(|error| unwritable(&path, &error))?;
    Ok(path)
}

/// Writes a JSON file that only its owner can read, unless it already says the same. A restart
/// therefore needs no free space.
pub fn write(path: &Path, value: &impl serde::Serialize) -> anyhow::Result<()> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    if std::fs::read_to_string(path).is_ok_and(|present| present == text) {
        return Ok(());
    }
    agent::replace_file(path, &text).map_err(|error| unwritable(path, &error))
}

/// `None` if there is no such file.
pub fn read<T: serde::de::DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let unreadable = || format!("cannot read {}", path.display());
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => serde_json::from_slice(&read.with_context(unreadable)?).with_context(unreadable),
    }
}

fn unwritable(path: &Path, error: &std::io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}; choose a writable --data-dir", path.display())
}
