//! Our own protocol for a command in a container. The server passes its frames between a client's
//! socket and the one that the agent opens.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/exec";
/// Of one frame's data.
pub const LARGEST_BYTES: usize = 32 << 10;

/// A quiet socket is written to this often, which shows when its peer has gone.
pub const PING_EVERY: Duration = Duration::from_secs(20);

pub fn agent_path(session: &str) -> String {
    format!("{PATH}/{session}/agent")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub session_id: String,
    pub task_arn: String,
    pub container: String,
    pub command: Vec<String>,
    pub terminal: bool,
    pub user: Option<String>,
}

/// A client's first message, as text. It is that of Session Manager too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Greeting {
    pub token_value: String,
}

/// A binary message, whose first byte is its kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Stdin(Vec<u8>),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    EndOfInput,
    Resize { columns: u16, rows: u16 },
    Exit(i32),
    Failure(String),
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdin(data) => [&[0], &data[..]].concat(),
            Self::Stdout(data) => [&[1], &data[..]].concat(),
            Self::Stderr(data) => [&[2], &data[..]].concat(),
            Self::EndOfInput => vec![3],
            Self::Resize { columns, rows } => {
                [&[4][..], &columns.to_be_bytes(), &rows.to_be_bytes()].concat()
            }
            Self::Exit(code) => [&[5][..], &code.to_be_bytes()].concat(),
            Self::Failure(cause) => [&[6], cause.as_bytes()].concat(),
        }
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        Some(match message.split_first()? {
            (0, data) => Self::Stdin(data.into()),
            (1, data) => Self::Stdout(data.into()),
            (2, data) => Self::Stderr(data.into()),
            (3, []) => Self::EndOfInput,
            (4, &[a, b, c, d]) => Self::Resize {
                columns: u16::from_be_bytes([a, b]),
                rows: u16::from_be_bytes([c, d]),
            },
            (5, code) => Self::Exit(i32::from_be_bytes(code.try_into().ok()?)),
            (6, cause) => Self::Failure(String::from_utf8_lossy(cause).into()),
            _ => return None,
        })
    }
}
