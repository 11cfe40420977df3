//! Docker, as a [`Runtime`].

mod images;
mod translate;

use std::collections::HashMap;
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, RemoveContainerOptions, StopContainerOptions,
};
use engine::AGENT_LABEL;
use engine::runtime::{Call, CallError, Image, ImageCall, Outcome};
use futures_util::future::{self, BoxFuture};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;

use crate::Fatal;
use crate::runtime::{Facts, Runtime};

/// A frozen daemon accepts connections and never answers, so every call has one of these.
const QUICK: Duration = Duration::from_secs(10);
const SLOW: Duration = Duration::from_secs(180);
/// Docker starts containers no faster with more at once.
const MOST_STARTING: usize = 8;
const MOST_OTHER_CALLS: usize = 16;

pub struct Docker {
    client: bollard::Docker,
    starting: Semaphore,
    /// Apart from `starting`, so that a burst of starts does not delay news of an exit.
    other_calls: Semaphore,
}

impl Docker {
    pub async fn connect(host: &str) -> Result<(Self, Facts), Fatal> {
        let connect = async {
            // Our own deadlines apply, and a stop may rightly take hours.
            let client = bollard::Docker::connect_with_host(host)?.with_timeout(Duration::MAX);
            let client = client.negotiate_version().await?;
            let bridge = absent_as_none(client.inspect_network("bridge", None).await)?;
            let facts = translate::facts(client.info().await?, bridge.is_some());
            Ok((client, facts))
        };
        let (client, facts) = within(QUICK, connect).await.map_err(|error| {
            let advice = match error.to_string().to_lowercase().contains("permission denied") {
                true => "add this user to the docker group, or run as root",
                false => "install and start Docker, or set DOCKER_HOST",
            };
            Fatal(format!("cannot use Docker at {host} ({error}): {advice}"))
        })?;
        let (starting, other_calls) =
            (Semaphore::new(MOST_STARTING), Semaphore::new(MOST_OTHER_CALLS));
        Ok((Self { client, starting, other_calls }, facts))
    }

    async fn container(&self, name: &str, call: &Call) -> Result<Outcome, CallError> {
        let _permit = match call {
            Call::Create(_) | Call::Start => self.starting.acquire().await.ok(),
            Call::Inspect | Call::Remove => self.other_calls.acquire().await.ok(),
            // It mostly waits, and must never queue.
            Call::Stop { .. } => None,
        };
        let client = &self.client;
        match call {
            Call::Create(request) => {
                let options =
                    CreateContainerOptions { name: Some(name.into()), ..Default::default() };
                let create =
                    client.create_container(Some(options), translate::create_body(request));
                Ok(Outcome::Created { id: within(SLOW, create).await?.id })
            }
            Call::Start => within(SLOW, client.start_container(name, None)).await.map(done),
            Call::Inspect => {
                let inspect = client.inspect_container(name, None).map(absent_as_none);
                let found = within(QUICK, inspect).await?;
                Ok(Outcome::Inspected(found.map(translate::observation).transpose()?))
            }
            Call::Stop { grace } => {
                let seconds = grace.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX);
                let options = StopContainerOptions { t: Some(seconds), ..Default::default() };
                within(*grace + QUICK * 3, client.stop_container(name, Some(options)))
                    .await
                    .map(done)
            }
            Call::Remove => {
                let options = RemoveContainerOptions { force: true, v: true, link: false };
                let remove = client.remove_container(name, Some(options)).map(absent_as_none);
                within(SLOW, remove).await.map(done)
            }
        }
    }

    async fn events(&self, agent_id: &str) -> Result<BoxStream<'_, String>, CallError> {
        // The stream connects only when it is first polled. `since` covers the time until then.
        let since = jiff::Timestamp::now().as_second() - 1;
        within(QUICK, self.client.ping()).await?;
        let filters = HashMap::from([
            ("type".to_owned(), vec!["container".to_owned()]),
            ("event".to_owned(), vec!["die".to_owned(), "destroy".to_owned()]),
            ("label".to_owned(), vec![format!("{AGENT_LABEL}={agent_id}")]),
        ]);
        let options =
            EventsOptions { since: Some(since.to_string()), until: None, filters: Some(filters) };
        let events =
            self.client.events(Some(options)).take_while(|each| future::ready(each.is_ok()));
        Ok(events.filter_map(async |event| event.ok()?.actor?.attributes?.remove("name")).boxed())
    }
}

impl Runtime for Docker {
    fn call<'a>(
        &'a self,
        name: &'a str,
        call: &'a Call,
    ) -> BoxFuture<'a, Result<Outcome, CallError>> {
        self.container(name, call).boxed()
    }

    fn image<'a>(&'a self, call: &'a ImageCall) -> BoxFuture<'a, Result<Option<Image>, CallError>> {
        images::call(&self.client, call).boxed()
    }

    fn watch<'a>(
        &'a self,
        agent_id: &'a str,
    ) -> BoxFuture<'a, Result<BoxStream<'a, String>, CallError>> {
        self.events(agent_id).boxed()
    }
}

fn done<T>(_: T) -> Outcome {
    Outcome::Done
}

async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, CallError> {
    match tokio::time::timeout(deadline, call).await {
        Ok(result) => result.map_err(classify),
        Err(_) => Err(CallError::Unknown(format!("no answer in {} s", deadline.as_secs()))),
    }
}

/// Only a 404 means that something is absent. A reply that we cannot decode never does.
fn absent_as_none<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn classify(error: Error) -> CallError {
    match error {
        // An earlier call of ours holds the name, or is still removing the container.
        Error::DockerResponseServerError { status_code: 409, message } => {
            CallError::Unknown(message)
        }
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => CallError::Refused(message),
        other => CallError::Unknown(aws::client::root_cause(&other)),
    }
}
