//! The bridge that joins local instances to this machine. It exists only while one of them does.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use model::MachineId;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::ADDRESS;

pub struct Network {
    directory: PathBuf,
    bridge: String,
    changing: Mutex<()>,
}

impl Network {
    /// The bridge is named for the directory, so that installations can share a machine.
    pub fn new(directory: &Path) -> Self {
        let digest =
            ring::digest::digest(&ring::digest::SHA256, directory.as_os_str().as_encoded_bytes());
        let digits: String =
            digest.as_ref()[..3].iter().map(|byte| format!("{byte:02x}")).collect();
        Self {
            directory: directory.to_owned(),
            bridge: format!("homeport{digits}"),
            changing: Mutex::new(()),
        }
    }

    /// Gives the namespace of `pid` an `eth0`. Returns the address for it, and the gateway.
    pub async fn plug(
        &self,
        id: MachineId,
        pid: u32,
        home: &Path,
    ) -> io::Result<(Ipv4Addr, Ipv4Addr)> {
        let _turn = self.changing.lock().await;
        let (gateway, taken, bridge) =
            (self.raise_bridge().await?, self.addresses()?, &self.bridge);
        let mut addresses = (1..254).map(|n| Ipv4Addr::from_bits(gateway.to_bits() + n));
        let address = (addresses.find(|address| !taken.contains(&address.to_string())))
            .ok_or_else(|| io::Error::other("the local driver has addresses for 253 instances"))?;
        fs::write(home.join(ADDRESS), address.to_string())?;
        // From its address, so that neighbours' caches hold when the address is used again.
        let [a, b, c, d] = address.octets();
        let peer = format!("name eth0 address 02:68:{a:02x}:{b:02x}:{c:02x}:{d:02x} netns {pid}");
        run(&format!("ip link add {} up master {bridge} type veth peer {peer}", port(id))).await?;
        Ok((address, gateway))
    }

    pub async fn unplug(&self, id: MachineId, home: &Path) -> io::Result<()> {
        let _turn = self.changing.lock().await;
        // Any of these may be gone already.
        let _ = run(&format!("ip link delete {}", port(id))).await;
        let _ = fs::remove_file(home.join(ADDRESS));
        if self.addresses()?.is_empty() {
            let _ = run(&self.forwarding("--delete")).await;
            let _ = run(&format!("ip link delete {}", self.bridge)).await;
        }
        Ok(())
    }

    fn addresses(&self) -> io::Result<BTreeSet<String>> {
        let homes = fs::read_dir(&self.directory)?.flatten();
        Ok(homes.filter_map(|home| fs::read_to_string(home.path().join(ADDRESS)).ok()).collect())
    }

    /// Returns its address. Each step is skipped if it was done before.
    async fn raise_bridge(&self) -> io::Result<Ipv4Addr> {
        let (bridge, show) =
            (&self.bridge, format!("ip -4 -oneline address show dev {}", self.bridge));
        if run(&show).await.is_err() {
            // Or it would take the address of a port, and change it when that goes.
            run(&format!("ip link add {bridge} up address 02:68:00:00:00:01 type bridge")).await?;
        }
        if run(&self.forwarding("--check")).await.is_err() {
            run(&self.forwarding("--insert")).await?;
        }
        if let Some((gateway, _)) = networks(&run(&show).await?).next() {
            return Ok(gateway);
        }
        let gateway = free_gateway(&run("ip -4 route show table all").await?).ok_or_else(|| {
            io::Error::other("this machine has routes to all of 10.213.0.0/16 and 198.18.0.0/16")
        })?;
        run(&format!("ip address add {gateway}/24 dev {bridge}")).await.and(Ok(gateway))
    }

    /// Docker drops what is forwarded, even within a bridge.
    fn forwarding(&self, action: &str) -> String {
        let bridge = &self.bridge;
        format!(
            "iptables --wait {action} FORWARD --in-interface {bridge} --out-interface {bridge} --jump ACCEPT"
        )
    }
}

/// A device's name has 15 characters at most.
fn port(id: MachineId) -> String {
    format!("hp{:.13}", id.to_string())
}

/// Each word that is an address and a prefix length.
fn networks(text: &str) -> impl Iterator<Item = (Ipv4Addr, u32)> {
    let pairs = text.split_whitespace().filter_map(|word| word.split_once('/'));
    pairs.filter_map(|(address, length)| address.parse().ok().zip(length.parse().ok()))
}

/// The first address of a /24 that no route covers. A VPN's halves of the default route do not count.
fn free_gateway(routes: &str) -> Option<Ipv4Addr> {
    let candidates = [(10, 213), (198, 18)].into_iter();
    let mut candidates =
        candidates.flat_map(|(a, b)| (0..=255).map(move |c| Ipv4Addr::new(a, b, c, 1)));
    candidates.find(|gateway| {
        let overlaps = |(network, length): (Ipv4Addr, u32)| {
            length > 1 && (network.to_bits() ^ gateway.to_bits()).leading_zeros() >= length.min(24)
        };
        !networks(routes).any(overlaps)
    })
}

/// No word of it comes from a user.
pub async fn run(line: &str) -> io::Result<String> {
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .env("PATH", super::path())
        .kill_on_drop(true)
        .output()
        .await?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(io::Error::other(format!(
            "`{line}` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
    }
}

#[test]
fn the_bridge_keeps_clear_of_this_machines_routes() {
    let gateway = |routes| free_gateway(routes).unwrap().to_string();
    assert_eq!(gateway("default via 10.0.0.1\n0.0.0.0/1 dev tun0"), "10.213.0.1");
    assert_eq!(gateway("10.213.0.128/25 dev a\n10.213.1.0/24 dev b"), "10.213.2.1");
    assert_eq!(gateway("10.0.0.0/8 dev a"), "198.18.0.1");
}
