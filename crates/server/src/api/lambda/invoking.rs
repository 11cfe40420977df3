//! Invoke, and the two calls by which an agent serves a function's task.

use std::time::Duration;

use aws::lambda::{self, InvocationType};
use aws::{Error, homeport};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::State;
use control::automation::functions;
use control::tasks::Task;
use http::StatusCode;
use model::Arn;
use model::automation::{Function, LARGEST_EVENT_BYTES};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};

use super::{LATEST, id, resource};
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler};
use crate::automation::invocations::{self, Answer};

/// Within a client's deadline.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

fn payload(encoded: Option<String>) -> Result<String> {
    let bytes = BASE64.decode(encoded.unwrap_or_default()).unwrap_or_default();
    if bytes.len() > LARGEST_EVENT_BYTES {
        let error = Error::new(
            "RequestTooLargeException",
            format!("A payload has at most {LARGEST_EVENT_BYTES} bytes."),
        );
        return Err(error.with_status(StatusCode::PAYLOAD_TOO_LARGE).into());
    }
    let text = if bytes.is_empty() {
        Ok("{}".to_owned())
    } else {
        String::from_utf8(bytes).map_err(|it| it.to_string())
    };
    let checked = text.and_then(|text| {
        serde_json::from_str::<IgnoredAny>(&text).map_err(|it| it.to_string()).and(Ok(text))
    });
    Ok(checked.map_err(|why| {
        Error::new(
            "InvalidRequestContentException",
            format!("Could not parse request body into json: {why}."),
        )
    })?)
}

impl Handler for lambda::Invoke {
    const TAKES: &str = "FunctionName InvocationType LogType Payload Qualifier";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.function_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        refuse_any([(
            "the LogType Tail. Read the function's log group",
            input.log_type == Some(lambda::LogType::Tail),
        )])?;
        let (id, payload) =
            (id(&call, &input.function_name, &input.qualifier)?, payload(input.payload)?);
        call.seen.get::<Function>(&id)?;
        let (causes, answered) = (call.causes(), |status| lambda::InvocationResponse {
            status_code: Some(status),
            ..Default::default()
        });
        match input.invocation_type.unwrap_or(InvocationType::RequestResponse) {
            InvocationType::DryRun => Ok(answered(204)),
            InvocationType::Event => call
                .write(move |tx| functions::queue(tx, &id, &payload, causes))
                .await
                .and(Ok(answered(202))),
            InvocationType::RequestResponse => {
                let Answer { payload, is_error } =
                    invocations::invoke(&call.shared, &id, payload, causes).await?;
                Ok(lambda::InvocationResponse {
                    function_error: is_error.then(|| "Unhandled".to_owned()),
                    executed_version: Some(LATEST.to_owned()),
                    payload: Some(BASE64.encode(payload)),
                    ..answered(200)
                })
            }
        }
    }
}

/// One that runs a function, on the caller's host.
fn runner<'s>(call: &Call, state: &'s State, arn: &str) -> Result<&'s Task> {
    let task = Arn::parse(arn).and_then(|it| state.task_anywhere(it.name.parse().ok()?));
    call.check_is_host(task.and_then(|it| it.instance), arn)?;
    task.filter(|it| it.function().is_some())
        .ok_or_else(|| invalid("This is only for a function's task."))
}

impl Handler for homeport::PollInvocation {
    const TAKES: &str = "task";

    fn resources(input: &Self::Input, _: &Call) -> Result<Vec<String>> {
        Ok(vec![input.task.clone()])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (shared, deadline) = (&call.shared, Instant::now() + LONGEST_WAIT);
        let mut news = shared.invocations.news.subscribe();
        loop {
            let state = call.read();
            let invocation =
                shared.invocations.take(shared, &state, runner(&call, &state, &input.task)?);
            drop(state);
            let wait = shared.shutdown.run_until_cancelled(timeout_at(deadline, news.changed()));
            if invocation.is_some() || !matches!(wait.await, Some(Ok(Ok(())))) {
                return Ok(homeport::PollInvocationResponse { invocation });
            }
        }
    }
}

impl Handler for homeport::SubmitInvocationResult {
    const TAKES: &str = "invocation isError payload task";

    fn resources(input: &Self::Input, _: &Call) -> Result<Vec<String>> {
        Ok(vec![input.task.clone()])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let payload =
            BASE64.decode(input.payload).map_err(|_| invalid("payload is not in base64."))?;
        let (task, answer) =
            (runner(&call, &call.seen, &input.task)?, Answer { payload, is_error: input.is_error });
        call.shared.invocations.answer(task, input.invocation.as_deref(), answer);
        Ok(Default::default())
    }
}
