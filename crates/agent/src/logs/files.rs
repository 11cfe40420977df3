//! Reads a log that is `NAME`, `NAME.1` and so on. Docker's own follower skips and repeats whole
//! files as they rotate.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use engine::runtime::CallError;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Notify;

use super::doorbells::Doorbells;
use crate::runtime::{Record, Records};

const READ_BYTES: u64 = 128 << 10;
/// An open file can be read after Docker has deleted it, which carries us through a burst.
const MOST_OPEN: usize = 16;

struct Log {
    path: PathBuf,
    format: Format,
    /// Oldest first, with their inodes. The first is being read.
    files: VecDeque<(File, u64)>,
    unfinished_line: Vec<u8>,
}

/// `None` for a line that a crash has torn.
type Format = fn(&[u8]) -> Option<Record>;

/// `None` if the files are not ours to read. To `follow` is to wait at the end for more.
pub fn read(path: PathBuf, format: Format, since: i64, follow: bool) -> Option<Records> {
    static DOORBELLS: LazyLock<Option<Arc<Doorbells>>> = LazyLock::new(Doorbells::start);
    let doorbell = if follow { Some(DOORBELLS.as_ref()?.on(path.parent()?)?) } else { None };
    Some(Log::open(path, format, since)?.records(doorbell).fuse().boxed())
}

impl Log {
    /// Those last written before `since` are left out.
    fn open(path: PathBuf, format: Format, since: i64) -> Option<Self> {
        let mut files: VecDeque<_> = newest_first(&path).collect();
        files.make_contiguous().reverse();
        while files.len() > 1 && files[0].0.metadata().is_ok_and(|file| file.mtime() < since) {
            files.pop_front();
        }
        (!files.is_empty()).then_some(Self { path, format, files, unfinished_line: Vec::new() })
    }

    fn records(self, doorbell: Option<Arc<Notify>>) -> Records {
        let batches = stream::try_unfold((self, doorbell), async |(mut log, doorbell)| {
            loop {
                let read;
                (read, log) = tokio::task::spawn_blocking(|| (log.read(), log)).await?;
                match (read?, &doorbell) {
                    (Some(records), _) => {
                        return Ok(Some((stream::iter(records).map(Ok), (log, doorbell))));
                    }
                    (None, Some(bell)) => bell.notified().await,
                    (None, None) => return Ok(None),
                }
            }
        });
        batches
            .map_err(|error: io::Error| CallError::Unknown(error.to_string()))
            .try_flatten()
            .boxed()
    }

    /// `None` at the end.
    fn read(&mut self) -> io::Result<Option<Vec<Record>>> {
        // First, because a file is whole once it has a successor.
        let is_unbroken = self.files.len() >= MOST_OPEN || self.open_successors();
        while let Some((file, _)) = self.files.front() {
            let mut bytes = std::mem::take(&mut self.unfinished_line);
            let length = file.take(READ_BYTES).read_to_end(&mut bytes)?;
            let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            self.unfinished_line = bytes[whole..].to_vec();
            if length > 0 {
                return Ok(Some(
                    bytes[..whole].split(|byte| *byte == b'\n').filter_map(self.format).collect(),
                ));
            } else if file.metadata()?.len() < { file }.stream_position()? {
                return Err(io::Error::other("somebody has emptied the log"));
            } else if self.files.len() == 1 {
                break;
            }
            self.files.pop_front();
            self.unfinished_line.clear();
        }
        is_unbroken
            .then_some(None)
            .ok_or_else(|| io::Error::other("the log has rotated past its reader"))
    }

    /// `false` if our newest file has gone, so that others may have too.
    fn open_successors(&mut self) -> bool {
        let (known, mut newer) = (self.files.back().map(|(_, inode)| *inode), Vec::new());
        for (file, inode) in newest_first(&self.path) {
            if Some(inode) == known {
                self.files.extend(newer.into_iter().rev());
                return true;
            }
            newer.push((file, inode));
        }
        false
    }
}

/// Rotation moves files the way that we go, so we may meet one twice but pass none.
fn newest_first(path: &Path) -> impl Iterator<Item = (File, u64)> {
    let (mut misses, mut previous) = (0, None);
    let names = (0..).map(move |age| {
        if age == 0 { path.to_owned() } else { path.with_added_extension(age.to_string()) }
    });
    let files = names.map(|name| {
        File::open(name).ok().and_then(|file| Some((file.metadata().ok()?.ino(), file)))
    });
    let files = files.take_while(move |file| {
        // While it rotates, one name is free.
        misses = if file.is_some() { 0 } else { misses + 1 };
        misses < 3
    });
    files
        .flatten()
        .filter(move |(inode, _)| previous.replace(*inode) != Some(*inode))
        .map(|(inode, file)| (file, inode))
}
