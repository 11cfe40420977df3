//! `homeport gateway`: its files, and how `up` keeps one running.

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws::client::{Client, Endpoints};
use model::network::plan::Plan;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::cli::{DaemonArgs, GatewayArgs};
use crate::data_dir::{self, DataDir};
use crate::env;

const IDENTITY: &str = "gateway.json";
const PLAN: &str = "plan.json";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
}

struct Home<'a> {
    data: &'a DataDir,
    server: Option<Endpoints>,
    /// That of `up` serves its own server, whatever the environment says.
    is_local: bool,
    plan: PathBuf,
}

impl gateway::Home for Home<'_> {
    fn client(&self) -> Result<Client, String> {
        let named = self.server.as_ref().map(Endpoints::to_string).or_else(env::endpoint_url);
        env::client_of(self.data, named.filter(|_| !self.is_local), Duration::ZERO)
            .map_err(|error| format!("{error:#}"))
    }

    fn load_plan(&self) -> Option<Plan> {
        // A parser's message might quote a private key.
        data_dir::read(&self.plan).inspect_err(|error| tracing::warn!("{error}")).ok()?
    }

    fn store_plan(&self, text: &str) {
        if let Err(error) = agent::replace_file(&self.plan, text) {
            tracing::warn!("cannot store the plan, so a restart needs the server: {error}");
        }
    }
}

pub async fn run(
    data: &DataDir,
    server: Option<Endpoints>,
    is_of_up: bool,
    args: GatewayArgs,
    daemon: &DaemonArgs,
    stop: CancellationToken,
) -> Result<()> {
    let home = Home { data, server, is_local: is_of_up, plan: data.gateway().join(PLAN) };
    let servers = gateway::Home::client(&home).map_err(anyhow::Error::msg)?.endpoints().clone();
    if let Some(url) = servers.exposed().filter(|_| !daemon.insecure_http && !is_of_up) {
        bail!(
            "{url} is plain HTTP: use https://, or pass --insecure-http if the network is trusted"
        );
    }
    let Ok(mut lock) = lock(data)? else {
        bail!("another gateway is running in {}", data.gateway().display())
    };
    lock.set_len(0)?;
    write!(lock, "{}", std::process::id())?;
    let path = data.gateway().join(IDENTITY);
    let new = || {
        Ok(Identity {
            id: std::fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned(),
        })
    };
    let identity = data_dir::read(&path)?.map_or_else(new, anyhow::Ok)?;
    data_dir::write(&path, &identity)?;
    let address =
        args.overlay_address.unwrap_or_else(|| overlay::own_address(servers.first().host()));
    let obstacle = overlay::obstacle()
        .or((!args.vpc_networking).then(|| "its VPC networking is turned off".to_owned()));
    obstacle.iter().for_each(|why| tracing::info!("this gateway cannot reach awsvpc tasks: {why}"));
    let settings = gateway::Settings {
        id: identity.id,
        endpoint: obstacle.map_or(Ok(SocketAddr::from((address, args.gateway_overlay_port))), Err),
        address: args.gateway_address,
        access_log: args.access_log,
        metrics: args.gateway_metrics,
        most_connections: crate::daemons::most_connections() * 2 / 3,
        ends_when_idle: is_of_up,
    };
    Ok(gateway::run(settings, &home, stop).await?)
}

/// Stops the directory's gateway, and removes what it has made of VPCs.
pub async fn reset(data: &DataDir) -> Result<()> {
    let Some(Identity { id }) = data_dir::read(&data.gateway().join(IDENTITY))? else {
        return Ok(());
    };
    for _ in 0..300 {
        match lock(data)? {
            Ok(_held) => {
                // It has private keys.
                drop(std::fs::remove_file(data.gateway().join(PLAN)));
                return Ok(gateway::reset(&id)?);
            }
            Err(pid) => drop(pid.map(|pid| kill_process(pid, Signal::TERM))),
        }
        sleep(Duration::from_millis(50)).await;
    }
    bail!("the gateway has not stopped. Stop `homeport up` first")
}

/// Runs for ever. The process is left alone when we end, so that traffic outlives the server.
pub async fn keep_running(data: &DataDir, args: &GatewayArgs, until_needed: impl AsyncFn()) {
    let start = || {
        let log = File::options().create(true).append(true).open(data.gateway().join("log"))?;
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.args(["gateway", "--of-up", "--data-dir"]).arg(data.path()).envs(args.variables());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .process_group(0)
            .spawn()
            .context("cannot start it")
    };
    loop {
        until_needed().await;
        let ended = async {
            let is_absent = lock(data)?.is_ok();
            if is_absent {
                tracing::info!(log = %data.gateway().join("log").display(), "starting a gateway");
                let status = start()?.wait().await?;
                ensure!(status.success(), "it ended with {status}");
            }
            anyhow::Ok(())
        };
        if let Err(error) = ended.await {
            tracing::error!("the gateway failed: {error:#}");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// The lock, or the process that holds it.
fn lock(data: &DataDir) -> Result<Result<File, Option<Pid>>> {
    let path = data_dir::create_private(data.gateway())?.join("lock");
    let (mut file, mut pid) =
        (File::options().create(true).read(true).append(true).open(path)?, String::new());
    if file.try_lock().is_ok() {
        return Ok(Ok(file));
    }
    file.read_to_string(&mut pid)?;
    Ok(Err(pid.parse().ok().and_then(Pid::from_raw)))
}
