//! A statement's conditions, with IAM's rules for a key that the request lacks.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{Facts, Pattern, json};
use crate::{Invalid, require};

/// One key under one operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    key: String,
    /// One for each of the policy's values, any of which will do.
    tests: Vec<Test>,
    is_negated: bool,
    /// Whether every value of the request must pass, and not just one. No values then pass too.
    is_for_all: bool,
    passes_if_absent: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Equals(Pattern),
    EqualsIgnoringCase(Pattern),
    Like(Pattern),
    Arn(Pattern),
    Number(&'static [Ordering], f64),
    Date(&'static [Ordering], jiff::Timestamp),
    Within(IpNet),
    IsAbsent(bool),
}

impl Condition {
    pub fn read(block: &Value, has_variables: bool) -> Result<Vec<Self>, Invalid> {
        let malformed = || Invalid("Condition must be like {OPERATOR: {KEY: VALUE}}.".to_owned());
        let mut all = Vec::new();
        for (operator, keys) in block.as_object().ok_or_else(malformed)? {
            let keys = keys.as_object().filter(|keys| !keys.is_empty()).ok_or_else(malformed)?;
            for (key, values) in keys {
                require!(
                    key.contains(':'),
                    "the condition key '{key}' must look like ecs:cluster."
                );
                // A misspelt guard would let everything through.
                let own = key.to_lowercase();
                require!(
                    own.strip_prefix("homeport:").is_none_or(|name| name == "host-access"),
                    "Homeport has no condition key '{key}'."
                );
                all.push(Self::new(operator, key, &json::texts(values, key)?, has_variables)?);
            }
        }
        Ok(all)
    }

    fn new(
        operator: &str,
        key: &str,
        values: &[&str],
        has_variables: bool,
    ) -> Result<Self, Invalid> {
        let unknown = || Invalid(format!("Homeport does not evaluate the operator '{operator}'."));
        let (quantifier, name) =
            operator.split_once(':').map_or((None, operator), |(q, n)| (Some(q), n));
        let plain = name.strip_suffix("IfExists").unwrap_or(name);
        let positive = match plain {
            "NotIpAddress" => "IpAddress".to_owned(),
            "Null" if operator != "Null" => return Err(unknown()),
            _ => ["String", "Numeric", "Date", "Arn"]
                .iter()
                .find_map(|kind| {
                    let test = plain.strip_prefix(kind)?.strip_prefix("Not")?;
                    (test.starts_with("Equals") || test == "Like").then(|| [kind, test].concat())
                })
                .unwrap_or_else(|| plain.to_owned()),
        };
        let is_negated = positive != plain;
        let is_for_all = match quantifier {
            None => is_negated,
            Some("ForAllValues") => true,
            Some("ForAnyValue") => false,
            Some(_) => return Err(unknown()),
        };
        let test = |value: &&str| Test::read(&positive, value, has_variables)?.ok_or_else(unknown);
        Ok(Self {
            key: key.to_lowercase(),
            tests: values.iter().map(test).collect::<Result<_, _>>()?,
            is_negated,
            is_for_all,
            passes_if_absent: plain != name,
        })
    }

    pub fn holds(&self, facts: &dyn Facts) -> bool {
        let values = facts.values(&self.key);
        if values.is_empty() {
            return self.is_for_all
                || self.passes_if_absent
                || self.tests.contains(&Test::IsAbsent(true));
        }
        let mut outcomes = values.iter().map(|value| {
            self.tests.iter().any(|test| test.passes(value, facts) == Some(true)) != self.is_negated
        });
        if self.is_for_all { outcomes.all(|passed| passed) } else { outcomes.any(|passed| passed) }
    }
}

impl Test {
    /// `None` if there is no such operator.
    fn read(operator: &str, value: &str, has_variables: bool) -> Result<Option<Self>, Invalid> {
        let wrong = |what: &str| Invalid(format!("{operator} needs {what}, not '{value}'."));
        let pattern = || Pattern::read(value, has_variables);
        let flag = || value.to_lowercase().parse::<bool>().map_err(|_| wrong("true or false"));
        let compares = |kind| operator.strip_prefix(kind).and_then(comparison);
        Ok(Some(match (operator, compares("Numeric"), compares("Date")) {
            ("StringEquals", ..) => Self::Equals(pattern()?),
            ("StringEqualsIgnoreCase", ..) => Self::EqualsIgnoringCase(pattern()?),
            ("StringLike", ..) => Self::Like(pattern()?),
            ("ArnEquals" | "ArnLike", ..) => Self::Arn(pattern()?),
            ("Bool", ..) => Self::EqualsIgnoringCase(Pattern::plain(&flag()?.to_string())),
            ("Null", ..) => Self::IsAbsent(flag()?),
            ("IpAddress", ..) => {
                let range = value.parse().or_else(|_| value.parse::<IpAddr>().map(IpNet::from));
                Self::Within(range.map_err(|_| wrong("an address or a range"))?)
            }
            (_, Some(wanted), _) => {
                Self::Number(wanted, number(value).ok_or_else(|| wrong("a number"))?)
            }
            (.., Some(wanted)) => Self::Date(wanted, date(value).ok_or_else(|| wrong("a date"))?),
            _ => return Ok(None),
        }))
    }

    /// `None` if the value is of another kind, or a variable has none.
    fn passes(&self, value: &str, facts: &dyn Facts) -> Option<bool> {
        Some(match self {
            Self::Equals(pattern) => pattern.given(facts)?.letters().eq(value.chars()),
            Self::EqualsIgnoringCase(pattern) => (pattern.given(facts)?.letters())
                .flat_map(char::to_lowercase)
                .eq(value.chars().flat_map(char::to_lowercase)),
            Self::Like(pattern) => pattern.given(facts)?.matches(value),
            Self::Arn(pattern) => pattern.given(facts)?.matches_arn(value),
            Self::Number(wanted, limit) => wanted.contains(&number(value)?.partial_cmp(limit)?),
            Self::Date(wanted, limit) => wanted.contains(&date(value)?.cmp(limit)),
            Self::Within(range) => range.contains(&value.parse::<IpAddr>().ok()?),
            Self::IsAbsent(is_absent) => !is_absent,
        })
    }
}

fn comparison(name: &str) -> Option<&'static [Ordering]> {
    use Ordering::*;
    Some(match name {
        "Equals" => &[Equal],
        "LessThan" => &[Less],
        "LessThanEquals" => &[Less, Equal],
        "GreaterThan" => &[Greater],
        "GreaterThanEquals" => &[Greater, Equal],
        _ => return None,
    })
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Seconds since 1970, or ISO 8601, which is in UTC unless it says otherwise.
fn date(text: &str) -> Option<jiff::Timestamp> {
    match text.parse() {
        Ok(seconds) => jiff::Timestamp::from_second(seconds).ok(),
        Err(_) => (text.parse().ok())
            .or_else(|| jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok()),
    }
}
