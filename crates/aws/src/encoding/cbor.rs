//! Smithy's RPC v2 CBOR.

use ciborium::Value as Cbor;
use serde_json::{Map, Number, Value};

use crate::Error;
use crate::shape::Shape;

const EPOCH_SECONDS: u64 = 1;
const DEEPEST: usize = 32;

pub fn decode(body: &[u8]) -> Result<Value, Error> {
    let wrong =
        |why: String| Error::serialization(format!("The request body is not valid CBOR: {why}."));
    if body.is_empty() {
        return Ok(Map::new().into());
    }
    let value = ciborium::de::from_reader_with_recursion_limit(body, DEEPEST);
    to_json(value.map_err(|why| wrong(why.to_string()))?).ok_or_else(|| {
        wrong("it has bytes, a number that is not finite, or a key that is not text".into())
    })
}

fn to_json(value: Cbor) -> Option<Value> {
    Some(match value {
        Cbor::Null => Value::Null,
        Cbor::Bool(own) => own.into(),
        Cbor::Text(text) => text.into(),
        Cbor::Integer(number) => i64::try_from(number).ok()?.into(),
        Cbor::Float(number) => Number::from_f64(number)?.into(),
        Cbor::Tag(EPOCH_SECONDS, inner) => to_json(*inner)?,
        Cbor::Array(items) => items.into_iter().map(to_json).collect::<Option<_>>()?,
        Cbor::Map(entries) => {
            let entry = |(key, value): (Cbor, Cbor)| Some((key.into_text().ok()?, to_json(value)?));
            entries.into_iter().map(entry).collect::<Option<Map<_, _>>>()?.into()
        }
        _ => return None,
    })
}

pub fn encode(shape: &Shape, value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    let _ = ciborium::into_writer(&from_json(shape, value), &mut bytes);
    bytes
}

fn from_json(shape: &Shape, value: &Value) -> Cbor {
    match value {
        Value::Null => Cbor::Null,
        Value::Bool(own) => Cbor::Bool(*own),
        Value::String(text) => Cbor::Text(text.clone()),
        Value::Number(number) => {
            match (shape, number.as_i64(), number.as_f64().unwrap_or_default()) {
                (Shape::Timestamp, _, seconds) => {
                    Cbor::Tag(EPOCH_SECONDS, Box::new(Cbor::Float(seconds)))
                }
                (Shape::Integer | Shape::Long, Some(whole), _) => whole.into(),
                (.., number) => Cbor::Float(number),
            }
        }
        Value::Array(items) => {
            Cbor::Array(items.iter().map(|it| from_json(shape.at(""), it)).collect())
        }
        Value::Object(members) => {
            let entry = |(name, it): (&String, _)| {
                (Cbor::Text(name.clone()), from_json(shape.at(name), it))
            };
            Cbor::Map(members.iter().map(entry).collect())
        }
    }
}
