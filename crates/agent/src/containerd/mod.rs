//! containerd, as a [`Runtime`]. It has images, snapshots and processes. The rest of what Docker
//! does is done here, and is kept in `containerd/` in the agent's directory.

mod api;
mod apparmor;
mod confinement;
mod create;
mod exec;
mod health;
mod images;
mod interfaces;
mod lifecycle;
mod log;
mod names;
mod network;
mod record;
mod rootfs;
mod spec;
mod statistics;
mod user;
mod volumes;

use std::collections::BTreeMap;
use std::error::Error as _;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use engine::runtime::{CallError, ResourceCall};
use engine::{CallKind, Resource, Sign};
use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::sync::{Semaphore, broadcast};
use tonic::{Code, Status};

use self::api::{Api, Result, refused};
pub use self::images::Images;
use self::record::Container;
use crate::Fatal;
use crate::cgroups::Layout;
use crate::config::{Config, Gpus};
use crate::runtime::{Facts, is_host_fault};

/// This file is there if it was we who turned the machine's forwarding on.
pub const FORWARDING_MEMO: &str = "enabled-forwarding";
const PROGRAMS: [(&str, &[u8]); 2] = [
    ("init", include_bytes!(concat!(env!("OUT_DIR"), "/init"))),
    ("scribe", include_bytes!(concat!(env!("OUT_DIR"), "/scribe"))),
];

pub struct Containerd(Arc<Host>);

struct Host {
    api: Api,
    images: Images,
    directory: PathBuf,
    cgroups: Layout,
    apparmor_profile: Option<&'static str>,
    network: network::Network,
    volumes: volumes::Volumes,
    /// By name. A name has `None` while its container is being created.
    containers: Mutex<BTreeMap<String, Option<Arc<Container>>>>,
    executions: Mutex<BTreeMap<String, exec::Execution>>,
    /// A task's ARN, or `None` when containerd is away.
    changes: broadcast::Sender<Option<String>>,
    signs: broadcast::Sender<Sign>,
    /// It has no permits until `resume` gives them.
    starting: Semaphore,
}

impl Containerd {
    pub async fn connect(
        config: &Config,
        agent_directory: &Path,
        agent_id: &str,
    ) -> std::result::Result<(Self, Facts), Fatal> {
        let layout = check(config)?;
        let images = Images::connect(config).await?;
        let directory = agent_directory.join("containerd");
        let unusable = |why| Fatal(format!("cannot use {}: {why}", directory.display()));
        furnish(&directory).map_err(unusable)?;
        let (known, orphans) = record::load(&directory.join("containers"))?;
        let network = network::Network::open(config, agent_id, &directory, &known).await;
        let network = network.map_err(|why| Fatal(format!("cannot make a bridge: {why}")))?;
        let machine = rustix::system::sysinfo();
        let facts = Facts {
            version: format!("containerd {}", images.version),
            cores: rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count()),
            memory_mib: u32::try_from((machine.totalram * u64::from(machine.mem_unit)) >> 20)
                .unwrap_or(0),
            architecture: std::env::consts::ARCH.replace("aarch64", "arm64"),
            bridge: Some(network.describe()),
            cgroups: Some(layout),
            default_log_driver: "json-file".to_owned(),
            log_drivers: ["json-file", "none"].map(str::to_owned).into(),
            volume_drivers: vec!["local".to_owned()],
            local_images_have_digests: false,
        };
        let by_name = known.iter().map(|it| (it.record.name.clone(), Some(it.clone())));
        let host = Arc::new(Host {
            api: images.api.clone(),
            images,
            cgroups: layout,
            apparmor_profile: apparmor::usual_profile().await,
            network,
            volumes: volumes::Volumes::new(directory.join("volumes")),
            directory,
            containers: Mutex::new(by_name.collect()),
            executions: Mutex::default(),
            changes: broadcast::Sender::new(1024),
            signs: broadcast::Sender::new(64),
            starting: Semaphore::new(0),
        });
        host.resume(known, orphans);
        Ok((Self(host), facts))
    }
}

/// Whether an agent with these settings could use containerd here.
pub fn check(config: &Config) -> std::result::Result<Layout, Fatal> {
    let is_unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let layout = if is_unified { Layout::V2 } else { Layout::V1 };
    let obstacles = [
        overlay::obstacle(),
        (!layout.is_usable()).then(|| "it cannot make cgroups".to_owned()),
        (config.gpus != Gpus::Listed(Vec::new())).then(|| "GPUs need Docker".to_owned()),
        config.image_source.as_ref().map(|_| "HOMEPORT_IMAGE_SOURCE needs Docker".to_owned()),
    ];
    match obstacles.into_iter().flatten().next() {
        Some(why) => Err(Fatal(format!("this agent cannot use containerd: {why}"))),
        None => Ok(layout),
    }
}

fn furnish(directory: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(directory.join("containers"))?;
    std::fs::create_dir_all(directory.join("volumes"))?;
    if statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(std::io::Error::other("it is mounted noexec; choose another --data-dir"));
    }
    for (name, program) in PROGRAMS {
        let (path, draft) = (directory.join(name), directory.join("program.new"));
        if std::fs::read(&path).ok().as_deref() != Some(program) {
            std::fs::write(&draft, program)?;
            std::fs::set_permissions(&draft, std::fs::Permissions::from_mode(0o755))?;
            std::fs::rename(draft, path)?;
        }
    }
    Ok(())
}

impl Host {
    fn find(&self, name_or_id: &str) -> Option<Arc<Container>> {
        let all = lock(&self.containers);
        let by_id = || all.values().flatten().find(|it| it.record.id == name_or_id);
        all.get(name_or_id).and_then(Option::as_ref).or_else(by_id).cloned()
    }

    fn get(&self, name_or_id: &str) -> Result<Arc<Container>> {
        self.find(name_or_id).ok_or_else(|| refused(format!("No such container: {name_or_id}")))
    }

    /// Tells how a call went. One that a definition spoiled shows nothing either way.
    async fn watched<T>(
        &self,
        kind: CallKind,
        deadline: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = within(deadline, call).await;
        let result = match outcome.as_ref().err().map(classify) {
            None => Some(Ok(())),
            Some(CallError::Refused(why)) => is_host_fault(&why).then_some(Err(why)),
            Some(CallError::Unknown(why)) => {
                drop(self.changes.send(None));
                Some(Err(why))
            }
        };
        result.into_iter().for_each(|result| drop(self.signs.send(Sign { kind, result })));
        outcome
    }

    async fn resource(&self, call: &ResourceCall) -> Result<()> {
        match call {
            ResourceCall::Provide(Resource::Cgroup(cgroup)) => {
                self.cgroups.provide(cgroup).await.map_err(refused)
            }
            ResourceCall::Release(Resource::Cgroup(cgroup)) => {
                let all = Vec::from_iter(lock(&self.containers).values().flatten().cloned());
                for inside in all.iter().filter(|it| it.record.cgroup.starts_with(&cgroup.name)) {
                    self.reap(inside).await?;
                }
                self.cgroups.release(cgroup).await.map_err(refused)
            }
            ResourceCall::Provide(Resource::Volume(volume)) => self.volumes.provide(volume).await,
            ResourceCall::Release(Resource::Volume(volume)) => self.volumes.release(volume).await,
            // Those are not the runtime's to hold.
            ResourceCall::Provide(Resource::Secrets(_) | Resource::Interface(_))
            | ResourceCall::Release(Resource::Secrets(_) | Resource::Interface(_)) => Ok(()),
        }
    }
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silence = || Status::deadline_exceeded(format!("no answer in {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, work).await.unwrap_or_else(|_| Err(silence()))
}

/// runc's refusals come as `Unknown` too, but with no broken connection behind them.
fn classify(error: &Status) -> CallError {
    match (error.code(), error.source()) {
        (_, Some(cause)) => CallError::Unknown(aws::client::root_cause(cause)),
        (Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled, _) => {
            CallError::Unknown(error.message().to_owned())
        }
        _ => CallError::Refused(error.message().trim_end_matches(": unknown").to_owned()),
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(refused)?.map_err(refused)
}

/// 64 hexadecimal digits, as Docker's are.
fn new_id() -> Result<String> {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    Ok(aws::hex(bytes.map_err(refused)?.expose()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
