//! `schedule` and `rules`.

use anyhow::{Context as _, Result, ensure};
use aws::client::CallError;
use aws::{EpochSeconds, ecs, homeport, scheduler};
use model::SKIP_IF_RUNNING;
use model::automation::Timetable;
use serde_json::{Value, json};

use super::context::Context;
use super::job;
use super::output::table;
use crate::cli::automation::{AddSchedule, Schedule, ScheduleCommand};

pub async fn schedule(context: &Context, args: Schedule) -> Result<()> {
    match args.command {
        None => list(context, |it| it.schedule.is_some()).await,
        Some(ScheduleCommand::Add(args)) => add(context, args).await,
        Some(ScheduleCommand::History { name }) => history(context, &name).await,
        Some(ScheduleCommand::Rm { name }) => {
            let (group_name, own) = split(&name);
            let request =
                scheduler::DeleteScheduleInput { name: own, group_name, client_token: None };
            let removed = context.cluster().call::<scheduler::DeleteSchedule>(request).await?;
            context.out.result(&removed, || context.out.say(format!("Removed {name}.")));
            Ok(())
        }
    }
}

pub async fn rules(context: &Context, name: Option<String>) -> Result<()> {
    match name {
        Some(name) => history(context, &name).await,
        None => list(context, |_| true).await,
    }
}

/// One that is not in the default group is listed as `GROUP/NAME`.
fn split(name: &str) -> (Option<String>, String) {
    name.split_once('/')
        .map_or((None, name.to_owned()), |(group, own)| (Some(group.to_owned()), own.to_owned()))
}

async fn list(context: &Context, is_wanted: fn(&homeport::Rule) -> bool) -> Result<()> {
    let mut all = context.cluster().rules(None).await?;
    all.retain(is_wanted);
    context.out.result(&all, || show(&all));
    Ok(())
}

fn show(all: &[homeport::Rule]) {
    let row = |it: &homeport::Rule| {
        [
            it.name.clone(),
            it.kind.clone(),
            it.condition().to_owned(),
            format!("{:.60}", it.trigger()),
            it.next_at.map(to_the_second).unwrap_or_default(),
            it.targets.join(", "),
            it.waiting_count.to_string(),
            it.entries
                .first()
                .map(|it| format!("{} ago: {}", it.at.age(), it.summary))
                .unwrap_or_default(),
        ]
    };
    table(
        ["NAME", "KIND", "STATE", "WHEN", "NEXT", "TARGETS", "WAITING", "LATEST"],
        all.iter().map(row),
    );
}

fn to_the_second(at: EpochSeconds) -> String {
    model::Timestamp(at.millis()).to_the_second()
}

async fn history(context: &Context, name: &str) -> Result<()> {
    let all = context.cluster().rules(Some(name)).await?;
    ensure!(
        !all.is_empty(),
        "there is no rule, schedule or function {name:?}. See `homeport rules`"
    );
    context.out.result(&all, || {
        show(&all);
        context.out.say("");
        let entries = all.iter().flat_map(|it| &it.entries);
        table(
            ["AGE", "STATE", "WHAT"],
            entries.map(|it| [it.at.age(), it.outcome.clone(), it.told()]),
        );
    });
    Ok(())
}

async fn add(context: &Context, args: AddSchedule) -> Result<()> {
    // Before anything is registered.
    Timetable::new(&args.when, args.time_zone.clone(), (None, None))?;
    let (cluster, (app, main)) = (context.cluster(), job::load(&args.job)?);
    let described =
        ecs::DescribeClustersRequest { clusters: Some(vec![cluster.name.into()]), include: None };
    let found = cluster.call::<ecs::DescribeClusters>(described).await?.clusters;
    let arn = found.into_iter().flatten().find_map(|it| it.cluster_arn);
    let arn = arn.with_context(|| format!("there is no cluster {}", cluster.name))?;

    let task = job::prepare(context, &args.job, &app, &main).await?;
    let mut tags = Vec::from_iter(task.tags.iter().flatten().map(|it| json!(it)));
    tags.extend(args.skip_if_running.then(|| json!({"key": SKIP_IF_RUNNING, "value": "true"})));
    let vpc = task.network_configuration.and_then(|it| it.awsvpc_configuration);
    let (group, name) = split(&args.name);
    let request = json!({
        "Name": name, "GroupName": group, "FlexibleTimeWindow": {"Mode": "OFF"},
        "ScheduleExpression": args.when, "ScheduleExpressionTimezone": args.time_zone,
        "Target": {
            // With no role, it runs on the authority of whoever makes it.
            "Arn": arn, "RoleArn": "", "Input": json!(task.overrides).to_string(),
            "EcsParameters": {
                "TaskDefinitionArn": task.task_definition, "Tags": tags,
                "NetworkConfiguration": vpc.map(|it| json!({"awsvpcConfiguration": {"Subnets": it.subnets}})),
            },
        },
    });
    put(context, request).await?;
    let made = cluster.rules(Some(&args.name)).await?.into_iter().find(|it| it.kind == "schedule");
    let next = made
        .as_ref()
        .and_then(|it| it.next_at)
        .map(|at| format!("It next runs at {}.", to_the_second(at)));
    let next = next.unwrap_or_else(|| "It has no time left to run at.".to_owned());
    let first = if args.when.starts_with("rate") { " A new rate also runs at once." } else { "" };
    context
        .out
        .result(&made, || context.out.say(format!("Scheduled {}. {next}{first}", args.name)));
    Ok(())
}

async fn put(context: &Context, request: Value) -> Result<()> {
    let cluster = context.cluster();
    match cluster.call::<scheduler::CreateSchedule>(serde_json::from_value(request.clone())?).await
    {
        Err(CallError::Refused(error)) if error.code == "ConflictException" => Ok(cluster
            .call::<scheduler::UpdateSchedule>(serde_json::from_value(request)?)
            .await
            .map(drop)?),
        outcome => Ok(outcome.map(drop)?),
    }
}
