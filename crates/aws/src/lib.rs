//! AWS on the wire: API types, encodings, signatures, the agent's messages, and a small client.
//!
//! Every encoding becomes a JSON value, which [`shape::check`] judges before it is given a type.

/// Declares an operation of the enclosing module's `SERVICE`.
macro_rules! operation {
    ($name:ident, $input:ty, $input_shape:expr, $output:ty, $output_shape:expr) => {
        pub struct $name;

        impl $crate::Operation for $name {
            type Input = $input;
            type Output = $output;
            const NAME: &str = stringify!($name);
            const SERVICE: &$crate::Service = &SERVICE;
            const INPUT: &$crate::shape::Shape = &$input_shape;
            const OUTPUT: &$crate::shape::Shape = &$output_shape;

            fn decode(input: serde_json::Value) -> serde_json::Result<$input> {
                serde_json::from_value(input)
            }

            fn encode(output: &$output) -> serde_json::Result<Vec<u8>> {
                $crate::to_json(output)
            }
        }
    };
}

macro_rules! enumeration {
    ($name:ident { $($variant:ident = $text:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

mod accessors;
pub mod acs;
pub mod client;
pub mod cluster;
mod constructors;
pub mod encoding;
mod error;
pub mod exec;
#[rustfmt::skip]
mod generated;
pub mod join;
pub mod session_manager;
pub mod shape;
pub mod sigv4;
pub mod tcs;
pub mod tls;

use serde::{Deserialize, Serialize};

pub use accessors::{brief, short_id, tail};
pub use encoding::Protocol;
pub use error::Error;
pub use generated::*;

pub struct Service {
    /// As SDKs know it, such as `Secrets Manager`.
    pub id: &'static str,
    pub signing_name: &'static str,
    pub api_version: &'static str,
    pub target_prefix: &'static str,
    pub xml_namespace: &'static str,
    pub protocols: &'static [Protocol],
    /// Of a REST service.
    pub bindings: &'static [encoding::Binding],
}

impl Service {
    pub fn signed_as(name: &str) -> Option<&'static Self> {
        SERVICES.iter().copied().find(|it| it.signing_name == name)
    }
}

pub trait Operation: 'static {
    type Input: Send + Sync;
    type Output;
    const NAME: &str;
    const SERVICE: &Service;
    const INPUT: &shape::Shape;
    const OUTPUT: &shape::Shape;

    // These are not generic, so serde's large expansions are compiled here and not in each user.
    fn decode(input: serde_json::Value) -> serde_json::Result<Self::Input>;
    fn encode(output: &Self::Output) -> serde_json::Result<Vec<u8>>;
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut text = vec![0; 2 * bytes.as_ref().len()];
    for (pair, byte) in text.as_chunks_mut().0.iter_mut().zip(bytes.as_ref()) {
        *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
    }
    String::from_utf8(text).unwrap_or_default()
}

/// With room from the start for most replies.
pub fn to_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(2048);
    serde_json::to_writer(&mut json, value).and(Ok(json))
}

/// The input or output of an operation that has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Empty {}

/// A time as AWS's JSON has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct EpochSeconds(pub f64);

impl EpochSeconds {
    pub fn from_millis(millis: i64) -> Self {
        Self(millis as f64 / 1000.0)
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
    pub fn millis(self) -> i64 {
        (self.0 * 1000.0).round() as i64
    }
}
