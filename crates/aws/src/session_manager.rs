//! The frames of Session Manager's data channel, which `session-manager-plugin` speaks.

use ring::digest::{SHA256, digest};

pub const INPUT: &str = "input_stream_data";
pub const OUTPUT: &str = "output_stream_data";
pub const ACKNOWLEDGE: &str = "acknowledge";
pub const CLOSED: &str = "channel_closed";

pub const DATA: u32 = 1;
pub const SIZE: u32 = 3;
pub const HANDSHAKE_REQUEST: u32 = 5;
pub const HANDSHAKE_COMPLETE: u32 = 7;

/// It leaves out the payload's length, which follows.
const HEADER_BYTES: u32 = 116;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub kind: String,
    pub sequence: i64,
    pub id: u128,
    pub payload_type: u32,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn encode(&self, now_millis: i64) -> Vec<u8> {
        let flags: u64 = if self.kind == ACKNOWLEDGE { 3 } else { 0 };
        [
            &HEADER_BYTES.to_be_bytes()[..],
            format!("{:<32}", self.kind).as_bytes(),
            &1_u32.to_be_bytes(),
            &now_millis.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &flags.to_be_bytes(),
            // The UUID's halves change places.
            &self.id.rotate_left(64).to_be_bytes(),
            digest(&SHA256, &self.payload).as_ref(),
            &self.payload_type.to_be_bytes(),
            &u32::try_from(self.payload.len()).unwrap_or(u32::MAX).to_be_bytes(),
            &self.payload,
        ]
        .concat()
    }

    pub fn decode(frame: &[u8]) -> Option<Self> {
        let (header, payload) = frame.split_first_chunk::<120>()?;
        Some(Self {
            kind: str::from_utf8(&header[4..36]).ok()?.trim_matches([' ', '\0']).to_owned(),
            sequence: i64::from_be_bytes(*header[48..].first_chunk()?),
            id: u128::from_be_bytes(*header[64..].first_chunk()?).rotate_left(64),
            payload_type: u32::from_be_bytes(*header[112..].first_chunk()?),
            payload: payload.to_vec(),
        })
    }
}

#[test]
fn a_frame_is_read_as_it_was_written_and_a_short_one_is_refused() {
    let message = Message {
        kind: INPUT.into(),
        sequence: 7,
        id: 1,
        payload_type: DATA,
        payload: b"x".into(),
    };
    let frame = message.encode(1);
    assert_eq!((frame.len(), frame[71]), (121, 1));
    assert_eq!(Message::decode(&frame), Some(message));
    assert!((0..120).all(|length| Message::decode(&frame[..length]).is_none()));
}
