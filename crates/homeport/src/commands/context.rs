//! What every command works with: a client, a cluster, and the names in it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use aws::client::{CallError, Client};
use aws::cluster::{Cluster, Found};
use aws::{ecs, short_id};
use tokio::time::{Instant, sleep};

use super::output::Output;
use crate::cli::user::{Common, Waiting};
use crate::data_dir::DataDir;
use crate::{env, files};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Context {
    pub client: Client,
    pub cluster_name: String,
    pub out: Output,
}

impl Context {
    pub fn open(data: &DataDir, common: &Common) -> Result<Self> {
        Ok(Self::new(env::client(data, env::FIRST_START)?, common))
    }

    pub fn new(client: Client, common: &Common) -> Self {
        let given = common.cluster.as_deref().filter(|name| !name.is_empty());
        let cluster_name =
            given.and_then(|name| name.rsplit('/').next()).unwrap_or("default").to_owned();
        Self { client, cluster_name, out: Output { is_json: common.json } }
    }

    pub fn cluster(&self) -> Cluster<'_> {
        Cluster { api: &self.client, name: &self.cluster_name }
    }

    /// The one thing of a wanted kind that the user means. `kinds` names those.
    pub async fn resolve(
        &self,
        word: &str,
        kinds: &str,
        is_wanted: fn(&Found) -> bool,
    ) -> Result<Found> {
        let name = word.rsplit('/').next().unwrap_or(word);
        let mut found = self.cluster().find(name).await?;
        found.retain(is_wanted);
        match &found[..] {
            [only] | [only @ Found::Service(_), ..] => Ok(only.clone()),
            [] => {
                let services = self.cluster().service_names().await?;
                let hint = files::nearest(name, services.iter().map(String::as_str))
                    .filter(|_| is_wanted(&Found::Service(String::new())));
                let hint = hint.map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
                bail!("the cluster {} has no {kinds} {name:?}.{hint}", self.cluster_name)
            }
            several => {
                let each = several.iter().map(|each| match each {
                    Found::Host(id) => format!("host {}", short_id(id)),
                    Found::Task(id) | Found::Service(id) => format!("task {}", short_id(id)),
                });
                bail!("{name:?} is ambiguous: {}", each.collect::<Vec<_>>().join(", "))
            }
        }
    }

    pub async fn service(&self, word: &str) -> Result<String> {
        self.resolve(word, "service", |each| matches!(each, Found::Service(_))).await.map(id)
    }

    pub async fn task(&self, word: &str) -> Result<String> {
        self.resolve(word, "task", |each| matches!(each, Found::Task(_))).await.map(id)
    }

    pub async fn host(&self, word: &str) -> Result<String> {
        self.resolve(word, "host", |each| matches!(each, Found::Host(_))).await.map(id)
    }

    pub async fn has_cluster(&self) -> Result<bool> {
        let request = ecs::DescribeClustersRequest {
            clusters: Some(vec![self.cluster_name.clone()]),
            include: None,
        };
        let found = self.cluster().call::<ecs::DescribeClusters>(request).await?.clusters;
        Ok(found.iter().flatten().any(|cluster| cluster.status.as_deref() != Some("INACTIVE")))
    }
}

fn id(found: Found) -> String {
    let (Found::Service(id) | Found::Task(id) | Found::Host(id)) = found;
    id
}

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(CallError::is_outage)
}

impl Waiting {
    /// Looks until there is something, through a restart of the server. `None` if it is detached.
    pub async fn until<T>(
        &self,
        what: &str,
        mut look: impl AsyncFnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if self.detach {
            return Ok(None);
        }
        let began = Instant::now();
        loop {
            match look().await {
                Ok(None) if began.elapsed() < self.timeout => {}
                Ok(None) => {
                    return Err(anyhow!(
                        "gave up after {:?} of waiting {what}, which goes on",
                        self.timeout
                    ));
                }
                Err(error) if is_unreachable(&error) && began.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
