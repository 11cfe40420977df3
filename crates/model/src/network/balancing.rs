use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::{Name, Timestamp, named_enum};

/// Tags of a load balancer: the host names that it answers, and the gateways' address that it has.
pub const HOSTS_TAG: &str = "homeport:hosts";
pub const ADDRESS_TAG: &str = "homeport:address";

pub const IDLE_TIMEOUT: &str = "idle_timeout.timeout_seconds";
pub const DELETION_PROTECTION: &str = "deletion_protection.enabled";
pub const FORWARDED_FOR: &str = "routing.http.xff_header_processing.mode";
pub const DROPS_INVALID_HEADERS: &str = "routing.http.drop_invalid_header_fields.enabled";
pub const DEREGISTRATION_DELAY: &str = "deregistration_delay.timeout_seconds";
pub const ALGORITHM: &str = "load_balancing.algorithm.type";
pub const STICKINESS: &str = "stickiness.enabled";
pub const STICKINESS_SECONDS: &str = "stickiness.lb_cookie.duration_seconds";

/// Those that have been set, in ELB's spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes(pub BTreeMap<String, String>);

impl Attributes {
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.0.get(key).is_some_and(|own| own == value)
    }

    pub fn seconds(&self, key: &str, usual: u64) -> Duration {
        Duration::from_secs(self.0.get(key).and_then(|text| text.parse().ok()).unwrap_or(usual))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoadBalancer {
    pub name: String,
    pub dns_name: String,
    /// It has TCP listeners, and not HTTP ones.
    pub is_network: bool,
    pub is_internal: bool,
    pub vpc: Name,
    pub subnets: Vec<Name>,
    /// With none, nothing is filtered.
    pub security_groups: Vec<Name>,
    pub attributes: Attributes,
    /// Its address in its VPC, on each gateway.
    pub addresses: BTreeMap<Name, Ipv4Addr>,
}

named_enum! {
    Protocol {
        Http = "HTTP",
        Https = "HTTPS",
        Tcp = "TCP",
    }
}

named_enum! {
    Version {
        Http1 = "HTTP1",
        Http2 = "HTTP2",
        Grpc = "GRPC",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub balancer: Name,
    pub port: u16,
    pub protocol: Protocol,
    /// The first is the default.
    pub certificates: Vec<Name>,
    pub ssl_policy: Option<String>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub listener: Name,
    pub priority: u32,
    pub conditions: Vec<Condition>,
    pub action: Action,
}

/// Any of its values will do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Condition {
    Host(Vec<String>),
    Path(Vec<String>),
    Header(String, Vec<String>),
    Method(Vec<String>),
    Query(Vec<(Option<String>, String)>),
    Source(Vec<IpNet>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// To target groups, by weight.
    Forward(Vec<(Name, u32)>),
    /// Each part may have `#{protocol}`, `#{host}`, `#{port}`, `#{path}` and `#{query}`.
    Redirect {
        status: u16,
        protocol: String,
        host: String,
        port: String,
        path: String,
        query: String,
    },
    Fixed {
        status: u16,
        content_type: Option<String>,
        body: Option<String>,
    },
}

impl Action {
    pub fn groups(&self) -> impl Iterator<Item = &Name> {
        let all = if let Self::Forward(all) = self { all.as_slice() } else { &[] };
        all.iter().map(|(group, _)| group)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetGroup {
    pub name: String,
    pub vpc: Name,
    pub protocol: Protocol,
    pub version: Version,
    pub port: u16,
    /// Its targets are addresses, and not instances.
    pub is_ip: bool,
    pub check: HealthCheck,
    pub attributes: Attributes,
    /// Those of RegisterTargets, by id and port. A service's follow from its tasks.
    pub registered: BTreeSet<(String, u16)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    pub protocol: Protocol,
    /// `None` is the target's own.
    pub port: Option<u16>,
    pub path: String,
    /// Codes, such as `200,300-399`.
    pub matcher: String,
    pub interval_seconds: u32,
    pub timeout_seconds: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
}

impl HealthCheck {
    pub fn usual(protocol: Protocol, version: Version) -> Self {
        let (path, matcher) =
            if version == Version::Grpc { ("/AWS.ALB/healthcheck", "12") } else { ("/", "200") };
        Self {
            protocol,
            port: None,
            path: path.to_owned(),
            matcher: matcher.to_owned(),
            interval_seconds: 30,
            timeout_seconds: 5,
            healthy_threshold: 5,
            unhealthy_threshold: 2,
        }
    }

    /// `None` if the matcher is malformed.
    pub fn codes(&self) -> Option<Vec<RangeInclusive<u16>>> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
        };
        self.matcher.split(',').map(|text| range(text).filter(|it| !it.is_empty())).collect()
    }
}

/// Its private key is in the vault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub names: Vec<String>,
    /// In PEM, its own first.
    pub chain: String,
}

/// A `homeport gateway` that has called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gateway {
    /// Where it takes VXLAN, if it can.
    pub endpoint: Option<SocketAddr>,
    /// To within a day.
    pub seen_at: Timestamp,
}

/// Whether a gateway could be sent to it, and not to itself or to a metadata service.
pub fn may_be_target(address: IpAddr) -> bool {
    let IpAddr::V4(own) = address else { return false };
    !(own.is_loopback() || own.is_link_local() || own.is_multicast() || own.octets()[0] == 0)
}

impl Rule {
    /// What ends the id of a listener's default rule, which is no record of its own.
    const DEFAULT: &str = "/0000000000000000";

    pub fn default_of(listener: &str) -> String {
        listener.replacen(Listener::PREFIX, Self::PREFIX, 1) + Self::DEFAULT
    }

    pub fn listener_of_default(id: &str) -> Option<String> {
        Some(id.strip_suffix(Self::DEFAULT)?.replacen(Self::PREFIX, Listener::PREFIX, 1))
    }
}
