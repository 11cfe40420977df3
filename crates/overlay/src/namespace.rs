//! Doing things inside a network namespace.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// With no file it is the process's own.
#[derive(Clone, Default)]
pub struct Namespace(Option<Arc<File>>);

impl Namespace {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(Some(Arc::new(File::open(path)?))))
    }

    /// On a thread that ends afterwards, since a runtime's own must never move. Sockets and
    /// processes that it makes stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Some(file) = &self.0 else { return work() };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            thread?.join().map_err(|_| io::Error::other("a thread panicked"))?
        })
    }

    /// No word of the line comes from a user, and no shell is involved.
    pub(crate) fn run(&self, line: &str, input: &str) -> io::Result<String> {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let path =
            find(program).ok_or_else(|| io::Error::other(format!("{program} is not installed")))?;
        let mut command = Command::new(path);
        command
            .args(arguments.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = self.enter(|| command.spawn())?;
        let output = std::thread::scope(|scope| {
            // If it ends without reading, its status says why.
            let stdin = child.stdin.take();
            scope.spawn(move || stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            child.wait_with_output()
        })?;
        if !output.status.success() {
            let complaint: Vec<_> =
                str::from_utf8(&output.stderr).unwrap_or_default().lines().take(2).collect();
            return Err(io::Error::other(format!("`{line}` failed: {}", complaint.join(" "))));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub(crate) fn ip(&self, lines: &[String]) -> io::Result<()> {
        if lines.is_empty() {
            Ok(())
        } else {
            self.run("ip -batch -", &(lines.join("\n") + "\n")).map(drop)
        }
    }

    /// Replaces a table in one transaction. Adding it first makes deleting it safe.
    pub(crate) fn set_table(&self, name: &str, body: Option<&str>) -> io::Result<()> {
        let new = body.map(|body| format!("table ip {name} {{\n{body}}}\n")).unwrap_or_default();
        self.run("nft --file -", &format!("add table ip {name}\ndelete table ip {name}\n{new}"))
            .map(drop)
    }
}

/// Also where root's tools are, which a `PATH` may lack.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    directories.map(|directory| directory.join(program)).find(|file| file.is_file())
}
