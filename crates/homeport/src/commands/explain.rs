//! `homeport explain`: why something is as it is, and what to change.

use anyhow::Result;
use aws::client::CallError;
use aws::cluster::Found;
use aws::{brief, ecs, homeport, short_id, tail};
use model::News;
use serde::Serialize;

use super::context::Context;
use super::output::{count, printable};
use crate::cli::user::Explain;

const LAST_LINES: i32 = 10;
/// By words in the reason for a task's end. The first that matches counts.
const REMEDIES: [(&str, &str); 12] = [
    (
        "is not authorized to perform: secretsmanager",
        "`homeport secret grant NAME ROLE` lets its execution role read it.",
    ),
    (
        "unable to retrieve the secret",
        "A bare name in valueFrom is an SSM parameter. A secret goes by its ARN.",
    ),
    ("OutOfMemory", "Raise the container's memory, or find out why it uses more."),
    (
        "CannotPullContainer",
        "Check the image's name and tag, and that the host can reach its registry and log in. With no registry, run `homeport image import` on the host.",
    ),
    ("executable file not found", "Check command and entryPoint: the image has no such program."),
    ("log group does not exist", "`homeport deploy` creates a missing log group."),
    (
        "ELB health check",
        "Check the target group's health check, or give a slow start a healthCheckGracePeriodSeconds.",
    ),
    (
        "health check",
        "Check the health check's command and port, or give a slow start a longer startPeriod.",
    ),
    ("exited with code 127", "Check command: the shell did not find a program."),
    ("exited with code 126", "Check command: a program is not executable."),
    ("CannotStartContainer", "Check the setting that the reason names."),
    (
        "Essential container",
        "Its own process ended. A service's must stay in the foreground; `homeport logs` has all its output.",
    ),
];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    facts: Vec<String>,
    last_lines: Vec<String>,
    advice: Vec<String>,
}

impl Story {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let output = self
            .last_lines
            .iter()
            .flat_map(|event| event.split('\n'))
            .map(|line| format!("  | {line}"));
        let heading = (!self.last_lines.is_empty()).then(|| "Its last lines were:".to_owned());
        (self.facts.iter().map(|fact| printable(fact)).chain(heading).chain(output))
            .chain((!self.advice.is_empty()).then(|| format!("Advice: {}", self.advice.join(" "))))
    }

    fn tell(&mut self, fact: impl AsRef<str>) {
        self.facts.push(brief(fact.as_ref()));
    }

    fn advise(&mut self, advice: impl Into<String>) {
        self.advice.push(advice.into());
    }
}

pub async fn explain(context: &Context, args: Explain) -> Result<()> {
    let (cluster, mut story) = (context.cluster(), Story::default());
    match context.resolve(&args.name, "service, task or host", |_| true).await? {
        Found::Service(name) => {
            service(context, &cluster.service(&name).await?, &mut story).await?
        }
        Found::Task(id) => task(context, &cluster.task(&id).await?, &mut story).await?,
        Found::Host(id) => host(&cluster.host(&id).await?, &mut story),
    }
    context.out.result(&story, || story.lines().for_each(|line| context.out.say(line)));
    Ok(())
}

/// What has gone wrong with one deployment's tasks, or with finding them a place.
pub async fn failures(
    context: &Context,
    service: &ecs::Service,
    deployment: &ecs::Deployment,
) -> Result<Story> {
    let mut story = Story::default();
    tell_failures(context, service, deployment, &mut story).await?;
    Ok(story)
}

async fn tell_failures(
    context: &Context,
    service: &ecs::Service,
    deployment: &ecs::Deployment,
    story: &mut Story,
) -> Result<()> {
    let filter = |desired_status| ecs::ListTasksRequest {
        started_by: deployment.id.clone(),
        desired_status,
        ..Default::default()
    };
    let (mut tasks, _) =
        context.cluster().task_page(filter(Some(ecs::DesiredStatus::Stopped))).await?;
    tasks.retain(has_failed);
    if tasks.is_empty() {
        tasks = context.cluster().task_page(filter(None)).await?.0;
        tasks.retain(|task| !["RUNNING", "HEALTHY"].contains(&task.condition()));
    }
    if let Some(latest) = tasks
        .iter()
        .max_by_key(|task| (task.is_stopped(), task.created_at.map(|time| time.millis())))
    {
        task(context, latest, story).await?;
    }
    if service.news().next().is_some_and(|(_, message)| News::of(message) == News::Unplaced) {
        placement(context, service.name(), story).await?;
    }
    Ok(())
}

fn has_failed(task: &ecs::Task) -> bool {
    use ecs::TaskStopCode::{EssentialContainerExited, TaskFailedToStart};
    matches!(task.stop_code, Some(EssentialContainerExited | TaskFailedToStart))
        || task.note().contains("health check")
}

async fn service(context: &Context, service: &ecs::Service, story: &mut Story) -> Result<()> {
    let (name, definition) = (service.name(), tail(&service.task_definition));
    let size = format!(
        "{} of {} running",
        service.running_count.unwrap_or(0),
        count(service.desired_count.unwrap_or(0), "task")
    );
    story.tell(match service.condition() {
        "STEADY" => format!("{name} is steady on {definition}, with {size}."),
        "DEPLOYING" => format!("{name} is deploying {definition}, with {size}."),
        "FAILED" => {
            format!("{name} failed to deploy {definition}, and has {size}. It starts no more.")
        }
        "DELETED" => format!("{name} has been deleted."),
        _ => format!("{name} has {size}, of {definition}."),
    });
    let latest = service.news().next().filter(|(_, message)| News::of(message) != News::Steady);
    if let Some((at, message)) = latest {
        story.tell(format!("Its latest event, {} ago: {name} {message}", at.age()));
    }
    if service.load_balancers.as_ref().is_some_and(|all| !all.is_empty()) {
        let found = context.cluster().targets(name).await?;
        found.urls.iter().for_each(|url| story.tell(format!("Its address is {url}")));
        found.faults.iter().for_each(|fault| story.tell(fault));
        for it in found.targets {
            let why = it.reason.map(|why| format!(": {why}")).unwrap_or_default();
            story.tell(format!(
                "Task {} at {} is {} in {}{why}.",
                short_id(&it.task),
                it.address,
                it.state,
                it.target_group
            ));
        }
    }
    if let Some(primary) =
        service.primary().filter(|_| service.condition() != "STEADY" || latest.is_some())
    {
        tell_failures(context, service, primary, story).await?;
    }
    if service.scheduling_strategy == Some(ecs::SchedulingStrategy::Daemon)
        && service.desired_count == Some(0)
    {
        placement(context, name, story).await?;
    }
    if service.condition() == "FAILED" {
        story.advise(format!("Deploy again once it is mended, or `homeport rollback {name}`."));
    }
    tell_rollback(context, service, story).await
}

/// A service that has rolled back looks well, but is not on the version that its owner sent.
async fn tell_rollback(context: &Context, service: &ecs::Service, story: &mut Story) -> Result<()> {
    let Some(arn) = service.current_service_deployment.clone() else { return Ok(()) };
    let request =
        ecs::DescribeServiceDeploymentsRequest { service_deployment_arns: vec![arn.clone()] };
    let records = context
        .cluster()
        .call::<ecs::DescribeServiceDeployments>(request)
        .await?
        .service_deployments;
    let Some(rollback) = records.into_iter().flatten().find_map(|record| record.rollback) else {
        return Ok(());
    };
    let ago = rollback.started_at.unwrap_or_default().age();
    story.tell(format!(
        "Its latest deployment was rolled back {ago} ago. {}",
        rollback.reason.unwrap_or_default()
    ));
    let failed =
        ecs::Deployment { id: Some(format!("ecs-svc/{}", tail(&Some(arn)))), ..Default::default() };
    tell_failures(context, &ecs::Service::default(), &failed, story).await
}

async fn placement(context: &Context, service: &str, story: &mut Story) -> Result<()> {
    let request = homeport::ExplainPlacementRequest {
        cluster: context.cluster().named(),
        service: Some(service.to_owned()),
        ..Default::default()
    };
    let trial = match context.cluster().call::<homeport::ExplainPlacement>(request).await {
        Err(CallError::Refused(error)) => {
            story.tell(error.message);
            return Ok(());
        }
        trial => trial?,
    };
    story.tell(format!(
        "The cluster has {}, and {} can take a new task.",
        count(trial.registered_count.unwrap_or(0), "host"),
        trial.fitting_count.unwrap_or(0)
    ));
    for filter in
        trial.filters.into_iter().flatten().filter(|filter| filter.removed_count > Some(0))
    {
        story.tell(format!(
            "It needs {}, which rules out {}.",
            filter.needs.unwrap_or_default(),
            count(filter.removed_count.unwrap_or(0), "host")
        ));
    }
    let miss = trial.nearest_miss.unwrap_or_default();
    if let Some(detail) = &miss.detail {
        story.tell(format!("The nearest is host {}. {detail}", tail(&miss.arn)));
    }
    story.advise(match miss.reason.as_deref().unwrap_or_default() {
        "RESOURCE:PORTS" => "Leave hostPort out so that any free port will do, lower the count, or add a host.",
        "RESOURCE:CPU" | "RESOURCE:MEMORY" | "RESOURCE:GPU" => "Ask for less in the task definition, lower the count, or add a host.",
        "ATTRIBUTE" => "Take the setting that it names out of the task definition, or add a host that has it.",
        "LOCATION" => "Give the service a subnet in the zone of a host.",
"INACTIVE" => "End a host's draining with `homeport drain HOST --undo`, or add one.",
        "AGENT" => "Mend the host. `homeport explain HOST` says what is wrong with it.",
        "" => "Join a host with `homeport agent`, or have some launched with `homeport capacity add`.",
        _ => "Loosen the constraint, or make a host match it with `homeport attributes HOST NAME=VALUE`.",
    });
    Ok(())
}

async fn task(context: &Context, task: &ecs::Task, story: &mut Story) -> Result<()> {
    let (subject, note) = (
        format!("Task {} of {}", short_id(task.id()), tail(&task.task_definition_arn)),
        task.note(),
    );
    let ago = |time: Option<aws::EpochSeconds>| time.or(task.created_at).unwrap_or_default().age();
    story.tell(match task.status() {
        "STOPPED" if task.started_at.is_none() => format!("{subject} never started."),
        "STOPPED" => format!("{subject} stopped {} ago.", ago(task.stopped_at)),
        _ if task.desired_status.as_deref() == Some("STOPPED") => {
            format!("{subject} has been stopping for {}.", ago(task.stopping_at))
        }
        "RUNNING" if task.condition() == "RUNNING" => {
            format!("{subject} has been running for {}.", ago(task.started_at))
        }
        "RUNNING" => format!(
            "{subject} has been running for {}, and is {}.",
            ago(task.started_at),
            task.condition().to_lowercase()
        ),
        "PROVISIONING" => format!("{subject} has waited {} for a host.", ago(None)),
        _ => format!("{subject} has been starting for {}.", ago(None)),
    });
    if !note.is_empty() {
        story.tell(format!("Why: {}.", note.trim_end_matches('.')));
    }
    let is_unhealthy = task.condition() == "UNHEALTHY";
    if has_failed(task) || is_unhealthy {
        let request = homeport::ReadTaskLogsRequest {
            cluster: context.cluster().named(),
            task: Some(task.id().to_owned()),
            tail: Some(LAST_LINES),
            wait_seconds: Some(1),
            ..Default::default()
        };
        let events = context.cluster().call::<homeport::ReadTaskLogs>(request).await?.events;
        story.last_lines = events.into_iter().map(|event| event.message).collect();
        let is_clean =
            task.each().all(|each| each.exit_code == Some(0)) && task.service().is_none();
        let cause = if is_unhealthy { "health check" } else { &note };
        story.advice.extend(
            REMEDIES
                .iter()
                .find(|(words, _)| cause.contains(words) && !is_clean)
                .map(|(_, remedy)| (*remedy).to_owned()),
        );
    } else if task.connectivity == Some(ecs::Connectivity::Disconnected) {
        host(&context.cluster().host(tail(&task.container_instance_arn)).await?, story);
    } else if task.status() == "PROVISIONING" {
        story.advise("`homeport capacity` shows what its provider is doing, and its limits.");
    }
    Ok(())
}

fn host(host: &ecs::ContainerInstance, story: &mut Story) {
    let (name, id, tasks) = (host.name(), short_id(host.id()), count(host.task_count(), "task"));
    story.tell(format!("Host {name} ({id}) is {}, with {tasks}.", host.condition().to_lowercase()));
    let [(cpu, all_cpu), (memory, all_memory)] =
        ["CPU", "MEMORY"].map(|resource| host.reserved(resource));
    story.tell(format!(
        "They reserve {cpu} of its {all_cpu} CPU units, and {memory} of its {all_memory} MiB."
    ));
    story.facts.extend(host.trouble().map(str::to_owned));
    match host.condition() {
        "DISCONNECTED" => story.advise(format!("Start its agent, and run `homeport doctor` there. If it is gone for good, `homeport rm {id} --force`.")),
        "UNHEALTHY" => story.advise("Mend or restart Docker or containerd there. The host takes tasks again once it answers."),
        "DRAINING" => {
            story.tell("It takes no new task. A service's tasks leave once they have a place elsewhere, and others stay.");
            story.advise(format!("`homeport drain {id} --undo` lets it take tasks again."));
        }
        _ => {}
    }
}
