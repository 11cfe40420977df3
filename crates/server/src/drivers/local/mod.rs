//! The `local` driver: each machine is a set of namespaces here, with a Docker and an agent of its own.
//!
//! All that is known of one is in its directory, and its processes are a PID namespace. So it
//! outlives the server, and one signal ends all of it.

mod guest;
mod metadata;
mod network;
mod process;
mod relay;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use control::capacity::machines::Answer;
pub use guest::run as run_guest;
use model::{MachineId, Timestamp};
use network::Network;
use process::Process;
use relay::{Relay, Target};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{Listing, MOST_PRINTED_BYTES, Order, overflow, tail};
use crate::Fatal;

/// In a machine's directory.
const ORDER: &str = "order.json";
const ADDRESS: &str = "address";
const PID: &str = "pid";
const CONSOLE: &str = "console.log";
/// Empty if its user data succeeded, and otherwise the cause.
const OUTCOME: &str = "outcome";
const INTERRUPTION: &str = "interruption";
/// Beside the machines' directories.
const API_SOCKET: &str = "api.sock";
const DOCKER_SOCKET: &str = "docker.sock";

/// Where a machine finds the server, on its own loopback.
pub(super) const API_ADDRESS: &str = "127.0.0.1:7327";
const PROGRAMS: [&str; 7] = ["containerd", "dockerd", "ip", "iptables", "mount", "nft", "unshare"];
const LOOK_EVERY: Duration = Duration::from_millis(50);
const TIME_TO_DIE: Duration = Duration::from_secs(30);

pub struct Local {
    directory: PathBuf,
    /// Found at the start, since an upgrade may replace the file.
    binary: PathBuf,
    network: Network,
    relays: [Relay; 2],
}

impl Local {
    pub(super) fn new(directory: PathBuf, server: SocketAddr, docker: &str) -> Result<Self, Fatal> {
        let lacks = |what: &str| Fatal(format!("--instance-driver local needs {what}"));
        if !rustix::process::geteuid().is_root() {
            return Err(lacks("root"));
        }
        let is_missing =
            |name: &&&str| !std::env::split_paths(&path()).any(|d| d.join(name).is_file());
        if let Some(program) = PROGRAMS.iter().find(is_missing) {
            return Err(lacks(&format!("the program {program}")));
        }
        let docker =
            Target::parse(docker).ok_or_else(|| lacks("a DOCKER_HOST of unix:// or tcp://"))?;
        let open = || {
            let api = Relay::bind(&directory, API_SOCKET, Target::Tcp(server.to_string()))?;
            io::Result::Ok((
                std::env::current_exe()?,
                [api, Relay::bind(&directory, DOCKER_SOCKET, docker)?],
            ))
        };
        let (binary, relays) =
            open().map_err(|e| Fatal(format!("cannot start the local driver: {e}")))?;
        Ok(Self { network: Network::new(&directory), directory, binary, relays })
    }

    pub(super) async fn relay(&self) {
        tokio::join!(self.relays[0].serve(), self.relays[1].serve());
    }

    fn home(&self, id: MachineId) -> PathBuf {
        self.directory.join(id.to_string())
    }

    pub(super) async fn launch(&self, order: &Order, deadline: Duration) -> Answer {
        let home = self.home(order.instance_id);
        let failure = match timeout(deadline, self.boot(order, &home)).await {
            Ok(Ok(outcome)) => Some(outcome).filter(|cause| !cause.is_empty()),
            Ok(Err(error)) => Some(format!("The instance could not be started: {error}.")),
            Err(_) => {
                Some(format!("Its user data did not finish within {} s.", deadline.as_secs()))
            }
        };
        let address = fs::read_to_string(home.join(ADDRESS)).ok();
        Answer { failure, address, output: tail(&home.join(CONSOLE)) }
    }

    /// Returns once its user data has run. One that is running already is only waited for.
    async fn boot(&self, order: &Order, home: &Path) -> io::Result<String> {
        let init = match Process::find(&home.join(PID)) {
            Some(init) => init,
            None => self.start(order, home).await?,
        };
        loop {
            let is_alive = init.is_alive();
            match fs::read_to_string(home.join(OUTCOME)) {
                Ok(outcome) => return Ok(outcome),
                Err(_) if fs::metadata(home.join(CONSOLE))?.len() > MOST_PRINTED_BYTES => {
                    init.kill();
                    return Err(overflow());
                }
                Err(_) if is_alive => sleep(LOOK_EVERY).await,
                Err(_) => return Err(io::Error::other("it ended while it was booting")),
            }
        }
    }

    async fn start(&self, order: &Order, home: &Path) -> io::Result<Process> {
        let id = order.instance_id;
        self.remove(id).await?;
        fs::create_dir(home)?;
        fs::set_permissions(home, fs::Permissions::from_mode(0o700))?;
        fs::write(home.join(ORDER), serde_json::to_vec(order)?)?;

        let mut command = Command::new("unshare");
        command.args(["--fork", "--ipc", "--mount", "--net", "--pid", "--uts"]);
        command
            .args(["sh", "-c", include_str!("boot.sh"), "boot", &id.to_string()])
            .arg(&self.binary);
        command
            .env_clear()
            .env("PATH", path())
            .env("HOME", "/root")
            .current_dir(home)
            .process_group(0);
        let console = File::options().create(true).append(true).open(home.join(CONSOLE))?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(console).spawn()?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;

        // It waits for its address, and ends if we do first.
        let pid =
            BufReader::new(stdout).lines().next_line().await?.and_then(|line| line.parse().ok());
        let pid = pid.ok_or_else(|| io::Error::other("its namespaces could not be made"))?;
        let init = Process::record(pid, &home.join(PID))?;
        let (address, gateway) = self.network.plug(id, pid, home).await?;
        stdin.write_all(format!("{address} {gateway}\n").as_bytes()).await?;
        Ok(init)
    }

    pub(super) async fn terminate(&self, id: MachineId) -> Answer {
        let output = tail(&self.home(id).join(CONSOLE));
        let failure =
            self.remove(id).await.err().map(|e| format!("The instance could not be removed: {e}."));
        Answer { failure, address: None, output }
    }

    async fn remove(&self, id: MachineId) -> io::Result<()> {
        let home = self.home(id);
        if !home.exists() {
            return Ok(());
        }
        if let Some(init) = Process::find(&home.join(PID)) {
            init.kill();
            timeout(TIME_TO_DIE, init.ended()).await?;
        }
        self.network.unplug(id, &home).await?;
        let remove_files = move || {
            let mounts = fs::read_to_string("/proc/mounts")?;
            let hierarchies =
                mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                    [_, root, "cgroup" | "cgroup2", ..] => Some(Path::new(root)),
                    _ => None,
                });
            hierarchies
                .into_iter()
                .try_for_each(|root| remove_cgroup(&root.join(format!("homeport-{id}"))))?;
            fs::remove_dir_all(home)
        };
        tokio::task::spawn_blocking(remove_files).await?
    }

    pub(super) fn list(&self) -> io::Result<Listing> {
        let running = fs::read_dir(&self.directory)?.flatten().filter_map(|entry| {
            Process::find(&entry.path().join(PID))?;
            Some((entry.file_name().to_str()?.parse().ok()?, None))
        });
        Ok(running.collect())
    }

    pub(super) fn warn(&self, id: MachineId, at: Timestamp) {
        // It may have gone already.
        let _ = fs::write(self.home(id).join(INTERRUPTION), at.0.to_string());
    }
}

/// With where Debian has root's tools, which a service's own may lack.
fn path() -> String {
    format!(
        "{}:/usr/local/sbin:/usr/sbin:/sbin",
        std::env::var("PATH").unwrap_or("/usr/bin:/bin".into())
    )
}

/// Its files go with it, and cannot be removed by themselves.
fn remove_cgroup(path: &Path) -> io::Result<()> {
    let Ok(entries) = fs::read_dir(path) else { return Ok(()) };
    let mut children = entries.flatten().map(|entry| entry.path()).filter(|child| child.is_dir());
    children.try_for_each(|child| remove_cgroup(&child))?;
    fs::remove_dir(path)
}
