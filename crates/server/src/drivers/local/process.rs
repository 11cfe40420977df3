//! A process that may outlive the server that started it.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Its id may be used again, so it is known by its start as well.
pub struct Process {
    pid: Pid,
    birth: String,
}

impl Process {
    /// The caller keeps the process waiting until this has returned, so that none goes unrecorded.
    pub fn record(pid: u32, path: &Path) -> io::Result<Self> {
        let pid =
            i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput)?;
        let birth = birth(pid).unwrap_or_default();
        fs::write(path, format!("{} {birth}", pid.as_raw_pid()))?;
        Ok(Self { pid, birth })
    }

    /// `None` unless it still runs.
    pub fn find(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        let (pid, birth) = text.split_once(' ')?;
        let pid = Pid::from_raw(pid.parse().ok().filter(|pid| *pid > 1)?)?;
        Some(Self { pid, birth: birth.to_owned() }).filter(Self::is_alive)
    }

    pub fn is_alive(&self) -> bool {
        birth(self.pid).is_some_and(|birth| birth == self.birth)
    }

    pub fn kill(&self) {
        if self.is_alive() {
            let _ = kill_process(self.pid, Signal::KILL);
        }
    }

    /// Only a parent can be told of an end, so this looks.
    pub async fn ended(&self) {
        while self.is_alive() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

/// The boot and the tick at which it started. `None` once it has exited.
fn birth(pid: Pid) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // Its name, in brackets, may have spaces. The state comes next, and the start 19 fields on.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let start = fields.get(19).filter(|_| !["Z", "X"].contains(&fields[0]))?;
    Some(format!("{}/{start}", boot.trim()))
}
