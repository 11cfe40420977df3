//! EventBridge's patterns.

use std::fmt;
use std::str::FromStr;

use serde_json::{Map, Value};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::comparison::Comparison;
use crate::{Invalid, require};

const LONGEST_BYTES: usize = 4096;

/// It is stored and echoed as it was written.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Pattern {
    text: String,
    root: Node,
}

#[derive(Clone, Debug, PartialEq)]
enum Node {
    /// All of these hold, of one object.
    All(Vec<Node>),
    Any(Vec<Node>),
    Member(String, Box<Node>),
    /// One of these holds.
    Leaf(Vec<Comparison>),
}

/// A field that must have one of these texts, for the pattern to match.
pub struct Anchor<'a> {
    pub path: Vec<&'a str>,
    pub texts: Vec<&'a str>,
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.len() <= LONGEST_BYTES, "A pattern has at most {LONGEST_BYTES} bytes.");
        let wrong = |why| Invalid(format!("Event pattern is not valid: {why}."));
        let members: Map<_, _> = serde_json::from_str(text).map_err(|it| wrong(it.to_string()))?;
        Ok(Self { text: text.to_owned(), root: Node::all(&members, "$").map_err(wrong)? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Pattern {
    pub fn matches(&self, event: &Value) -> bool {
        self.root.matches(Some(event), &|_| false)
    }

    /// For an event of which the members with certain names are not known yet.
    pub fn may_match(&self, event: &Value, is_unknown: &dyn Fn(&str) -> bool) -> bool {
        self.root.matches(Some(event), is_unknown)
    }

    pub fn anchors(&self) -> Vec<Anchor<'_>> {
        let mut found = Vec::new();
        self.root.anchors(&[], &mut found);
        found
    }
}

impl Node {
    fn all(members: &Map<String, Value>, path: &str) -> Result<Self, String> {
        if members.is_empty() {
            return Err(format!("at {path}, an object cannot be empty"));
        }
        let one = |(name, value): (&String, &Value)| {
            let path = format!("{path}.{name}");
            let inner = match value {
                Value::Object(members) => Self::all(members, &path)?,
                Value::Array(all) if name == "$or" && all.len() > 1 => {
                    return each(all, &path, |it, path| match it {
                        Value::Object(members) => Self::all(members, path),
                        _ => Err(format!("at {path}, an object is needed")),
                    })
                    .map(Self::Any);
                }
                _ if name == "$or" => return Err(format!("at {path}, two objects are needed")),
                Value::Array(all) if !all.is_empty() => {
                    Self::Leaf(each(all, &path, |it, path| {
                        Comparison::parse(it).map_err(|why| format!("at {path}, {why}"))
                    })?)
                }
                _ => return Err(format!("at {path}, a list of values or an object is needed")),
            };
            Ok(Self::Member(name.clone(), Box::new(inner)))
        };
        members.iter().map(one).collect::<Result<_, _>>().map(Self::All)
    }

    fn matches(&self, value: Option<&Value>, is_unknown: &dyn Fn(&str) -> bool) -> bool {
        match (self, value) {
            // Conditions under one name must hold of one item.
            (Self::All(_), Some(Value::Array(items))) if !items.is_empty() => {
                items.iter().any(|item| self.matches(Some(item), is_unknown))
            }
            (Self::All(all), _) => all.iter().all(|it| it.matches(value, is_unknown)),
            (Self::Any(all), _) => all.iter().any(|it| it.matches(value, is_unknown)),
            (Self::Member(name, _), _) if name.split('.').any(is_unknown) => true,
            (Self::Member(name, inner), _) => inner.matches_at(value, name, is_unknown),
            (Self::Leaf(all), _) => all.iter().any(|it| it.matches(value)),
        }
    }

    /// A name with dots is a member of that name, or else a path.
    fn matches_at(
        &self,
        parent: Option<&Value>,
        name: &str,
        is_unknown: &dyn Fn(&str) -> bool,
    ) -> bool {
        match (parent, parent.and_then(|it| it.get(name))) {
            (Some(Value::Array(items)), _) if !items.is_empty() => {
                items.iter().any(|item| self.matches_at(Some(item), name, is_unknown))
            }
            (Some(parent), None) if let Some((first, rest)) = name.split_once('.') => {
                self.matches_at(parent.get(first), rest, is_unknown)
            }
            (_, found) => self.matches(found, is_unknown),
        }
    }

    fn anchors<'a>(&'a self, path: &[&'a str], found: &mut Vec<Anchor<'a>>) {
        match self {
            Self::All(all) => all.iter().for_each(|it| it.anchors(path, found)),
            Self::Member(name, inner) if !name.contains('.') => {
                inner.anchors(&[path, &[name]].concat(), found);
            }
            Self::Any(_) | Self::Member(..) => {}
            Self::Leaf(all) => {
                let texts = all.iter().map(Comparison::exact_text).collect::<Option<_>>();
                found.extend(texts.map(|texts| Anchor { path: path.to_vec(), texts }));
            }
        }
    }
}

fn each<T>(
    items: &[Value],
    path: &str,
    read: impl Fn(&Value, &str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    items.iter().enumerate().map(|(at, item)| read(item, &format!("{path}[{at}]"))).collect()
}
