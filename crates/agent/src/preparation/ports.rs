//! Host ports for the mappings that the runtime cannot be left to choose: a range must be in one
//! piece, and a container that restarts must keep its ports.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use engine::{ContainerSpec, PortSpec};
use model::{Protocol, Timestamp};

use crate::config::Config;

/// Above the kernel's ephemeral ports, so that no outgoing connection takes one before the start.
const USUAL: RangeInclusive<u16> = 61000..=65535;

pub struct Ports {
    configured: Option<RangeInclusive<u16>>,
    reserved: Vec<u16>,
    /// Goes round, so that what was chosen a moment ago, and is not bound yet, comes last.
    next: Mutex<u16>,
}

impl Ports {
    pub fn new(config: &Config) -> Self {
        let range = config.dynamic_ports.clone().unwrap_or(USUAL);
        // Agents that share a machine should start far apart.
        let anywhere =
            usize::try_from(Timestamp::now().0).unwrap_or(0).wrapping_mul(7919) % range.len();
        Self {
            configured: config.dynamic_ports.clone(),
            reserved: [&config.reserved_ports[..], &config.reserved_udp_ports].concat(),
            next: Mutex::new(range.clone().nth(anywhere).unwrap_or(0)),
        }
    }

    pub fn assign(&self, container: &mut ContainerSpec) -> Result<(), String> {
        let chooses_all = self.configured.is_some() || container.restart.is_some();
        for port in
            container.ports.iter_mut().filter(|p| p.host.is_none() && (chooses_all || p.count > 1))
        {
            port.host = Some(self.choose(port)?);
        }
        Ok(())
    }

    fn choose(&self, port: &PortSpec) -> Result<u16, String> {
        let (first, last) = self.configured.clone().unwrap_or(USUAL).into_inner();
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let mut run = 0;
        for number in (*next..=last).chain(first..=last) {
            // A run cannot go round the end.
            run = if number == first { 0 } else { run };
            run = if !self.reserved.contains(&number) && is_free(number, port.protocol) {
                run + 1
            } else {
                0
            };
            if run == port.count {
                *next = if number == last { first } else { number + 1 };
                return Ok(number - (port.count - 1));
            }
        }
        Err(format!(
            "no {} host ports in a row are free in {first}-{last}; see ECS_DYNAMIC_HOST_PORT_RANGE",
            port.count
        ))
    }
}

fn is_free(port: u16, protocol: Protocol) -> bool {
    match protocol {
        Protocol::Tcp => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok(),
        Protocol::Udp => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok(),
    }
}
