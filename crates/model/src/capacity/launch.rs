//! What an Auto Scaling group launches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Invalid, Name, require};

const MOST_TAGS: usize = 50;

/// Unlike ECS's tags, these may have any characters.
pub type Ec2Tags = BTreeMap<String, String>;

/// A launch template's version or a launch configuration, as far as we act on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchData {
    pub instance_type: Option<String>,
    pub image_id: Option<String>,
    pub is_spot: bool,
    /// In base64.
    pub user_data: Option<String>,
    pub metadata: MetadataOptions,
    pub instance_tags: Ec2Tags,
    /// All of it as it was given, to be echoed and handed to the driver.
    pub document: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MetadataOptions {
    pub is_disabled: bool,
    pub requires_token: bool,
    /// A hop limit of 1, which keeps tokens from containers on the bridge.
    pub is_one_hop: bool,
    pub shows_tags: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LaunchSource {
    Configuration(Name),
    Template(TemplateReference),
    Mixed(Box<MixedPolicy>),
}

/// A request gives the id or the name. A group has both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TemplateReference {
    pub id: Option<Name>,
    pub name: Option<Name>,
    /// A number, `$Latest` or `$Default`.
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MixedPolicy {
    pub template: TemplateReference,
    /// The first is used, and the next when a launch fails.
    pub overrides: Vec<Override>,
    pub on_demand_base: u32,
    pub on_demand_percent: u32,
    /// Prices and allocation strategies, kept to be echoed.
    pub dormant: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    pub instance_type: Option<String>,
    pub template: Option<TemplateReference>,
}

/// What one machine was launched from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Configuration(Name),
    Template { id: Name, name: Name, version: u32 },
}

impl MixedPolicy {
    /// How many of `total` are on-demand. As in EC2, a fraction is rounded up.
    pub fn on_demand_of(&self, total: usize) -> usize {
        let base = total.min(self.on_demand_base as usize);
        base + ((total - base) * self.on_demand_percent as usize).div_ceil(100)
    }
}

/// All that one resource's user has given it.
pub fn check_ec2_tags<'a>(
    tags: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Result<(), Invalid> {
    for (position, (key, value)) in tags.into_iter().enumerate() {
        require!(position < MOST_TAGS, "A resource can have at most {MOST_TAGS} tags.");
        require!((1..=128).contains(&key.chars().count()), "A tag key has 1 to 128 characters.");
        require!(!key.starts_with("aws:"), "Tag key '{key}' uses the reserved prefix 'aws:'.");
        require!(value.chars().count() <= 256, "The value of tag '{key}' is over 256 characters.");
    }
    Ok(())
}
