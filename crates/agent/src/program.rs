//! Running one of the host's own tools.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(30);

/// Gives what it printed or, in one line, why it failed. No shell is involved.
pub async fn run(
    program: &str,
    arguments: &[impl AsRef<OsStr>],
    input: &str,
) -> Result<String, String> {
    run_within(DEADLINE, program, arguments, input).await
}

pub async fn run_within(
    deadline: Duration,
    program: &str,
    arguments: &[impl AsRef<OsStr>],
    input: &str,
) -> Result<String, String> {
    let run = async {
        let mut command = Command::new(overlay::find_program(program).unwrap_or(program.into()));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(input.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let output =
        tokio::time::timeout(deadline, run).await.map_err(|_| format!("{program} hung"))?;
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed: {}", complaint.lines().next().unwrap_or_default()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
