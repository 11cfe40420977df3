//! What is added to a container as it is created, because only the host can know it then.

mod environment_file;
mod ports;

use engine::runtime::{Call, CallError};
use engine::{ContainerRequest, TASK_LABEL};
use model::docker_config::LogConfig;

use ports::Ports;

use crate::config::Config;
use crate::endpoints::Addresses;
use crate::runtime::Facts;

pub struct Preparation {
    ports: Ports,
    metadata: Addresses,
    default_log_driver: String,
    log_rotation: Option<(String, u32)>,
}

impl Preparation {
    pub fn new(config: &Config, facts: &Facts, metadata: Addresses) -> Self {
        Self {
            ports: Ports::new(config),
            metadata,
            default_log_driver: facts.default_log_driver.clone(),
            log_rotation: config.log_rotation.clone(),
        }
    }

    pub async fn complete(&self, mut call: Call) -> Result<Call, CallError> {
        if let Call::Create(request) = &mut call {
            let container = &mut request.container;
            // The container's own variables win, and then the earlier file.
            for path in &container.environment_files {
                for (name, value) in
                    environment_file::read(path).await.map_err(CallError::Refused)?
                {
                    container.environment.entry(name).or_insert(value);
                }
            }
            self.ports.assign(container).map_err(CallError::Refused)?;
            self.introduce(request);
            self.rotate_logs(request);
        }
        Ok(call)
    }

    /// The variables by which SDKs and sidecars find out where they run.
    fn introduce(&self, request: &mut ContainerRequest) {
        let container = &mut request.container;
        let arn = container.config.labels.as_ref().and_then(|labels| labels.get(TASK_LABEL));
        let region = arn.and_then(|arn| arn.split(':').nth(3)).unwrap_or_default().to_owned();
        let variables = &mut container.environment;
        // One name must not contradict the other, if the user has set either.
        let chosen = variables.get("AWS_REGION").or(variables.get("AWS_DEFAULT_REGION"));
        let region = chosen.cloned().unwrap_or(region);
        let usual = [
            ("AWS_REGION", &*region),
            ("AWS_DEFAULT_REGION", &region),
            ("AWS_EXECUTION_ENV", "AWS_ECS_EC2"),
        ];
        for (name, value) in usual {
            variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        if let Some(base) = self.metadata.for_network(request.network) {
            let endpoints = [
                ("ECS_CONTAINER_METADATA_URI", "v3"),
                ("ECS_CONTAINER_METADATA_URI_V4", "v4"),
                ("ECS_AGENT_URI", "api"),
            ];
            let url = |path| format!("{base}/{path}/{}", container.metadata_id);
            variables.extend(endpoints.map(|(name, path)| (name.to_owned(), url(path))));
        }
    }

    /// Of Docker's drivers, only this one can fill the disk.
    fn rotate_logs(&self, request: &mut ContainerRequest) {
        let Some((size, files)) = &self.log_rotation else { return };
        let usual = || LogConfig { r#type: self.default_log_driver.clone(), ..Default::default() };
        let log = request.container.host_config.log_config.get_or_insert_with(usual);
        if log.r#type == "json-file" && !log.config.contains_key("max-size") {
            log.config.insert("max-size".to_owned(), size.clone());
            log.config.entry("max-file".to_owned()).or_insert_with(|| files.to_string());
        }
    }
}
