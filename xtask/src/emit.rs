//! Turns one service's model into Rust.
//!
//! Types know only JSON. Every other encoding is a translation to and from JSON values, driven by
//! the shape table, so a new encoding needs nothing from the types.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, bail};
use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use crate::botocore::{Http, Model, Reference, Shape};
use crate::services::Service;

const KEYWORDS: &[&str] = &["type", "match", "ref", "return", "override", "use"];

/// The files of one service's module.
pub fn service(service: &Service, model: &Model) -> Result<[(&'static str, String); 3]> {
    let mut reachable = BTreeSet::new();
    let mut operations = descriptor(service, model)?;
    for name in service.operations {
        let operation = model.operations.get(*name).with_context(|| format!("no {name}"))?;
        let mut ends = Vec::new();
        for end in [&operation.input, &operation.output] {
            ends.push(match end {
                Some(Reference { shape, .. }) => {
                    collect(model, shape, &mut reachable)?;
                    format!("{shape}, shapes::{}", shape.to_shouty_snake_case())
                }
                None => "crate::Empty, crate::shape::EMPTY".to_owned(),
            });
        }
        writeln!(operations, "operation!({name}, {});", ends.join(", "))?;
    }

    let mut types = String::from(
        "use serde::{Deserialize, Serialize};\nuse serde_with::skip_serializing_none;\n",
    );
    let mut shapes = String::from("use crate::shape::{Member, Shape};\n\n");
    for name in reachable {
        let shape = model.shape(name)?;
        if shape.is_structure() {
            types += &structure(model, name, shape)?;
        } else if shape.is_enum() {
            types += &enumeration(name, shape)?;
        }
        shapes += &table_entry(model, name, shape)?;
    }
    Ok([("mod.rs", operations), ("types.rs", types), ("shapes.rs", shapes)])
}

fn collect<'m>(model: &'m Model, name: &'m str, found: &mut BTreeSet<&'m str>) -> Result<()> {
    if found.insert(name) {
        let shape = model.shape(name)?;
        for reference in shape.members.values().chain(&shape.member) {
            collect(model, &reference.shape, found)?;
        }
    }
    Ok(())
}

fn descriptor(service: &Service, model: &Model) -> Result<String> {
    let metadata = &model.metadata;
    let protocols = metadata.protocols.iter().map(|protocol| match protocol.as_str() {
        "json" => Ok("crate::Protocol::Json"),
        "query" => Ok("crate::Protocol::Query"),
        // The second is for our own client.
        "rest-json" => Ok("crate::Protocol::Rest, crate::Protocol::Json"),
        "ec2" => Ok("crate::Protocol::Ec2"),
        "smithy-rpc-v2-cbor" => Ok("crate::Protocol::Cbor"),
        other => bail!("unknown protocol {other}"),
    });
    Ok(format!(
        "mod shapes;\nmod types;\n\npub use types::*;\n\n\
         pub static SERVICE: crate::Service = crate::Service {{\n    id: {:?},\n    signing_name: {:?},\n    \
         api_version: {:?},\n    target_prefix: {:?},\n    xml_namespace: {:?},\n    \
         protocols: &[{}],\n    bindings: &[{}],\n}};\n\n",
        metadata.service_id,
        metadata.signing_name.as_ref().unwrap_or(&metadata.endpoint_prefix),
        metadata.api_version,
        metadata.target_prefix.as_deref().unwrap_or_default(),
        metadata.xml_namespace.as_deref().unwrap_or_default(),
        protocols.collect::<Result<Vec<_>>>()?.join(", "),
        service.operations.iter().map(|name| binding(model, name)).collect::<Result<String>>()?,
    ))
}

/// Nothing, unless it is of a REST service.
fn binding(model: &Model, name: &str) -> Result<String> {
    let operation = model.operations.get(name).with_context(|| format!("no {name}"))?;
    if model.metadata.protocols != ["rest-json"] {
        return Ok(String::new());
    }
    let places = |end: &Option<Reference>| -> Result<String> {
        let Some(shape) = end.as_ref().map(|it| model.shape(&it.shape)).transpose()? else {
            return Ok(String::new());
        };
        let place = |(member, own): (&String, &Reference)| {
            let key = own.location_name.as_ref().unwrap_or(member);
            let place = match own.location.as_deref() {
                Some("querystring") => format!("Query({key:?})"),
                Some("header") => format!("Header({key:?})"),
                Some("statusCode") => "Status".to_owned(),
                _ => shape
                    .payload
                    .as_ref()
                    .filter(|it| *it == member)
                    .and(Some("Payload"))?
                    .to_owned(),
            };
            Some(format!("({member:?}, crate::encoding::Place::{place}), "))
        };
        Ok(shape.members.iter().filter_map(place).collect())
    };
    let Http { method, request_uri, response_code } = &operation.http;
    Ok(format!(
        "\n        crate::encoding::Binding {{ operation: {name:?}, method: {method:?}, path: {:?}, \
         status: {}, input: &[{}], output: &[{}] }},",
        request_uri.trim_end_matches('/'),
        response_code.unwrap_or(200),
        places(&operation.input)?,
        places(&operation.output)?,
    ))
}

fn structure(model: &Model, name: &str, shape: &Shape) -> Result<String> {
    let has_default = |member: &String| {
        let kind = shape.members.get(member).and_then(|each| model.shape(&each.shape).ok());
        kind.is_some_and(|kind| !kind.is_structure() && !kind.is_enum())
    };
    let default = if shape.required.iter().all(has_default) { "Default, " } else { "" };
    let mut text = format!(
        "\n#[skip_serializing_none]\n\
         #[derive(Clone, Debug, {default}PartialEq, Serialize, Deserialize)]\n\
         pub struct {name} {{\n"
    );
    for (member, reference) in &shape.members {
        let mut field = member.to_snake_case();
        let rename = if field == *member {
            String::new()
        } else {
            format!("#[serde(rename = {member:?})] ")
        };
        if KEYWORDS.contains(&field.as_str()) {
            field.insert_str(0, "r#");
        }
        let mut rust = rust_type(model, &reference.shape)?;
        if !shape.required.contains(member) {
            rust = format!("Option<{rust}>");
        }
        writeln!(text, "    {rename}pub {field}: {rust},")?;
    }
    Ok(text + "}\n")
}

fn enumeration(name: &str, shape: &Shape) -> Result<String> {
    let mut text = format!("\nenumeration!({} {{\n", type_name(name));
    for value in &shape.values {
        let prefix = if value.starts_with(|c: char| c.is_ascii_digit()) { "V" } else { "" };
        writeln!(text, "    {prefix}{} = {value:?},", value.to_upper_camel_case())?;
    }
    Ok(text + "});\n")
}

fn rust_type(model: &Model, name: &str) -> Result<String> {
    let shape = model.shape(name)?;
    if shape.is_structure() || shape.is_enum() {
        return Ok(type_name(name));
    }
    Ok(match (shape.kind.as_str(), &shape.member) {
        ("list", Some(item)) => format!("Vec<{}>", rust_type(model, &item.shape)?),
        ("map", Some(value)) => {
            format!("std::collections::BTreeMap<String, {}>", rust_type(model, &value.shape)?)
        }
        _ => scalar(shape)?.0.to_owned(),
    })
}

/// A scalar's Rust type, and its variant of `Shape`.
fn scalar(shape: &Shape) -> Result<(&'static str, &'static str)> {
    Ok(match shape.kind.as_str() {
        // A blob stays in base64, as JSON has it.
        "blob" => ("String", "Blob"),
        "boolean" => ("bool", "Boolean"),
        "double" | "float" => ("f64", "Double"),
        "integer" => ("i32", "Integer"),
        "long" => ("i64", "Long"),
        "string" => ("String", "String"),
        "structure" => ("serde_json::Value", "Document"),
        "timestamp" => ("crate::EpochSeconds", "Timestamp"),
        other => bail!("unknown kind of shape {other}"),
    })
}

/// Structures and enums get a name in the table; other shapes are written where they are used.
fn table_entry(model: &Model, name: &str, shape: &Shape) -> Result<String> {
    let head = format!("pub static {}: Shape = Shape::", name.to_shouty_snake_case());
    if shape.is_enum() {
        return Ok(format!("{head}Enum(&{:?});\n", shape.values));
    }
    if !shape.is_structure() {
        return Ok(String::new());
    }
    let mut text = format!("{head}Structure(&[\n");
    for (member, reference) in &shape.members {
        let need = if shape.required.contains(member) { "required" } else { "optional" };
        let target = table_reference(model, &reference.shape)?;
        write!(text, "    Member::{need}({member:?}, {target})")?;
        if let Some(location) = &reference.location_name {
            write!(text, ".at({location:?})")?;
        }
        if let Some(name) = &reference.query_name {
            write!(text, ".asked_as({name:?})")?;
        }
        text += ",\n";
    }
    Ok(text + "]);\n")
}

fn table_reference(model: &Model, name: &str) -> Result<String> {
    let shape = model.shape(name)?;
    if shape.is_structure() || shape.is_enum() {
        return Ok(format!("&{}", name.to_shouty_snake_case()));
    }
    Ok(match (shape.kind.as_str(), &shape.member) {
        ("list", Some(item)) => format!(
            "&Shape::List {{ item: {}, location: {:?} }}",
            table_reference(model, &item.shape)?,
            item.location_name.as_deref().unwrap_or("member"),
        ),
        ("map", Some(value)) => format!("&Shape::Map({})", table_reference(model, &value.shape)?),
        _ => format!("&Shape::{}", scalar(shape)?.1),
    })
}

/// Some of IAM's enums begin in lower case.
fn type_name(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..]
}
