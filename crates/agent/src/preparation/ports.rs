//! Host ports for the mappings that the runtime cannot be left to choose: a range must be in one
//! piece, and a container that restarts must keep its ports.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use engine::{ContainerSpec, PortSpec};
use model::{Protocol, Timestamp};

use crate::config::Config;

/// Above the kernel's ephemeral ports, so that no outgoing connection takes one before the start.
const USUAL: RangeInclusive<u16> = 61000..=65535;

const TIME_TO_BIND: Duration = Duration::from_secs(10);

pub struct Ports {
    configured: Option<RangeInclusive<u16>>,
    reserved: Vec<u16>,
    /// Where to look next, and the ports that were chosen too lately to be bound yet.
    chosen: Mutex<(u16, BTreeMap<u16, Instant>)>,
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
            chosen: Mutex::new((range.clone().nth(anywhere).unwrap_or(0), BTreeMap::new())),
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
        let (next, lately) = &mut *self.chosen.lock().unwrap_or_else(PoisonError::into_inner);
        lately.retain(|_, at| at.elapsed() < TIME_TO_BIND);
        let mut run = 0;
        for number in (*next..=last).chain(first..=last) {
            // A run cannot go round the end.
            run = if number == first { 0 } else { run };
            run = if !self.reserved.contains(&number)
                && !lately.contains_key(&number)
                && is_free(number, port.protocol)
            {
                run + 1
            } else {
                0
            };
            if run == port.count {
                *next = if number == last { first } else { number + 1 };
                let start = number - (port.count - 1);
                lately.extend((start..=number).map(|each| (each, Instant::now())));
                return Ok(start);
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

#[test]
fn what_was_just_chosen_is_not_chosen_again() {
    let chosen = Mutex::new((19_000, BTreeMap::new()));
    let ports = Ports { configured: Some(19_000..=19_014), reserved: Vec::new(), chosen };
    let ten = PortSpec { container: 80, host: None, count: 10, protocol: Protocol::Udp };
    assert_eq!(ports.choose(&ten), Ok(19_000));
    assert!(ports.choose(&ten).unwrap_err().contains("ECS_DYNAMIC_HOST_PORT_RANGE"));
}
