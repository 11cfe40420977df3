//! What is added to a container as it is created, because only the host can know it then.

mod environment_file;
mod logging;
mod ports;
mod router;

use std::path::PathBuf;

use engine::runtime::{Call, CallError};
use engine::{ContainerRequest, TASK_LABEL};
use model::TaskId;
use model::automation::FUNCTION_LABEL;

pub use logging::Logging;
use ports::Ports;
pub use router::router_directory;

use crate::config::Config;
use crate::endpoints::{Addresses, Roles};
use crate::runtime::Runtime;
use crate::secrets::Secrets;

pub struct Preparation {
    ports: Ports,
    metadata: Addresses,
    logging: Logging,
    agent_directory: PathBuf,
    pub secrets: Secrets,
    roles: Roles,
}

impl Preparation {
    pub fn new(
        config: &Config,
        metadata: Addresses,
        logging: Logging,
        agent_directory: PathBuf,
        (secrets, roles): (Secrets, Roles),
    ) -> Self {
        Self { ports: Ports::new(config), metadata, logging, agent_directory, secrets, roles }
    }

    pub async fn complete(
        &self,
        task: TaskId,
        mut call: Call,
        runtime: &dyn Runtime,
    ) -> Result<Call, CallError> {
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
            self.secrets.deliver(task, container).map_err(CallError::Refused)?;
            self.ports.assign(container).map_err(CallError::Refused)?;
            let directory = router_directory(&self.agent_directory, task);
            router::prepare(container, &directory, runtime).await.map_err(CallError::Refused)?;
            self.logging
                .prepare(&mut container.host_config.log_config)
                .await
                .map_err(CallError::Refused)?;
            self.introduce(request);
            self.give_role(task, request);
        }
        Ok(call)
    }

    /// The variables by which an SDK finds the task role's credentials, and our services.
    fn give_role(&self, task: TaskId, request: &mut ContainerRequest) {
        let Some((id, base)) =
            request.credentials_id.as_ref().zip(self.metadata.for_network(request.network))
        else {
            return;
        };
        let key =
            self.roles.get(task).filter(|_| is_function(request) && !self.metadata.is_link_local);
        let (variables, path) =
            (&mut request.container.environment, format!("/v2/credentials/{id}"));
        match self.metadata.is_link_local || request.network == engine::Network::Awsvpc {
            true => variables.insert("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI".to_owned(), path),
            false => variables
                .insert("AWS_CONTAINER_CREDENTIALS_FULL_URI".to_owned(), base.to_owned() + &path),
        };
        // SDKs take credentials by plain HTTP from no bridge's address, so it is done as in Lambda.
        if let Some(key) = key {
            let named = [
                ("AWS_ACCESS_KEY_ID", key.access_key_id),
                ("AWS_SECRET_ACCESS_KEY", key.secret_access_key),
                ("AWS_SESSION_TOKEN", key.session_token),
            ];
            variables.extend(named.map(|(name, value)| (name.to_owned(), value)));
        }
        // Ours would outrank it.
        if !variables.contains_key("AWS_ENDPOINT_URL") {
            for service in aws::SERVICES {
                let name =
                    format!("AWS_ENDPOINT_URL_{}", service.id.to_uppercase().replace(' ', "_"));
                variables.entry(name).or_insert_with(|| base.to_owned());
            }
        }
    }

    /// The variables by which SDKs and sidecars find out where they run.
    fn introduce(&self, request: &mut ContainerRequest) {
        let is_function = is_function(request);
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
            if is_function {
                // Some runtimes insist on a port.
                let host = base.trim_start_matches("http://");
                let port = if host.contains(':') { "" } else { ":80" };
                variables.insert("AWS_LAMBDA_RUNTIME_API".to_owned(), format!("{host}{port}"));
            }
        }
    }
}

fn is_function(request: &ContainerRequest) -> bool {
    request.container.config.labels.as_ref().is_some_and(|it| it.contains_key(FUNCTION_LABEL))
}
