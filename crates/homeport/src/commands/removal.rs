//! `homeport rm`.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use aws::cluster::{Cluster, Found};
use aws::{ecs, homeport, short_id, tail};
use serde_json::{Value, json};

use super::context::Context;
use super::output::{count, table, write_error};
use crate::cli::user::Rm;

/// A shorter word, such as `db`, was more likely meant for a service.
const LEAST_HOST_PREFIX: usize = 6;

pub async fn rm(context: &Context, args: Rm) -> Result<()> {
    if args.cascade {
        let [name] = &args.names[..] else { bail!("--cascade takes one cluster") };
        return cascade(context, name, &args).await;
    }
    // All of them first, so that a slip removes none.
    let (mut found, mut removed) = (Vec::new(), Vec::new());
    for word in &args.names {
        let one = context
            .resolve(word, "service or host", |each| !matches!(each, Found::Task(_)))
            .await?;
        if let Found::Host(id) = &one
            && id.starts_with(word)
        {
            ensure!(
                word.len() >= LEAST_HOST_PREFIX,
                "there is no service {word}. For the host, write {}",
                short_id(id)
            );
        }
        found.push(one);
    }
    for each in found {
        removed.push(remove(context, each, &args).await?);
    }
    context.out.result(&removed, || {});
    Ok(())
}

async fn remove(context: &Context, found: Found, args: &Rm) -> Result<Value> {
    let cluster = context.cluster();
    match found {
        Found::Service(name) => {
            let request = ecs::DeleteServiceRequest {
                cluster: cluster.named(),
                service: name.clone(),
                force: Some(true),
            };
            let deleted = cluster.call::<ecs::DeleteService>(request).await?.service;
            let ended = args.waiting.until("for its tasks to stop", async || {
                Ok(Some(cluster.service(&name).await?)
                    .filter(|service| service.status.as_deref() == Some("INACTIVE")))
            });
            let service = ended.await?.or(deleted);
            context.out.say(format!("Removed the service {name}."));
            Ok(json!(service))
        }
        Found::Host(id) | Found::Task(id) => {
            let host = cluster.host(&id).await?;
            let (name, tasks) = (host.name(), count(host.task_count(), "task"));
            ensure!(
                args.force || host.task_count() == 0,
                "{name} has {tasks}: `homeport drain` it first, or pass --force"
            );
            let request = ecs::DeregisterContainerInstanceRequest {
                cluster: cluster.named(),
                container_instance: id,
                force: Some(args.force),
            };
            let removed =
                cluster.call::<ecs::DeregisterContainerInstance>(request).await?.container_instance;
            context.out.say(format!("Removed the host {name}."));
            Ok(json!(removed))
        }
    }
}

async fn cascade(context: &Context, name: &str, args: &Rm) -> Result<()> {
    let cluster = Cluster { name, ..context.cluster() };
    let destroy = async |dry_run| {
        let request =
            homeport::DestroyClusterRequest { cluster: name.to_owned(), dry_run: Some(dry_run) };
        cluster
            .call::<homeport::DestroyCluster>(request)
            .await
            .map(|reply| reply.resources.unwrap_or_default())
    };
    let mut resources = destroy(true).await?;
    if !context.out.is_json {
        table(
            ["KIND", "NAME"],
            resources
                .iter()
                .map(|each| [each.r#type.clone().unwrap_or_default(), tail(&each.id).into()]),
        );
    }
    if !args.dry_run {
        ensure!(args.yes || confirm(name)?, "nothing was removed");
        resources = destroy(false).await?;
        let ended = args.waiting.until("for the removal", async || {
            let request = ecs::DescribeClustersRequest {
                clusters: Some(vec![name.to_owned()]),
                include: None,
            };
            let found = cluster.call::<ecs::DescribeClusters>(request).await?.clusters;
            Ok(found
                .iter()
                .flatten()
                .all(|each| each.status.as_deref() == Some("INACTIVE"))
                .then_some(()))
        });
        let state = ended.await?.map_or("Removing", |()| "Removed");
        context.out.say(format!("{state} the cluster {name}."));
    }
    context.out.result(&resources, || {});
    Ok(())
}

fn confirm(cluster: &str) -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "pass --yes to remove all this");
    write_error("Type the cluster's name to remove all this: ");
    Ok(std::io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim() == cluster))
}
