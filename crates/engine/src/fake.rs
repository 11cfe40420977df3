//! A runtime in memory. The agent's contract suite holds it to what Docker does.
//!
//! It reads a command as busybox would: `sh -c "exit N"` exits at once, a program under `/missing`
//! cannot start, and anything else runs until it is stopped.

use std::collections::{BTreeMap, BTreeSet};

use model::{HealthStatus, NetworkBinding, Timestamp};

use crate::runtime::{
    Call, CallError, Exit, Image, ImageCall, Observation, Observed, Outcome, ResourceCall,
};
use crate::{ContainerRequest, ImageReference, Resource, TASK_LABEL};

const ID_PREFIX: &str = "id-of-";

#[derive(Debug, Default)]
pub struct FakeRuntime {
    pub now: Timestamp,
    pub images: BTreeMap<ImageReference, Image>,
    pub registry: BTreeMap<ImageReference, Image>,
    pub containers: BTreeMap<String, FakeContainer>,
    /// The names of its volumes and cgroups.
    pub resources: BTreeSet<String>,
    /// Each start and each stop that had an effect, as `+NAME` and `-NAME`.
    pub history: Vec<String>,
    pub pulls: u32,
    /// The ARNs of tasks whose containers have changed, for the caller to turn into events.
    pub events: Vec<String>,
}

#[derive(Debug)]
pub struct FakeContainer {
    pub request: ContainerRequest,
    pub state: Observed,
    pub started_at: Option<Timestamp>,
}

impl FakeRuntime {
    pub fn image(
        &mut self,
        image: &ImageReference,
        call: &ImageCall,
    ) -> Result<Option<Image>, CallError> {
        match call {
            ImageCall::Inspect => {}
            ImageCall::Pull { .. } => {
                self.pulls += 1;
                let found = self.registry.get(image).ok_or_else(|| refused("not found"))?;
                self.images.insert(image.clone(), found.clone());
            }
            ImageCall::MakeHolder => drop(self.images.insert(image.clone(), Image::default())),
            ImageCall::Remove { id } => {
                self.images.retain(|name, each| name != image || each.id != *id)
            }
        }
        Ok(self.images.get(image).cloned())
    }

    pub fn resource(&mut self, call: &ResourceCall) -> Result<(), CallError> {
        let (ResourceCall::Provide(resource) | ResourceCall::Release(resource)) = call;
        let (name, must_exist) = match resource {
            Resource::Cgroup(cgroup) => (&cgroup.name, false),
            Resource::Secrets(secrets) => (&secrets.task_arn, false),
            Resource::Interface(interface) => (&interface.holder, false),
            Resource::Volume(volume) => (&volume.runtime_name, volume.must_exist),
        };
        match call {
            ResourceCall::Provide(_) if must_exist && !self.resources.contains(name) => {
                return Err(refused("no such volume"));
            }
            ResourceCall::Provide(_) => self.resources.insert(name.clone()),
            ResourceCall::Release(_) => self.resources.remove(name),
        };
        Ok(())
    }

    pub fn call(&mut self, name: &str, call: &Call) -> Result<Outcome, CallError> {
        let name = name.trim_start_matches(ID_PREFIX);
        let id = format!("{ID_PREFIX}{name}");
        match call {
            Call::Create(request) => {
                return self.create(name, request).map(|()| Outcome::Created { id });
            }
            Call::Inspect => {
                let observation = self.containers.get(name).map(|found| {
                    let (state, started_at) = (found.state.clone(), found.started_at);
                    Box::new(Observation { id, state, started_at, failed_check: None })
                });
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
        self.exit_as(name, Exit { code, ..Exit::default() });
    }

    pub fn exit_as(&mut self, name: &str, exit: Exit) {
        let exit = Exit { at: Some(self.now), ..exit };
        if self.change_running(name, |state| *state = Observed::Exited(exit)) {
            self.history.push(format!("-{name}"));
        }
    }

    pub fn set_health(&mut self, name: &str, status: HealthStatus) {
        self.change_running(name, |state| {
            if let Observed::Running { health, .. } = state {
                *health = status;
            }
        });
    }

    fn change_running(&mut self, name: &str, change: impl FnOnce(&mut Observed)) -> bool {
        let running = |each: &&mut FakeContainer| matches!(each.state, Observed::Running { .. });
        let Some(container) = self.containers.get_mut(name).filter(running) else { return false };
        change(&mut container.state);
        let labels = container.request.container.config.labels.as_ref();
        self.events.extend(labels.and_then(|labels| labels.get(TASK_LABEL)).cloned());
        true
    }

    fn create(&mut self, name: &str, request: &ContainerRequest) -> Result<(), CallError> {
        if self.containers.contains_key(name) {
            return Err(CallError::Unknown("the name is in use".to_owned()));
        }
        ImageReference::parse(&request.container.image)
            .filter(|image| self.images.contains_key(image))
            .ok_or_else(|| refused("no such image"))?;
        let (request, state) = (request.clone(), Observed::Created { error: None });
        self.containers.insert(name.to_owned(), FakeContainer { request, state, started_at: None });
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
            count: 1,
            protocol: port.protocol,
        });
        let (address, health) = (Some([172, 17, 0, 2].into()), HealthStatus::Unknown);
        container.state = Observed::Running { bindings: bindings.collect(), address, health };
        container.started_at = Some(self.now);
        self.history.push(format!("+{name}"));
        self.change_running(name, |_| {});
        if let Some(code) = command.strip_prefix("sh -c exit ").and_then(|code| code.parse().ok()) {
            self.exit(name, code);
        }
        Ok(())
    }
}

fn refused(cause: &str) -> CallError {
    CallError::Refused(cause.to_owned())
}
