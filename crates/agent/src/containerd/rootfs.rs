//! Looks inside a container's files. They are a stranger's, so no link may lead out of them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::UnmountFlags;

use super::api::{Mount, Result, refused};
use crate::program;

/// A snapshot, until this is dropped.
pub struct Mounted {
    pub path: PathBuf,
}

impl Mounted {
    pub async fn new(mounts: &[Mount], path: PathBuf) -> Result<Self> {
        std::fs::create_dir(&path).map_err(refused)?;
        let own = Self { path };
        for Mount { kind, source, options } in mounts {
            // The options must fit a page, so the layers are named from the directory that has them.
            let upper = options.iter().find_map(|it| it.strip_prefix("upperdir="));
            let layers = upper.and_then(|it| Path::new(it).ancestors().nth(2)?.to_str());
            let options = options.join(",");
            let options =
                layers.map_or(options.clone(), |it| options.replace(&format!("{it}/"), ""));
            let (target, kind) = (own.path.to_string_lossy(), kind.replace("fuse3.", "fuse."));
            let words = [
                "-C",
                layers.unwrap_or("/"),
                // The newer system call takes no option of over 256 bytes.
                "LIBMOUNT_FORCE_MOUNT2=always",
                "mount",
                "-t",
                &kind,
                "-o",
                &options,
                "--",
                source,
                &target,
            ];
            program::run("env", &words, "").await.map_err(refused)?;
        }
        Ok(own)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        unmount(&self.path);
    }
}

/// Where nothing is mounted, that is no error.
pub fn unmount(path: &Path) {
    while rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
}

/// Gives a name by which it can be opened while the handle lasts. No device or pipe is opened.
pub fn find(root: &Path, path: &str) -> io::Result<(OwnedFd, PathBuf)> {
    let (flags, how) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    let handle = openat2(File::open(root)?, path, flags, Mode::empty(), how)?;
    let name = format!("/proc/{}/fd/{}", std::process::id(), handle.as_raw_fd());
    Ok((handle, name.into()))
}
