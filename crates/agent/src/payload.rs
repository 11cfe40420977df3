//! From a task in a payload to what the engine is told.

use std::collections::BTreeMap;
use std::time::Duration;

use aws::{acs, ecs};
use engine::{
    AGENT_LABEL, Cgroup, ContainerSpec, Input, Link, Mount, Network, PortSpec, Resource, Restart,
    SecretTarget, SecretUse, TaskSpec, Volume, VolumesFrom,
};
use model::docker_config::Config;
use model::secrets::FILE_LABEL_PREFIX;
use model::task_definition::{Condition, ContainerDependency, NamespaceMode};
use model::{Arn, Probe, Protocol, TaskId, is_valid_name};
use ring::hmac;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cgroups::Layout;
use crate::config::{FileSystem, Mappings};

/// What fits a task to this host.
pub struct Decoder {
    pub agent_id: String,
    /// Gives each container the same metadata id whenever its task is sent.
    pub secret: hmac::Key,
    pub mappings: Mappings,
    pub cgroups: Option<Layout>,
}

/// Why a task cannot run here.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("InvalidTaskError: {0}")]
    Invalid(String),
    #[error("ResourceInitializationError: {0}")]
    Unmapped(String),
}

use Refusal::{Invalid, Unmapped};

/// Old ARNs of Amazon's end in a UUID.
pub fn task_id(arn: &str) -> Option<TaskId> {
    Arn::parse(arn)?.name.replace('-', "").parse().ok()
}

impl Decoder {
    /// `None` if the task does not even have an ARN under which to refuse it.
    pub fn input(&self, task: Value) -> Option<Input> {
        let arn = task["arn"].as_str()?.to_owned();
        let id = task_id(&arn)?;
        let is_stop = task["desiredStatus"] == "STOPPED";
        Some(match self.task(id, task) {
            spec if is_stop => {
                Input::Stop(Box::new(spec.unwrap_or_else(|_| TaskSpec::empty(id, arn))))
            }
            Ok(spec) => Input::Run(Box::new(spec)),
            Err(refusal) => Input::Refuse { task: id, arn, reason: refusal.to_string() },
        })
    }

    pub fn task(&self, id: TaskId, task: Value) -> Result<TaskSpec, Refusal> {
        let task: acs::Task = serde_json::from_value(task).map_err(|e| Invalid(e.to_string()))?;
        for name in [&task.family, &task.version].into_iter().filter(|name| !name.is_empty()) {
            check_name(name)?;
        }
        let network = mode("networkMode", task.network_mode, Network::parse)?;
        let mut spec = TaskSpec {
            family: task.family,
            revision: task.version,
            service_name: task.service_name,
            launch_type: task.launch_type,
            network: network.unwrap_or(Network::Bridge),
            pid_mode: mode("pidMode", task.pid_mode, NamespaceMode::parse)?,
            ipc_mode: mode("ipcMode", task.ipc_mode, NamespaceMode::parse)?,
            cpu: task.cpu.map(cpu_units).filter(|units| *units > 0),
            memory_mib: task.memory.filter(|mib| *mib > 0),
            credentials_id: task.role_credentials.map(|each| each.credentials_id),
            time_limit: task.homeport_time_limit_millis.map(Duration::from_millis),
            ..TaskSpec::empty(id, task.arn)
        };

        let mut sources = BTreeMap::new();
        for volume in task.volumes {
            let (name, source) = self.add_volume(&mut spec, volume)?;
            sources.insert(name, source);
        }
        let mut routers = Vec::new();
        for mut container in task.containers {
            routers.extend(
                container
                    .firelens_configuration
                    .take()
                    .map(|settings| (spec.containers.len(), settings)),
            );
            if spec.position(&container.name).is_some() {
                return Err(Invalid(format!("two containers are named '{}'", container.name)));
            }
            spec.containers.push(self.container(&spec, container, &sources)?);
        }
        if routers.len() > 1 {
            return Err(Invalid("only one container can have a firelensConfiguration".into()));
        }
        if let Some((router, settings)) = routers.pop() {
            crate::firelens::route(&mut spec, router, settings, &self.mappings).map_err(Invalid)?;
        }
        for acs::Association::Gpu { name, containers } in task.associations {
            let users = spec.containers.iter_mut().filter(|each| containers.contains(&each.name));
            users.for_each(|container| container.gpus.push(name.clone()));
        }
        // The protocol's default is "not essential", but something must end the task.
        if !spec.containers.iter().any(|container| container.essential) {
            spec.containers.first_mut().ok_or(Invalid("it has no container".into()))?.essential =
                true;
        }
        spec.add_secrets();
        spec.add_holder();
        match (task.homeport_interface, spec.network == Network::Awsvpc) {
            (
                Some(acs::Interface { vpc_number, address, prefix_length, router, resolver }),
                true,
            ) => spec.add_interface(engine::Interface {
                vpc_number,
                address,
                prefix_length,
                router,
                resolver,
                holder: String::new(),
            }),
            (None, false) => {}
            _ => {
                return Err(Invalid(
                    "networkMode awsvpc goes with an interface in one of Homeport's VPCs".into(),
                ));
            }
        }
        self.add_cgroup(&mut spec);
        Ok(spec)
    }

    fn add_cgroup(&self, task: &mut TaskSpec) {
        let has_size = task.cpu.or(task.memory_mib).is_some();
        if let Some(layout) = self.cgroups.filter(|_| has_size) {
            task.resources.push(Resource::Cgroup(Cgroup {
                name: layout.name_for(task.id),
                cpu_limit: task.cpu,
                cpu_shares: task.needs().cpu,
                memory_mib: task.memory_mib.map(|mib| mib.max(engine::LEAST_MEMORY_MIB)),
            }));
        }
    }

    /// Gives its name in the task, and what a container mounts for it.
    fn add_volume(
        &self,
        task: &mut TaskSpec,
        volume: acs::Volume,
    ) -> Result<(String, String), Refusal> {
        let (name, mut volume) = match volume {
            acs::Volume::Host { name, host } => match host.source_path.filter(|p| !p.is_empty()) {
                Some(path) => return Ok((name, path)),
                None => (name, Volume::default()),
            },
            acs::Volume::Docker { name, docker_volume_configuration: docker } => {
                let is_shared = docker.scope == Some(ecs::Scope::Shared);
                let volume = Volume {
                    runtime_name: String::new(),
                    is_shared,
                    must_exist: is_shared && docker.autoprovision != Some(true),
                    driver: docker.driver.filter(|driver| !driver.is_empty()),
                    options: docker.driver_opts.unwrap_or_default(),
                    labels: docker.labels.unwrap_or_default(),
                };
                (name, volume)
            }
            acs::Volume::Efs { name, efs_volume_configuration: efs } => {
                match self.mappings.file_system(&efs).map_err(Unmapped)? {
                    FileSystem::Path(path) => return Ok((name, path)),
                    FileSystem::Nfs { server, export, options } => {
                        let (o, device) =
                            (format!("addr={server},{options}"), format!(":{export}"));
                        let options = [("type", "nfs".to_owned()), ("o", o), ("device", device)];
                        let options = options.map(|(name, value)| (name.to_owned(), value)).into();
                        (name, Volume { options, ..Volume::default() })
                    }
                }
            }
        };
        check_name(&name)?;
        volume.runtime_name =
            if volume.is_shared { name.clone() } else { task.runtime_name(&name) };
        if !volume.is_shared {
            volume.labels.insert(AGENT_LABEL.to_owned(), self.agent_id.clone());
        }
        let source = volume.runtime_name.clone();
        task.resources.push(Resource::Volume(volume));
        Ok((name, source))
    }

    fn container(
        &self,
        task: &TaskSpec,
        container: acs::Container,
        sources: &BTreeMap<String, String>,
    ) -> Result<ContainerSpec, Refusal> {
        let name = container.name;
        check_name(&name)?;
        let config: Config = embedded(container.docker_config.config)?;
        let files = container.environment_files.iter().flatten();
        let files = files.map(|file| self.mappings.s3_object(&file.value).map_err(Unmapped));
        let mounts = container.mount_points.into_iter().map(|mount| {
            let volume = mount.source_volume.unwrap_or_default();
            let source =
                sources.get(&volume).ok_or(Invalid(format!("no volume is named '{volume}'")))?;
            let (target, read_only) = (mount.container_path.unwrap_or_default(), mount.read_only);
            Ok(Mount { source: source.clone(), target, read_only: read_only == Some(true) })
        });
        let volumes_from = container.volumes_from.into_iter().map(|from| VolumesFrom {
            container: from.source_container.unwrap_or_default(),
            read_only: from.read_only == Some(true),
        });
        let links = container.links.iter().map(|link| {
            let (container, alias) = link.split_once(':').unwrap_or((link, link));
            Link { container: container.to_owned(), alias: alias.to_owned() }
        });
        let depends_on = container.depends_on.into_iter().map(|each| {
            let condition = Condition::parse(each.condition.as_str());
            let condition =
                condition.ok_or(Invalid(format!("{:?} is no condition", each.condition)))?;
            Ok(ContainerDependency { container_name: each.container_name, condition })
        });
        let restart =
            container.restart_policy.filter(|policy| policy.enabled).map(|policy| Restart {
                ignored_exit_codes: policy.ignored_exit_codes.unwrap_or_default(),
                after: Duration::from_secs(
                    policy.restart_attempt_period.unwrap_or(300).unsigned_abs().into(),
                ),
            });
        Ok(ContainerSpec {
            runtime_name: task.runtime_name(&name),
            metadata_id: self.metadata_id(task.id, &name),
            arn: container.container_arn,
            image: self.mappings.image(&container.image),
            essential: container.essential,
            is_holder: false,
            entry_point: container.entry_point,
            command: container.command,
            environment: container.environment,
            environment_files: files.collect::<Result<_, _>>()?,
            cpu_shares: container.cpu,
            memory_mib: container.memory.filter(|mib| *mib > 0),
            gpus: Vec::new(),
            ports: container.port_mappings.iter().map(port).collect::<Result<_, _>>()?,
            mounts: mounts.collect::<Result<_, Refusal>>()?,
            volumes_from: volumes_from.collect(),
            links: links.collect(),
            depends_on: depends_on.collect::<Result<_, Refusal>>()?,
            start_timeout_seconds: container.start_timeout,
            stop_timeout_seconds: container.stop_timeout,
            restart,
            probe: Probe::of(&config).map_err(|invalid| Invalid(invalid.0))?,
            host_config: embedded(container.docker_config.host_config)?,
            firelens: None,
            secrets: container
                .secrets
                .into_iter()
                .flatten()
                .map(|each| secret(each, &config))
                .collect(),
            config,
            name,
        })
    }

    fn metadata_id(&self, task: TaskId, container: &str) -> String {
        let tag = hmac::sign(&self.secret, format!("{task} {container}").as_bytes());
        model::uuid(
            tag.as_ref().iter().take(16).fold(0, |bits, byte| bits << 8 | u128::from(*byte)),
        )
    }
}

fn secret(acs::Secret { name, value_from, target }: acs::Secret, config: &Config) -> SecretUse {
    let path =
        config.labels.as_ref().and_then(|all| all.get(&format!("{FILE_LABEL_PREFIX}{name}")));
    let target = match target {
        acs::SecretTarget::Container => {
            path.cloned().map_or(SecretTarget::Variable(name), SecretTarget::File)
        }
        acs::SecretTarget::LogDriver => SecretTarget::LogOption(name),
        acs::SecretTarget::Registry => SecretTarget::Login,
    };
    SecretUse { value_from, target }
}

/// Names become those of containers and volumes, and so part of URLs.
fn check_name(name: &str) -> Result<(), Refusal> {
    is_valid_name(name)
        .then_some(())
        .ok_or_else(|| Invalid(format!("{name:?} is not a valid name")))
}

fn mode<T>(
    name: &str,
    text: Option<String>,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let parse =
        |text: String| parse(&text).ok_or(Invalid(format!("{name} {text} is not supported")));
    text.filter(|text| !text.is_empty()).map(parse).transpose()
}

fn embedded<T: DeserializeOwned>(json: Option<String>) -> Result<T, Refusal> {
    let json = json.as_deref().filter(|json| !json.is_empty()).unwrap_or("{}");
    serde_json::from_str(json).map_err(|error| Invalid(format!("dockerConfig: {error}")))
}

fn port(mapping: &acs::PortMapping) -> Result<PortSpec, Refusal> {
    let range = mapping.container_port_range.as_deref().and_then(model::parse_port_range);
    let one = mapping.container_port.filter(|port| *port != 0).map(|port| (port, port));
    let (first, last) = range.or(one).ok_or(Invalid("a port mapping has no valid port".into()))?;
    Ok(PortSpec {
        container: first,
        host: Some(mapping.host_port).filter(|port| *port != 0 && range.is_none()),
        count: last - first + 1,
        protocol: mapping.protocol.and_then(|p| Protocol::parse(p.as_str())).unwrap_or_default(),
    })
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn cpu_units(vcpus: f64) -> u32 {
    (vcpus * 1024.0).round() as u32
}

#[test]
fn a_setting_that_this_agent_does_not_know_refuses_the_task() {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, b"");
    let decoder =
        Decoder { agent_id: String::new(), secret, mappings: Mappings::default(), cgroups: None };
    let task = |host_config: &str| {
        decoder.input(serde_json::json!({
            "arn": format!("arn:aws:ecs:r:123456789012:task/c/{}", TaskId(7)),
            "family": "web", "version": "1", "desiredStatus": "RUNNING", "cpu": 0.25,
            "containers": [{"name": "app", "image": "app", "dockerConfig": {"hostConfig": host_config}}],
        }))
    };
    assert!(matches!(task("{}"), Some(Input::Run(spec)) if spec.cpu == Some(256)));
    let refused = task(r#"{"FutureGuard": true}"#);
    assert!(
        matches!(refused, Some(Input::Refuse { reason, .. }) if reason.contains("FutureGuard"))
    );
}
