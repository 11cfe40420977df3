//! Volumes, as Docker's `local` driver has them: directories, on which a file system may be mounted.
//!
//! That may be of a server that is down, so only a thread that may block looks into one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use engine::{Mount, Volume};

use super::api::{Result, refused};
use super::rootfs::{self, Mounted};
use super::{blocking, lock};
use crate::program;

const LONGEST_FILLING: Duration = Duration::from_hours(1);
/// Files beside a volume: what it was mounted with, and that its filling has not ended.
const OPTIONS: &str = "options";
const FILLING: &str = "filling";

pub struct Volumes {
    directory: PathBuf,
    /// So that two containers do not both fill one.
    filling: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Volumes {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, filling: Default::default() }
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        match name.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
            && !name.contains('/')
        {
            true => Ok(self.directory.join(name)),
            false => Err(refused(format!("'{name}' cannot name a volume"))),
        }
    }

    pub async fn provide(&self, volume: &Volume) -> Result<()> {
        let (name, path) = (&volume.runtime_name, self.path(&volume.runtime_name)?);
        let other =
            volume.options.keys().find(|it| !["device", "o", "type"].contains(&it.as_str()));
        if let Some(what) = volume.driver.as_ref().filter(|it| *it != "local").or(other) {
            return Err(refused(format!("the volume driver or option '{what}' needs Docker")));
        }
        let asked = path.clone();
        let exists = blocking(move || Ok(asked.exists())).await?;
        if volume.must_exist && !exists {
            return Err(refused(format!(
                "The host has no volume '{name}'. Make {}, or set autoprovision",
                path.display()
            )));
        }
        make(path.clone()).await?;
        // As in Docker, a task that only names a shared volume gets it as it was made.
        let memo = beside(&path, OPTIONS);
        let given = match std::fs::read(&memo) {
            Ok(text) if volume.options.is_empty() && exists => {
                serde_json::from_slice(&text).map_err(refused)?
            }
            _ => volume.options.clone(),
        };
        if given.is_empty() {
            drop(std::fs::remove_file(memo));
            return Ok(());
        }
        Self::mount(&path.to_string_lossy(), &given).await?;
        match volume.is_shared {
            true => {
                crate::replace_file(&memo, &serde_json::json!(given).to_string()).map_err(refused)
            }
            false => Ok(()),
        }
    }

    async fn mount(target: &str, given: &BTreeMap<String, String>) -> Result<()> {
        if program::run("mountpoint", &[target], "").await.is_ok() {
            return Ok(());
        }
        let option = |name| {
            given.get(name).ok_or_else(|| refused(format!("the volume needs the option {name}")))
        };
        let mut options = Vec::new();
        for each in option("o").map_or("defaults", String::as_str).split(',') {
            // With no helper program, the kernel looks no name up.
            let Some(server) = each.strip_prefix("addr=") else {
                options.push(each.to_owned());
                continue;
            };
            let found =
                tokio::net::lookup_host((server, 0)).await.ok().and_then(|mut all| all.next());
            options.push(format!(
                "addr={}",
                found.ok_or_else(|| refused(format!("cannot find {server}")))?.ip()
            ));
        }
        let words = [
            "--internal-only",
            "-t",
            option("type")?,
            "-o",
            &options.join(","),
            "--",
            option("device")?,
            target,
        ];
        program::run("mount", &words, "").await.map(drop).map_err(refused)
    }

    pub async fn release(&self, volume: &Volume) -> Result<()> {
        let (path, is_mount) = (self.path(&volume.runtime_name)?, !volume.options.is_empty());
        blocking(move || {
            rootfs::unmount(&path);
            drop(std::fs::remove_file(beside(&path, FILLING)));
            // If it is still mounted, what is in it is somebody else's.
            if is_mount && path.exists() { std::fs::remove_dir(path) } else { remove_tree(&path) }
        })
        .await
    }

    /// Each that is still empty gets the image's files at its target, with their owner and mode.
    pub async fn fill(&self, root: &Mounted, volumes: &[Mount]) -> Result<()> {
        for volume in volumes {
            let Ok((_handle, source)) = rootfs::find(&root.path, &volume.target) else { continue };
            let turn = self.turn_of(volume);
            let _alone = turn.lock().await;
            if source.is_dir() && is_unfilled(volume).await? {
                let (source, memo) =
                    (format!("{}/.", source.display()), beside(volume.source.as_ref(), FILLING));
                std::fs::write(&memo, "").map_err(refused)?;
                // A filling that is resumed must keep what has been written since.
                let words = ["-au", &source, &volume.source];
                program::run_within(LONGEST_FILLING, "cp", &words, "").await.map_err(refused)?;
                std::fs::remove_file(memo).map_err(refused)?;
            }
        }
        Ok(())
    }

    fn turn_of(&self, volume: &Mount) -> Arc<tokio::sync::Mutex<()>> {
        let mut all = lock(&self.filling);
        all.retain(|_, it| it.strong_count() > 0);
        let own = all.get(&volume.source).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(volume.source.clone(), Arc::downgrade(&own));
        own
    }
}

/// No volume's name begins with a dot.
fn beside(volume: &Path, what: &str) -> PathBuf {
    volume.with_file_name(format!(".{}.{what}", volume.file_name().unwrap_or_default().display()))
}

/// A directory, unless there is anything of that name.
pub async fn make(path: PathBuf) -> Result<()> {
    let name = path.display().to_string();
    let made = blocking(move || if path.exists() { Ok(()) } else { std::fs::create_dir_all(path) });
    made.await.map_err(|why| refused(format!("cannot make {name}: {}", why.message())))
}

pub async fn is_unfilled(volume: &Mount) -> Result<bool> {
    let path = PathBuf::from(&volume.source);
    let is_empty = |path| std::fs::read_dir(path).is_ok_and(|mut all| all.next().is_none());
    blocking(move || Ok(beside(&path, FILLING).exists() || is_empty(path))).await
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(path)
        .or_else(|why| if why.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(why) })
}
