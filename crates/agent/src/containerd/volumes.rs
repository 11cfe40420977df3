//! Volumes, as Docker's `local` driver has them: directories, on which a file system may be mounted.

use std::io;
use std::path::{Path, PathBuf};

use engine::{Mount, Volume};

use super::api::{Result, refused};
use super::blocking;
use super::rootfs::{self, Mounted};
use crate::program;

pub struct Volumes {
    directory: PathBuf,
    /// So that two containers do not both fill one.
    filling: tokio::sync::Mutex<()>,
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
        if volume.must_exist && !path.exists() {
            return Err(refused(format!(
                "The host has no volume '{name}'. Make {}, or set autoprovision",
                path.display()
            )));
        }
        std::fs::create_dir_all(&path).map_err(refused)?;
        let target = path.to_string_lossy();
        if volume.options.is_empty() || program::run("mountpoint", &[&*target], "").await.is_ok() {
            return Ok(());
        }
        let option = |name| {
            volume
                .options
                .get(name)
                .ok_or_else(|| refused(format!("the volume needs the option {name}")))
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
            &target,
        ];
        program::run("mount", &words, "").await.map(drop).map_err(refused)
    }

    pub async fn release(&self, volume: &Volume) -> Result<()> {
        let (path, is_mount) = (self.path(&volume.runtime_name)?, !volume.options.is_empty());
        blocking(move || {
            rootfs::unmount(&path);
            // If it is still mounted, what is in it is somebody else's.
            if is_mount && path.exists() { std::fs::remove_dir(path) } else { remove_tree(&path) }
        })
        .await
    }

    /// Each that is still empty gets the image's files at its target, with their owner and mode.
    pub async fn fill(&self, root: &Mounted, volumes: &[Mount]) -> Result<()> {
        for volume in volumes {
            let Ok((_handle, source)) = rootfs::find(&root.path, &volume.target) else { continue };
            let _alone = self.filling.lock().await;
            if source.is_dir() && is_empty(&volume.source) {
                let source = format!("{}/.", source.display());
                program::run("cp", &["-a", &source, &volume.source], "").await.map_err(refused)?;
            }
        }
        Ok(())
    }
}

pub fn is_empty(directory: &str) -> bool {
    std::fs::read_dir(directory).is_ok_and(|mut all| all.next().is_none())
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(path)
        .or_else(|why| if why.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(why) })
}
