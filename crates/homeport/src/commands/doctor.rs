//! `homeport doctor`. It changes nothing.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use agent::config::Config;
use agent::docker::Docker;
use anyhow::Result;
use aws::client::CallError;
use rustix::fs::{Access, access, statvfs};
use serde::Serialize;

use super::context::Context;
use super::exit_code;
use super::output::{Output, count, table};
use crate::cli::user::Common;
use crate::data_dir::DataDir;
use crate::env;

const LEAST_FREE_MIB: u64 = 1024;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: &'static str,
    detail: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn pass(&mut self, name: &'static str, detail: impl ToString) {
        self.0.push(Check { name, state: "OK", detail: detail.to_string() });
    }

    fn warn(&mut self, name: &'static str, detail: impl ToString) {
        self.0.push(Check { name, state: "WARNING", detail: detail.to_string() });
    }

    fn fail(&mut self, name: &'static str, detail: impl ToString) {
        self.0.push(Check { name, state: "FAILED", detail: detail.to_string() });
    }

    async fn host(&mut self, data: &DataDir) {
        let file = std::env::var_os("HOMEPORT_CONFIG");
        let config = match Config::load(file.as_deref().map(Path::new)) {
            Ok(config) => config,
            Err(error) => return self.fail("ecs.config", error),
        };
        self.pass("ecs.config", format!("an agent here joins the cluster {}", config.cluster));
        if data.runtime(&config) == agent::config::RuntimeKind::Containerd {
            return match agent::containerd::check(&config)
                .and(agent::containerd::Images::connect(&config).await)
            {
                Ok(it) => self.pass(
                    "containerd",
                    format!("{}, with the snapshotter {}", it.version, it.snapshotter),
                ),
                Err(error) => self.fail("containerd", error),
            };
        }
        let facts = match Docker::connect(&config).await {
            Ok((_, facts)) => facts,
            Err(error) => return self.fail("Docker", error),
        };
        self.pass(
            "Docker",
            format!(
                "{}, with {} and {} MiB",
                facts.version,
                count(facts.cores, "core"),
                facts.memory_mib
            ),
        );
        match facts.bridge {
            Some(bridge) => self.pass("bridge", bridge.device),
            None => self.warn(
                "bridge",
                "Docker has none, so only tasks with networkMode host or none run here",
            ),
        }
        match overlay::obstacle() {
            None => self.pass("awsvpc", "an agent started as this user has what VPCs need"),
            Some(why) => self.warn(
                "awsvpc",
                format!("an agent started as this user takes no awsvpc or Fargate task: {why}"),
            ),
        }
        match facts.cgroups {
            Some(_) => self.pass("cgroups", "a task's cpu and memory can limit its containers together"),
            None => self.warn("cgroups", "a task's cpu and memory limit each container apart. Run the agent as root to change that"),
        }
    }

    fn directory(&mut self, path: &Path) {
        let (name, shown) = ("data directory", path.display());
        let existing = path.ancestors().find(|each| each.exists()).unwrap_or(Path::new("."));
        match access(existing, Access::WRITE_OK)
            .and_then(|()| statvfs(existing))
            .map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >> 20)
        {
            Err(error) => self
                .fail(name, format!("cannot write to {shown}: {error}. Choose another --data-dir")),
            Ok(free @ ..LEAST_FREE_MIB) => {
                self.warn(name, format!("{shown} has only {free} MiB free"))
            }
            Ok(free) => self.pass(name, format!("{shown}, with {} GiB free", free >> 10)),
        }
    }

    async fn server(&mut self, context: &Context) {
        let (url, cluster) = (context.client.endpoints(), &context.cluster_name);
        let hosts = match context.cluster().all_hosts(None).await {
            Err(CallError::Unreachable(cause)) => {
                return self.fail(
                    "server",
                    format!("cannot reach {url}: {cause}. Start it, or correct AWS_ENDPOINT_URL"),
                );
            }
            Err(error) if error.is_outage() => {
                return self.fail("server", format!("{url}: {error}"));
            }
            Err(CallError::Refused(error)) if error.code != "ClusterNotFoundException" => {
                return self.fail(
                    "server",
                    format!(
                        "{url} refuses us: {} Check the keys and this machine's clock",
                        error.message
                    ),
                );
            }
            hosts => hosts.unwrap_or_default(),
        };
        self.pass("server", format!("{url} accepts our key"));
        let well = hosts.iter().filter(|host| host.condition() == "ACTIVE").count();
        let summary = format!(
            "{well} of {} in the cluster {cluster} can take tasks",
            count(hosts.len(), "host")
        );
        match well > 0 && well == hosts.len() {
            true => self.pass("hosts", summary),
            false => self.warn("hosts", summary + ". See `homeport hosts`"),
        }
    }
}

pub async fn doctor(data: &DataDir, common: &Common) -> Result<ExitCode> {
    let mut checks = Checks::default();
    checks.host(data).await;
    checks.directory(data.path());
    match env::client(data, Duration::ZERO) {
        Ok(client) => checks.server(&Context::new(client, common)).await,
        Err(error) => checks.warn("server", format!("{error:#}")),
    }
    let rows =
        checks.0.iter().map(|check| [check.name.into(), check.state.into(), check.detail.clone()]);
    Output { is_json: common.json }.result(&checks.0, || table(["CHECK", "STATE", "DETAIL"], rows));
    Ok(exit_code(checks.0.iter().all(|check| check.state != "FAILED")))
}
