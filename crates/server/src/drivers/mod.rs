//! Instance drivers: what really launches and terminates machines.
//!
//! The committed state says which machines wait for a driver, and each call can be repeated. So a
//! server that starts again only does what it finds.

mod command;
pub mod local;
mod order;
mod tending;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws::sigv4::AccessKey;
use command::Command;
use control::capacity::machines::Answer;
use local::Local;
use model::{MachineId, Timestamp};
use order::Order;
pub(crate) use tending::tend;

use crate::Fatal;
use crate::reach::Reach;

/// Of a driver's or a machine's output, in a scaling activity.
const TAIL_BYTES: u64 = 1500;
/// By a driver's call or a booting machine, which would otherwise fill the disk.
const MOST_PRINTED_BYTES: u64 = 16 << 20;

pub enum DriverKind {
    /// The operator's executable.
    Command(PathBuf),
    /// With the address of the Docker that has the images.
    Local(String),
}

pub struct DriverSettings {
    pub kind: DriverKind,
    /// For its own files.
    pub directory: PathBuf,
    /// Where the server is, from this machine.
    pub address: std::net::SocketAddr,
}

/// When each machine that a driver has is to be interrupted, if it is.
type Listing = BTreeMap<MachineId, Option<Timestamp>>;

pub(crate) struct Driver {
    backend: Backend,
    /// Where a machine finds the server.
    server_url: String,
    root_secret: String,
}

enum Backend {
    Command(Command),
    Local(Box<Local>),
}

impl Driver {
    pub fn open(
        settings: DriverSettings,
        reach: &Reach,
        root_key: &AccessKey,
    ) -> Result<Self, Fatal> {
        let DriverSettings { kind, directory, address } = settings;
        let advertised_url =
            reach.advertised.as_ref().map_or(reach.url_at(address), ToString::to_string);
        let directory = std::fs::create_dir_all(&directory)
            .and_then(|()| directory.canonicalize())
            .map_err(|error| Fatal(format!("cannot create {}: {error}", directory.display())))?;
        let (backend, server_url) = match kind {
            DriverKind::Command(program) => {
                (Backend::Command(Command::new(&program, directory)?), advertised_url)
            }
            DriverKind::Local(docker) => (
                Backend::Local(Box::new(Local::new(directory, address, &docker)?)),
                reach.url_at(local::API_ADDRESS),
            ),
        };
        Ok(Self { backend, server_url, root_secret: root_key.secret.clone() })
    }

    async fn launch(&self, order: &Order, deadline: Duration) -> Answer {
        censored(
            order.secret(),
            match &self.backend {
                Backend::Command(command) => command.launch(order, deadline).await,
                Backend::Local(local) => local.launch(order, deadline).await,
            },
        )
    }

    async fn terminate(&self, id: MachineId, deadline: Duration) -> Answer {
        // A machine that an older server launched has the root key.
        censored(
            &self.root_secret,
            match &self.backend {
                Backend::Command(command) => command.terminate(id, deadline).await,
                Backend::Local(local) => local.terminate(id).await,
            },
        )
    }

    async fn list(&self, deadline: Duration) -> Result<Listing, String> {
        match &self.backend {
            Backend::Command(command) => command.list(deadline).await,
            Backend::Local(local) => local.list().map_err(|error| error.to_string()),
        }
    }

    /// Only a local machine hears of an interruption from us.
    fn warn(&self, id: MachineId, at: Timestamp) {
        if let Backend::Local(local) = &self.backend {
            local.warn(id, at);
        }
    }

    /// Whatever its machines need of the server while it runs.
    async fn serve(&self) {
        if let Backend::Local(local) = &self.backend {
            local.relay().await;
        }
    }
}

/// A script that traces itself prints the key that it was given.
fn censored(secret: &str, Answer { failure, address, output }: Answer) -> Answer {
    let censor = |text: String| text.replace(secret, "(secret)");
    Answer { failure: failure.map(censor), address, output: output.map(censor) }
}

fn overflow() -> std::io::Error {
    std::io::Error::other(format!("it printed over {} MiB", MOST_PRINTED_BYTES >> 20))
}

/// The last whole lines of a file. `None` if it has none, or cannot be read.
fn tail(path: &Path) -> Option<String> {
    use std::io::{Read, Seek, SeekFrom};
    let (mut file, mut bytes) = (std::fs::File::open(path).ok()?, Vec::new());
    let start = file.metadata().ok()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start)).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_end();
    let whole = text.split_once('\n').filter(|_| start > 0).map_or(text, |(_, rest)| rest);
    Some(whole.to_owned()).filter(|text| !text.is_empty())
}
