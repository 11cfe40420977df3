//! A run of events as one blob. Each is its time (8 bytes), its length doubled plus 1 for standard
//! error (4 bytes), both little-endian, and its text.

const HEADER_BYTES: usize = 12;
const USUAL_BYTES: usize = 64 << 10;
/// A chunk's times never fall and lie this close, so an index of first times can find any event.
pub(super) const LONGEST_SPAN: i64 = 5000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub at: i64,
    pub message: String,
    pub is_stderr: bool,
}

pub(super) struct Chunk {
    pub first_at: i64,
    pub last_at: i64,
    pub body: Vec<u8>,
}

pub(super) fn pack(events: &[Event]) -> Vec<Chunk> {
    let mut chunks: Vec<Chunk> = Vec::new();
    for Event { at, message, is_stderr } in events {
        let has_room = |chunk: &Chunk| {
            (chunk.last_at..=chunk.first_at.saturating_add(LONGEST_SPAN)).contains(at)
                && chunk.body.len() < USUAL_BYTES
        };
        let mut chunk = (chunks.pop_if(|chunk| has_room(chunk))).unwrap_or(Chunk {
            first_at: *at,
            last_at: *at,
            body: Vec::new(),
        });
        let length = u32::try_from(message.len() * 2).unwrap_or(u32::MAX) | u32::from(*is_stderr);
        chunk.last_at = *at;
        chunk.body.extend(at.to_le_bytes().into_iter().chain(length.to_le_bytes()));
        chunk.body.extend(message.as_bytes());
        chunks.push(chunk);
    }
    chunks
}

/// It stops at damage.
pub(super) fn unpack(mut body: &[u8]) -> impl Iterator<Item = Event> {
    std::iter::from_fn(move || {
        let at = i64::from_le_bytes(*body.first_chunk()?);
        let length = u32::from_le_bytes(*body.get(8..)?.first_chunk()?);
        let (text, rest) = body.get(HEADER_BYTES..)?.split_at_checked(length as usize / 2)?;
        body = rest;
        Some(Event {
            at,
            message: String::from_utf8_lossy(text).into(),
            is_stderr: length % 2 == 1,
        })
    })
}

#[test]
fn format_1_of_a_chunk_loads() {
    let body = b"\x01\x02\0\0\0\0\0\0\x05\0\0\0hi";
    let events = [Event { at: 513, message: "hi".into(), is_stderr: true }];
    assert!(unpack(body).eq(events.clone()));
    assert_eq!(pack(&events)[0].body, body);
    assert!((0..body.len()).all(|cut| unpack(&body[..cut]).count() == 0));
}
