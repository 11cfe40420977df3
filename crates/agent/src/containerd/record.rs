//! What we keep of a container, in a directory of its own. `tests/golden` has a sample.
//!
//! It is not synced: what loses a write ends the container too.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use engine::runtime::{Exit, Observation, Observed};
use engine::{Link, Mount, PortSpec, stored};
use model::docker_config::Healthcheck;
use model::{HealthStatus, NetworkBinding, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::api::{self, Labels};
use super::lock;
use crate::Fatal;
use crate::runtime::{Details, MountDetails};

const RECORD: &str = "record.json";
const STATE: &str = "state.json";

pub struct Container {
    pub record: Record,
    pub directory: PathBuf,
    pub state: watch::Sender<State>,
    /// Held for a change of its state.
    pub turn: tokio::sync::Mutex<()>,
    /// Whether containerd's task of its last run is known to be deleted.
    pub is_reaped: tokio::sync::Mutex<bool>,
    /// Bound to its published ports, so that nothing else is.
    pub sockets: Mutex<Vec<std::os::fd::OwnedFd>>,
}

/// What never changes. Its variables are not here, since some are secrets.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub image_id: String,
    pub labels: Labels,
    pub created_at: Timestamp,
    pub hostname: String,
    pub cgroup: String,
    pub rootfs: Vec<api::Mount>,
    /// Each source is a path.
    pub mounts: Vec<Mount>,
    /// `None` unless it is on the bridge.
    pub ports: Option<Vec<PortSpec>>,
    pub links: Vec<Link>,
    pub extra_hosts: Vec<String>,
    /// The containers whose namespaces it joins.
    pub joins: Vec<String>,
    /// Of the `/dev/shm` that others join.
    pub shared_memory_bytes: Option<i64>,
    pub health_check: Option<Healthcheck>,
    pub stop_signal: u32,
    pub has_terminal: bool,
    pub log: super::log::Settings,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// The latest. It is stored just before the start.
    pub run: Option<Run>,
    /// Why a start failed. Like what a check printed, it may quote a secret, and is not stored.
    #[serde(skip)]
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub pid: u32,
    pub started_at: Timestamp,
    pub address: Option<Ipv4Addr>,
    pub bindings: Vec<NetworkBinding>,
    pub health: HealthStatus,
    #[serde(skip)]
    pub failed_check: Option<String>,
    pub end: Option<End>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End {
    /// `None` if containerd has no word of it, as after a reboot.
    pub code: Option<u32>,
    pub at: Timestamp,
    pub out_of_memory: bool,
}

impl stored::Record for Record {}
impl stored::Record for State {}

/// Also gives the ids of those that were never whole.
pub fn load(directory: &Path) -> Result<(Vec<Arc<Container>>, Vec<String>), Fatal> {
    let (mut known, mut orphans) = (Vec::new(), Vec::new());
    let unreadable =
        |path: &Path, why: String| Fatal(format!("cannot read {}: {why}", path.display()));
    for entry in std::fs::read_dir(directory).map_err(|it| unreadable(directory, it.to_string()))? {
        let entry = entry.map_err(|why| unreadable(directory, why.to_string()))?;
        let path = entry.path();
        if !path.is_dir() {
            continue;
        }
        let (record, state) = (read(&path.join(RECORD)), read(&path.join(STATE)));
        match record.map_err(|why| unreadable(&path, why))? {
            Some(record) => {
                let state = state.map_err(|why| unreadable(&path, why))?;
                known.push(Arc::new(Container::new(record, state.unwrap_or_default(), path)));
            }
            None => orphans.extend(entry.file_name().into_string()),
        }
    }
    Ok((known, orphans))
}

/// A power cut can leave a file empty or torn.
fn read<T: stored::Record>(path: &Path) -> Result<Option<T>, String> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.to_string()),
        Ok(text) if serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_err() => Ok(None),
        Ok(text) => stored::decode(&text).map(Some).map_err(|why| why.to_string()),
    }
}

impl Container {
    pub fn new(record: Record, state: State, directory: PathBuf) -> Self {
        let (state, (turn, is_reaped, sockets)) = (watch::Sender::new(state), Default::default());
        Self { record, directory, state, turn, is_reaped, sockets }
    }

    pub fn store_record(&self) -> io::Result<()> {
        self.write(RECORD, &self.record)
    }

    /// From then on, what is left of it is cleared at the agent's next start.
    pub fn disown(&self) {
        drop(std::fs::remove_file(self.directory.join(RECORD)));
    }

    /// The change holds even if it cannot be stored.
    pub fn edit(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        self.state.send_modify(change);
        self.write(STATE, &*self.state.borrow())
    }

    fn write(&self, name: &str, record: &impl stored::Record) -> io::Result<()> {
        let draft = self.directory.join("draft");
        std::fs::write(&draft, stored::encode(record)?)?;
        std::fs::rename(draft, self.directory.join(name))
    }

    pub fn running(&self) -> Option<Run> {
        self.state.borrow().run.clone().filter(|run| run.end.is_none())
    }

    pub fn pid(&self) -> Option<u32> {
        self.running().map(|run| run.pid)
    }

    pub fn release_ports(&self) {
        lock(&self.sockets).clear();
    }

    pub fn observe(&self) -> Observation {
        let State { run, error } = self.state.borrow().clone();
        let state = match &run {
            None => Observed::Created { error },
            Some(Run { end: Some(end), .. }) => Observed::Exited(Exit {
                code: end.code.and_then(|code| code.try_into().ok()).unwrap_or(255),
                at: Some(end.at),
                out_of_memory: end.out_of_memory,
                runtime_restarted: end.code.is_none(),
            }),
            Some(run) => Observed::Running {
                bindings: run.bindings.clone(),
                address: run.address.map(Into::into),
                health: run.health,
            },
        };
        Observation {
            id: self.record.id.clone(),
            state,
            started_at: run.as_ref().map(|run| run.started_at),
            failed_check: run.and_then(|run| run.failed_check),
        }
    }

    pub fn details(&self) -> Details {
        let (own, run) = (&self.record, self.state.borrow().run.clone());
        let time =
            |at: Timestamp| jiff::Timestamp::from_millisecond(at.0).ok().map(|it| it.to_string());
        let volumes = self.directory.ancestors().nth(2).unwrap_or(&self.directory).join("volumes");
        let mount = |it: &Mount| MountDetails {
            volume: Path::new(&it.source)
                .strip_prefix(&volumes)
                .ok()
                .map(|it| it.display().to_string()),
            source: it.source.clone(),
            target: it.target.clone(),
        };
        Details {
            name: own.name.clone(),
            image_id: own.image_id.clone(),
            labels: own.labels.clone(),
            created_at: time(own.created_at),
            started_at: run.as_ref().and_then(|run| time(run.started_at)),
            finished_at: run.and_then(|run| time(run.end?.at)),
            address: self.running().and_then(|run| run.address).map(Into::into),
            pid: self.pid(),
            mounts: own.mounts.iter().map(mount).collect(),
            log_driver: Some(own.log.driver().to_owned()),
        }
    }
}

#[test]
fn the_first_format_loads() {
    let (known, _) = load("tests/golden/containerd-v1".as_ref()).unwrap();
    let Observed::Running { bindings, health, .. } = known[0].observe().state else { panic!() };
    assert_eq!((bindings[0].container_port, health), (80, HealthStatus::Healthy));
}

#[test]
fn a_torn_record_is_an_orphan_but_a_newer_one_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (all, own) = (directory.path(), directory.path().join("a"));
    std::fs::create_dir(&own).unwrap();
    std::fs::write(all.join("stray"), "").unwrap();
    std::fs::write(own.join(RECORD), b"{\"format\": 1, \"rec\0\xff").unwrap();
    assert_eq!(load(all).unwrap().1, ["a"]);
    std::fs::write(own.join(RECORD), r#"{"format": 99}"#).unwrap();
    assert!(load(all).err().unwrap().0.contains("newer"));
}
