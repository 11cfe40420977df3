//! `status`, `ps`, `hosts` and `events`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use aws::cluster::Found;
use aws::homeport::{DescribeServers, Server};
use aws::{EpochSeconds, brief, ecs, short_id, tail};
use serde_json::json;

use super::context::{Context, is_unreachable};
use super::output::{self, table};
use crate::cli::user::{Events, Hosts, Ps, Status};

const LATEST_EVENTS: usize = 5;
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn status(context: &Context, args: Status) -> Result<()> {
    let cluster = context.cluster();
    if args.servers {
        let found = context.client.call::<DescribeServers>(&Default::default()).await?;
        context.out.result(&found, || server_table(&found.servers));
        return Ok(());
    }
    let Some(word) = args.service else {
        if !context.out.is_json {
            show_servers(context).await;
        }
        let services = cluster.services(&cluster.service_names().await?).await?;
        let rows = services.iter().map(|service| {
            let latest = service.news().next().filter(|_| service.condition() != "STEADY");
            let (state, definition) =
                (service.condition().into(), tail(&service.task_definition).into());
            [
                service.name().into(),
                state,
                share(service.running_count, service.desired_count),
                definition,
                brief(latest.map_or("", |event| event.1)),
            ]
        });
        context.out.result(&services, || {
            table(["SERVICE", "STATE", "RUNNING", "DEFINITION", "NOTE"], rows)
        });
        return Ok(());
    };
    let service = cluster.service(&context.service(&word).await?).await?;
    if context.out.is_json {
        context.out.result(&service, || {});
        return Ok(());
    }
    context.out.say(format!(
        "{} is {}, with {} running\n",
        service.name(),
        service.condition(),
        share(service.running_count, service.desired_count)
    ));
    let release = cluster.release(&service).await.unwrap_or_default();
    let deployments = service.deployments.iter().flatten().map(|each| {
        let state = each.rollout_state.map_or("", |state| state.as_str()).into();
        [
            tail(&each.task_definition).into(),
            state,
            share(each.running_count, each.desired_count),
            release.traffic_of(each),
            each.failed_tasks.unwrap_or(0).to_string(),
            age(each.created_at),
        ]
    });
    table(["DEPLOYMENT", "STATE", "RUNNING", "TRAFFIC", "FAILED", "AGE"], deployments);
    context.out.say("");
    let filter =
        ecs::ListTasksRequest { service_name: service.service_name.clone(), ..Default::default() };
    show_tasks(context, &cluster.all_tasks(filter).await?).await?;
    context.out.say("");
    table(
        ["AGE", "EVENT"],
        service.news().take(LATEST_EVENTS).map(|(at, message)| [at.age(), brief(message)]),
    );
    Ok(())
}

/// Those who may not see the servers are shown the rest.
async fn show_servers(context: &Context) {
    let Ok(found) = context.client.call::<DescribeServers>(&Default::default()).await else {
        return;
    };
    if found.store != "SQLITE" {
        server_table(&found.servers);
        context.out.say("");
    }
    if found.unknown_task_count > 0 {
        let tasks = output::count(found.unknown_task_count, "task");
        output::warn(format!(
            "hosts run {tasks} that the server does not know: see `homeport unknown ls`"
        ));
    }
}

fn server_table(servers: &[Server]) {
    let row = |Server { url, status, version, started_at, note, .. }| {
        [url, status, version, started_at.age(), note.unwrap_or_default()]
    };
    table(["SERVER", "STATE", "VERSION", "AGE", "NOTE"], servers.iter().cloned().map(row));
}

pub async fn ps(context: &Context, args: Ps) -> Result<()> {
    let mut filter = ecs::ListTasksRequest::default();
    if let Some(word) = args.name {
        match context.resolve(&word, "service, host or task", |_| true).await? {
            Found::Service(name) => filter.service_name = Some(name),
            Found::Host(id) => filter.container_instance = Some(id),
            Found::Task(id) => {
                return show_tasks(context, &[context.cluster().task(&id).await?]).await;
            }
        }
    }
    let mut tasks = context.cluster().all_tasks(filter.clone()).await?;
    if args.all {
        filter.desired_status = Some(ecs::DesiredStatus::Stopped);
        tasks.extend(context.cluster().all_tasks(filter).await?);
    }
    show_tasks(context, &tasks).await
}

async fn show_tasks(context: &Context, tasks: &[ecs::Task]) -> Result<()> {
    let hosts = context.cluster().host_names(tasks).await?;
    let rows = tasks.iter().map(|task| {
        let host = tail(&task.container_instance_arn);
        [
            short_id(task.id()).into(),
            task.service().unwrap_or_default().into(),
            tail(&task.task_definition_arn).into(),
            task.condition().into(),
            age(task.created_at),
            hosts.get(host).map_or(short_id(host), String::as_str).into(),
            task.ports(),
            brief(&task.note()),
        ]
    });
    context.out.result(&tasks, || {
        table(["TASK", "SERVICE", "DEFINITION", "STATE", "AGE", "HOST", "PORTS", "NOTE"], rows)
    });
    Ok(())
}

pub async fn hosts(context: &Context, args: Hosts) -> Result<()> {
    let hosts = context.cluster().all_hosts(args.filter).await?;
    let rows = hosts.iter().map(|host| {
        let [cpu, memory] = ["CPU", "MEMORY"]
            .map(|name| host.reserved(name))
            .map(|(part, whole)| format!("{part}/{whole}"));
        [
            short_id(host.id()).into(),
            host.name().into(),
            host.condition().into(),
            host.task_count().to_string(),
            cpu,
            memory,
            host.attribute(model::attributes::ZONE).unwrap_or_default().into(),
            host.trouble().unwrap_or_default().into(),
        ]
    });
    context.out.result(&hosts, || {
        table(["HOST", "NAME", "STATE", "TASKS", "CPU", "MIB", "ZONE", "NOTE"], rows)
    });
    Ok(())
}

pub async fn events(context: &Context, args: Events) -> Result<()> {
    let cluster = context.cluster();
    let only = match &args.service {
        Some(word) => Some(vec![context.service(word).await?]),
        None => None,
    };
    let look = async || -> Result<_> {
        let names = match only.clone() {
            Some(names) => names,
            None => cluster.service_names().await?,
        };
        Ok(cluster.services(&names).await?)
    };
    let (mut services, mut shown) = (look().await?, BTreeSet::new());
    loop {
        let all = services.iter().flat_map(|service| {
            service.events.iter().flatten().rev().map(move |event| (service.name(), event))
        });
        let mut news: Vec<_> =
            all.clone().filter(|(_, event)| !shown.contains(&event.id)).collect();
        news.sort_by_key(|(_, event)| event.created_at.map(EpochSeconds::millis));
        for (service, ecs::ServiceEvent { created_at, message, .. }) in news {
            let (at, message) =
                (created_at.unwrap_or_default().spelt(), message.as_deref().unwrap_or_default());
            let message = message.split_once(") ").map_or(message, |(_, rest)| rest);
            match context.out.is_json {
                true => output::write(output::json_line(
                    &json!({"at": at, "service": service, "message": message}),
                )),
                false => context.out.say(format!("{at}  {service} {}", brief(message))),
            }
        }
        if !args.follow {
            return Ok(());
        }
        shown = all.map(|(_, event)| event.id.clone()).collect();
        tokio::time::sleep(LOOK_EVERY).await;
        match look().await {
            Err(error) if is_unreachable(&error) => {}
            fresh => services = fresh?,
        }
    }
}

fn share(part: Option<i32>, whole: Option<i32>) -> String {
    format!("{}/{}", part.unwrap_or(0), whole.unwrap_or(0))
}

fn age(time: Option<EpochSeconds>) -> String {
    time.map(EpochSeconds::age).unwrap_or_default()
}
