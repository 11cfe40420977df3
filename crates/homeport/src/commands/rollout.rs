//! Follows a service until its deployment is serving, or says why it is not.

use std::time::Duration;

use anyhow::Result;
use aws::ecs::{self, DeploymentRolloutState as Rollout};
use aws::{short_id, tail};
use serde::Serialize;
use tokio::time::Instant;

use super::context::Context;
use super::explain;
use super::output::{brief, count};
use crate::cli::user::Waiting;

/// For a host to join or make room, before we tell the user to act.
const PATIENCE: Duration = Duration::from_secs(15);
/// Where no circuit breaker will.
const MOST_FAILED_TASKS: i32 = 3;
/// Events, by how they begin.
const ROUTINE: [&str; 4] = ["has started", "has stopped", "has reached", "(deployment"];
const STUCK: [&str; 3] =
    ["was unable to place", "was unable to stop or start", "keeps its older tasks"];
const ON_PROBATION: &str = "is waiting until its tasks have run for";

#[derive(Serialize)]
pub struct Outcome {
    pub failure: Option<String>,
    pub service: ecs::Service,
}

struct Watch<'a> {
    context: &'a Context,
    /// As it was last seen.
    service: ecs::Service,
    /// Ours, as it was at first.
    deployment: ecs::Deployment,
    min_uptime: Duration,
    progress: String,
    progressed_at: Instant,
}

/// `service` is what the call that began the deployment answered.
pub async fn follow(
    context: &Context,
    service: ecs::Service,
    waiting: &Waiting,
    min_uptime: Duration,
) -> Result<Outcome> {
    let (name, deployment) =
        (service.name().to_owned(), service.primary().cloned().unwrap_or_default());
    let mut watch = Watch {
        context,
        service,
        deployment,
        min_uptime,
        progress: String::new(),
        progressed_at: Instant::now(),
    };
    let failure = match waiting.until(&format!("for {name}"), async || watch.look().await).await {
        Ok(None) => {
            watch.say(format!("under way. See `homeport status {name}`"));
            None
        }
        Ok(Some(Ok(()))) => watch.celebrate().await.and(Ok(None))?,
        Ok(Some(Err(cause))) => Some(cause),
        Err(error) => Some(format!("{:#}", super::in_plain_words(error))),
    };
    if let Some(cause) = &failure {
        watch.mourn(cause, waiting).await?;
    }
    Ok(Outcome { failure, service: watch.service })
}

impl Watch<'_> {
    fn say(&self, text: impl AsRef<str>) {
        self.context.out.say(format!("{}: {}", self.service.name(), text.as_ref()));
    }

    async fn refresh(&mut self) -> Result<()> {
        let fresh = self.context.cluster().service(self.service.name()).await?;
        let known = self.service.news().next();
        let news: Vec<_> = fresh.news().take_while(|event| Some(*event) != known).collect();
        for (_, message) in news.into_iter().rev() {
            if !ROUTINE.iter().any(|start| message.starts_with(start)) {
                self.say(brief(message));
            }
        }
        self.service = fresh;
        Ok(())
    }

    /// Its verdict, once there is one.
    async fn look(&mut self) -> Result<Option<Result<(), String>>> {
        self.refresh().await?;
        let all = || self.service.deployments.iter().flatten();
        let own = all().find(|each| each.id == self.deployment.id);
        let Some(own) = own.filter(|own| {
            own.status.as_deref() == Some("PRIMARY") && self.service.condition() != "DELETED"
        }) else {
            let reason = own
                .filter(|own| own.rollout_state == Some(Rollout::Failed))
                .and_then(|own| own.rollout_state_reason.as_deref());
            return Ok(Some(Err(reason
                .unwrap_or("The deployment was rolled back, superseded or deleted.")
                .to_owned())));
        };
        let number = |count: Option<i32>| count.unwrap_or(0);
        let (running, pending, desired) = (
            number(own.running_count),
            number(own.pending_count),
            number(self.service.desired_count),
        );
        let (old, failed) = (
            number(self.service.running_count) - running,
            number(own.failed_tasks) - number(self.deployment.failed_tasks),
        );
        let others = [(pending, "starting"), (old, "old"), (failed, "failed")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let progress = others
            .fold(format!("{running}/{desired} running"), |text, (count, kind)| {
                format!("{text}, {count} {kind}")
            });
        if progress != self.progress {
            self.say(&progress);
            (self.progress, self.progressed_at) = (progress, Instant::now());
        }

        let (latest, quiet) = (
            self.service.news().next().map_or("", |(_, message)| message),
            self.progressed_at.elapsed(),
        );
        let is_full = running == desired && pending == 0 && old == 0;
        let has_breaker = self
            .service
            .deployment_configuration
            .iter()
            .flat_map(|each| &each.deployment_circuit_breaker)
            .any(|breaker| breaker.enable);
        Ok(match own.rollout_state {
            Some(Rollout::Failed) => {
                Some(Err(own.rollout_state_reason.clone().unwrap_or_default()))
            }
            // A task that keeps crashing is RUNNING now and then.
            Some(Rollout::Completed)
                if is_full && (latest.starts_with("has reached") || quiet >= self.min_uptime) =>
            {
                Some(Ok(()))
            }
            _ if is_full && latest.contains(ON_PROBATION) && quiet >= self.min_uptime => {
                Some(Ok(()))
            }
            _ if failed >= MOST_FAILED_TASKS && !has_breaker
                || latest.starts_with("is unable to consistently")
                    && own.rollout_state == Some(Rollout::Completed) =>
            {
                Some(Err("Its tasks keep failing.".to_owned()))
            }
            _ if quiet >= PATIENCE
                && pending == 0
                && STUCK.iter().any(|start| latest.starts_with(start)) =>
            {
                Some(
                    Err("It cannot go on as things are. It will by itself once it can.".to_owned()),
                )
            }
            _ => None,
        })
    }

    async fn celebrate(&self) -> Result<()> {
        let filter = ecs::ListTasksRequest {
            service_name: self.service.service_name.clone(),
            max_results: Some(10),
            ..Default::default()
        };
        let (tasks, _) = self.context.cluster().task_page(filter).await?;
        let hosts = self.context.cluster().host_names(&tasks).await?;
        let size = count(self.service.running_count.unwrap_or(0), "task");
        self.say(format!("{} is serving, with {size}", tail(&self.deployment.task_definition)));
        for task in tasks.iter().filter(|task| !task.ports().is_empty()) {
            let host = hosts.get(tail(&task.container_instance_arn)).map_or("", String::as_str);
            self.context.out.say(format!("  {}  {host}  {}", short_id(task.id()), task.ports()));
        }
        Ok(())
    }

    async fn mourn(&mut self, cause: &str, waiting: &Waiting) -> Result<()> {
        self.say(format!("{} is NOT serving. {cause}", tail(&self.deployment.task_definition)));
        let story = explain::failures(self.context, &self.service, &self.deployment).await?;
        story.lines().for_each(|line| self.context.out.say(format!("  {line}")));
        let is_replaced =
            self.service.primary().is_some_and(|primary| primary.id != self.deployment.id);
        if is_replaced && self.service.condition() != "DELETED" {
            self.deployment = self.service.primary().cloned().unwrap_or_default();
            self.say(format!("going to {}", tail(&self.deployment.task_definition)));
            // That version has proved itself already.
            self.min_uptime = Duration::ZERO;
            match waiting.until("for the rollback", async || self.look().await).await? {
                Some(Err(cause)) => self.say(cause),
                _ => self.celebrate().await?,
            }
        }
        Ok(())
    }
}
