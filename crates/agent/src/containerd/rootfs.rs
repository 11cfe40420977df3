//! Looks inside a container's files. They are a stranger's, so no link may lead out of them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::UnmountFlags;
use serde::Serialize;

use super::api::{Mount, Result, refused};
use crate::program;

const LONGEST_TABLE: u64 = 8 << 20;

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

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    uid: u32,
    gid: u32,
    additional_gids: Vec<u32>,
}

impl User {
    /// One that needs no look at the image.
    pub fn plain(text: &str) -> Option<Self> {
        let (uid, gid) = if text.is_empty() { ("0", "0") } else { text.split_once(':')? };
        let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
        Some(Self { uid, gid, additional_gids: vec![gid] })
    }

    pub fn find(root: &Path, text: &str) -> Result<Self> {
        let read = |path| {
            let mut bytes = Vec::new();
            match find(root, path) {
                Ok((_handle, name)) if name.is_file() => {
                    _ = File::open(&name)?.take(LONGEST_TABLE).read_to_end(&mut bytes)?
                }
                Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
                _ => {}
            }
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let [users, groups] = ["/etc/passwd", "/etc/group"]
            .map(|path| read(path).map_err(|why| refused(format!("cannot read {path}: {why}"))));
        Self::plain(text).map_or_else(|| Self::among(text, &users?, &groups?), Ok)
    }

    fn among(text: &str, users: &str, groups: &str) -> Result<Self> {
        fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
            table
                .lines()
                .map(|line| Vec::from_iter(line.trim().split(':')))
                .filter(|row| row.len() >= 4)
        }
        let number = |row: Option<&Vec<&str>>, wanted: &str, what: &str| {
            let absent =
                || refused(format!("unable to find {what} {wanted}: the image has no such entry"));
            wanted.parse::<u32>().ok().or_else(|| row?[2].parse().ok()).ok_or_else(absent)
        };
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let own = rows(users).find(|row| row[0] == user || row[2] == user);
        let (uid, mut additional_gids) = (number(own.as_ref(), user, "user")?, Vec::new());
        let gid = match (group, own) {
            ("", None) => 0,
            ("", Some(own)) => {
                let theirs = rows(groups).filter(|row| row[3].split(',').any(|it| it == own[0]));
                additional_gids.extend(theirs.filter_map(|row| row[2].parse::<u32>().ok()));
                number(None, own[3], "group")?
            }
            _ => number(rows(groups).find(|row| row[0] == group).as_ref(), group, "group")?,
        };
        additional_gids.insert(0, gid);
        Ok(Self { uid, gid, additional_gids })
    }
}

#[test]
fn a_user_is_found_as_docker_finds_it() {
    let find = |text| {
        let found =
            User::among(text, "root:x:0:0::/:\nann:x:7:8::/:\n", "staff:x:8:\nweb:x:9:bob,ann\n");
        found.map(|it| (it.uid, it.additional_gids)).ok()
    };
    assert_eq!([find("ann"), find("7")], [Some((7, vec![8, 9])), Some((7, vec![8, 9]))]);
    assert_eq!([find("ann:web"), find("50")], [Some((7, vec![9])), Some((50, vec![0]))]);
    assert_eq!([find("bob"), find("ann:none"), find("-1")], [None, None, None]);
}
