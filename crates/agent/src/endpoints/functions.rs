//! Lambda's runtime interface, for the tasks of functions. The server has the invocations.

use std::net::IpAddr;
use std::time::Duration;

use aws::client::{Body, CallError};
use aws::homeport::{
    PollInvocation, PollInvocationRequest, SubmitInvocationResult, SubmitInvocationResultRequest,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use model::automation::LARGEST_EVENT_BYTES;
use serde_json::json;

use super::{Sources, json_reply, roles};

pub const PATH: &str = "/2018-06-01/runtime/";
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

type Answer = Result<Response<Body>, (StatusCode, String)>;

pub async fn answer(sources: &Sources, peer: IpAddr, request: Request<Incoming>) -> Response<Body> {
    route(sources, peer, request).await.unwrap_or_else(|(status, message)| {
        let kind = status.canonical_reason().unwrap_or_default().replace(' ', "");
        json_reply(status, json!({"errorMessage": message, "errorType": kind}).to_string())
    })
}

async fn route(sources: &Sources, peer: IpAddr, request: Request<Incoming>) -> Answer {
    let stranger = || (StatusCode::FORBIDDEN, "This is only for a function's task.".to_owned());
    let task = roles::asker(sources, peer, |_| true).await.ok_or_else(stranger)?;
    let arn =
        sources.tasks(move |it| it.id() == task).await.pop().ok_or_else(stranger)?.spec.arn.clone();
    let (head, body) = request.into_parts();
    let path = Vec::from_iter(head.uri.path().trim_start_matches(PATH).split('/'));
    let (invocation, is_error) = match (&head.method, &path[..]) {
        (&Method::GET, ["invocation", "next"]) => return next(sources, arn).await,
        (&Method::POST, ["invocation", id, end @ ("response" | "error")]) => {
            (Some((*id).to_owned()), *end == "error")
        }
        (&Method::POST, ["init", "error"]) => (None, true),
        _ => return Err((StatusCode::NOT_FOUND, "There is no such path.".to_owned())),
    };
    let too_large = format!("A function answers with at most {LARGEST_EVENT_BYTES} bytes.");
    let body = Limited::new(body, LARGEST_EVENT_BYTES).collect().await.ok().map(|it| it.to_bytes());
    let failure = json!({"errorMessage": too_large, "errorType": "Function.ResponseSizeTooLarge"});
    let request = SubmitInvocationResultRequest {
        task: arn,
        invocation,
        is_error: is_error || body.is_none(),
        payload: BASE64.encode(body.clone().unwrap_or_else(|| failure.to_string().into())),
    };
    // If the server has gone, so has the invocation. A runtime would exit on an error.
    if let Err(error) = sources.client.call::<SubmitInvocationResult>(&request).await
        && !error.is_outage()
    {
        return Err((StatusCode::BAD_REQUEST, error.to_string()));
    }
    body.ok_or((StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
    Ok(json_reply(StatusCode::ACCEPTED, json!({"status": "OK"}).to_string()))
}

/// It waits for as long as the container does.
async fn next(sources: &Sources, task: String) -> Answer {
    let request = PollInvocationRequest { task };
    loop {
        let own = match sources.client.call::<PollInvocation>(&request).await {
            Ok(reply) => reply.invocation,
            Err(CallError::Refused(error)) if !error.is_retryable() => {
                return Err((StatusCode::FORBIDDEN, error.message));
            }
            Err(_) => {
                tokio::time::sleep(ASK_AGAIN_AFTER).await;
                None
            }
        };
        let Some(own) = own else { continue };
        let headers = [
            ("lambda-runtime-aws-request-id", own.id),
            ("lambda-runtime-deadline-ms", own.deadline.millis().to_string()),
            ("lambda-runtime-invoked-function-arn", own.function_arn),
        ];
        let mut response = json_reply(StatusCode::OK, own.payload);
        for (name, value) in headers {
            response
                .headers_mut()
                .extend(value.parse().ok().map(|it| (http::HeaderName::from_static(name), it)));
        }
        return Ok(response);
    }
}
