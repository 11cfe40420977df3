//! Carries out what the engine decides. Each effect runs by itself, and answers with an input.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws::acs::ToServer;
use aws::client::Client;
use aws::exec::Order;
use engine::runtime::{Call, CallError, ImageCall, ResourceCall};
use engine::{Effect, ImageReference, Input, Resource, Task};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::logs::Shipper;
use crate::main_loop::Event;
use crate::network::Network;
use crate::preparation::Preparation;
use crate::runtime::{Complete, Details, Inspector, Runtime, Streams};
use crate::state_dir::StateDir;
use crate::{exec, probe, report};

pub struct Effects {
    runtime: Arc<dyn Runtime>,
    streams: Arc<dyn Streams>,
    inspector: Arc<dyn Inspector>,
    network: Arc<Network>,
    client: Client,
    logs: Shipper,
    state: Arc<StateDir>,
    preparation: Arc<Preparation>,
    answers: mpsc::Sender<Event>,
    /// Each is cancelled when its pull ends, too.
    pulls: BTreeMap<ImageReference, CancellationToken>,
}

impl Effects {
    pub fn new(
        runtime: Arc<dyn Complete>,
        client: Client,
        state: StateDir,
        preparation: Preparation,
        network: Arc<Network>,
        answers: mpsc::Sender<Event>,
    ) -> Self {
        let (state, preparation) = (Arc::new(state), Arc::new(preparation));
        let (streams, logs) = (runtime.clone(), Shipper::new(runtime.clone(), client.clone()));
        Self {
            inspector: runtime.clone(),
            network,
            runtime,
            streams,
            client,
            logs,
            state,
            preparation,
            answers,
            pulls: BTreeMap::new(),
        }
    }

    /// Takes up the output of a task that an earlier run stored.
    pub fn resume(&mut self, task: &Task) {
        self.logs.follow(task);
        self.preparation.secrets.resume(task);
    }

    pub fn execute(&self, order: Order, container: Option<String>) {
        tokio::spawn(exec::serve(self.streams.clone(), self.client.clone(), order, container));
    }

    /// Gives back what is to be sent to the server.
    pub fn carry_out(&mut self, effect: Effect) -> Option<ToServer> {
        let (runtime, state, preparation) =
            (self.runtime.clone(), self.state.clone(), self.preparation.clone());
        let (inspector, network) = (self.inspector.clone(), self.network.clone());
        match effect {
            Effect::Report { message, arn, report } => {
                return Some(report::encode(message, arn, *report));
            }
            Effect::Call { task, container, name, call } => {
                let drained = self.logs.drained(task, container);
                self.answer(async move {
                    if call == Call::Remove {
                        drained.await;
                    }
                    let verb = verb(&call);
                    let answer = async {
                        let call = preparation.complete(task, call, &*runtime).await?;
                        preparation.secrets.censor(task, runtime.call(&name, &call).await)
                    };
                    let result = answer.await;
                    match &result {
                        Err(error) => {
                            tracing::warn!(%task, container = name, "cannot {verb}: {error}")
                        }
                        Ok(_) => {
                            tracing::debug!(%task, container = name, verb, "the runtime answered")
                        }
                    }
                    Input::Called { task, container, result }
                });
            }
            Effect::Resource { task, resource, call } => self.answer(async move {
                let result = match &call {
                    ResourceCall::Provide(Resource::Secrets(wanted)) => {
                        preparation.secrets.provide(task, wanted).await
                    }
                    ResourceCall::Release(Resource::Secrets(_)) => {
                        preparation.secrets.release(task)
                    }
                    ResourceCall::Provide(Resource::Interface(own)) => {
                        match inspector.describe(&own.holder).await {
                            Ok(Some(Details { pid: Some(pid), .. })) => {
                                network.provide(task, own, pid).await
                            }
                            other => other.and(Err(CallError::Unknown(
                                "the container that holds it is not running".to_owned(),
                            ))),
                        }
                    }
                    _ => runtime.resource(&call).await,
                };
                if let Err(error) = &result {
                    tracing::warn!(%task, "a resource of the task failed: {error}");
                }
                Input::ResourceCalled { task, resource, result }
            }),
            Effect::Image { image, call } => self.call_image(image, call),
            Effect::Pulled { deployment, failure } => {
                return Some(ToServer::HomeportPulled { deployment, failure });
            }
            Effect::CancelPull(image) => self.pulls.remove(&image)?.cancel(),
            Effect::Probe { task, container, address, probe } => self.answer(async move {
                Input::Probed {
                    task,
                    container,
                    result: probe::run(&network, &probe, address).await,
                }
            }),
            Effect::Store(record) => {
                self.logs.follow(&record);
                self.store(record);
            }
            Effect::StoreLedger(ledger) => self.answer(async move {
                if let Err(error) = on_disk(move || state.store_ledger(&ledger)).await {
                    tracing::warn!("cannot store which images were pulled: {error}");
                }
                Input::LedgerStored
            }),
            Effect::Forget(task) => {
                self.logs.forget(task);
                preparation.secrets.forget(task);
                if let Err(error) = state.forget(task) {
                    tracing::warn!(%task, "cannot delete the task's file: {error}");
                }
            }
        }
        None
    }

    fn store(&self, record: Box<Task>) {
        let state = self.state.clone();
        self.answer(async move {
            let task = record.id();
            let result = on_disk(move || state.store(&record)).await;
            if let Err(error) = &result {
                tracing::error!(%task, "cannot store the task, so it starts nothing: {error}");
            }
            Input::Stored { task, result }
        });
    }

    fn call_image(&mut self, image: ImageReference, call: ImageCall) {
        let (runtime, cancel) = (self.runtime.clone(), CancellationToken::new());
        self.pulls.retain(|_, pull| !pull.is_cancelled());
        self.pulls.insert(image.clone(), cancel.clone());
        let login = self.preparation.secrets.login_for(&image);
        self.answer(async move {
            let result =
                cancel.run_until_cancelled(runtime.image(&image, &call, login.as_ref())).await;
            cancel.cancel();
            match (&call, &result) {
                (ImageCall::Remove { .. }, Some(Ok(_))) => {
                    tracing::info!(%image, "removed an image")
                }
                (ImageCall::Remove { .. }, Some(Err(why))) => {
                    tracing::debug!(%image, "kept: {why}")
                }
                (_, Some(Err(error))) => tracing::warn!(%image, "cannot get the image: {error}"),
                _ => {}
            }
            let result = result.unwrap_or_else(|| Err(CallError::Unknown("cancelled".to_owned())));
            Input::ImageCalled { image, result }
        });
    }

    fn answer(&self, work: impl Future<Output = Input> + Send + 'static) {
        let answers = self.answers.clone();
        tokio::spawn(async move { answers.send(Event::Engine(work.await)).await.is_ok() });
    }
}

async fn on_disk(
    write: impl FnOnce() -> std::io::Result<()> + Send + 'static,
) -> Result<(), String> {
    let written = tokio::task::spawn_blocking(write).await;
    written.map_err(std::io::Error::from).flatten().map_err(|error| error.to_string())
}

fn verb(call: &Call) -> &'static str {
    match call {
        Call::Create(_) => "create",
        Call::Start => "start",
        Call::Inspect => "inspect",
        Call::Stop { .. } => "stop",
        Call::Remove => "remove",
    }
}
