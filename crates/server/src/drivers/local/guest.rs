//! What runs inside a local instance, in its directory: its services, its user data and its agent.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::net::{TcpListener, UnixStream};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::relay::{PAUSE_AFTER_ACCEPT_FAILS, Target};
use super::{
    ADDRESS, API_ADDRESS, API_SOCKET, DOCKER_SOCKET, LOOK_EVERY, ORDER, OUTCOME, Order, metadata,
};
use crate::drivers::tail;

/// Where `boot.sh` puts the driver's directory.
const INSTANCES: &str = "/run/instances";
const DOCKER: &str = "/var/run/docker.sock";
const DOCKER_LOG: &str = "/var/log/docker.log";
const FIRST_RESTART: Duration = Duration::from_millis(500);
const LONGEST_RESTART: Duration = Duration::from_secs(10);

/// Returns only if the instance cannot boot.
pub async fn run() -> io::Result<()> {
    // Anywhere else, it would change this machine's own network.
    let home = std::env::current_dir()?;
    if home.parent() != Some(Path::new(INSTANCES)) {
        return Err(io::Error::other("only the local instance driver runs this command"));
    }
    let order: Order = serde_json::from_slice(&fs::read(ORDER)?)?;
    let booted = boot(&order).await;
    fs::write("outcome.new", booted.as_ref().err().map(ToString::to_string).unwrap_or_default())?;
    fs::rename("outcome.new", OUTCOME)?;
    if booted.is_err() {
        return Ok(());
    }

    let mut agent = Command::new(std::env::current_exe()?);
    agent.arg("agent").envs(&order.agent_config).envs([
        ("HOMEPORT_DATA_DIR", home.display().to_string()),
        ("HOMEPORT_CPU_UNITS", (u64::from(order.vcpus) * 1024).to_string()),
        ("HOMEPORT_MEMORY_MIB", order.memory_mib.to_string()),
        ("HOMEPORT_IMAGE_SOURCE", format!("unix://{INSTANCES}/{DOCKER_SOCKET}")),
    ]);
    if !order.metadata.is_disabled {
        agent.env("HOMEPORT_INSTANCE_METADATA", format!("http://{}", metadata::ADDRESS));
    }
    keep_running(agent).await
}

async fn boot(order: &Order) -> io::Result<()> {
    metadata::start(order, fs::read_to_string(ADDRESS)?).await?;
    tokio::spawn(relay_api(TcpListener::bind(API_ADDRESS).await?));
    start_docker().await?;
    match &order.user_data {
        Some(text) => run_user_data(&STANDARD.decode(text).map_err(io::Error::other)?).await,
        None => Ok(()),
    }
}

async fn relay_api(listener: TcpListener) {
    let server = Target::Unix(Path::new(INSTANCES).join(API_SOCKET));
    loop {
        match listener
            .accept()
            .await
            .and_then(|(client, _)| client.set_nodelay(true).and(Ok(client)))
        {
            Ok(client) => server.carry(client),
            Err(_) => sleep(PAUSE_AFTER_ACCEPT_FAILS).await,
        }
    }
}

async fn start_docker() -> io::Result<()> {
    let (log, mut dockerd) = (File::create(DOCKER_LOG)?, Command::new("dockerd"));
    dockerd.arg("--data-root").arg(std::path::absolute("docker")?);
    let mut first = dockerd.stdout(log.try_clone()?).stderr(log).spawn()?;
    // It listens early, and keeps callers waiting until it is ready.
    while UnixStream::connect(DOCKER).await.is_err() {
        if first.try_wait()?.is_some() {
            let log = tail(Path::new(DOCKER_LOG)).unwrap_or_default();
            return Err(io::Error::other(format!("Its Docker daemon did not start:\n{log}")));
        }
        sleep(LOOK_EVERY).await;
    }
    tokio::spawn(async move {
        first.wait().await?;
        keep_running(dockerd).await
    });
    Ok(())
}

async fn run_user_data(script: &[u8]) -> io::Result<()> {
    if !script.starts_with(b"#!") {
        return Err(io::Error::other("The local driver runs only user data that starts with #!."));
    }
    let path = std::path::absolute("user-data")?;
    fs::write(&path, script)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
    let failure = match Command::new(path).stdin(Stdio::null()).status().await {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => {
            let first_line = script.split(|byte| *byte == b'\n').next().unwrap_or_default();
            format!("cannot run {:.100}: {error}", first_line.escape_ascii().to_string())
        }
    };
    Err(io::Error::other(format!("Its user data failed ({failure}).")))
}

/// As an init system would.
async fn keep_running(mut command: Command) -> io::Result<()> {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        command.status().await?;
        failures = if began.elapsed() > LONGEST_RESTART { 1 } else { failures + 1 };
        sleep(model::backoff(failures, FIRST_RESTART, LONGEST_RESTART)).await;
    }
}
