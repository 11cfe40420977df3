//! What Docker's answers say about Docker itself.

use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::ListContainersOptions;
use engine::runtime::CallError;
use engine::{CallKind, Sign};
use futures_util::FutureExt;

use super::{Docker, within};
use crate::runtime::is_host_fault;

const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// A create has minutes to finish, but one this slow already counts against the host, once.
const WORRYING: Duration = Duration::from_secs(30);

impl Docker {
    pub(super) async fn list(&self) {
        let options = ListContainersOptions { limit: Some(1), ..Default::default() };
        let _ = self
            .watched(CallKind::List, PROBE_DEADLINE, self.client.list_containers(Some(options)))
            .await;
    }

    /// As `within`, and tells how it went. Time spent in our own queues is not in it.
    pub(super) async fn watched<T>(
        &self,
        kind: CallKind,
        deadline: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, CallError> {
        let tell = |result| drop(self.signs.send(Sign { kind, result }));
        let silence = |time: Duration| Some(Err(format!("no answer in {} s", time.as_secs())));
        let (mut sign, mut is_counted) = (silence(deadline), false);
        let result = {
            let call = call.inspect(|result| sign = sign_of(kind, result.as_ref().err()));
            let mut call = std::pin::pin!(within(deadline, call));
            match tokio::time::timeout(WORRYING, &mut call).await {
                Ok(result) => result,
                Err(_) => {
                    // A start mounts volumes, and may hang on another machine's file server.
                    silence(WORRYING)
                        .into_iter()
                        .filter(|_| kind != CallKind::Start)
                        .for_each(tell);
                    is_counted = true;
                    call.await
                }
            }
        };
        sign.into_iter().filter(|sign| sign.is_ok() || !is_counted).for_each(tell);
        result
    }
}

/// A create or a start that a definition spoiled shows nothing either way.
fn sign_of(kind: CallKind, error: Option<&Error>) -> Option<Result<(), String>> {
    match error.map(|error| fault_of(kind, error)) {
        Some(Some(fault)) => Some(Err(fault)),
        Some(None) if matches!(kind, CallKind::Create | CallKind::Start) => None,
        Some(None) | None => Some(Ok(())),
    }
}

fn fault_of(kind: CallKind, error: &Error) -> Option<String> {
    let Error::DockerResponseServerError { status_code, message } = error else {
        return Some(aws::client::root_cause(error));
    };
    let is_the_hosts = matches!(kind, CallKind::List | CallKind::Inspect) || is_host_fault(message);
    (*status_code >= 500 && is_the_hosts).then(|| message.clone())
}

#[test]
fn a_bad_definition_is_not_the_hosts_fault() {
    let fault = |kind, status_code, message: &str| {
        fault_of(kind, &Error::DockerResponseServerError { status_code, message: message.into() })
            .is_some()
    };
    assert!(fault(CallKind::Create, 500, "mkdir /var/lib/docker/x: no space left on device"));
    assert!(fault(CallKind::Inspect, 500, "anything"));
    assert!(!fault(CallKind::Start, 500, "port is already allocated"));
    assert!(!fault(CallKind::Create, 400, "invalid name 'no space left'"));
}
