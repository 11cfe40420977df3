//! FireLens on the host: a router's files, and the way from Docker to its socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use engine::runtime::{Call, Observed, Outcome};
use engine::{ContainerSpec, Firelens, Mount};
use model::TaskId;

use crate::firelens;
use crate::runtime::Runtime;

const LONGEST_SOCKET_PATH: usize = 107;

/// Holds a log router's configuration and its socket, whose path must be short.
pub fn router_directory(agent_directory: &Path, task: TaskId) -> PathBuf {
    agent_directory.join(format!("routers/{:012x}", task.0 >> 80))
}

pub async fn prepare(
    container: &mut ContainerSpec,
    directory: &Path,
    runtime: &dyn Runtime,
) -> Result<(), String> {
    match container.firelens.take() {
        Some(Firelens::Router { path, configuration }) => {
            furnish(container, directory, path, &configuration)
                .map_err(|error| format!("cannot write to {}: {error}", directory.display()))
        }
        Some(Firelens::Source { router }) => connect(container, directory, &router, runtime).await,
        None => Ok(()),
    }
}

async fn connect(
    container: &mut ContainerSpec,
    directory: &Path,
    router: &str,
    runtime: &dyn Runtime,
) -> Result<(), String> {
    let socket = directory.join("run").join(firelens::SOCKET);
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
