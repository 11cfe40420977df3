//! Whom a container's process runs as, by its own `passwd` and `group`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;

use super::api::{Result, refused};
use super::rootfs::find;

const LONGEST_TABLE: u64 = 8 << 20;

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
                // The kernel's files, a read of which may never end, have no length.
                Ok((_handle, name))
                    if name.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) =>
                {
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
