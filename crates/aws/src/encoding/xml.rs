//! Replies of the Query protocol, and of EC2's dialect of it.

use quick_xml::escape::escape;
use serde_json::Value;

use super::{Protocol, Reply};
use crate::shape::Shape;
use crate::{EpochSeconds, Error};

pub fn reply(protocol: Protocol, of: &Reply<'_>, output: &Value) -> String {
    let Reply { operation, request_id, service, shape } = of;
    let body = match protocol {
        Protocol::Ec2 => format!("<requestId>{request_id}</requestId>{}", content(shape, output)),
        _ => format!(
            "{}<ResponseMetadata><RequestId>{request_id}</RequestId></ResponseMetadata>",
            element(&format!("{operation}Result"), shape, output)
        ),
    };
    let namespace = service.xml_namespace;
    format!("<{operation}Response xmlns=\"{namespace}\">{body}</{operation}Response>")
}

fn element(name: &str, shape: &Shape, value: &Value) -> String {
    format!("<{name}>{}</{name}>", content(shape, value))
}

fn content(shape: &Shape, value: &Value) -> String {
    match (shape, value) {
        (Shape::Structure(members), _) => (members.iter())
            .filter_map(|each| Some(element(each.location, each.shape, value.get(each.name)?)))
            .collect(),
        (Shape::List { item, location }, Value::Array(items)) => {
            items.iter().map(|each| element(location, item, each)).collect()
        }
        (Shape::Map(own), Value::Object(entries)) => (entries.iter())
            .map(|(key, it)| {
                format!("<entry><key>{}</key>{}</entry>", text(key), element("value", own, it))
            })
            .collect(),
        (Shape::Timestamp, _) => {
            let millis = EpochSeconds(value.as_f64().unwrap_or_default()).millis();
            format!("{:.3}", jiff::Timestamp::from_millisecond(millis).unwrap_or_default())
        }
        (_, Value::String(string)) => text(string),
        (_, other) => text(&other.to_string()),
    }
}

pub fn refusal(error: &Error, request_id: &str) -> String {
    let fault = if error.status.is_server_error() { "Receiver" } else { "Sender" };
    format!(
        "<ErrorResponse><Error><Type>{fault}</Type>{}</Error>\
         <RequestId>{request_id}</RequestId></ErrorResponse>",
        code_and_message(error)
    )
}

pub fn ec2_refusal(error: &Error, request_id: &str) -> String {
    format!(
        "<Response><Errors><Error>{}</Error></Errors><RequestID>{request_id}</RequestID></Response>",
        code_and_message(error)
    )
}

fn code_and_message(error: &Error) -> String {
    format!("<Code>{}</Code><Message>{}</Message>", text(&error.code), text(&error.message))
}

/// XML has no spelling at all for most control characters.
fn text(raw: &str) -> String {
    let unspeakable =
        |c: char| (c.is_control() && !"\t\n\r".contains(c)) || matches!(c, '\u{fffe}' | '\u{ffff}');
    escape(raw.replace(unspeakable, "\u{fffd}")).into_owned()
}
