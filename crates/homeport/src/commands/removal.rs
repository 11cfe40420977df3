//! `homeport rm`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use aws::cluster::{Cluster, Found};
use aws::{ecs, homeport, tail};

use super::context::Context;
use super::output::{count, table, write_error};
use crate::cli::user::Rm;

pub async fn rm(context: &Context, args: Rm) -> Result<()> {
    if args.cascade {
        return cascade(context, &args).await;
    }
    let cluster = context.cluster();
    match context
        .resolve(&args.name, "service or host", |each| !matches!(each, Found::Task(_)))
        .await?
    {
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
            context.out.result(&ended.await?.or(deleted), || {
                context.out.say(format!("Removed the service {name}."))
            });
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
            context.out.result(&removed, || context.out.say(format!("Removed the host {name}.")));
        }
    }
    Ok(())
}

async fn cascade(context: &Context, args: &Rm) -> Result<()> {
    let cluster = Cluster { name: &args.name, ..context.cluster() };
    let destroy = async |dry_run| {
        let request =
            homeport::DestroyClusterRequest { cluster: args.name.clone(), dry_run: Some(dry_run) };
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
        ensure!(args.yes || confirm(&args.name)?, "nothing was removed");
        resources = destroy(false).await?;
        let ended = args.waiting.until("for the removal", async || {
            let request = ecs::DescribeClustersRequest {
                clusters: Some(vec![args.name.clone()]),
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
        context.out.say(format!("{state} the cluster {}.", args.name));
    }
    context.out.result(&resources, || {});
    Ok(())
}

fn confirm(cluster: &str) -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "pass --yes to remove all this");
    write_error("Type the cluster's name to remove all this: ");
    Ok(std::io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim() == cluster))
}
