//! `scale`, `rollback`, `continue`, `stop`, `drain` and `attributes`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws::{brief, ecs, short_id, tail};
use model::News;

use super::context::Context;
use super::output::{count, table, warn};
use super::{exit_code, rollout};
use crate::cli::automation::Continue;
use crate::cli::user::{Attributes, Drain, Rollback, Scale, Stop, Waiting};

/// For tasks of a version that has served before.
const MIN_UPTIME: Duration = Duration::from_secs(2);

pub async fn scale(context: &Context, args: Scale) -> Result<ExitCode> {
    let service =
        context.cluster().scale(&context.service(&args.service).await?, args.count).await?;
    follow(context, service, &args.waiting).await
}

pub async fn rollback(context: &Context, args: Rollback) -> Result<ExitCode> {
    let service = context.cluster().roll_back(&context.service(&args.service).await?).await?;
    context.out.say(format!(
        "{}: going back to {}",
        service.name(),
        tail(&service.task_definition)
    ));
    if context.cluster().release(&service).await.is_ok_and(|it| it.lifecycle_stage.is_some()) {
        warn(
            "that is a new deployment, with the service's stages. To skip them, deploy the old file with --rolling",
        );
    }
    follow(context, service, &args.waiting).await
}

pub async fn resume(context: &Context, args: Continue) -> Result<ExitCode> {
    use ecs::DeploymentLifecycleHookAction as Action;
    let (cluster, name) = (context.cluster(), context.service(&args.service).await?);
    let paused = cluster
        .resume(&name, if args.rollback { Action::Rollback } else { Action::Continue })
        .await?;
    let id = |service: &ecs::Service| service.primary().and_then(|it| it.id.clone());
    let turned_back =
        async || Ok(Some(cluster.service(&name).await?).filter(|it| id(it) != id(&paused)));
    let back = if args.rollback {
        args.waiting.until("for the rollback", turned_back).await?
    } else {
        None
    };
    follow(context, back.unwrap_or(paused), &args.waiting).await
}

async fn follow(context: &Context, service: ecs::Service, waiting: &Waiting) -> Result<ExitCode> {
    let outcome = rollout::follow(context, service, waiting, MIN_UPTIME).await?;
    context.out.result(&outcome, || {});
    Ok(exit_code(outcome.failure.is_none()))
}

pub async fn stop(context: &Context, args: Stop) -> Result<()> {
    let (cluster, mut ids, mut tasks) = (context.cluster(), Vec::new(), Vec::new());
    // All of them first, so that a slip stops none.
    for word in &args.tasks {
        ids.push(context.task(word).await?);
    }
    for id in &ids {
        tasks.push(cluster.stop(id, &args.reason).await?);
    }
    let stopped = args.waiting.until("for the stop", async || {
        Ok(Some(cluster.tasks(&ids).await?).filter(|tasks| tasks.iter().all(ecs::Task::is_stopped)))
    });
    let tasks = stopped.await?.unwrap_or(tasks);
    context.out.result(&tasks, || {
        for task in &tasks {
            let state = if task.is_stopped() { "has stopped" } else { "is stopping" };
            let sequel = task
                .service()
                .map(|name| format!(" Its service, {name}, replaces it."))
                .unwrap_or_default();
            context.out.say(format!("Task {} {state}.{sequel}", short_id(task.id())));
        }
    });
    Ok(())
}

pub async fn drain(context: &Context, args: Drain) -> Result<()> {
    let (cluster, id) = (context.cluster(), context.host(&args.host).await?);
    let host = cluster.set_draining(&id, !args.undo).await?;
    context.out.say(format!(
        "{} is {}.",
        host.name(),
        if args.undo { "active" } else { "draining" }
    ));
    if !args.undo {
        let (filter, mut told) = (
            ecs::ListTasksRequest { container_instance: Some(id.clone()), ..Default::default() },
            String::new(),
        );
        let mut told_at = Instant::now();
        let left = args.waiting.until("for the draining", async || {
            let tasks = cluster.all_tasks(filter.clone()).await?;
            let Some(service) = tasks.iter().filter_map(ecs::Task::service).min() else {
                // Those that are stopping are not listed, but are counted.
                let is_done =
                    usize::try_from(cluster.host(&id).await?.task_count()) == Ok(tasks.len());
                return Ok(is_done.then_some(tasks.len()));
            };
            let service = cluster.service(service).await?;
            let obstacle = service
                .news()
                .next()
                .filter(|(_, message)| ![News::Steady, News::Routine].contains(&News::of(message)));
            let latest = obstacle
                .map(|(_, message)| format!("{} {}", service.name(), brief(message)))
                .unwrap_or_default();
            if latest != told {
                if !latest.is_empty() {
                    context.out.say(&latest);
                }
                (told, told_at) = (latest, Instant::now());
            }
            ensure!(
                !News::of(&told).is_stuck() || told_at.elapsed() < rollout::PATIENCE,
                "{} has nowhere to go, so it stays until it has. See `homeport explain {0}`",
                service.name()
            );
            Ok(None)
        });
        match left.await? {
            None => {}
            Some(0) => context.out.say("It is empty."),
            Some(left) => context.out.say(format!(
                "It keeps {} of no service, which only `homeport stop` ends.",
                count(left, "task")
            )),
        }
    }
    context.out.result(&cluster.host(&id).await?, || {});
    Ok(())
}

pub async fn attributes(context: &Context, args: Attributes) -> Result<()> {
    let (cluster, id) = (context.cluster(), context.host(&args.host).await?);
    let host = cluster.host(&id).await?;
    if let Some(bare) = args.set.iter().find(|text| !text.contains('=')) {
        anyhow::bail!("write {bare}=VALUE, or {bare}= for no value");
    }
    let pairs = args.set.iter().filter_map(|text| text.split_once('='));
    let pairs = pairs.map(|(name, value)| (name, Some(value).filter(|value| !value.is_empty())));
    // Two calls make the change, so all is checked before the first.
    pairs.clone().try_for_each(|(name, value)| model::attributes::check(name, value))?;
    for name in &args.remove {
        ensure!(
            host.descriptive_attributes().any(|each| each.name == *name),
            "{} has no attribute {name}",
            host.name()
        );
    }
    if !args.remove.is_empty() {
        cluster.delete_attributes(&id, &args.remove).await?;
    }
    if !args.set.is_empty() {
        cluster
            .put_attributes(
                &id,
                pairs.map(|(name, value)| ecs::Attribute::new(name, value)).collect(),
            )
            .await?;
    }
    let host = cluster.host(&id).await?;
    let rows = host
        .descriptive_attributes()
        .map(|each| [each.name.clone(), each.value.clone().unwrap_or_default()]);
    context.out.result(&host.attributes, || table(["NAME", "VALUE"], rows));
    Ok(())
}
