//! Tasks' secrets, from when they are asked for until the task stops. They are only in memory.

pub mod files;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws::client::{self, Client};
use aws::homeport::{ResolveTaskSecrets, ResolveTaskSecretsRequest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use engine::runtime::{CallError, Observed, Outcome};
use engine::{ContainerSpec, ImageReference, Mount, Resource, SecretTarget, Task};
use model::TaskId;

use crate::config::{self, Login};

/// Shorter ones turn up everywhere by chance, and hiding them would only show where.
const SHORTEST_HIDDEN: usize = 4;
const WITHHELD: &str = "its text is withheld, since it may have one of the task's secrets";

pub struct Secrets {
    client: Client,
    agent_id: String,
    /// `None` for a task that has secrets which we do not hold, as after a restart.
    tasks: Mutex<BTreeMap<TaskId, Option<Arc<Held>>>>,
}

struct Held {
    /// By `valueFrom`.
    values: BTreeMap<String, Vec<u8>>,
    logins: Vec<(Option<ImageReference>, Login)>,
    at: model::Timestamp,
}

impl Secrets {
    pub fn new(client: Client, agent_id: String) -> Self {
        Self { client, agent_id, tasks: Mutex::default() }
    }

    pub fn resume(&self, task: &Task) {
        if task.spec.resources.iter().any(|each| matches!(each, Resource::Secrets(_))) {
            self.tasks().insert(task.id(), None);
        }
    }

    pub async fn provide(&self, task: TaskId, wanted: &engine::Secrets) -> Result<(), CallError> {
        let cluster =
            model::Arn::parse(&wanted.task_arn).and_then(|arn| arn.parent).unwrap_or_default();
        let request =
            ResolveTaskSecretsRequest { cluster: cluster.to_owned(), task: task.to_string() };
        let reply =
            self.client.call::<ResolveTaskSecrets>(&request).await.map_err(
                |error| match error {
                    client::CallError::Refused(it)
                        if it.code == "ClientException" || it.code == "AccessDeniedException" =>
                    {
                        CallError::Refused(it.message)
                    }
                    other => CallError::Unknown(other.to_string()),
                },
            )?;
        let values = reply
            .secrets
            .into_iter()
            .filter_map(|it| Some((it.value_from, BASE64.decode(it.value).ok()?)));
        let mut held =
            Held { values: values.collect(), logins: Vec::new(), at: model::Timestamp::now() };
        for (image, name) in &wanted.logins {
            let entry = held.values.get(name).and_then(|value| serde_json::from_slice(value).ok());
            let login = entry.and_then(|entry| config::login(&entry)).ok_or_else(|| {
                CallError::Refused(format!(
                    "the secret {name} must be JSON with a username and a password"
                ))
            })?;
            held.logins.push((ImageReference::parse(image), login));
        }
        self.tasks().insert(task, Some(Arc::new(held)));
        Ok(())
    }

    pub fn release(&self, task: TaskId) -> Result<(), CallError> {
        self.tasks().insert(task, None);
        files::remove(&self.agent_id, task).map_err(|error| CallError::Refused(error.to_string()))
    }

    pub fn forget(&self, task: TaskId) {
        self.tasks().remove(&task);
    }

    /// Tasks share a pull. The latest to have asked has the freshest login.
    pub fn login_for(&self, image: &ImageReference) -> Option<Login> {
        let tasks = self.tasks();
        let all = tasks
            .values()
            .flatten()
            .flat_map(|held| held.logins.iter().map(|login| (held.at, login)));
        let latest =
            all.filter(|(_, (own, _))| own.as_ref() == Some(image)).max_by_key(|(at, _)| *at);
        latest.map(|(_, (_, login))| login.clone())
    }

    /// Puts the values into a container that is about to be created.
    pub fn deliver(&self, task: TaskId, container: &mut ContainerSpec) -> Result<(), String> {
        let held = self.tasks().get(&task).cloned().flatten();
        for (position, secret) in container.secrets.iter().enumerate() {
            let name = &secret.value_from;
            let value = held.as_ref().and_then(|held| held.values.get(name));
            let value =
                value.ok_or_else(|| format!("the server did not give the secret {name}"))?;
            let text = || {
                let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
                text.map(str::to_owned).ok_or_else(|| {
                    format!("the secret {name} is not text, so it can only be a file")
                })
            };
            match &secret.target {
                SecretTarget::Variable(name) => {
                    drop(container.environment.insert(name.clone(), text()?))
                }
                SecretTarget::LogOption(name) => {
                    container
                        .host_config
                        .log_config
                        .get_or_insert_default()
                        .config
                        .insert(name.clone(), text()?);
                }
                SecretTarget::File(target) => {
                    let file = files::write(
                        &self.agent_id,
                        task,
                        &format!("{}.{position}", container.name),
                        value,
                    );
                    let source = file.map_err(|error| {
                        format!("cannot put the secret {name} in a file: {error}")
                    })?;
                    container.mounts.push(Mount {
                        source,
                        target: target.clone(),
                        read_only: true,
                    });
                }
                SecretTarget::Login => {}
            }
        }
        Ok(())
    }

    /// The runtime quotes log options, and a health check prints what it likes. Both are stored.
    pub fn censor(
        &self,
        task: TaskId,
        mut answer: Result<Outcome, CallError>,
    ) -> Result<Outcome, CallError> {
        let Some(held) = self.tasks().get(&task).cloned() else { return answer };
        let texts = match &mut answer {
            Err(CallError::Refused(text)) => vec![text],
            Err(CallError::Unknown(text)) if held.is_some() => vec![text],
            Ok(Outcome::Inspected(Some(seen))) => match &mut seen.state {
                Observed::Created { error } => error.iter_mut().collect(),
                _ => seen.failed_check.iter_mut().collect(),
            },
            _ => Vec::new(),
        };
        for text in texts {
            *text = held.as_ref().map_or(WITHHELD.to_owned(), |held| held.censor(text));
        }
        answer
    }

    fn tasks(&self) -> MutexGuard<'_, BTreeMap<TaskId, Option<Arc<Held>>>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held {
    /// Word by word, since the text may have been cut, quoted or put on one line.
    fn censor(&self, text: &str) -> String {
        let words = self.values.values().filter_map(|value| str::from_utf8(value).ok());
        let words = words.flat_map(|value| {
            value.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_').chain([value])
        });
        let mut words: Vec<_> = words.filter(|word| word.len() >= SHORTEST_HIDDEN).collect();
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words.into_iter().fold(text.to_owned(), |text, word| text.replace(word, "***"))
    }
}
