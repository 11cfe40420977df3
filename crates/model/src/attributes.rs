//! What describes a container instance, for constraints and strategies to go by.

use std::collections::BTreeMap;

use crate::{Invalid, require};

pub type Attributes = BTreeMap<String, Option<String>>;

pub const HOSTNAME: &str = "homeport.hostname";
pub const ZONE: &str = "ecs.availability-zone";
pub const INSTANCE_TYPE: &str = "ecs.instance-type";
pub const LIFECYCLE: &str = "homeport.lifecycle";
pub const LIFECYCLES: [&str; 2] = ["on-demand", "spot"];
/// The Auto Scaling group that a host is in.
pub const GROUP: &str = "homeport.group";
/// How the agent of a launched machine says which it is.
pub const MACHINE: &str = "homeport.instance-id";
/// A host that has it is in the pool, which runs the Fargate tasks of every cluster.
pub const FARGATE: &str = "homeport.fargate";
/// Where gateways find its bridge and host tasks.
pub const ADDRESS: &str = "homeport.address";
/// The address and port at which it takes VXLAN.
pub const OVERLAY: &str = "homeport.overlay";
/// `docker` or `containerd`. Amazon's agent does not say.
pub const RUNTIME: &str = "homeport.runtime";
/// Its agent pulls images when a deployment asks.
pub const PULLS_AHEAD: &str = "homeport.pull-ahead";
/// The zone that it was given for want of one. While it has that, it is in every subnet's.
pub const ASSUMED_ZONE: &str = "homeport.assumed-zone";
/// On one instance, as in ECS.
pub const MOST_CUSTOM: usize = 10;
/// On AWS these come from EC2. Here only the operator can know them.
const DESCRIPTIVE: [&str; 8] =
    [ADDRESS, FARGATE, ZONE, INSTANCE_TYPE, LIFECYCLE, "ecs.ami-id", "ecs.subnet-id", "ecs.vpc-id"];

pub fn is_custom(name: &str) -> bool {
    !["ecs.", "com.amazonaws.ecs.", "homeport."].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether it is for the operator to give, and not for the agent to find out.
pub fn is_settable(name: &str) -> bool {
    is_custom(name) || DESCRIPTIVE.contains(&name)
}

/// Checks one that an operator sets or deletes.
pub fn check(name: &str, value: Option<&str>) -> Result<(), Invalid> {
    require!(
        is_valid_name(name),
        "An attribute's name has 1 to 128 letters, digits and -_/\\. unlike '{name:.140}'."
    );
    require!(is_settable(name), "Only the agent can set the attribute {name}.");
    let Some(value) = value else { return Ok(()) };
    let is_plain = value.chars().all(|c| is_name_character(c) || "@: ".contains(c));
    require!(
        (1..=128).contains(&value.len()) && is_plain && value.trim() == value,
        "The value of {name} must have 1 to 128 letters, digits, -_/\\.@: and inner spaces."
    );
    require!(name != LIFECYCLE || LIFECYCLES.contains(&value), "{name} must be on-demand or spot.");
    require!(name != FARGATE || value == "true", "{name} must be true, or be deleted.");
    require!(
        name != ADDRESS || value.parse::<std::net::Ipv4Addr>().is_ok(),
        "{name} must be an IPv4 address."
    );
    Ok(())
}

pub fn is_valid_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(is_name_character)
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_/\\.".contains(c)
}
