//! REST with JSON: the method and the path name the operation, and some members are not in the body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::request::Parts;
use http::{HeaderName, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{Protocol, Reply, form, header_text};
use crate::shape::Shape;
use crate::{Error, Service};

pub struct Binding {
    pub operation: &'static str,
    pub method: &'static str,
    /// With `{Member}` for a segment that is one.
    pub path: &'static str,
    pub status: u16,
    pub input: &'static [(&'static str, Place)],
    pub output: &'static [(&'static str, Place)],
}

pub enum Place {
    Query(&'static str),
    Header(&'static str),
    Status,
    /// The whole body, as a blob.
    Payload,
}

/// With the members that are in the path.
pub fn find<'s>(
    service: &'s Service,
    request: &Parts,
) -> Option<(&'s Binding, Map<String, Value>)> {
    let segments = Vec::from_iter(request.uri.path().trim_end_matches('/').split('/'));
    service.bindings.iter().filter(|it| it.method == request.method).find_map(|binding| {
        let (pattern, mut members) = (Vec::from_iter(binding.path.split('/')), Map::new());
        for (own, given) in pattern.iter().zip(&segments) {
            match own.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
                Some(name) => {
                    members.insert(
                        name.to_owned(),
                        percent_decode_str(given).decode_utf8().ok()?.into(),
                    );
                }
                None if own == given => {}
                None => return None,
            }
        }
        (pattern.len() == segments.len()).then_some((binding, members))
    })
}

pub fn decode(
    service: &Service,
    request: &Parts,
    body: &[u8],
    shape: &Shape,
) -> Result<Value, Error> {
    let unknown = || Error::serialization("The path names no operation.");
    let (binding, mut members) = find(service, request).ok_or_else(unknown)?;
    let query =
        Vec::from_iter(form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()));
    let mut body = body;
    for (name, place) in binding.input {
        let texts: Vec<String> = match place {
            Place::Query(key) => {
                query.iter().filter(|it| it.0 == *key).map(|it| it.1.to_string()).collect()
            }
            Place::Header(key) => Vec::from_iter(header_text(request, *key).map(Into::into)),
            Place::Payload => vec![BASE64.encode(std::mem::take(&mut body))],
            Place::Status => Vec::new(),
        };
        let value = match shape.at(name) {
            Shape::List { .. } => (!texts.is_empty()).then(|| texts.into()),
            own => texts.into_iter().next().map(|it| form::scalar(own, &it).unwrap_or(it.into())),
        };
        members.extend(value.map(|value| ((*name).to_owned(), value)));
    }
    let mut whole = Protocol::Json.decode(service, request, body, shape)?;
    whole.as_object_mut().into_iter().for_each(|own| own.append(&mut members));
    Ok(whole)
}

pub fn reply(of: &Reply<'_>, mut output: Map<String, Value>) -> Response<Vec<u8>> {
    let binding = of.service.bindings.iter().find(|it| it.operation == of.operation);
    let (mut status, mut payload) = (binding.map_or(200, |it| it.status.into()), None);
    let mut response = super::response("application/json", of.request_id, Vec::new());
    for (name, place) in binding.iter().flat_map(|it| it.output) {
        let value = output.remove(*name).unwrap_or_default();
        match (place, value.as_str()) {
            (Place::Status, _) => status = value.as_u64().unwrap_or(status),
            (Place::Payload, text) => payload = BASE64.decode(text.unwrap_or_default()).ok(),
            (Place::Header(key), Some(text)) => {
                response
                    .headers_mut()
                    .extend(HeaderName::try_from(*key).ok().zip(text.parse().ok()));
            }
            (Place::Header(_) | Place::Query(_), _) => {}
        }
    }
    let status =
        status.try_into().ok().and_then(|it| StatusCode::from_u16(it).ok()).unwrap_or_default();
    *response.status_mut() = status;
    if status != StatusCode::NO_CONTENT {
        *response.body_mut() =
            payload.unwrap_or_else(|| Value::from(output).to_string().into_bytes());
    }
    response
}
