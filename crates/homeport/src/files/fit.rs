//! From a tree to the JSON of a request, with each scalar read as the API's shape wants it.

use anyhow::Result;
use aws::shape::{Member, Shape};
use serde_json::{Map, Value};

use document::{Kind, Node, nearest};

/// The members in `skipped` are left out, and need not be there.
pub fn structure(
    node: &Node,
    shape: &Shape,
    name: &str,
    skipped: &[&str],
) -> Result<Map<String, Value>> {
    let (members, mut fitted) = (members(shape), Map::new());
    for (key, value) in node.entries(name)? {
        if skipped.contains(&key.as_str()) || value.is_null() {
            continue;
        }
        let member = members.iter().find(|member| member.name == key);
        let member =
            member.ok_or_else(|| value.unknown(key, name, members.iter().map(|each| each.name)))?;
        // Skeletons leave these blank.
        let is_blank = matches!(&value.kind, Kind::Text(text) if text.is_empty());
        if !is_blank || matches!(member.shape, Shape::String) {
            fitted.insert(key.clone(), fit(value, member.shape, key)?);
        }
    }
    let is_missing = |member: &&Member| {
        member.required && !fitted.contains_key(member.name) && !skipped.contains(&member.name)
    };
    match members.iter().find(is_missing) {
        Some(member) => Err(node.fault(format_args!("{name} needs {}", member.name))),
        None => Ok(fitted),
    }
}

pub fn members(shape: &Shape) -> &'static [Member] {
    if let Shape::Structure(members) = shape { members } else { &[] }
}

fn fit(node: &Node, shape: &Shape, name: &str) -> Result<Value> {
    Ok(match shape {
        Shape::Blob | Shape::Document | Shape::String => node.text(name)?.into(),
        Shape::Boolean => node.flag(name)?.into(),
        Shape::Double | Shape::Timestamp => node.number::<f64>(name)?.into(),
        Shape::Integer => node.number::<i32>(name)?.into(),
        Shape::Long => node.number::<i64>(name)?.into(),
        Shape::Enum(values) => {
            let text = node.text(name)?;
            let known =
                values.iter().find(|value| value.eq_ignore_ascii_case(text)).ok_or_else(|| {
                    let hint = nearest(text, values.iter().copied()).map_or_else(
                        || format!("Use one of {}.", values.join(", ")),
                        |value| format!("Did you mean {value}?"),
                    );
                    node.fault(format_args!("{name} cannot be {text:?}. {hint}"))
                });
            (*known?).into()
        }
        Shape::List { item, .. } => {
            let name_of_item = format!("an item of {name}");
            let items = node.list(name)?.iter().filter(|each| !each.is_null());
            items.map(|each| fit(each, item, &name_of_item)).collect::<Result<_>>()?
        }
        Shape::Map(shape) => {
            let entries = node.entries(name)?.iter().filter(|(_, each)| !each.is_null());
            entries
                .map(|(key, each)| Ok((key.clone(), fit(each, shape, key)?)))
                .collect::<Result<Map<_, _>>>()?
                .into()
        }
        Shape::Structure(_) => structure(node, shape, name, &[])?.into(),
    })
}
