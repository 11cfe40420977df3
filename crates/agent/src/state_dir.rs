//! The agent's directory: its identity, the images that it pulled, and a file for each task.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use engine::{Ledger, Task, stored};
use model::{Status, TaskId};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use crate::Fatal;
use crate::config::RuntimeKind;

const IDENTITY: &str = "agent.json";
const LEDGER: &str = "images.json";
const TASKS: &str = "tasks";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// Labels our containers, and is our `clientToken`, by which the server knows us again.
    pub id: String,
    /// From which metadata ids are derived.
    pub secret: String,
    pub cluster: String,
    /// That of the agent that we took over from.
    pub inherited_instance: Option<String>,
    /// Running containers have the first in their environment.
    pub metadata_port: Option<u16>,
    pub introspection_port: Option<u16>,
    pub has_nft_table: bool,
    /// Otherwise its containers are Docker's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_containerd: bool,
}

impl stored::Record for Identity {}

pub struct StateDir {
    pub directory: PathBuf,
    pub identity: Identity,
    _lock: File,
}

/// What the directory held when it was opened.
pub struct Contents {
    pub tasks: Vec<Task>,
    pub ledger: Ledger,
}

impl StateDir {
    pub fn open(directory: &Path, cluster: &str) -> Result<(Self, Contents), Fatal> {
        let unusable = |error| unusable(directory, error);
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(directory.join(TASKS)).map_err(unusable)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(directory.join("lock"))
            .map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => Fatal(format!(
                "another Homeport agent is using {}: stop it, or choose another --data-dir",
                directory.display()
            )),
        })?;

        let mut reader = Reader::default();
        let known: Option<Identity> = reader.read(&directory.join(IDENTITY))?;
        // With a new one, this host would join twice and lose its tasks.
        if let Some((path, cause)) = reader.damaged.first() {
            return Err(unreadable(
                path,
                format!("{cause}; restore it, or delete it to join anew"),
            ));
        }
        let ledger = reader.read(&directory.join(LEDGER))?.unwrap_or_default();
        let tasks = reader.read_tasks(&directory.join(TASKS))?;
        // Only now, so that a directory of a newer format is left exactly as it was.
        reader.set_damaged_aside()?;

        let is_new = known.is_none();
        let identity = known.map_or_else(|| Identity::new(cluster), Ok)?;
        let state = Self {
            directory: std::path::absolute(directory).map_err(unusable)?,
            identity,
            _lock: lock,
        };
        if is_new {
            state.write(IDENTITY, &state.identity).map_err(unusable)?;
        }
        Ok((state, Contents { tasks, ledger }))
    }

    pub fn join(&mut self, cluster: &str, tasks: &[Task]) -> Result<(), Fatal> {
        let earlier = &self.identity.cluster;
        if earlier == cluster {
            return Ok(());
        }
        if tasks.iter().any(|task| task.status() != Status::Stopped) {
            let advice = format!("stop them before it joins {cluster}");
            return Err(Fatal(format!("this agent has tasks of cluster {earlier}: {advice}")));
        }
        tracing::warn!("this host leaves cluster {earlier}; deregister its instance there");
        self.edit_identity(|identity| cluster.clone_into(&mut identity.cluster))
    }

    /// One runtime would take the other's containers for gone, while they ran on.
    pub fn choose_runtime(&mut self, kind: RuntimeKind, tasks: &[Task]) -> Result<(), Fatal> {
        let earlier = self.identity.runtime();
        if earlier != kind && tasks.iter().any(|task| !task.containers.is_empty()) {
            let advice = format!(
                "pass --runtime {earlier}, or drain it and run `homeport agent reset --tasks`"
            );
            return Err(Fatal(format!("this agent has containers in {earlier}: {advice}")));
        }
        self.edit_identity(|identity| identity.uses_containerd = kind == RuntimeKind::Containerd)
    }

    /// Writes only a change, so that a restart needs no free space.
    pub fn edit_identity(&mut self, edit: impl FnOnce(&mut Identity)) -> Result<(), Fatal> {
        let before = self.identity.clone();
        edit(&mut self.identity);
        if self.identity == before {
            return Ok(());
        }
        self.write(IDENTITY, &self.identity).map_err(|error| unusable(&self.directory, error))
    }

    pub fn store(&self, task: &Task) -> io::Result<()> {
        self.write(&file_of(task.id()), task)
    }

    pub fn store_ledger(&self, ledger: &Ledger) -> io::Result<()> {
        self.write(LEDGER, ledger)
    }

    pub fn forget(&self, task: TaskId) -> io::Result<()> {
        match fs::remove_dir_all(crate::preparation::router_directory(&self.directory, task)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%task, "cannot delete its log router's files: {error}")
            }
            _ => {}
        }
        fs::remove_file(self.directory.join(file_of(task)))
    }

    fn write(&self, file: &str, record: &impl stored::Record) -> io::Result<()> {
        replace(&self.directory.join(file), &stored::encode(record)?)
    }
}

/// That of the agent of a directory, which may be running.
pub fn runtime_of(directory: &Path) -> Option<RuntimeKind> {
    let identity: Identity = stored::decode(&fs::read(directory.join(IDENTITY)).ok()?).ok()?;
    Some(identity.runtime())
}

fn file_of(task: TaskId) -> String {
    format!("{TASKS}/{task}.json")
}

impl Identity {
    pub fn runtime(&self) -> RuntimeKind {
        if self.uses_containerd { RuntimeKind::Containerd } else { RuntimeKind::Docker }
    }

    pub fn new(cluster: &str) -> Result<Self, Fatal> {
        Ok(Self {
            id: model::uuid(random()?),
            secret: model::uuid(random()?),
            cluster: cluster.to_owned(),
            inherited_instance: None,
            metadata_port: None,
            introspection_port: None,
            has_nft_table: false,
            uses_containerd: false,
        })
    }
}

#[derive(Default)]
struct Reader {
    damaged: Vec<(PathBuf, stored::Error)>,
}

impl Reader {
    /// `None` if the file is absent or damaged.
    fn read<R: stored::Record>(&mut self, path: &Path) -> Result<Option<R>, Fatal> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unreadable(path, error))?,
        };
        match stored::decode(&bytes) {
            Ok(record) => return Ok(Some(record)),
            Err(newer @ stored::Error::Newer(_)) => return Err(unreadable(path, newer)),
            Err(cause) => self.damaged.push((path.to_owned(), cause)),
        }
        Ok(None)
    }

    fn read_tasks(&mut self, directory: &Path) -> Result<Vec<Task>, Fatal> {
        let mut tasks = Vec::new();
        for entry in fs::read_dir(directory).map_err(|error| unreadable(directory, error))? {
            let path = entry.map_err(|error| unreadable(directory, error))?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                tasks.extend(self.read(&path)?);
            }
        }
        Ok(tasks)
    }

    /// The server sends a damaged task again, whose containers we then find.
    fn set_damaged_aside(self) -> Result<(), Fatal> {
        for (path, cause) in self.damaged {
            let kept = path.with_extension(format!("damaged-{}", model::Timestamp::now().0));
            fs::rename(&path, &kept).map_err(|error| unreadable(&path, error))?;
            tracing::error!(
                "cannot read {}: {cause}; it is kept as {}",
                path.display(),
                kept.display()
            );
        }
        Ok(())
    }
}

pub fn random() -> Result<u128, Fatal> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| Fatal("no random numbers".into()))?;
    Ok(u128::from_le_bytes(bytes.expose()))
}

fn unusable(directory: &Path, error: io::Error) -> Fatal {
    Fatal(format!("cannot use {}: {error}; choose a writable --data-dir", directory.display()))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Fatal {
    Fatal(format!("cannot read {}: {cause}", path.display()))
}

/// Durably gives a file new contents, readable only by its owner. A crash leaves the old or the
/// new. Only one writer may use a path at a time.
pub fn replace(path: &Path, contents: &str) -> io::Result<()> {
    // A fixed name, so that crashes leave no growing litter.
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(contents.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
