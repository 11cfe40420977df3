//! JSON as a tree. Each raw value is a slice of the text, which gives its line.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::tree::{DEEPEST, Kind, Node};

pub fn parse(file: &Arc<str>, text: &str) -> Result<Node> {
    // As a value first, because only that names the fault well and checks every escape.
    serde_json::from_str::<serde_json::Value>(text).map_err(|error| {
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        anyhow!(
            "{file}:{}: this is not valid JSON: {cause}, at column {}",
            error.line(),
            error.column()
        )
    })?;
    let line_ends = text.match_indices('\n').map(|(_, end)| end.as_ptr().addr()).collect();
    let root = serde_json::from_str(text)?;
    Reader { file, line_ends }.node(root, root, 0)
}

struct Reader<'a> {
    file: &'a Arc<str>,
    line_ends: Vec<usize>,
}

impl Reader<'_> {
    fn node(&self, key: &RawValue, value: &RawValue, depth: usize) -> Result<Node> {
        let line = 1 + self.line_ends.partition_point(|end| *end < key.get().as_ptr().addr());
        let (mut node, text) =
            (Node { file: self.file.clone(), line, kind: Kind::Null, is_bare: false }, value.get());
        node.is_bare = !text.starts_with('"');
        node.kind = match text.as_bytes().first() {
            _ if depth > DEEPEST => return Err(node.fault("this is nested too deeply")),
            Some(b'n') => Kind::Null,
            Some(b'"') => Kind::Text(serde_json::from_str(text)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                Kind::List(
                    items
                        .iter()
                        .map(|item| self.node(item, item, depth + 1))
                        .collect::<Result<_>>()?,
                )
            }
            Some(b'{') => {
                let entries = serde_json::Deserializer::from_str(text).deserialize_map(Entries)?;
                let entry = |(key, value): (&RawValue, _)| {
                    Ok((serde_json::from_str(key.get())?, self.node(key, value, depth + 1)?))
                };
                Kind::Map(entries.into_iter().map(entry).collect::<Result<_>>()?)
            }
            _ => Kind::Text(text.to_owned()),
        };
        node.without_repeats()
    }
}

struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
