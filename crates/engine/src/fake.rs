//! A runtime in memory. The agent's contract suite holds it to what Docker does.
//!
//! It reads a command as busybox would: `sh -c "exit N"` exits at once, a program under `/missing`
//! cannot start, and anything else runs until it is stopped.

use std::collections::BTreeMap;

use model::NetworkBinding;

use crate::runtime::{Call, CallError, Image, ImageCall, Observation, Observed, Outcome};
use crate::{ContainerRequest, ImageReference};

#[derive(Debug, Default)]
pub struct FakeRuntime {
    pub images: BTreeMap<ImageReference, Image>,
    pub registry: BTreeMap<ImageReference, Image>,
    pub containers: BTreeMap<String, FakeContainer>,
    /// How often a container of each name has been started, removed ones included.
    pub starts: BTreeMap<String, u32>,
    pub pulls: u32,
    /// The names of containers that have exited, for the caller to turn into events.
    pub events: Vec<String>,
}

#[derive(Debug)]
pub struct FakeContainer {
    pub request: ContainerRequest,
    pub state: Observed,
}

impl FakeRuntime {
    pub fn image(&mut self, call: &ImageCall) -> Result<Option<Image>, CallError> {
        match call {
            ImageCall::Inspect(image) => Ok(self.images.get(image).cloned()),
            ImageCall::Pull { image, .. } => {
                self.pulls += 1;
                let found = self.registry.get(image).ok_or_else(|| refused("not found"))?;
                self.images.insert(image.clone(), found.clone());
                Ok(Some(found.clone()))
            }
        }
    }

    pub fn call(&mut self, name: &str, call: &Call) -> Result<Outcome, CallError> {
        let id = format!("id-of-{name}");
        match call {
            Call::Create(request) => {
                return self.create(name, request).map(|()| Outcome::Created { id });
            }
            Call::Inspect => {
                let found = self.containers.get(name);
                let observation = found.map(|each| Observation { id, state: each.state.clone() });
                return Ok(Outcome::Inspected(observation));
            }
            Call::Start => self.start(name)?,
            Call::Stop { .. } if !self.containers.contains_key(name) => {
                return Err(refused("absent"));
            }
            Call::Stop { .. } => self.exit(name, 137),
            Call::Remove => drop(self.containers.remove(name)),
        }
        Ok(Outcome::Done)
    }

    /// Ends a container, if it is running.
    pub fn exit(&mut self, name: &str, code: i32) {
        let running = |each: &&mut FakeContainer| matches!(each.state, Observed::Running { .. });
        if let Some(container) = self.containers.get_mut(name).filter(running) {
            container.state = Observed::Exited { code, out_of_memory: false, at: None };
            self.events.push(name.to_owned());
        }
    }

    fn create(&mut self, name: &str, request: &ContainerRequest) -> Result<(), CallError> {
        if self.containers.contains_key(name) {
            return Err(CallError::Unknown("the name is in use".to_owned()));
        }
        ImageReference::parse(&request.container.image)
            .filter(|image| self.images.contains_key(image))
            .ok_or_else(|| refused("no such image"))?;
        let state = Observed::Created { error: None };
        self.containers.insert(name.to_owned(), FakeContainer { request: request.clone(), state });
        Ok(())
    }

    fn start(&mut self, name: &str) -> Result<(), CallError> {
        let container = self.containers.get_mut(name).ok_or_else(|| refused("absent"))?;
        if matches!(container.state, Observed::Running { .. }) {
            return Ok(());
        }
        let command = container.request.container.command.clone().unwrap_or_default().join(" ");
        if command.starts_with("/missing") {
            container.state = Observed::Created { error: Some("no such file".to_owned()) };
            return Err(refused("no such file"));
        }
        let ports = container.request.container.ports.iter().zip(40_000..);
        let bindings = ports.map(|(port, free)| NetworkBinding {
            bind_ip: "0.0.0.0".to_owned(),
            container_port: port.container,
            host_port: port.host.unwrap_or(free),
            protocol: port.protocol,
        });
        container.state = Observed::Running { bindings: bindings.collect() };
        *self.starts.entry(name.to_owned()).or_default() += 1;
        if let Some(code) = command.strip_prefix("sh -c exit ").and_then(|code| code.parse().ok()) {
            self.exit(name, code);
        }
        Ok(())
    }
}

fn refused(cause: &str) -> CallError {
    CallError::Refused(cause.to_owned())
}
