//! A container's `hosts`, `hostname` and `resolv.conf`.

use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::PermissionsExt;

use model::docker_config::HostConfig;

use super::record::Container;

pub const FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];
const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

pub fn write(container: &Container, settings: &HostConfig, is_on_host: bool) -> io::Result<()> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let mut resolvers = read("/etc/resolv.conf");
    if !is_on_host && resolvers.lines().any(|line| line.trim() == "nameserver 127.0.0.53") {
        resolvers = read("/run/systemd/resolve/resolv.conf");
    }
    let hosts = if is_on_host { read("/etc/hosts") + "\n" } else { LOOPBACK.to_owned() };
    let resolvers = resolver_settings(&resolvers, settings, is_on_host);
    if !resolvers.contains("nameserver") {
        static WARNED: std::sync::Once = std::sync::Once::new();
        WARNED.call_once(|| {
            tracing::warn!("containers can reach none of this host's name servers: set dnsServers")
        });
    }
    let texts =
        [format!("{}\n", container.record.hostname), hosts + &extra_hosts(container), resolvers];
    FILES.iter().zip(texts).try_for_each(|(name, text)| {
        let path = container.directory.join(name);
        fs::write(&path, text)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
    })
}

/// For one on the bridge, once it has its address. The file is mounted, so it is written in place.
pub fn write_hosts(
    container: &Container,
    own: Ipv4Addr,
    address_of: impl Fn(&str) -> Option<Ipv4Addr>,
) -> io::Result<()> {
    let mut text = LOOPBACK.to_owned() + &extra_hosts(container);
    for link in &container.record.links {
        let absent =
            || io::Error::other(format!("cannot link to {}, which is not running", link.alias));
        text += &format!(
            "{}\t{} {}\n",
            address_of(&link.container).ok_or_else(absent)?,
            link.alias,
            link.container
        );
    }
    text += &format!("{own}\t{}\n", container.record.hostname);
    fs::write(container.directory.join("hosts"), text)
}

/// The extra hosts, in which Docker takes `host-gateway` for the host's address on the bridge.
pub fn with_gateway(settings: &HostConfig, gateway: Ipv4Addr) -> Vec<String> {
    let spell = |entry: &String| match entry.strip_suffix(":host-gateway") {
        Some(name) => format!("{name}:{gateway}"),
        None => entry.clone(),
    };
    settings.extra_hosts.iter().flatten().map(spell).collect()
}

fn extra_hosts(container: &Container) -> String {
    let pairs = container.record.extra_hosts.iter().filter_map(|it| it.split_once(':'));
    pairs.map(|(name, address)| format!("{address}\t{name}\n")).collect()
}

/// The host's, without what the definition replaces or the container cannot reach.
fn resolver_settings(of_host: &str, own: &HostConfig, is_on_host: bool) -> String {
    let is_reachable =
        |it: &str| is_on_host || matches!(it.parse(), Ok(IpAddr::V4(it)) if !it.is_loopback());
    let kept = of_host.lines().filter(|line| match Vec::from_iter(line.split_whitespace())[..] {
        ["nameserver", address, ..] => own.dns.is_none() && is_reachable(address),
        ["search" | "domain", ..] => own.dns_search.is_none(),
        ["options", ..] => true,
        _ => false,
    });
    let servers = own.dns.iter().flatten().map(|it| format!("nameserver {it}"));
    let search = own
        .dns_search
        .as_ref()
        .filter(|it| it[..] != ["."])
        .map(|it| format!("search {}", it.join(" ")));
    kept.map(str::to_owned).chain(servers).chain(search).map(|line| line + "\n").collect()
}

#[test]
fn a_resolver_on_the_hosts_loopback_is_left_out() {
    let of_host =
        "# ours\nnameserver 127.0.0.1\nnameserver 10.0.0.2\nsearch corp\noptions ndots:2\n";
    let own = HostConfig { dns_search: Some(vec![".".into()]), ..Default::default() };
    assert_eq!(resolver_settings(of_host, &own, false), "nameserver 10.0.0.2\noptions ndots:2\n");
    assert!(
        resolver_settings(of_host, &Default::default(), true).starts_with("nameserver 127.0.0.1")
    );
}

#[test]
fn the_host_can_be_named() {
    let extra_hosts = Some(vec!["a:host-gateway".into(), "b:::1".into()]);
    let own = HostConfig { extra_hosts, ..Default::default() };
    assert_eq!(with_gateway(&own, [10, 0, 0, 1].into()), ["a:10.0.0.1", "b:::1"]);
}
