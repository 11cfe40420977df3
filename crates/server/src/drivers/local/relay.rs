//! Carries connections across the edge of a network namespace, through a socket in the file system.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};

pub const PAUSE_AFTER_ACCEPT_FAILS: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub enum Target {
    Tcp(String),
    Unix(PathBuf),
}

pub struct Relay {
    listener: UnixListener,
    target: Target,
}

impl Target {
    pub fn parse(url: &str) -> Option<Self> {
        match url.split_once("://")? {
            ("tcp", address) => Some(Self::Tcp(address.to_owned())),
            ("unix", path) => Some(Self::Unix(path.into())),
            _ => None,
        }
    }

    /// A failure is the client's to notice.
    pub fn carry(&self, mut client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let target = self.clone();
        tokio::spawn(async move {
            match target {
                Self::Tcp(address) => {
                    let mut stream = TcpStream::connect(address).await?;
                    stream.set_nodelay(true)?;
                    copy_bidirectional(&mut client, &mut stream).await
                }
                Self::Unix(path) => {
                    copy_bidirectional(&mut client, &mut UnixStream::connect(path).await?).await
                }
            }
        });
    }
}

impl Relay {
    pub fn bind(directory: &Path, name: &str, target: Target) -> io::Result<Self> {
        let _ = std::fs::remove_file(directory.join(name));
        // A socket's path must be short, and the data directory's need not be.
        let directory = File::open(directory)?;
        let listener =
            UnixListener::bind(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))?;
        Ok(Self { listener, target })
    }

    pub async fn serve(&self) {
        loop {
            match self.listener.accept().await {
                Ok((client, _)) => self.target.carry(client),
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ACCEPT_FAILS).await,
            }
        }
    }
}
