//! Reading a request's body, within a size and a time.

use std::time::Duration;

use aws::Error;
use axum::body::Body;
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::time::timeout;

const LARGEST_BYTES: usize = 1 << 20;
/// A MiB of log events, every byte of which may be escaped, or a template.
const LARGEST_ESCAPED_BYTES: usize = 7 << 20;
const KEPT_OF_STRANGERS: usize = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(10);
/// Most clients read no reply until they have sent everything, and would see only a broken pipe.
const DISCARD_FOR: Duration = Duration::from_secs(1);

/// Of a caller who is not known, it keeps only enough to tell what was asked for.
pub async fn read(request: &Parts, mut body: Body, is_known: bool) -> Result<Vec<u8>, Error> {
    let target = request.headers.get("x-amz-target").map(|target| target.as_bytes());
    let largest = match target {
        Some(b"Logs_20140328.PutLogEvents" | b"Homeport.SubmitTaskLogs") => LARGEST_ESCAPED_BYTES,
        Some(target) if target.ends_with(b".CreateChangeSet") => LARGEST_ESCAPED_BYTES,
        _ => LARGEST_BYTES,
    };
    let kept = if is_known { largest } else { KEPT_OF_STRANGERS };
    timeout(DEADLINE, collect(&mut body, largest, kept)).await.unwrap_or_else(|_| {
        let message = format!("The request body took more than {DEADLINE:?} to arrive.");
        Err(Error::new("RequestTimeoutException", message).with_status(StatusCode::REQUEST_TIMEOUT))
    })
}

async fn collect(body: &mut Body, largest: usize, kept: usize) -> Result<Vec<u8>, Error> {
    let (mut bytes, mut length) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::serialization("The request body is cut short."))?;
        let data = frame.into_data().unwrap_or_default();
        let announced = hyper::body::Body::size_hint(body).lower().try_into().unwrap_or(usize::MAX);
        length += data.len();
        if length.saturating_add(announced) > largest {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(DISCARD_FOR, discard).await;
            let message = format!("The request body is larger than {largest} bytes.");
            let error = Error::new("RequestEntityTooLargeException", message);
            return Err(error.with_status(StatusCode::PAYLOAD_TOO_LARGE));
        }
        bytes.extend_from_slice(&data[..data.len().min(kept - bytes.len())]);
    }
    Ok(bytes)
}
