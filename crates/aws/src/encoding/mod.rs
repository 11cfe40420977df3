//! The encodings of requests, replies and errors, as translations to and from JSON.

mod cbor;
mod event;
mod form;
mod rest;
mod xml;

use std::borrow::Cow;
use std::io::Read;

pub use event::for_event;
use flate2::read::GzDecoder;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, header};
pub use rest::{Binding, Place};
use serde_json::{Map, Value, json};

use crate::shape::Shape;
use crate::{Error, Service};

// A name that is given as text is parsed at each use.
pub const TARGET: HeaderName = HeaderName::from_static("x-amz-target");
const SMITHY_PROTOCOL: HeaderName = HeaderName::from_static("smithy-protocol");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const JSON: &str = "application/x-amz-json-1.1";
const XML: &str = "text/xml";
const CBOR: &str = "application/cbor";
const LARGEST_INFLATED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Json,
    Query,
    Ec2,
    Cbor,
    Rest,
}

impl Protocol {
    /// What the client speaks, which can be told even of a request that is refused.
    pub fn of(request: &Parts, signing_name: Option<&str>) -> Self {
        let is_form = || {
            header_text(request, header::CONTENT_TYPE)
                .is_some_and(|kind| kind.starts_with("application/x-www-form-urlencoded"))
        };
        let has_action = request.uri.query().is_some_and(|query| query.contains("Action="));
        if request.headers.contains_key(SMITHY_PROTOCOL) {
            Self::Cbor
        } else if request.headers.contains_key(TARGET) {
            Self::Json
        } else if signing_name
            .and_then(Service::signed_as)
            .is_some_and(|it| !it.bindings.is_empty())
        {
            Self::Rest
        } else if !(is_form() || has_action) {
            Self::Json
        } else if signing_name == Some("ec2") {
            Self::Ec2
        } else {
            Self::Query
        }
    }

    /// The name of the operation that a request asks for.
    pub fn operation(self, signing_name: &str, request: &Parts, body: &[u8]) -> Option<String> {
        match self {
            Self::Json => header_text(request, TARGET)?.rsplit('.').next().map(Into::into),
            Self::Query | Self::Ec2 => form::action(request, body),
            Self::Cbor => Some(request.uri.path().rsplit_once("/operation/")?.1.to_owned()),
            Self::Rest => Some(match rest::find(Service::signed_as(signing_name)?, request) {
                Some((binding, _)) => binding.operation.to_owned(),
                None => format!("{} {}", request.method, request.uri.path()),
            }),
        }
    }

    /// The request as JSON, still to be checked against its shape.
    pub fn decode(
        self,
        service: &Service,
        request: &Parts,
        body: &[u8],
        shape: &Shape,
    ) -> Result<Value, Error> {
        match self {
            Self::Json if body.is_empty() => Ok(json!({})),
            Self::Json => serde_json::from_slice(body).map_err(|error| {
                Error::serialization(if error.to_string().starts_with("recursion limit") {
                    "The request body is nested too deeply.".to_owned()
                } else {
                    format!("The request body is not valid JSON: {error}.")
                })
            }),
            Self::Query | Self::Ec2 => form::decode(self, request, body, shape),
            Self::Cbor => cbor::decode(body),
            Self::Rest => rest::decode(service, request, body, shape),
        }
    }

    /// A reply, from its JSON.
    pub fn reply(self, of: &Reply<'_>, json: Vec<u8>) -> Result<Response<Vec<u8>>, Error> {
        let members =
            || serde_json::from_slice::<Map<_, _>>(&json).map_err(|e| Error::server(e.to_string()));
        Ok(match self {
            Self::Json => response(JSON, of.request_id, json),
            Self::Query | Self::Ec2 => {
                response(XML, of.request_id, xml::reply(self, of, &members()?.into()).into_bytes())
            }
            Self::Cbor => cbor_response(of.request_id, of.shape, &members()?.into()),
            Self::Rest => rest::reply(of, members()?),
        })
    }

    pub fn refusal(self, error: &Error, request_id: &str) -> Response<Vec<u8>> {
        let mut body = json!({"__type": error.code, "message": error.message});
        if !error.resource_ids.is_empty() {
            body["resourceIds"] = json!(error.resource_ids);
        }
        let mut refusal = match self {
            Self::Json | Self::Rest => response(JSON, request_id, body.to_string().into_bytes()),
            Self::Query => response(XML, request_id, xml::refusal(error, request_id).into()),
            Self::Ec2 => response(XML, request_id, xml::ec2_refusal(error, request_id).into()),
            Self::Cbor => cbor_response(request_id, &Shape::Document, &body),
        };
        if self == Self::Rest
            && let Ok(code) = error.code.parse()
        {
            refusal.headers_mut().insert("x-amzn-errortype", code);
        }
        *refusal.status_mut() = error.status;
        refusal
    }
}

/// What is being answered.
pub struct Reply<'a> {
    pub service: &'a Service,
    pub operation: &'a str,
    pub shape: &'a Shape,
    pub request_id: &'a str,
}

fn response(content_type: &'static str, request_id: &str, body: Vec<u8>) -> Response<Vec<u8>> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Ok(id) = HeaderValue::from_str(request_id) {
        headers.insert(REQUEST_ID, id);
    }
    response
}

/// The SDKs compress large calls of PutMetricData.
pub fn inflated<'b>(request: &Parts, body: &'b [u8]) -> Result<Cow<'b, [u8]>, Error> {
    if header_text(request, header::CONTENT_ENCODING) != Some("gzip") {
        return Ok(body.into());
    }
    let mut plain = Vec::new();
    match GzDecoder::new(body).take(LARGEST_INFLATED_BYTES + 1).read_to_end(&mut plain) {
        Ok(length) if length as u64 <= LARGEST_INFLATED_BYTES => Ok(plain.into()),
        Ok(_) => Err(Error::serialization(format!(
            "The request body is larger than {LARGEST_INFLATED_BYTES} bytes once it is inflated."
        ))),
        Err(why) => {
            Err(Error::serialization(format!("The request body is not valid gzip: {why}.")))
        }
    }
}

fn cbor_response(request_id: &str, shape: &Shape, value: &Value) -> Response<Vec<u8>> {
    let mut response = response(CBOR, request_id, cbor::encode(shape, value));
    response.headers_mut().insert(SMITHY_PROTOCOL, HeaderValue::from_static("rpc-v2-cbor"));
    response
}

pub(crate) fn header_text(request: &Parts, name: impl header::AsHeaderName) -> Option<&str> {
    // `to_str` looks at one byte at a time.
    str::from_utf8(request.headers.get(name)?.as_bytes()).ok().filter(|text| text.is_ascii())
}
