//! What would change, as lines for people.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// Between two whole documents. Items with names are matched by those, so their order is no change.
pub fn whole(old: &Value, new: &Value) -> Vec<String> {
    let [old, new] = [old, new].map(|document| {
        let mut leaves = BTreeMap::new();
        flatten(String::new(), document, &mut leaves);
        leaves
    });
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    paths
        .into_iter()
        .filter_map(|path| line(path, old.get(path).copied(), new.get(path).copied()))
        .collect()
}

/// Only of what `wanted` mentions.
pub fn partial(path: &str, old: &Value, wanted: &Value) -> Vec<String> {
    match wanted {
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, each)| partial(&join(path, key), &old[key], each))
            .collect(),
        _ if holds(old, wanted) => Vec::new(),
        _ => line(path, Some(old).filter(|old| !old.is_null()), Some(wanted)).into_iter().collect(),
    }
}

fn holds(old: &Value, wanted: &Value) -> bool {
    match (old, wanted) {
        (_, Value::Object(members)) => members.iter().all(|(key, each)| holds(&old[key], each)),
        (Value::Array(old), Value::Array(wanted)) => {
            old.len() == wanted.len() && old.iter().zip(wanted).all(|(a, b)| holds(a, b))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        (Value::Null, _) => *wanted == false || *wanted == "",
        _ => old == wanted,
    }
}

fn flatten<'a>(path: String, value: &'a Value, leaves: &mut BTreeMap<String, &'a Value>) {
    let name = |item: &'a Value| item["name"].as_str().or(item["key"].as_str());
    let is_named = |items: &'a [Value]| {
        items.iter().filter_map(name).collect::<BTreeSet<_>>().len() == items.len()
    };
    match value {
        Value::Null => {}
        Value::Object(members) => {
            members.iter().for_each(|(key, each)| flatten(join(&path, key), each, leaves))
        }
        Value::Array(items) if is_named(items) => {
            for item in items {
                let path = format!("{path}[{}]", name(item).unwrap_or_default());
                match item
                    .as_object()
                    .filter(|members| members.len() == 2)
                    .and_then(|members| members.get("value"))
                {
                    Some(value) => flatten(path, value, leaves),
                    None => flatten(path, item, leaves),
                }
            }
        }
        _ => drop(leaves.insert(path, value)),
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn line(path: &str, old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    match (old, new) {
        _ if old == new => None,
        (Some(old), Some(new)) => Some(format!("~ {path}: {old} -> {new}")),
        (Some(old), None) => Some(format!("- {path}: {old}")),
        (None, new) => Some(format!("+ {path}: {}", new?)),
    }
}

#[test]
fn only_what_differs_is_shown() {
    use serde_json::json;
    let [a, b, c] = [("A", "1"), ("B", "2"), ("B", "3")]
        .map(|(name, value)| json!({"name": name, "value": value}));
    let old = json!({"environment": [a, b], "links": [], "user": "u"});
    assert_eq!(whole(&old, &json!({"environment": [b, a], "user": "u"})), [""; 0]);
    assert_eq!(
        whole(&old, &json!({"environment": [a, c]})),
        [r#"~ environment[B]: "2" -> "3""#, r#"- user: "u""#]
    );
    assert_eq!(partial("", &old, &json!({"tags": [], "user": "u", "count": 2})), ["+ count: 2"]);
}
