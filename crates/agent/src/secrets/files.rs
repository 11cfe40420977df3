//! Secrets as files, on a file system that is in memory.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;

use model::TaskId;
use rustix::fs::{Access, access, statfs};

const TMPFS: u32 = 0x0102_1994;

/// Returns its path.
pub fn write(agent_id: &str, task: TaskId, name: &str, value: &[u8]) -> io::Result<String> {
    let directory = directories(agent_id, task).next();
    let directory =
        directory.ok_or_else(|| io::Error::other("neither /run nor /dev/shm is a tmpfs"))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    // Anyone can make a name in /dev/shm.
    let found = fs::symlink_metadata(&directory)?;
    if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not ours alone", directory.display())));
    }
    let file = directory.join(name);
    let _ = fs::remove_file(&file);
    fs::write(&file, value)?;
    // The container may run as anyone. The directory keeps this machine's users out.
    fs::set_permissions(&file, Permissions::from_mode(0o444))?;
    Ok(file.display().to_string())
}

pub fn remove(agent_id: &str, task: TaskId) -> io::Result<()> {
    directories(agent_id, task).try_for_each(|directory| match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}

/// Where a task's files can be, the best first.
fn directories(agent_id: &str, task: TaskId) -> impl Iterator<Item = PathBuf> {
    let is_usable = |root: &&str| {
        access(*root, Access::WRITE_OK).is_ok()
            && statfs(*root).is_ok_and(|it| it.f_type.try_into() == Ok(TMPFS))
    };
    ["/run", "/dev/shm"]
        .into_iter()
        .filter(is_usable)
        .map(move |root| format!("{root}/homeport-{agent_id}-{task}").into())
}
