use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Invalid, parse_duration, require};

const MOST_TAGS: usize = 50;
const TIME_LIMIT: &str = "homeport:timeout";
const SETTLE: &str = "homeport:settle";
const PROVIDER_FALLBACK: &str = "homeport:provider-fallback";
pub const STOP_FIRST: &str = "homeport:stop-first";
pub const SKIP_IF_RUNNING: &str = "homeport:skip-if-running";
pub const SCALE_IN_AFTER: &str = "homeport:scale-in-after";
const REPLACE_LOST: &str = "homeport:replace-lost";

/// A resource's tags. Those under `aws:` are ours to set, and do not count towards the limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    /// Checks the tags of one request.
    pub fn from_user(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Invalid> {
        let mut tags = BTreeMap::new();
        for (key, value) in pairs {
            check_key(&key)?;
            require!(
                value.chars().count() <= 256 && value.chars().all(is_allowed),
                "The value of tag '{key}' must be at most 256 letters, digits, spaces or _.:/=+-@."
            );
            require!(!is_reserved(&value), "The value of tag '{key}' cannot start with 'aws:'.");
            check_addition(&key, &value)?;
            require!(!tags.contains_key(&key), "Multiple tags contain the same key '{key}'.");
            tags.insert(key, value);
        }
        Self::default().with(&Self(tags))
    }

    /// These tags, with `others` laid over them.
    pub fn with(&self, others: &Self) -> Result<Self, Invalid> {
        let mut tags = self.0.clone();
        tags.extend(others.0.clone());
        let count = tags.keys().filter(|key| !is_reserved(key)).count();
        require!(count <= MOST_TAGS, "A resource can have at most {MOST_TAGS} tags, not {count}.");
        Ok(Self(tags))
    }

    pub fn without(&self, keys: &[String]) -> Result<Self, Invalid> {
        let mut tags = self.0.clone();
        for key in keys {
            check_key(key)?;
            tags.remove(key);
        }
        Ok(Self(tags))
    }

    /// Sets `aws:ecs:NAME`.
    pub fn set_managed(&mut self, name: &str, value: &str) {
        self.0.insert(format!("aws:ecs:{name}"), value.to_owned());
    }

    /// How long a task with these tags may live.
    pub fn time_limit(&self) -> Option<Duration> {
        parse_duration(self.0.get(TIME_LIMIT)?)
    }

    /// How long a task of a service with these tags must run to count, if nothing checks it.
    pub fn settle(&self) -> Option<Duration> {
        parse_duration(self.0.get(SETTLE)?)
    }

    /// Whether a service with these tags replaces the tasks of a lost host.
    pub fn replaces_lost(&self) -> Option<bool> {
        self.0.get(REPLACE_LOST)?.parse().ok()
    }

    /// Whether a service with these tags uses another capacity provider when one is full.
    pub fn falls_back(&self) -> bool {
        self.0.get(PROVIDER_FALLBACK).is_some_and(|value| value == "true")
    }

    /// Whether a service with these tags may be one task short while it deploys.
    pub fn stops_first(&self) -> bool {
        self.0.get(STOP_FIRST).is_some_and(|value| value == "true")
    }

    /// Whether a schedule whose tasks have these tags lets the last one finish first.
    pub fn skips_if_running(&self) -> bool {
        self.0.get(SKIP_IF_RUNNING).is_some_and(|value| value == "true")
    }

    /// How long the load of a service with these tags must have been low before it shrinks.
    pub fn scale_in_after(&self) -> Option<Duration> {
        parse_duration(self.0.get(SCALE_IN_AFTER)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

fn check_key(key: &str) -> Result<(), Invalid> {
    let length = key.chars().count();
    require!((1..=128).contains(&length), "A tag key has 1 to 128 characters, not {length}.");
    require!(
        key.chars().all(is_allowed),
        "Tag key '{key}' can have only letters, digits, spaces and _.:/=+-@."
    );
    require!(!is_reserved(key), "Tag key '{key}' uses the reserved prefix 'aws:'.");
    Ok(())
}

/// Tags under `homeport:` are settings.
fn check_addition(key: &str, value: &str) -> Result<(), Invalid> {
    let (is_valid, expected) = match key {
        TIME_LIMIT => (
            parse_duration(value).is_some_and(|limit| limit.as_secs() > 0),
            "a duration of a second or more, like 15m",
        ),
        SCALE_IN_AFTER | SETTLE => (parse_duration(value).is_some(), "a duration, like 10s"),
        PROVIDER_FALLBACK | REPLACE_LOST | SKIP_IF_RUNNING | STOP_FIRST => {
            (value.parse::<bool>().is_ok(), "true or false")
        }
        _ => {
            require!(!key.starts_with("homeport:"), "Homeport does not support the tag '{key}'.");
            return Ok(());
        }
    };
    require!(is_valid, "The tag '{key}' must be {expected}, not '{value}'.");
    Ok(())
}

fn is_allowed(c: char) -> bool {
    c.is_alphanumeric() || (c.is_whitespace() && !c.is_control()) || "_.:/=+-@".contains(c)
}

fn is_reserved(text: &str) -> bool {
    text.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("aws:"))
}
