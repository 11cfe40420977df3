//! Reading a request's body, within a size and a time.

use std::time::Duration;

use aws::Error;
use axum::body::Body;
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::time::timeout;

const LARGEST_BYTES: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(10);
/// Most clients read no reply until they have sent everything, and would see only a broken pipe.
const DISCARD_FOR: Duration = Duration::from_secs(1);

pub async fn read(mut body: Body) -> Result<Vec<u8>, Error> {
    timeout(DEADLINE, collect(&mut body)).await.unwrap_or_else(|_| {
        let message = format!("The request body took more than {DEADLINE:?} to arrive.");
        Err(Error::new("RequestTimeoutException", message).with_status(StatusCode::REQUEST_TIMEOUT))
    })
}

async fn collect(body: &mut Body) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Error::serialization("The request body is cut short."))?;
        let data = frame.into_data().unwrap_or_default();
        let announced = hyper::body::Body::size_hint(body).lower().try_into().unwrap_or(usize::MAX);
        if (bytes.len() + data.len()).saturating_add(announced) > LARGEST_BYTES {
            let discard = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(DISCARD_FOR, discard).await;
            let message = format!("The request body is larger than {LARGEST_BYTES} bytes.");
            let error = Error::new("RequestEntityTooLargeException", message);
            return Err(error.with_status(StatusCode::PAYLOAD_TOO_LARGE));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
