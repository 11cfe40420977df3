//! The Query protocol: a form in, XML out. It carries text members, which is all that STS needs.

use std::borrow::Cow;

use http::request::Parts;
use quick_xml::escape::escape;
use serde_json::Value;

use super::Reply;
use crate::Error;
use crate::shape::Shape;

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

pub fn decode(request: &Parts, body: &[u8]) -> Value {
    parameters(request, body)
        .filter(|(name, _)| name != "Action" && name != "Version" && !name.starts_with("X-Amz-"))
        .collect()
}

pub fn reply(of: &Reply<'_>, output: &Value) -> String {
    let Reply { operation, request_id, .. } = of;
    format!(
        "<{operation}Response xmlns=\"{}\">{}<ResponseMetadata><RequestId>{request_id}</RequestId>\
         </ResponseMetadata></{operation}Response>",
        of.service.xml_namespace,
        element(&format!("{operation}Result"), of.shape, output),
    )
}

fn element(name: &str, shape: &Shape, value: &Value) -> String {
    let content = match (shape, value) {
        (Shape::Structure(members), _) => (members.iter())
            .filter_map(|each| Some(element(each.location, each.shape, value.get(each.name)?)))
            .collect(),
        (Shape::List { item, location }, Value::Array(items)) => {
            items.iter().map(|each| element(location, item, each)).collect()
        }
        (_, Value::String(string)) => text(string),
        (_, other) => text(&other.to_string()),
    };
    format!("<{name}>{content}</{name}>")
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
    let unspeakable = |c: char| c.is_control() && !"\t\n\r".contains(c);
    escape(raw.replace(unspeakable, "\u{fffd}")).into_owned()
}
