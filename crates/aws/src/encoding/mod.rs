//! The encodings of requests, replies and errors, as translations to and from JSON.

mod form;
mod xml;

use http::request::Parts;
use http::{HeaderValue, Response, header};
use serde_json::{Value, json};

use crate::shape::Shape;
use crate::{Error, Service};

const JSON: &str = "application/x-amz-json-1.1";
const XML: &str = "text/xml";
const CBOR: &str = "application/cbor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Json,
    Query,
    Ec2,
    /// Only refusals are spoken in this: no service of ours uses it.
    Cbor,
}

impl Protocol {
    /// What the client speaks, which can be told even of a request that is refused.
    pub fn of(request: &Parts, signing_name: Option<&str>) -> Self {
        let is_form = header_text(request, "content-type")
            .is_some_and(|kind| kind.starts_with("application/x-www-form-urlencoded"));
        let has_action = request.uri.query().is_some_and(|query| query.contains("Action="));
        if request.headers.contains_key("smithy-protocol") {
            Self::Cbor
        } else if request.headers.contains_key("x-amz-target") || !(is_form || has_action) {
            Self::Json
        } else if signing_name == Some("ec2") {
            Self::Ec2
        } else {
            Self::Query
        }
    }

    /// The name of the operation that a request asks for.
    pub fn operation(self, request: &Parts, body: &[u8]) -> Option<String> {
        match self {
            Self::Json => header_text(request, "x-amz-target")?.rsplit('.').next().map(Into::into),
            Self::Query | Self::Ec2 => form::action(request, body),
            Self::Cbor => Some(request.uri.path().rsplit_once("/operation/")?.1.to_owned()),
        }
    }

    /// The request as JSON, still to be checked against its shape.
    pub fn decode(self, request: &Parts, body: &[u8], shape: &Shape) -> Result<Value, Error> {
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
            Self::Cbor => Err(self.unspoken()),
        }
    }

    /// A reply, from its JSON.
    pub fn reply(self, of: &Reply<'_>, json: Vec<u8>) -> Result<Response<Vec<u8>>, Error> {
        match self {
            Self::Json => Ok(response(JSON, of.request_id, json)),
            Self::Query | Self::Ec2 => {
                let value =
                    serde_json::from_slice(&json).map_err(|e| Error::server(e.to_string()))?;
                Ok(response(XML, of.request_id, xml::reply(self, of, &value).into_bytes()))
            }
            Self::Cbor => Err(self.unspoken()),
        }
    }

    pub fn refusal(self, error: &Error, request_id: &str) -> Response<Vec<u8>> {
        let mut refusal = match self {
            Self::Json => {
                let mut body = json!({"__type": error.code, "message": error.message});
                if !error.resource_ids.is_empty() {
                    body["resourceIds"] = json!(error.resource_ids);
                }
                response(JSON, request_id, body.to_string().into_bytes())
            }
            Self::Query => response(XML, request_id, xml::refusal(error, request_id).into()),
            Self::Ec2 => response(XML, request_id, xml::ec2_refusal(error, request_id).into()),
            Self::Cbor => {
                let mut refusal = response(CBOR, request_id, cbor_refusal(error));
                let protocol = HeaderValue::from_static("rpc-v2-cbor");
                refusal.headers_mut().insert("smithy-protocol", protocol);
                refusal
            }
        };
        *refusal.status_mut() = error.status;
        refusal
    }

    fn unspoken(self) -> Error {
        Error::serialization(format!("Homeport does not speak the {self:?} protocol."))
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
        headers.insert("x-amzn-requestid", id);
    }
    response
}

/// A map of two texts is too little to need a CBOR library.
fn cbor_refusal(error: &Error) -> Vec<u8> {
    const MAP_OF_TWO: u8 = 0xa2;
    const TEXT_WITH_LONG_LENGTH: u8 = 0x7b;
    let mut body = vec![MAP_OF_TWO];
    for text in ["__type", &error.code, "message", &error.message] {
        body.push(TEXT_WITH_LONG_LENGTH);
        body.extend((text.len() as u64).to_be_bytes());
        body.extend(text.as_bytes());
    }
    body
}

pub(crate) fn header_text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name)?.to_str().ok()
}
