//! Requests of the Query protocol, and of EC2's dialect of it: a form whose names are paths.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::request::Parts;
use serde_json::{Map, Value};

use super::Protocol;
use crate::shape::Shape;
use crate::{EpochSeconds, Error};

/// More than any shape has.
const DEEPEST: usize = 16;
/// In all of the names. Each may cost a map.
const MOST_STEPS: usize = 20_000;

#[derive(Default)]
struct Node {
    value: Option<String>,
    children: BTreeMap<String, Node>,
}

fn parameters<'a>(
    request: &'a Parts,
    body: &'a [u8],
) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
    let query = request.uri.query().unwrap_or_default().as_bytes();
    form_urlencoded::parse(query).chain(form_urlencoded::parse(body))
}

pub fn action(request: &Parts, body: &[u8]) -> Option<String> {
    parameters(request, body).find(|(name, _)| name == "Action").map(|(_, value)| value.into())
}

pub fn decode(of: Protocol, request: &Parts, body: &[u8], shape: &Shape) -> Result<Value, Error> {
    let (mut root, mut all_steps) = (Node::default(), 0);
    for (name, value) in parameters(request, body) {
        if name == "Action" || name == "Version" || name.starts_with("X-Amz-") {
            continue;
        }
        let steps = name.splitn(DEEPEST, '.');
        all_steps += steps.clone().count();
        if all_steps > MOST_STEPS {
            return Err(Error::invalid_parameter("The request has too many parameters."));
        }
        let node =
            steps.fold(&mut root, |node, step| node.children.entry(step.into()).or_default());
        if node.value.replace(value.into_owned()).is_some() {
            return Err(Error::invalid_parameter(format!("{name} is given twice.")));
        }
    }
    Ok(convert(of, shape, root))
}

/// What does not fit its shape is left as it came, for `shape::check` to name.
fn convert(of: Protocol, shape: &Shape, mut node: Node) -> Value {
    let is_blank = node.value.as_ref().is_none_or(String::is_empty);
    match shape {
        Shape::Structure(members) if is_blank => {
            let mut object = Map::new();
            for member in *members {
                let name = match of {
                    Protocol::Ec2 => {
                        member.query_name[..1].to_uppercase() + &member.query_name[1..]
                    }
                    _ => member.location.to_owned(),
                };
                let value = node.children.remove(&name).map(|each| convert(of, member.shape, each));
                object.extend(value.map(|value| (member.name.to_owned(), value)));
            }
            // EC2's name for one member may be the model's for another, and must not pass for it.
            let unknown = node.children.into_keys().map(|name| match of {
                Protocol::Ec2 if members.iter().any(|each| each.name == name) => {
                    format!("'{name}'")
                }
                _ => name,
            });
            object.extend(unknown.map(|name| (name, Value::Bool(true))));
            Value::Object(object)
        }
        Shape::List { item, location } if is_blank => {
            let is_wrapped = node.children.len() == 1 && of == Protocol::Query;
            let items =
                is_wrapped.then(|| node.children.remove(*location)).flatten().unwrap_or(node);
            let count = items.children.len();
            let numbered = (items.children.into_iter())
                .filter_map(|(number, each)| Some((number.parse::<u32>().ok()?, each)));
            let items: BTreeMap<_, _> = numbered.collect();
            match items.len() == count {
                true => items.into_values().map(|each| convert(of, item, each)).collect(),
                false => Value::Object(Map::new()),
            }
        }
        _ => match node.value.filter(|_| node.children.is_empty()) {
            Some(text) => scalar(shape, &text).unwrap_or(Value::String(text)),
            None => Value::Object(Map::new()),
        },
    }
}

pub(super) fn scalar(shape: &Shape, text: &str) -> Option<Value> {
    match shape {
        Shape::Boolean => text.to_lowercase().parse().ok().map(Value::Bool),
        Shape::Double | Shape::Integer | Shape::Long => text.parse().ok().map(Value::Number),
        Shape::Timestamp => {
            let millis = text.parse::<jiff::Timestamp>().ok()?.as_millisecond();
            Some(EpochSeconds::from_millis(millis).0.into())
        }
        _ => None,
    }
}
