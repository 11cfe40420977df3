//! A policy's JSON. Of a repeated member only one could count, so that is refused.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{Invalid, require};

/// Numbers and booleans become texts, which is what they are to a policy.
pub fn parse(text: &str) -> Result<Value, Invalid> {
    let parsed = serde_json::from_str(text).map(|Strict(value)| value);
    parsed.map_err(|error| Invalid(format!("The policy is not valid JSON: {error}.")))
}

pub fn object<'a>(
    value: &'a Value,
    what: &str,
    known: &[&str],
) -> Result<&'a Map<String, Value>, Invalid> {
    let members = value.as_object().ok_or_else(|| Invalid(format!("{what} must be an object.")))?;
    for name in members.keys() {
        require!(
            known.contains(&name.as_str()),
            "{what} has '{name}', which is not one of {}.",
            known.join(", ")
        );
    }
    Ok(members)
}

/// A list of one may be written without its brackets.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn texts<'a>(value: &'a Value, what: &str) -> Result<Vec<&'a str>, Invalid> {
    let all: Option<Vec<_>> = items(value).iter().map(Value::as_str).collect();
    all.filter(|all| !all.is_empty())
        .ok_or_else(|| Invalid(format!("{what} must be a string, or a list of one or more.")))
}

struct Strict(Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reader).map(Self)
    }
}

struct Reader;

macro_rules! as_text {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.to_string().into())
        }
    )+};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    as_text!(visit_bool: bool, visit_f64: f64, visit_i64: i64, visit_str: &str, visit_u64: u64);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let each = std::iter::from_fn(|| items.next_element().transpose());
        each.map(|item| item.map(|Strict(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((name, Strict(value))) = entries.next_entry::<String, _>()? {
            if members.insert(name.clone(), value).is_some() {
                return Err(A::Error::custom(format!("'{name}' is given twice")));
            }
        }
        Ok(members.into())
    }
}
