//! Turns the log drivers that are ours into Docker's, and keeps logs from filling the disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::client::{self, Client};
use aws::logs::{DescribeLogStreams, DescribeLogStreamsRequest};
use engine::runtime::{Call, Observed, Outcome};
use engine::{ContainerRequest, ContainerSpec, Firelens, Mount};
use model::TaskId;
use model::docker_config::LogConfig;
use model::logs::Awslogs;

use crate::config::Config;
use crate::firelens;
use crate::runtime::{Facts, Runtime};

/// A task starts without the server's word on its log group.
const ASK_FOR: Duration = Duration::from_secs(2);
const LEAST_BUFFER_BYTES: u64 = 10 << 20;
const LONGEST_SOCKET_PATH: usize = 107;

pub struct Logging {
    client: Client,
    agent_directory: PathBuf,
    default_driver: String,
    rotation: Option<(String, u32)>,
}

/// Holds a log router's configuration and its socket, whose path must be short.
pub fn router_directory(agent_directory: &Path, task: TaskId) -> PathBuf {
    agent_directory.join(format!("routers/{:012x}", task.0 >> 80))
}

impl Logging {
    pub fn new(config: &Config, facts: &Facts, client: Client, agent_directory: PathBuf) -> Self {
        let (default_driver, rotation) =
            (facts.default_log_driver.clone(), config.log_rotation.clone());
        Self { client, agent_directory, default_driver, rotation }
    }

    pub async fn prepare(
        &self,
        task: TaskId,
        request: &mut ContainerRequest,
        runtime: &dyn Runtime,
    ) -> Result<(), String> {
        let container = &mut request.container;
        match container.firelens.take() {
            Some(Firelens::Router { path, configuration }) => {
                let directory = router_directory(&self.agent_directory, task);
                let furnished = furnish(container, &directory, path, &configuration);
                furnished
                    .map_err(|error| format!("cannot write to {}: {error}", directory.display()))?;
            }
            Some(Firelens::Source { router }) => {
                self.connect(task, container, &router, runtime).await?
            }
            None => {}
        }
        let log = &mut container.host_config.log_config;
        if let Some(given) = log.as_ref().filter(|log| log.r#type == "awslogs") {
            *log = Some(
                self.buffer(&Awslogs::parse(&given.config).map_err(|invalid| invalid.0)?).await?,
            );
        }
        // Of Docker's drivers, only this one can fill the disk.
        if let Some((size, files)) = &self.rotation {
            let log = log.get_or_insert_with(|| LogConfig {
                r#type: self.default_driver.clone(),
                ..Default::default()
            });
            if log.r#type == "json-file" && !log.config.contains_key("max-size") {
                log.config.insert("max-size".to_owned(), size.clone());
                log.config.entry("max-file".to_owned()).or_insert_with(|| files.to_string());
            }
        }
        Ok(())
    }

    /// The local log from which the output is shipped.
    async fn buffer(&self, options: &Awslogs) -> Result<LogConfig, String> {
        if !options.creates_group {
            let request = DescribeLogStreamsRequest {
                log_group_name: Some(options.group.clone()),
                limit: Some(1),
                ..Default::default()
            };
            let asked =
                tokio::time::timeout(ASK_FOR, self.client.call::<DescribeLogStreams>(&request))
                    .await;
            if let Ok(Err(client::CallError::Refused(error))) = asked
                && error.code == "ResourceNotFoundException"
            {
                return Err(format!("{error}. Create it, or set awslogs-create-group to true"));
            }
        }
        let size = options.buffer_bytes.map(|bytes| bytes.max(LEAST_BUFFER_BYTES).to_string());
        let config = size.into_iter().flat_map(|size| {
            [("max-size".to_owned(), size), ("max-file".to_owned(), "3".to_owned())]
        });
        Ok(LogConfig { r#type: "json-file".to_owned(), config: config.collect() })
    }

    async fn connect(
        &self,
        task: TaskId,
        container: &mut ContainerSpec,
        router: &str,
        runtime: &dyn Runtime,
    ) -> Result<(), String> {
        let socket =
            router_directory(&self.agent_directory, task).join("run").join(firelens::SOCKET);
        if socket.as_os_str().len() > LONGEST_SOCKET_PATH {
            return Err(format!(
                "{} is too long for a socket: FireLens needs a shorter --data-dir",
                socket.display()
            ));
        }
        let log = container.host_config.log_config.get_or_insert_default();
        "fluentd".clone_into(&mut log.r#type);
        log.config.insert("fluentd-address".to_owned(), format!("unix://{}", socket.display()));
        // The router has started, but may not listen yet.
        log.config.extend(
            ["fluentd-async", "fluentd-sub-second-precision"]
                .map(|name| (name.to_owned(), "true".to_owned())),
        );
        if let Ok(Outcome::Inspected(Some(seen))) = runtime.call(router, &Call::Inspect).await
            && let Observed::Running { address: Some(address), .. } = seen.state
        {
            container.environment.insert("FLUENT_HOST".to_owned(), address.to_string());
            container.environment.insert("FLUENT_PORT".to_owned(), firelens::PORT.to_owned());
        }
        Ok(())
    }
}

fn furnish(
    router: &mut ContainerSpec,
    directory: &Path,
    target: String,
    configuration: &str,
) -> std::io::Result<()> {
    let (file, run) = (directory.join("router.conf"), directory.join("run"));
    fs::create_dir_all(&run)?;
    fs::write(&file, configuration)?;
    // The router may run as anyone. The agent's own directory keeps this machine's users out.
    fs::set_permissions(&run, Permissions::from_mode(0o777))?;
    fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    router.mounts.extend([
        Mount { source: file.display().to_string(), target, read_only: true },
        Mount {
            source: run.display().to_string(),
            target: firelens::SOCKET_DIRECTORY.to_owned(),
            read_only: false,
        },
    ]);
    Ok(())
}
