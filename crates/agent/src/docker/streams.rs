//! Containers' output, and commands inside them.

use std::path::PathBuf;
use std::time::Duration;

use aws::exec::Order;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ContainerInspectResponse, ExecConfig};
use bollard::query_parameters::{LogsOptions, ResizeExecOptions};
use engine::runtime::CallError;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::{Docker, QUICK, classify, within};
use crate::logs::files;
use crate::runtime::{Answer, Process, Record, Records, Streams};

/// Docker's own, Ctrl-P Ctrl-Q, would swallow a key that shells use.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-^,ctrl-_";
const LOOK_FOR_EXIT_EVERY: Duration = Duration::from_millis(20);

impl Streams for Docker {
    fn output<'a>(&'a self, container: &'a str, since: i64, follow: bool) -> Answer<'a, Records> {
        async move {
            let seen = within(QUICK, self.client.inspect_container(container, None)).await?;
            let own =
                plain_files(seen).and_then(|path| files::read(path, json_record, since, follow));
            Ok(own.unwrap_or_else(|| self.ask_for_output(container, since, follow)).fuse().boxed())
        }
        .boxed()
    }

    fn execute<'a>(&'a self, container: &'a str, order: &'a Order) -> Answer<'a, Process> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(order.terminal),
            detach_keys: Some(DETACH_KEYS.to_owned()),
            cmd: Some(order.command.clone()),
            user: order.user.clone(),
            ..Default::default()
        };
        async {
            let id = within(QUICK, self.client.create_exec(container, config)).await?.id;
            // Framed even with a terminal, or bollard would take some raw output for frames.
            let framed = StartExecOptions { tty: false, ..Default::default() };
            let started = within(QUICK, self.client.start_exec(&id, Some(framed))).await?;
            let StartExecResults::Attached { output, input } = started else {
                return Err(CallError::Unknown("Docker did not attach to the command".to_owned()));
            };
            let output = output.map_err(classify).map_ok(|entry| Record {
                at: 0,
                is_stderr: matches!(entry, LogOutput::StdErr { .. }),
                text: entry.into_bytes().into(),
            });
            Ok(Process { id, input, output: output.boxed() })
        }
        .boxed()
    }

    fn resize<'a>(&'a self, process: &'a str, columns: u16, rows: u16) -> Answer<'a, ()> {
        let size = ResizeExecOptions { w: columns.into(), h: rows.into() };
        within(QUICK, self.client.resize_exec(process, size)).boxed()
    }

    fn exit_code<'a>(&'a self, process: &'a str) -> Answer<'a, i32> {
        let wait = async {
            loop {
                let seen = self.client.inspect_exec(process).await?;
                match seen.exit_code.filter(|_| seen.running != Some(true)) {
                    Some(code) => return Ok(code.try_into().unwrap_or(-1)),
                    None => tokio::time::sleep(LOOK_FOR_EXIT_EVERY).await,
                }
            }
        };
        within(QUICK, wait).boxed()
    }

    fn hang_up<'a>(&'a self, process: &'a str) -> Answer<'a, ()> {
        // Docker has no call for it.
        let signal = |seen: bollard::models::ExecInspectResponse| {
            let pid = seen.pid.filter(|_| seen.running == Some(true))?;
            // Its process ids may be another machine's.
            let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
            let pid = Pid::from_raw(pid.try_into().ok()?)?;
            cgroups.contains(&seen.container_id?).then(|| kill_process_group(pid, Signal::HUP))
        };
        within(QUICK, self.client.inspect_exec(process))
            .map(move |seen| seen.map(signal).map(drop))
            .boxed()
    }
}

impl Docker {
    fn ask_for_output(&self, container: &str, since: i64, follow: bool) -> Records {
        let since = since.try_into().unwrap_or(0);
        let options = LogsOptions {
            follow,
            since,
            stdout: true,
            stderr: true,
            timestamps: true,
            ..Default::default()
        };
        let (entries, mut pipes) =
            (self.client.logs(container, Some(options)).map_err(classify), [Repeats::default(); 2]);
        let mut is_new = move |record: &Record| {
            !follow || pipes[usize::from(record.is_stderr)].is_new(record.at)
        };
        entries.try_filter_map(move |entry| future::ok(record(&entry).filter(&mut is_new))).boxed()
    }
}

/// Docker's follower may send a file again when the log rotates.
#[derive(Clone, Copy, Default)]
struct Repeats {
    latest: i64,
    is_repeating: bool,
}

impl Repeats {
    fn is_new(&mut self, at: i64) -> bool {
        // If the latest is in the future, it is the clock that has gone back.
        let has_gone_back =
            at < self.latest && jiff::Timestamp::now().as_nanosecond() > self.latest.into();
        self.is_repeating = has_gone_back || (self.is_repeating && at == self.latest);
        if !self.is_repeating {
            self.latest = at;
        }
        !self.is_repeating
    }
}

/// The path of a log whose files are neither compressed nor written over.
fn plain_files(container: ContainerInspectResponse) -> Option<PathBuf> {
    let log = container.host_config?.log_config?;
    let options = log.config.unwrap_or_default();
    let is_kept = !options.contains_key("max-size")
        || options.get("max-file").is_some_and(|files| files != "1");
    let is_plain =
        log.typ? == "json-file" && options.get("compress").is_none_or(|flag| flag == "false");
    container.log_path.filter(|_| is_kept && is_plain).map(PathBuf::from)
}

fn record(entry: &LogOutput) -> Option<Record> {
    let bytes = entry.as_ref();
    let (stamp, text) = bytes.split_at(bytes.iter().position(|byte| *byte == b' ')? + 1);
    let stamp = str::from_utf8(stamp).ok()?;
    let at = stamp.trim_end().parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?;
    let text = match entry {
        // A terminal's long line comes as one, with the time before each of its pieces.
        LogOutput::Console { .. } => String::from_utf8_lossy(text).replace(stamp, "").into(),
        _ => text.to_vec(),
    };
    Some(Record { at, is_stderr: matches!(entry, LogOutput::StdErr { .. }), text })
}

/// Of the `json-file` driver.
#[derive(Deserialize)]
struct Line<'a> {
    log: String,
    stream: &'a str,
    time: &'a str,
}

fn json_record(line: &[u8]) -> Option<Record> {
    let Line { log, stream, time } = serde_json::from_slice(line).ok()?;
    let at = time.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?;
    Some(Record { at, is_stderr: stream == "stderr", text: log.into() })
}
