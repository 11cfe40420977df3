//! Docker, as a [`Runtime`].

mod create;
mod images;
mod observe;
mod resources;
mod streams;
mod vitals;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, NetworkInspect};
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, ListContainersOptions, RemoveContainerOptions,
    StatsOptions, StopContainerOptions,
};
use engine::runtime::{
    Call, CallError, Image, ImageCall, Observation, Observed, Outcome, ResourceCall,
};
use engine::{CallKind, ImageReference, Sign, TASK_LABEL};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future};
use model::Timestamp;
use serde_json::Value;
use tokio::sync::{Semaphore, broadcast};

use crate::Fatal;
use crate::cgroups::Layout;
use crate::config::{Config, Login};
use crate::runtime::{Answer, Details, Facts, Inspector, QUICK, Runtime, SLOW, Used, Vitals};

/// Docker starts containers no faster with more at once.
const MOST_STARTING: usize = 8;
const MOST_OTHER_CALLS: usize = 16;

pub struct Docker {
    client: bollard::Docker,
    image_source: Option<String>,
    cgroups: Option<Layout>,
    logins: BTreeMap<String, Login>,
    pull_stall_timeout: Duration,
    signs: broadcast::Sender<Sign>,
    starting: Semaphore,
    /// Apart from `starting`, so that a burst of starts does not delay news of an exit.
    other_calls: Semaphore,
}

impl Docker {
    pub async fn connect(config: &Config) -> Result<(Self, Facts), Fatal> {
        let host = &config.docker_host;
        let connect = async {
            let client = open(host).await?;
            let is_local = host.starts_with("unix:");
            let facts = observe::facts(client.info().await?, bridge(&client).await?, is_local);
            Ok((client, facts))
        };
        let (client, facts) = within(QUICK, connect).await.map_err(|error| {
            let advice = match error.to_string().to_lowercase().contains("permission denied") {
                true => "add this user to the docker group, or run as root",
                false => "install and start Docker, or set DOCKER_HOST",
            };
            Fatal(format!("cannot use Docker at {host} ({error}): {advice}"))
        })?;
        let docker = Self {
            client,
            image_source: config.image_source.clone(),
            cgroups: facts.cgroups,
            logins: config.logins.clone(),
            pull_stall_timeout: config.pull_stall_timeout,
            signs: broadcast::Sender::new(64),
            starting: Semaphore::new(MOST_STARTING),
            other_calls: Semaphore::new(MOST_OTHER_CALLS),
        };
        Ok((docker, facts))
    }

    /// The ids of a task's containers by their names in it, as their labels have them.
    pub async fn containers_of(
        &self,
        task_arn: &str,
    ) -> Result<BTreeMap<String, String>, CallError> {
        let filters =
            HashMap::from([("label".to_owned(), vec![format!("{TASK_LABEL}={task_arn}")])]);
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let found = within(QUICK, self.client.list_containers(Some(options))).await?.into_iter();
        let name = "com.amazonaws.ecs.container-name";
        Ok(found.filter_map(|each| Some((each.labels?.remove(name)?, each.id?))).collect())
    }

    async fn container(&self, name: &str, call: &Call) -> Result<Outcome, CallError> {
        let permit = match call {
            Call::Create(_) | Call::Start => self.starting.acquire().await.ok(),
            Call::Inspect | Call::Remove => self.other_calls.acquire().await.ok(),
            // It mostly waits, and must never queue.
            Call::Stop { .. } => None,
        };
        // A call that hangs, on an NFS mount for one, must not keep other tasks' calls waiting.
        let mut answer = std::pin::pin!(self.call_now(name, call));
        if let Ok(answer) = tokio::time::timeout(QUICK, &mut answer).await {
            return answer;
        }
        drop(permit);
        answer.await
    }

    async fn call_now(&self, name: &str, call: &Call) -> Result<Outcome, CallError> {
        let client = &self.client;
        match call {
            Call::Create(request) => {
                let options =
                    CreateContainerOptions { name: Some(name.into()), ..Default::default() };
                let body = create::body(request).map_err(|e| CallError::Refused(e.to_string()))?;
                let create = client.create_container(Some(options), body);
                Ok(Outcome::Created { id: self.watched(CallKind::Create, SLOW, create).await?.id })
            }
            Call::Start => self
                .watched(CallKind::Start, SLOW, client.start_container(name, None))
                .await
                .map(done),
            Call::Inspect => Ok(Outcome::Inspected(self.observe(name).await?.map(Box::new))),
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

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>, CallError> {
        self.watched(
            CallKind::Inspect,
            QUICK,
            self.client.inspect_container(name, None).map(absent_as_none),
        )
        .await
    }

    async fn observe(&self, name: &str) -> Result<Option<Observation>, CallError> {
        let mut seen = self.inspect(name).await?.map(observe::observation).transpose()?;
        if let Some(Observation {
            state: Observed::Exited(exit), started_at: Some(start), ..
        }) = &mut seen
        {
            exit.runtime_restarted = self.has_ended_containers_since(*start).await?;
        }
        Ok(seen)
    }

    /// Docker does not say when it started, but it makes its bridge network anew each time.
    async fn has_ended_containers_since(&self, time: Timestamp) -> Result<bool, CallError> {
        let bridge = within(QUICK, bridge(&self.client)).await?;
        if bridge.and_then(|bridge| observe::time(&bridge.created)) <= Some(time) {
            return Ok(false);
        }
        Ok(within(QUICK, self.client.info()).await?.live_restore_enabled != Some(true))
    }

    async fn events(&self) -> Result<BoxStream<'_, String>, CallError> {
        // The stream connects only when it is first polled. `since` covers the time until then.
        let since = jiff::Timestamp::now().as_second() - 1;
        within(QUICK, self.client.ping()).await?;
        let kinds = ["start", "die", "destroy", "health_status"];
        let filters = HashMap::from([
            ("type".to_owned(), vec!["container".to_owned()]),
            ("event".to_owned(), kinds.map(str::to_owned).into()),
            ("label".to_owned(), vec![TASK_LABEL.to_owned()]),
        ]);
        let options =
            EventsOptions { since: Some(since.to_string()), until: None, filters: Some(filters) };
        let events =
            self.client.events(Some(options)).take_while(|each| future::ready(each.is_ok()));
        Ok(events
            .filter_map(async |event| event.ok()?.actor?.attributes?.remove(TASK_LABEL))
            .boxed())
    }
}

impl Runtime for Docker {
    fn call<'a>(&'a self, container: &'a str, call: &'a Call) -> Answer<'a, Outcome> {
        self.container(container, call).boxed()
    }

    fn resource<'a>(&'a self, call: &'a ResourceCall) -> Answer<'a, ()> {
        self.resource_call(call).boxed()
    }

    fn image<'a>(
        &'a self,
        image: &'a ImageReference,
        call: &'a ImageCall,
        login: Option<&'a Login>,
    ) -> Answer<'a, Option<Image>> {
        self.image_call(image, call, login.or(self.logins.get(image.registry()))).boxed()
    }

    fn watch(&self) -> Answer<'_, BoxStream<'_, String>> {
        self.events().boxed()
    }
}

impl Vitals for Docker {
    fn signs(&self) -> broadcast::Receiver<Sign> {
        self.signs.subscribe()
    }

    fn probe(&self) -> future::BoxFuture<'_, ()> {
        self.list().boxed()
    }
}

impl Inspector for Docker {
    fn describe<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Details>> {
        async { Ok(self.inspect(container).await?.map(observe::details)) }.boxed()
    }

    fn statistics<'a>(&'a self, container: &'a str) -> Answer<'a, Vec<Value>> {
        let samples =
            self.client.stats(container, Some(StatsOptions { stream: true, one_shot: false }));
        let samples =
            samples.take(2).map_ok(|sample| serde_json::to_value(sample).unwrap_or_default());
        within(QUICK, samples.try_collect()).boxed()
    }

    fn usage<'a>(&'a self, container: &'a str) -> Answer<'a, Option<Used>> {
        let mut samples =
            self.client.stats(container, Some(StatsOptions { stream: false, one_shot: true }));
        within(QUICK, async move { Ok(samples.try_next().await?.and_then(observe::used)) }).boxed()
    }
}

async fn bridge(client: &bollard::Docker) -> Result<Option<NetworkInspect>, Error> {
    absent_as_none(client.inspect_network("bridge", None).await)
}

fn done<T>(_: T) -> Outcome {
    Outcome::Done
}

async fn open(host: &str) -> Result<bollard::Docker, Error> {
    // Our own deadlines apply, and a stop may rightly take hours.
    bollard::Docker::connect_with_host(host)?.with_timeout(Duration::MAX).negotiate_version().await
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
