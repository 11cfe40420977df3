//! Finding the request that has both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper drops the length before we see it, so the bytes are followed on their way in. Nothing is
//! framed by this: if it loses its place, hyper still ignores the length and closes the connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Enough for either header's name and any number.
const KEPT_BYTES: usize = 48;

/// Of one connection: which request is next, and which is the first to refuse. Both count from 1.
#[derive(Default)]
pub struct Turns {
    taken: AtomicU64,
    ambiguous: AtomicU64,
}

impl Turns {
    /// Asked once for each request, in order.
    pub fn is_next_ambiguous(&self) -> bool {
        self.taken.fetch_add(1, Relaxed) + 1 == self.ambiguous.load(Relaxed)
    }
}

#[derive(Clone, Copy)]
enum Part {
    RequestLine,
    Headers { length: Option<u64>, is_chunked: bool },
    ChunkSize,
    Trailers,
}

pub struct Follower {
    turns: Arc<Turns>,
    heads: u64,
    /// `None` once there is nothing more to learn.
    part: Option<Part>,
    /// The start of the line that is being read.
    line: Vec<u8>,
    body_left: u64,
}

impl Follower {
    pub fn new(turns: Arc<Turns>) -> Self {
        let line = Vec::with_capacity(KEPT_BYTES);
        Self { turns, heads: 0, part: Some(Part::RequestLine), line, body_left: 0 }
    }

    pub fn see(&mut self, mut bytes: &[u8]) {
        while let Some(part) = self.part.filter(|_| !bytes.is_empty()) {
            let skipped = self.body_left.try_into().unwrap_or(usize::MAX).min(bytes.len());
            (bytes, self.body_left) = (&bytes[skipped..], self.body_left - skipped as u64);
            let end = bytes.iter().position(|byte| *byte == b'\n');
            let kept = end.unwrap_or(bytes.len()).min(KEPT_BYTES - self.line.len());
            self.line.extend_from_slice(&bytes[..kept]);
            let Some(end) = end else { return };
            (bytes, self.part) = (&bytes[end + 1..], self.after_line(part));
            self.line.clear();
        }
    }

    fn after_line(&mut self, part: Part) -> Option<Part> {
        let line = self.line.trim_ascii_end();
        let value_of = |name: &[u8]| {
            let (start, value) = line.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name).then_some(value)
        };
        let number = |text: &[u8], radix| {
            u64::from_str_radix(str::from_utf8(text.trim_ascii()).ok()?, radix).ok()
        };
        Some(match part {
            Part::RequestLine | Part::Trailers if line.is_empty() => Part::RequestLine,
            Part::RequestLine if line == b"PRI * HTTP/2.0" => return None,
            Part::RequestLine => {
                self.heads += 1;
                Part::Headers { length: None, is_chunked: false }
            }
            Part::Headers { length: Some(_), is_chunked: true } => {
                self.turns.ambiguous.store(self.heads, Relaxed);
                return None;
            }
            Part::Headers { is_chunked: true, .. } if line.is_empty() => Part::ChunkSize,
            Part::Headers { length, .. } if line.is_empty() => {
                self.body_left = length.unwrap_or(0);
                Part::RequestLine
            }
            Part::Headers { length, is_chunked } => Part::Headers {
                length: value_of(b"content-length:")
                    .map(|it| number(it, 10).unwrap_or(0))
                    .or(length),
                is_chunked: is_chunked || value_of(b"transfer-encoding:").is_some(),
            },
            Part::ChunkSize => match number(line.split(|byte| *byte == b';').next()?, 16)? {
                0 => Part::Trailers,
                size => {
                    self.body_left = size.checked_add(2)?;
                    Part::ChunkSize
                }
            },
            Part::Trailers => Part::Trailers,
        })
    }
}

#[test]
fn only_the_request_with_both_headers_is_found_however_the_bytes_arrive() {
    let both = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\ncontent-LENGTH: 5\r\n\r\n";
    let plain = [
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n".to_owned(),
        format!("\r\nPOST / HTTP/1.1\nContent-Length: {}\n\n{both}", both.len()),
        format!(
            "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x};a=b\r\n{both}\r\n0\r\nA: b\r\n\r\n",
            both.len()
        ),
    ];
    for seed in 0..300 {
        let (mut rng, turns) = (fastrand::Rng::with_seed(seed), Arc::<Turns>::default());
        let before = rng.usize(..6);
        let text: String =
            (0..before).map(|_| plain[rng.usize(..3)].as_str()).chain([both]).collect();
        let mut follower = Follower::new(turns.clone());
        text.as_bytes().chunks(rng.usize(1..200)).for_each(|piece| follower.see(piece));
        assert_eq!((0..9).position(|_| turns.is_next_ambiguous()), Some(before), "seed {seed}");
    }
}
