//! Follows a service until its deployment is serving, or says why it is not.

use std::time::Duration;

use anyhow::Result;
use aws::ecs::{self, DeploymentRolloutState as Rollout};
use aws::{brief, homeport, short_id, tail};
use model::News;
use model::release::Release;
use serde::Serialize;
use tokio::time::Instant;

use super::context::Context;
use super::explain;
use super::output::{count, warn};
use crate::cli::user::Waiting;

/// For a host to join or make room, before we tell the user to act.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// Where no circuit breaker will.
const MOST_FAILED_TASKS: i32 = 3;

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
    let release =
        serde_json::from_value::<Release>(serde_json::json!(service.deployment_configuration));
    let baking = release.map(|it| it.total_time()).unwrap_or_default();
    let waiting = &Waiting { timeout: waiting.timeout + baking, ..*waiting };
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
        Ok(Some(Ok(()))) => {
            watch.celebrate().await;
            None
        }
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
            if ![News::Steady, News::Routine, News::OnProbation].contains(&News::of(message)) {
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
            let end = match self.service.primary() {
                _ if self.service.condition() == "DELETED" => "The service was deleted.",
                Some(primary) if primary.created_at < self.deployment.created_at => {
                    "It was rolled back."
                }
                _ => "A newer deployment has taken its place.",
            };
            let failure = format!(
                "{}) deployment failed: ",
                self.deployment.id.as_deref().unwrap_or_default()
            );
            let why = self.service.news().find_map(|(_, message)| message.split_once(&failure));
            return Ok(Some(Err(
                why.map_or(end.to_owned(), |(_, why)| format!("{end} The cause: {why}"))
            )));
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

        let configuration = self.service.deployment_configuration.as_ref();
        let standing = Standing {
            rollout: own.rollout_state.unwrap_or(Rollout::InProgress),
            latest: self
                .service
                .news()
                .next()
                .map_or(News::Other, |(_, message)| News::of(message)),
            is_full: running == desired && pending == 0 && old == 0,
            is_starting: pending > 0,
            failed,
            has_breaker: configuration
                .and_then(|each| each.deployment_circuit_breaker.as_ref())
                .is_some_and(|breaker| breaker.enable),
            unchanged_for: self.progressed_at.elapsed(),
        };
        let verdict = standing.verdict(self.min_uptime);
        let reason =
            own.rollout_state_reason.as_deref().filter(|_| standing.rollout == Rollout::Failed);
        Ok(verdict.map(|verdict| verdict.map_err(|usual| reason.unwrap_or(usual).to_owned())))
    }

    async fn celebrate(&self) {
        let size = count(self.service.running_count.unwrap_or(0), "task");
        self.say(format!("{} is serving, with {size}", tail(&self.deployment.task_definition)));
        // These are extras, whose failure changes nothing.
        let _ = self.show_ports().await;
        let _ = self.warn_if_homeless().await;
    }

    /// Running tasks stay where they are when constraints change, and a rollback does not undo those.
    async fn warn_if_homeless(&self) -> Result<()> {
        let cluster = self.context.cluster();
        let request = homeport::ExplainPlacementRequest {
            cluster: cluster.named(),
            service: self.service.service_name.clone(),
            ..Default::default()
        };
        let trial = cluster.call::<homeport::ExplainPlacement>(request).await?;
        let miss = trial.nearest_miss.filter(|_| trial.fitting_count == Some(0));
        if let Some(miss) = miss.filter(|miss| {
            miss.reason.as_ref().is_some_and(|reason| reason.starts_with("MemberOf"))
        }) {
            warn(format!(
                "no host meets the constraints of {}, so it can start no task. {}",
                self.service.name(),
                brief(&miss.detail.unwrap_or_default())
            ));
        }
        Ok(())
    }

    async fn show_ports(&self) -> Result<()> {
        let filter = ecs::ListTasksRequest {
            service_name: self.service.service_name.clone(),
            max_results: Some(10),
            ..Default::default()
        };
        let (tasks, _) = self.context.cluster().task_page(filter).await?;
        let hosts = self.context.cluster().host_names(&tasks).await?;
        for task in tasks.iter().filter(|task| !task.ports().is_empty()) {
            let host = hosts.get(tail(&task.container_instance_arn)).map_or("", String::as_str);
            self.context.out.say(format!("  {}  {host}  {}", short_id(task.id()), task.ports()));
        }
        Ok(())
    }

    async fn mourn(&mut self, cause: &str, waiting: &Waiting) -> Result<()> {
        let state = if self.deployment.rollout_state == Some(Rollout::Completed) {
            "is short of tasks"
        } else if self
            .service
            .news()
            .next()
            .is_some_and(|(_, message)| News::of(message) == News::Staged)
        {
            "has not finished"
        } else {
            "is NOT serving"
        };
        self.say(format!("{} {state}. {cause}", tail(&self.deployment.task_definition)));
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
                _ => self.celebrate().await,
            }
        }
        Ok(())
    }
}

/// What a verdict rests on.
#[derive(Clone, Copy)]
struct Standing {
    rollout: Rollout,
    latest: News,
    /// All its tasks run, and no others.
    is_full: bool,
    is_starting: bool,
    failed: i32,
    has_breaker: bool,
    unchanged_for: Duration,
}

impl Standing {
    fn verdict(self, min_uptime: Duration) -> Option<Result<(), &'static str>> {
        let is_complete = self.rollout == Rollout::Completed;
        let is_crashing = (self.failed >= MOST_FAILED_TASKS && !self.has_breaker)
            || (self.latest == News::Crashing && is_complete);
        // A task that keeps crashing is RUNNING now and then, so the server must agree.
        let is_settled = self.latest == News::OnProbation
            || (is_complete && (self.latest == News::Steady || self.unchanged_for >= PATIENCE));
        if self.rollout == Rollout::Failed || (is_crashing && !self.is_full) {
            Some(Err("Its tasks keep failing."))
        } else if self.is_full && is_settled && self.unchanged_for >= min_uptime {
            Some(Ok(()))
        } else if self.latest.is_stuck() && !self.is_starting && self.unchanged_for >= PATIENCE {
            Some(Err("It cannot go on as things are. It will by itself once it can."))
        } else {
            None
        }
    }
}

#[test]
fn a_deployment_serves_only_when_it_is_whole_settled_and_has_stayed_up() {
    let (brief, long) = (Duration::from_secs(3), PATIENCE);
    let up = Standing {
        rollout: Rollout::Completed,
        latest: News::Steady,
        is_full: true,
        is_starting: false,
        failed: 0,
        has_breaker: false,
        unchanged_for: long,
    };
    let short = Standing { is_full: false, ..up };
    let cases = [
        (up, Some(true)),
        (Standing { unchanged_for: brief, ..up }, None),
        (Standing { rollout: Rollout::InProgress, latest: News::Routine, ..up }, None),
        (Standing { rollout: Rollout::InProgress, latest: News::OnProbation, ..up }, Some(true)),
        (short, None),
        (Standing { failed: 3, ..short }, Some(false)),
        (Standing { failed: 3, has_breaker: true, ..short }, None),
        (Standing { latest: News::Unplaced, ..short }, Some(false)),
        (Standing { latest: News::Unplaced, unchanged_for: brief, ..short }, None),
    ];
    for (case, (standing, serves)) in cases.into_iter().enumerate() {
        assert_eq!(
            standing.verdict(Duration::from_secs(10)).map(|each| each.is_ok()),
            serves,
            "{case}"
        );
    }
}
