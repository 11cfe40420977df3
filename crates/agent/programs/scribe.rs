//! `scribe FILE BYTES FILES` writes a container's output under containerd, which runs one beside
//! each container, so that no container waits for the agent. It is apart from `homeport`, each
//! copy of which would take megabytes.
//!
//! A line is `NANOSECONDS PIPE END TEXT`. PIPE is `o` or `e`, and END is `F` if the text ended its line, or else `P`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

/// As in Docker.
const LONGEST_PIECE: u64 = 16 << 10;

struct Log {
    path: String,
    most_bytes: u64,
    most_files: u64,
    file: File,
    /// With what is `waiting`.
    length: u64,
    waiting: Vec<u8>,
    latest: u128,
}

fn main() -> io::Result<()> {
    let mut words = std::env::args().skip(1);
    let path = words.next().unwrap_or_default();
    let [most_bytes, most_files] =
        [(); 2].map(|()| words.next().and_then(|it| it.parse().ok()).unwrap_or(u64::MAX));
    let file = open(&path)?;
    let (length, waiting) = (file.metadata()?.len(), Vec::new());
    let log = Mutex::new(Log { path, most_bytes, most_files, file, length, waiting, latest: 0 });
    let (out, err) = (File::open("/proc/self/fd/3")?, File::open("/proc/self/fd/4")?);
    std::thread::scope(|scope| {
        scope.spawn(|| copy(err, 'e', &log));
        copy(out, 'o', &log)
    })
}

fn open(path: &str) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn copy(pipe: File, name: char, log: &Mutex<Log>) -> io::Result<()> {
    let (mut pipe, mut piece) = (BufReader::new(pipe), Vec::new());
    while (&mut pipe).take(LONGEST_PIECE).read_until(b'\n', &mut piece)? > 0 {
        let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
        // A full disk loses lines, and must not stop the container.
        let _ = log.add(name, &piece);
        if !pipe.buffer().contains(&b'\n') {
            log.flush();
        }
        piece.clear();
    }
    Ok(())
}

impl Log {
    fn add(&mut self, pipe: char, piece: &[u8]) -> io::Result<()> {
        if self.length >= self.most_bytes {
            self.rotate()?;
        }
        // No two have one time, so that a time is a place in the log.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        self.latest = now.max(self.latest + 1);
        let (text, end) = piece.strip_suffix(b"\n").map_or((piece, 'P'), |text| (text, 'F'));
        let before = self.waiting.len();
        write!(self.waiting, "{} {pipe} {end} ", self.latest)?;
        self.waiting.extend_from_slice(text);
        self.waiting.push(b'\n');
        self.length += (self.waiting.len() - before) as u64;
        Ok(())
    }

    fn flush(&mut self) {
        if self.file.write_all(&self.waiting).is_err() {
            // Half a line would spoil the next.
            self.length -= self.waiting.len() as u64;
            let _ = self.file.set_len(self.length);
        }
        self.waiting.clear();
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.flush();
        let name = |age| if age == 0 { self.path.clone() } else { format!("{}.{age}", self.path) };
        // First, or each line that found the disk full would push out an older file.
        let draft = format!("{}-new", self.path);
        let fresh = open(&draft)?;
        let _ = fs::remove_file(name(self.most_files - 1));
        for age in (1..self.most_files).rev() {
            let _ = fs::rename(name(age - 1), name(age));
        }
        (self.file, self.length) = (fresh, 0);
        fs::rename(draft, &self.path)
    }
}
