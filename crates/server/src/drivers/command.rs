//! The `command` driver: `PROGRAM launch|terminate|list`, with JSON in and out.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use control::capacity::machines::Answer;
use model::{MachineId, Timestamp};
use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use super::{Listing, MOST_PRINTED_BYTES, Order, overflow, tail};
use crate::Fatal;

/// Kills its process group if its input closes, as it does when the server is killed.
const WARDEN: &str = "read -r _; kill -s KILL 0";
const MEASURE_EVERY: Duration = Duration::from_millis(100);

pub struct Command {
    program: PathBuf,
    directory: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Done {
    address: Option<IpAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    instances: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    instance_id: MachineId,
    interruption_time: Option<String>,
}

/// One run. Its output goes to files, since a pipe would stay open in any daemon that it starts.
struct Run {
    stem: PathBuf,
    /// Leads the process group until the program has exited.
    warden: Option<Child>,
}

impl Command {
    pub fn new(program: &Path, directory: PathBuf) -> Result<Self, Fatal> {
        let found = program.canonicalize().and_then(|path| {
            rustix::fs::access(&path, Access::EXEC_OK)?;
            if path.is_file() {
                std::path::absolute(program)
            } else {
                Err(io::ErrorKind::IsADirectory.into())
            }
        });
        let unusable =
            |error| Fatal(format!("cannot run the instance driver {}: {error}", program.display()));
        Ok(Self { program: found.map_err(unusable)?, directory })
    }

    pub async fn launch(&self, order: &Order, deadline: Duration) -> Answer {
        self.act("launch", order.instance_id, order, deadline).await
    }

    pub async fn terminate(&self, id: MachineId, deadline: Duration) -> Answer {
        let answer = self.act("terminate", id, &json!({"instanceId": id}), deadline).await;
        // Or it would take the place of what a failed launch printed.
        Answer { output: answer.output.filter(|_| answer.failure.is_some()), ..answer }
    }

    async fn act(
        &self,
        verb: &str,
        id: MachineId,
        input: &impl Serialize,
        deadline: Duration,
    ) -> Answer {
        let (outcome, output) = self.call::<Done>(verb, &id.to_string(), input, deadline).await;
        let address = outcome.as_ref().ok().and_then(|done| Some(done.address?.to_string()));
        Answer { failure: outcome.err(), address, output }
    }

    pub async fn list(&self, deadline: Duration) -> Result<Listing, String> {
        let (outcome, output) = self.call::<Listed>("list", "list", &json!({}), deadline).await;
        let listed = outcome.map_err(|cause| format!("{cause} {}", output.unwrap_or_default()))?;
        let entry = |Entry { instance_id, interruption_time }| {
            let time = interruption_time.map(|text| text.parse::<jiff::Timestamp>()).transpose();
            let time = time
                .map_err(|why| format!("The interruptionTime of {instance_id} is wrong: {why}."))?;
            Ok((instance_id, time.map(|time| Timestamp(time.as_millisecond()))))
        };
        listed.instances.into_iter().map(entry).collect()
    }

    /// Gives the answer, and the end of what else there is to read. Calls with one `key` never overlap.
    async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        key: &str,
        input: &impl Serialize,
        deadline: Duration,
    ) -> (Result<T, String>, Option<String>) {
        let mut run = Run { stem: self.directory.join(key), warden: None };
        let printed =
            tokio::time::timeout(deadline, run.complete(&self.program, verb, input)).await;
        let printed = match printed {
            Ok(Ok(printed)) => Ok(printed),
            Ok(Err(error)) => Err(format!("failed: {error}")),
            Err(_) => Err(format!("did not answer within {} s", deadline.as_secs())),
        };
        let outcome = printed.and_then(|text| {
            let json = if text.trim().is_empty() { "{}" } else { &text };
            serde_json::from_str(json)
                .map_err(|e| format!("printed what is not its JSON: {:.200}", e.to_string()))
        });
        let files = [Some("err"), outcome.is_err().then_some("out")].into_iter().flatten();
        let tails: Vec<_> = files.filter_map(|kind| tail(&run.path(kind))).collect();
        let outcome = outcome.map_err(|cause| format!("The instance driver's {verb} {cause}."));
        (outcome, Some(tails.join("\n")).filter(|text| !text.is_empty()))
    }
}

impl Run {
    fn path(&self, kind: &str) -> PathBuf {
        self.stem.with_extension(kind)
    }

    async fn complete(
        &mut self,
        program: &Path,
        verb: &str,
        input: &impl Serialize,
    ) -> io::Result<String> {
        let mut shell = tokio::process::Command::new("/bin/sh");
        self.warden =
            Some(shell.args(["-c", WARDEN]).process_group(0).stdin(Stdio::piped()).spawn()?);
        let group = self.group().ok_or(io::ErrorKind::NotFound)?;
        let mut command = tokio::process::Command::new(program);
        command.arg(verb).process_group(group.as_raw_pid()).stdin(Stdio::piped());
        command.stdout(File::create(self.path("out"))?).stderr(File::create(self.path("err"))?);
        let mut child = command.spawn()?;

        let (stdin, mut json) = (child.stdin.take(), serde_json::to_vec(input)?);
        json.push(b'\n');
        let feed_and_measure = async {
            if let Some(mut stdin) = stdin {
                // It need not read.
                let _ = stdin.write_all(&json).await;
            }
            while !self.has_overflowed() {
                tokio::time::sleep(MEASURE_EVERY).await;
            }
        };
        let status = tokio::select! { status = child.wait() => Some(status?), () = feed_and_measure => None };
        // What a program that has exited left running is its own affair.
        if let Some(mut warden) = self.warden.take_if(|_| status.is_some()) {
            warden.start_kill()?;
            warden.wait().await?;
        }
        match status.filter(|_| !self.has_overflowed()) {
            Some(status) if status.success() => {
                Ok(String::from_utf8_lossy(&fs::read(self.path("out"))?).into_owned())
            }
            Some(status) => Err(io::Error::other(status.to_string())),
            None => Err(overflow()),
        }
    }

    fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.warden.as_ref()?.id()?.try_into().ok()?)
    }

    fn has_overflowed(&self) -> bool {
        let size = |kind| fs::metadata(self.path(kind)).map_or(0, |file| file.len());
        size("out") + size("err") > MOST_PRINTED_BYTES
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, Signal::KILL);
        }
        for kind in ["out", "err"] {
            let _ = fs::remove_file(self.path(kind));
        }
    }
}
