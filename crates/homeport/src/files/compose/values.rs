//! Compose's ways of writing one value, in ECS's terms.

use anyhow::{Error, Result};
use serde_json::{Value, json};

use document::{Kind, Node};

const MOST_FIXED_PORTS: usize = 100;

pub fn unsupported(node: &Node, what: impl std::fmt::Display) -> Error {
    node.fault(format_args!("Homeport does not support {what}"))
}

/// Refuses any key of a mapping but these and extensions.
pub fn only(node: &Node, name: &str, known: &[&str]) -> Result<()> {
    let is_other =
        |(key, _): &&(String, Node)| !known.contains(&key.as_str()) && !key.starts_with("x-");
    match node.entries(name)?.iter().find(is_other) {
        None => Ok(()),
        Some((key, value)) => Err(unsupported(
            value,
            format_args!("the Compose key {name}.{key}. It takes {}", known.join(", ")),
        )),
    }
}

/// A list, or its only item.
pub fn items(node: &Node) -> &[Node] {
    if let Kind::List(items) = &node.kind { items } else { std::slice::from_ref(node) }
}

pub fn texts<'a>(node: &'a Node, name: &str) -> Result<Vec<&'a str>> {
    items(node).iter().map(|item| item.text(name)).collect()
}

pub fn words(node: &Node, name: &str) -> Result<Value> {
    Ok(match &node.kind {
        Kind::Text(line) => shlex::split(line)
            .ok_or_else(|| node.fault(format_args!("{name} has an unclosed quote")))?
            .into(),
        _ => texts(node, name)?.into(),
    })
}

/// A mapping, or a list of names and values with one of `between` between them.
pub fn pairs<'a>(
    node: &'a Node,
    name: &str,
    between: &[char],
) -> Result<Vec<(&'a str, Option<&'a str>)>> {
    if let Kind::List(_) = node.kind {
        let split = |text: &'a str| {
            text.split_once(between).map_or((text, None), |(key, value)| (key, Some(value)))
        };
        return Ok(texts(node, name)?.into_iter().map(split).collect());
    }
    let pair = |(key, value): &'a (String, Node)| {
        Ok((key.as_str(), (!value.is_null()).then(|| value.text(key)).transpose()?))
    };
    node.entries(name)?.iter().map(pair).collect()
}

pub fn mib(node: &Node, name: &str) -> Result<i32> {
    bytes_as_mib(node.text(name)?)
        .ok_or_else(|| node.fault(format_args!("{name} must be a size like 512m")))
}

pub fn bytes_as_mib(text: &str) -> Option<i32> {
    model::parse_bytes(text)?.div_ceil(1 << 20).try_into().ok()
}

pub fn seconds(node: &Node, name: &str) -> Result<i32> {
    let time = model::parse_duration(node.text(name)?)
        .and_then(|time| time.as_millis().div_ceil(1000).try_into().ok());
    time.ok_or_else(|| node.fault(format_args!("{name} must be a duration like 30s or 1m30s")))
}

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
pub fn cpu_units(node: &Node, name: &str) -> Result<i32> {
    Ok((node.number::<f64>(name)? * 1024.0).round() as i32)
}

pub fn ports(node: &Node) -> Result<Vec<Value>> {
    let (address, host, own, protocol) = match &node.kind {
        Kind::Text(text) => {
            let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
            let mut parts = numbers.rsplitn(3, ':');
            let (own, host) = (parts.next(), parts.next());
            (parts.next(), host, own, protocol)
        }
        _ => {
            only(node, "ports", &["host_ip", "protocol", "published", "target"])?;
            let field = |name| node.get(name).map(|value| value.text(name)).transpose();
            (
                field("host_ip")?,
                field("published")?,
                field("target")?,
                field("protocol")?.unwrap_or("tcp"),
            )
        }
    };
    if let Some(address) = address.filter(|address| !["", "0.0.0.0"].contains(address)) {
        return Err(unsupported(
            node,
            format_args!("ports on {address} alone: ECS publishes on every address"),
        ));
    }
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range =
            first.parse::<u16>().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        range
            .filter(|range| !range.is_empty())
            .ok_or_else(|| node.fault(format_args!("{text:?} is not a port")))
    };
    let (own, host) = (
        range(own.unwrap_or_default())?,
        host.filter(|text| !text.is_empty()).map(range).transpose()?,
    );
    match host {
        _ if !["tcp", "udp"].contains(&protocol) => {
            Err(unsupported(node, format_args!("the protocol {protocol}")))
        }
        None if own.len() == 1 => {
            Ok(vec![json!({"containerPort": own.start(), "protocol": protocol})])
        }
        None => Ok(vec![
            json!({"containerPortRange": format!("{}-{}", own.start(), own.end()), "protocol": protocol}),
        ]),
        Some(host) if host.len() == own.len() && own.len() <= MOST_FIXED_PORTS => Ok(own
            .zip(host)
            .map(
                |(own, host)| json!({"containerPort": own, "hostPort": host, "protocol": protocol}),
            )
            .collect()),
        Some(_) => Err(node.fault(format_args!(
            "the two ranges of ports must be as long, and {MOST_FIXED_PORTS} at most"
        ))),
    }
}

/// `None` if it is turned off.
pub fn health_check(node: &Node) -> Result<Option<Value>> {
    only(
        node,
        "healthcheck",
        &["disable", "interval", "retries", "start_period", "test", "timeout"],
    )?;
    if node.get("disable").map(|flag| flag.flag("disable")).transpose()? == Some(true) {
        return Ok(None);
    }
    let test = node
        .get("test")
        .ok_or_else(|| node.fault("healthcheck needs a test: ECS does not use the image's"))?;
    let command = match &test.kind {
        Kind::Text(line) => vec!["CMD-SHELL", line],
        _ => texts(test, "test")?,
    };
    let mut check = json!({"command": command});
    for (from, to) in
        [("interval", "interval"), ("timeout", "timeout"), ("start_period", "startPeriod")]
    {
        check[to] = node.get(from).map(|time| seconds(time, from)).transpose()?.into();
    }
    check["retries"] =
        node.get("retries").map(|count| count.number::<i32>("retries")).transpose()?.into();
    Ok((command != ["NONE"]).then_some(check))
}

pub fn ulimit((name, node): &(String, Node)) -> Result<Value> {
    if let Kind::Map(_) = node.kind {
        only(node, "ulimits", &["hard", "soft"])?;
    }
    let limit = |kind| node.get(kind).unwrap_or(node).number::<i32>(name);
    Ok(json!({"name": name, "softLimit": limit("soft")?, "hardLimit": limit("hard")?}))
}

pub fn device(node: &Node) -> Result<Value> {
    let mut parts = node.text("devices")?.splitn(3, ':');
    let (host, own, access) = (parts.next(), parts.next(), parts.next().unwrap_or("rwm"));
    let permissions = [('r', "read"), ('w', "write"), ('m', "mknod")].into_iter();
    let permissions: Vec<_> =
        permissions.filter(|(letter, _)| access.contains(*letter)).map(|(_, word)| word).collect();
    Ok(json!({"hostPath": host, "containerPath": own.or(host), "permissions": permissions}))
}
