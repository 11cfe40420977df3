use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::named_enum;

/// What a task is charged, or what a host registers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// 1024 to a core.
    pub cpu: u32,
    pub memory_mib: u32,
    /// A task's fixed host ports, or those that a host reserves.
    pub ports: BTreeSet<Port>,
    /// By id.
    pub gpus: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub protocol: Protocol,
    pub number: u16,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

named_enum! {
    #[derive(Default)]
    Protocol {
        #[default]
        Tcp = "tcp",
        Udp = "udp",
    }
}

/// Reads `8000-8010` as its first and last port.
pub fn parse_port_range(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-')?;
    Some((first.parse().ok()?, last.parse().ok()?))
        .filter(|(first, last)| (1..=*last).contains(first))
}
