//! The agent's directory: its identity, and a file for each task.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use engine::{Task, stored};
use model::{Status, TaskId};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use crate::Fatal;

const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    format: u32,
    /// Labels our containers, and is our `clientToken`, by which the server knows us again.
    id: String,
    cluster: String,
}

pub struct StateDir {
    tasks: PathBuf,
    agent_id: String,
    _lock: File,
}

impl StateDir {
    pub fn open(directory: &Path, cluster: &str) -> Result<(Self, Vec<Task>), Fatal> {
        let tasks_directory = directory.join("tasks");
        let unusable = |error: io::Error| {
            let path = directory.display();
            Fatal(format!("cannot use {path}: {error}; choose a writable --data-dir"))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&tasks_directory).map_err(unusable)?;
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unusable(error),
            TryLockError::WouldBlock => Fatal(format!(
                "another Homeport agent is using {}: stop it, or choose another --data-dir",
                directory.display()
            )),
        })?;

        let path = directory.join("agent.json");
        let known = read_identity(&path)?;
        let tasks = read_tasks(&tasks_directory)?;
        let is_busy = tasks.iter().any(|task| task.status() != Status::Stopped);
        if let Some(known) = known.as_ref().filter(|known| is_busy && known.cluster != cluster) {
            return Err(Fatal(format!(
                "this agent has tasks of cluster {}: stop them before it joins {cluster}",
                known.cluster
            )));
        }
        let id = known.as_ref().map_or_else(new_id, |known| Ok(known.id.clone()))?;
        let identity = Identity { format: FORMAT, id, cluster: cluster.to_owned() };
        if known.as_ref() != Some(&identity) {
            let json = serde_json::to_string_pretty(&identity).map_err(io::Error::from);
            json.and_then(|json| replace(&path, &json)).map_err(unusable)?;
        }
        Ok((Self { tasks: tasks_directory, agent_id: identity.id, _lock: lock }, tasks))
    }

    pub fn agent_id(&self) -> &str {
        &self.agent_id
    }

    pub fn store(&self, task: &Task) -> io::Result<()> {
        replace(&self.path_of(task.id()), &stored::encode(task)?)
    }

    pub fn forget(&self, task: TaskId) -> io::Result<()> {
        fs::remove_file(self.path_of(task))
    }

    fn path_of(&self, task: TaskId) -> PathBuf {
        self.tasks.join(format!("{task}.json"))
    }
}

fn new_id() -> Result<String, Fatal> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| Fatal("no random numbers".into()))?;
    Ok(model::uuid(u128::from_le_bytes(bytes.expose())))
}

fn read_identity(path: &Path) -> Result<Option<Identity>, Fatal> {
    let identity: Identity = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => serde_json::from_slice(&read.map_err(|e| unreadable(path, e))?)
            .map_err(|error| unreadable(path, error))?,
    };
    match identity.format {
        ..=FORMAT => Ok(Some(identity)),
        newer => Err(unreadable(path, stored::Error::Newer(newer))),
    }
}

/// A damaged file is set aside. The server sends its task again, whose containers we then find.
fn read_tasks(directory: &Path) -> Result<Vec<Task>, Fatal> {
    let (mut tasks, mut damaged) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory).map_err(|error| unreadable(directory, error))? {
        let path = entry.map_err(|error| unreadable(directory, error))?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            match stored::decode(&fs::read(&path).map_err(|error| unreadable(&path, error))?) {
                Ok(task) => tasks.push(task),
                Err(newer @ stored::Error::Newer(_)) => return Err(unreadable(&path, newer)),
                Err(cause) => damaged.push((path, cause)),
            }
        }
    }
    // Only now, so that a directory of a newer format is left exactly as it was.
    for (path, cause) in damaged {
        let kept = path.with_extension(format!("damaged-{}", model::Timestamp::now().0));
        fs::rename(&path, &kept).map_err(|error| unreadable(&path, error))?;
        tracing::error!(
            "cannot read {}: {cause}; it is kept as {}",
            path.display(),
            kept.display()
        );
    }
    Ok(tasks)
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
