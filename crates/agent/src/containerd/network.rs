//! Which addresses and ports the containers on the bridge have.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use model::{NetworkBinding, Protocol};
use overlay::{Bridge, Published};

use super::api::{Result, refused};
use super::record::{Container, Run};
use super::{blocking, lock};
use crate::config::Config;

pub struct Network {
    bridge: Arc<Bridge>,
    /// The last that was given, and all that are taken. Going round keeps a freed one idle for long.
    addresses: Mutex<(Ipv4Addr, BTreeSet<Ipv4Addr>)>,
}

impl Network {
    pub async fn open(
        config: &Config,
        agent_id: &str,
        directory: &Path,
        known: &[Arc<Container>],
    ) -> std::result::Result<Self, String> {
        let (mut taken, mut ports) = (BTreeSet::new(), Vec::new());
        for (container, run) in known.iter().filter_map(|it| Some((it, it.running()?))) {
            taken.extend(run.address);
            ports.extend(published(run.address, &run.bindings));
            *lock(&container.sockets) = run
                .bindings
                .iter()
                .filter_map(|it| Some(bind(it.protocol, it.host_port).ok()?.0))
                .collect();
        }
        let (id, range, memo) =
            (agent_id.to_owned(), config.bridge_range, directory.join(super::FORWARDING_MEMO));
        let bridge = blocking(move || Bridge::open(&id, range, &ports, &memo))
            .await
            .map_err(|why| why.message().to_owned())?;
        let last = taken.last().copied().unwrap_or(bridge.range.addr());
        Ok(Self { bridge: Arc::new(bridge), addresses: Mutex::new((last, taken)) })
    }

    /// The host's own.
    pub fn address(&self) -> Ipv4Addr {
        self.bridge.range.addr()
    }

    pub fn describe(&self) -> crate::runtime::Bridge {
        crate::runtime::Bridge { device: self.bridge.device.clone(), gateway: Some(self.address()) }
    }

    /// A container that is not on the bridge gets nothing.
    pub async fn attach(
        &self,
        container: &Container,
        pid: u32,
    ) -> Result<(Option<Ipv4Addr>, Vec<NetworkBinding>)> {
        let Some(ports) = &container.record.ports else { return Ok((None, Vec::new())) };
        let (mut sockets, mut bindings) = (Vec::new(), Vec::new());
        for (port, offset) in ports.iter().flat_map(|port| (0..port.count).map(move |n| (port, n)))
        {
            let (protocol, wanted) =
                (port.protocol, port.host.map_or(0, |first| first.saturating_add(offset)));
            let (socket, host_port) = bind(protocol, wanted).map_err(|why| {
                refused(format!("cannot publish port {wanted}/{protocol}: {why}"))
            })?;
            let (bind_ip, container_port) =
                (Ipv4Addr::UNSPECIFIED.to_string(), port.container.saturating_add(offset));
            bindings.push(NetworkBinding {
                bind_ip,
                container_port,
                host_port,
                count: 1,
                protocol,
            });
            sockets.push(socket);
        }
        bindings.sort_by_key(|it| (it.container_port, it.protocol, it.host_port));
        let (bridge, address) = (self.bridge.clone(), self.take_address()?);
        let ports = published(Some(address), &bindings);
        let plugged =
            blocking(move || bridge.plug(pid, address).and_then(|()| bridge.publish(&ports))).await;
        plugged.inspect_err(|_| _ = lock(&self.addresses).1.remove(&address))?;
        *lock(&container.sockets) = sockets;
        Ok((Some(address), bindings))
    }

    /// Its link goes with its namespace.
    pub async fn detach(&self, container: &Container, run: &Run) {
        let (bridge, ports) = (self.bridge.clone(), published(run.address, &run.bindings));
        if let Err(error) = blocking(move || bridge.withdraw(&ports)).await {
            tracing::warn!(
                container = container.record.name,
                "cannot close its ports: {}",
                error.message()
            );
        }
        container.release_ports();
        run.address.inspect(|address| _ = lock(&self.addresses).1.remove(address));
    }

    fn take_address(&self) -> Result<Ipv4Addr> {
        let (range, (last, taken)) = (self.bridge.range, &mut *lock(&self.addresses));
        let (before, is_free) = (*last, |it: &Ipv4Addr| *it != range.addr() && !taken.contains(it));
        let free = range.hosts().filter(|it| *it > before).chain(range.hosts()).find(is_free);
        *last = free.ok_or_else(|| {
            refused(format!("no address is free in {}; see HOMEPORT_BRIDGE_RANGE", range.trunc()))
        })?;
        taken.insert(*last);
        Ok(*last)
    }
}

fn published(address: Option<Ipv4Addr>, bindings: &[NetworkBinding]) -> Vec<Published> {
    let each = |it: &NetworkBinding| {
        Some(Published {
            protocol: it.protocol,
            host_port: it.host_port,
            to: (address?, it.container_port),
        })
    };
    bindings.iter().filter_map(each).collect()
}

/// Port 0 is any.
fn bind(protocol: Protocol, port: u16) -> io::Result<(OwnedFd, u16)> {
    let place = (Ipv4Addr::UNSPECIFIED, port);
    match protocol {
        Protocol::Tcp => TcpListener::bind(place)
            .and_then(|it| it.local_addr().map(|own| (it.into(), own.port()))),
        Protocol::Udp => {
            UdpSocket::bind(place).and_then(|it| it.local_addr().map(|own| (it.into(), own.port())))
        }
    }
}
