//! Reading a request's body, within a size, a time, and the room that all bodies share.

use std::time::Duration;

use aws::Error;
use axum::body::Body;
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const LARGEST_BYTES: usize = 1 << 20;
/// A MiB of log events, every byte of which may be escaped, or a template.
const LARGEST_ESCAPED_BYTES: usize = 7 << 20;
/// This much of each needs no room, so small calls go on however many large ones there are.
const KEPT_OF_STRANGERS: usize = 16 << 10;
static ROOM: Semaphore = Semaphore::const_new(64 << 20);
/// So that callers cannot hold up tasks' logs.
static ROOM_OF_HOSTS: Semaphore = Semaphore::const_new(64 << 20);
const DEADLINE: Duration = Duration::from_secs(10);
/// Most clients read no reply until they have sent everything, and would see only a broken pipe.
const DISCARD_FOR: Duration = Duration::from_secs(1);

/// As the request claims. Its signature cannot be checked without its body.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Stranger,
    Caller,
    Host,
}

/// It holds its room until it is dropped.
#[derive(Default)]
pub struct Held {
    pub bytes: Vec<u8>,
    room: Vec<SemaphorePermit<'static>>,
}

/// Then it is read whole, whoever sends it.
pub fn is_small(body: &Body) -> bool {
    hyper::body::Body::size_hint(body).upper().is_some_and(|it| it <= KEPT_OF_STRANGERS as u64)
}

/// Of a caller who is not known, it keeps only enough to tell what was asked for.
pub async fn read(request: &Parts, mut body: Body, sender: Sender) -> Result<Held, Error> {
    let target = request.headers.get(aws::encoding::TARGET).map(|target| target.as_bytes());
    let largest = match target {
        Some(b"Logs_20140328.PutLogEvents" | b"Homeport.SubmitTaskLogs") => LARGEST_ESCAPED_BYTES,
        Some(target) if target.ends_with(b".CreateChangeSet") => LARGEST_ESCAPED_BYTES,
        _ => LARGEST_BYTES,
    };
    timeout(DEADLINE, collect(&mut body, largest, sender)).await.unwrap_or_else(|_| {
        let message = format!("The request body took more than {DEADLINE:?} to arrive.");
        Err(Error::new("RequestTimeoutException", message).with_status(StatusCode::REQUEST_TIMEOUT))
    })
}

async fn collect(body: &mut Body, largest: usize, sender: Sender) -> Result<Held, Error> {
    let kept = if sender == Sender::Stranger { KEPT_OF_STRANGERS } else { largest };
    let shared = if sender == Sender::Host { &ROOM_OF_HOSTS } else { &ROOM };
    let (mut held, mut length, mut reserved) = (Held::default(), 0, KEPT_OF_STRANGERS);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::serialization("The request body is cut short."))?;
        let data = frame.into_data().unwrap_or_default();
        let announced = hyper::body::Body::size_hint(body).lower().try_into().unwrap_or(usize::MAX);
        length += data.len();
        if length.saturating_add(announced) > largest {
            let message = format!("The request body is larger than {largest} bytes.");
            let error = Error::new("RequestEntityTooLargeException", message);
            return refuse(body, error.with_status(StatusCode::PAYLOAD_TOO_LARGE)).await;
        }
        if let lacking @ 1.. = length.min(kept).saturating_sub(reserved) {
            let more = lacking.next_multiple_of(KEPT_OF_STRANGERS);
            let Ok(room) = shared.try_acquire_many(more.try_into().unwrap_or(u32::MAX)) else {
                drop(held);
                return refuse(body, Error::throttling()).await;
            };
            held.room.push(room);
            reserved += more;
        }
        held.bytes.extend_from_slice(&data[..data.len().min(kept - held.bytes.len())]);
    }
    Ok(held)
}

async fn refuse(body: &mut Body, error: Error) -> Result<Held, Error> {
    let discard = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(DISCARD_FOR, discard).await;
    Err(error)
}

#[cfg(test)]
#[tokio::test]
async fn large_bodies_are_throttled_while_the_room_is_taken_but_not_small_ones_or_those_of_hosts() {
    let head = http::Request::new(()).into_parts().0;
    let send = |length| read(&head, vec![0; length].into(), Sender::Caller);
    let mut held = Vec::new();
    for _ in 0..65 {
        held.push(send(LARGEST_BYTES).await.unwrap());
    }
    assert_eq!(send(LARGEST_BYTES).await.err().unwrap().code, "ThrottlingException");
    assert_eq!(send(KEPT_OF_STRANGERS).await.unwrap().bytes.len(), KEPT_OF_STRANGERS);
    assert!(read(&head, vec![0; LARGEST_BYTES].into(), Sender::Host).await.is_ok());
    held.pop();
    assert_eq!(send(LARGEST_BYTES).await.unwrap().bytes.len(), LARGEST_BYTES);
}
