//! Shorthands for the ECS shapes that both a server and an agent build.

use crate::ecs::{Attribute, NetworkBinding, Resource, TransportProtocol};

impl Attribute {
    pub fn new(name: &str, value: Option<&str>) -> Self {
        let (name, value) = (name.to_owned(), value.map(str::to_owned));
        Self { name, value, target_id: None, target_type: None }
    }
}

impl NetworkBinding {
    /// Of `count` ports from each of the two.
    pub fn new(bind_ip: &str, (container, host): (u16, u16), count: u16, protocol: &str) -> Self {
        let one = |port: u16| (count == 1).then_some(port.into());
        let range = |first: u16| {
            (count > 1).then(|| format!("{first}-{}", first.saturating_add(count - 1)))
        };
        Self {
            bind_ip: Some(bind_ip.to_owned()),
            container_port: one(container),
            host_port: one(host),
            container_port_range: range(container),
            host_port_range: range(host),
            protocol: TransportProtocol::parse(protocol),
        }
    }
}

impl Resource {
    /// A host's resources, as ECS lists them.
    pub fn list(
        cpu: u32,
        memory_mib: u32,
        tcp_ports: impl Iterator<Item = u16>,
        udp_ports: impl Iterator<Item = u16>,
    ) -> Vec<Self> {
        vec![
            Self::amount("CPU", cpu),
            Self::amount("MEMORY", memory_mib),
            Self::ports("PORTS", tcp_ports),
            Self::ports("PORTS_UDP", udp_ports),
        ]
    }

    pub fn gpus(ids: Vec<String>) -> Self {
        Self { string_set_value: Some(ids), ..Self::of_type("GPU", "STRINGSET") }
    }

    fn amount(name: &str, amount: u32) -> Self {
        let integer_value = Some(amount.try_into().unwrap_or(i32::MAX));
        Self { integer_value, ..Self::of_type(name, "INTEGER") }
    }

    fn ports(name: &str, ports: impl Iterator<Item = u16>) -> Self {
        let string_set_value = Some(ports.map(|port| port.to_string()).collect());
        Self { string_set_value, ..Self::of_type(name, "STRINGSET") }
    }

    fn of_type(name: &str, kind: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            r#type: Some(kind.to_owned()),
            double_value: Some(0.0),
            integer_value: Some(0),
            long_value: Some(0),
            string_set_value: None,
        }
    }
}
