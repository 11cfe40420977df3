//! The shape table's vocabulary, and the check that every request passes before it gets a type.

use std::fmt;

use serde_json::Value;

use crate::Error;

pub enum Shape {
    Blob,
    Boolean,
    Document,
    Double,
    Integer,
    Long,
    String,
    Timestamp,
    Enum(&'static [&'static str]),
    /// `location` names each item in forms and in XML.
    List {
        item: &'static Shape,
        location: &'static str,
    },
    Map(&'static Shape),
    Structure(&'static [Member]),
}

impl Shape {
    /// That of a structure's member, or of any item of a list or a map.
    pub fn at(&self, name: &str) -> &'static Self {
        match self {
            Self::List { item, .. } | Self::Map(item) => item,
            Self::Structure(all) => {
                all.iter().find(|it| it.name == name).map_or(&Self::Document, |it| it.shape)
            }
            _ => &Self::Document,
        }
    }
}

pub static EMPTY: Shape = Shape::Structure(&[]);

pub struct Member {
    pub name: &'static str,
    /// Its name in forms and in XML.
    pub location: &'static str,
    /// Its name in EC2's forms, but for the case of the first letter.
    pub query_name: &'static str,
    pub shape: &'static Shape,
    pub required: bool,
}

impl Member {
    pub const fn optional(name: &'static str, shape: &'static Shape) -> Self {
        Self { name, location: name, query_name: name, shape, required: false }
    }

    pub const fn required(name: &'static str, shape: &'static Shape) -> Self {
        Self { required: true, ..Self::optional(name, shape) }
    }

    pub const fn at(self, location: &'static str) -> Self {
        Self { location, query_name: location, ..self }
    }

    pub const fn asked_as(self, query_name: &'static str) -> Self {
        Self { query_name, ..self }
    }
}

/// Checks types, enums and required members, and drops nulls, which mean "absent".
///
/// AWS ignores a member that it does not know. We refuse it, since it may be a setting.
pub fn check(shape: &Shape, value: &mut Value) -> Result<(), Error> {
    check_at(shape, value, &Path::Root)
}

fn check_at(shape: &Shape, value: &mut Value, path: &Path<'_>) -> Result<(), Error> {
    match (shape, &mut *value) {
        (Shape::Document, _)
        | (Shape::Blob | Shape::String, Value::String(_))
        | (Shape::Boolean, Value::Bool(_))
        | (Shape::Double | Shape::Timestamp, Value::Number(_)) => Ok(()),
        (Shape::Long, Value::Number(number)) if number.is_i64() => Ok(()),
        (Shape::Integer, Value::Number(number))
            if number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) =>
        {
            Ok(())
        }
        (Shape::Enum(values), Value::String(text)) if values.contains(&text.as_str()) => Ok(()),
        (Shape::Enum(values), Value::String(text)) => Err(Error::invalid_parameter(format!(
            "{path} must be one of [{}], not '{text}'.",
            values.join(", ")
        ))),
        (Shape::List { item, .. }, Value::Array(items)) => (items.iter_mut().enumerate())
            .try_for_each(|(index, each)| check_at(item, each, &Path::Item(path, index))),
        (Shape::Map(shape), Value::Object(entries)) => {
            entries.retain(|_, each| !each.is_null());
            (entries.iter_mut())
                .try_for_each(|(key, each)| check_at(shape, each, &Path::Member(path, key)))
        }
        (Shape::Structure(members), Value::Object(entries)) => {
            entries.retain(|_, each| !each.is_null());
            for (name, each) in entries.iter_mut() {
                let path = Path::Member(path, name);
                let member =
                    members.iter().find(|member| member.name == name).ok_or_else(|| {
                        Error::invalid_parameter(format!("{path} is not a known parameter."))
                    })?;
                check_at(member.shape, each, &path)?;
            }
            match members.iter().find(|m| m.required && !entries.contains_key(m.name)) {
                Some(member) => Err(Error::invalid_parameter(format!(
                    "{} is required.",
                    Path::Member(path, member.name)
                ))),
                None => Ok(()),
            }
        }
        (shape, value) => Err(Error::serialization(format!(
            "{path} must be {}, not {}.",
            expected(shape),
            found(value)
        ))),
    }
}

fn expected(shape: &Shape) -> &'static str {
    match shape {
        Shape::Blob | Shape::String | Shape::Enum(_) => "a string",
        Shape::Boolean => "true or false",
        Shape::Double => "a number",
        Shape::Integer => "a 32-bit integer",
        Shape::Long => "a 64-bit integer",
        Shape::Timestamp => "a number of seconds since 1970",
        Shape::List { .. } => "a list",
        Shape::Document | Shape::Map(_) | Shape::Structure(_) => "an object",
    }
}

fn found(value: &Value) -> String {
    match value {
        // A misplaced string may be a secret.
        Value::String(_) => "a string".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        scalar => scalar.to_string(),
    }
}

enum Path<'a> {
    Root,
    Member(&'a Path<'a>, &'a str),
    Item(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Root => f.write_str("The request"),
            Path::Member(Path::Root, name) => f.write_str(name),
            Path::Member(parent, name) => write!(f, "{parent}.{name}"),
            Path::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
