//! `homeport capacity`.

use anyhow::{Context as _, Result};
use aws::homeport;

use super::context::Context;
use super::output::{count, table, warn};
use crate::cli::user::{AddCapacity, Capacity, CapacityCommand};

pub async fn capacity(context: &Context, args: Capacity) -> Result<()> {
    let cluster = context.cluster();
    match args.command {
        None => list(context).await?,
        Some(CapacityCommand::Add(args)) => add(context, args).await?,
        Some(CapacityCommand::Rm { name, force }) => {
            let request = homeport::RemoveCapacityRequest {
                cluster: cluster.named(),
                name: name.clone(),
                force: Some(force),
            };
            let removed = cluster.call::<homeport::RemoveCapacity>(request).await?;
            let machines = count(removed.instance_count, "machine");
            context.out.result(&removed, || {
                context.out.say(format!("Removed {name}, with {machines} to end."))
            });
        }
    }
    Ok(())
}

async fn list(context: &Context) -> Result<()> {
    let providers = context.cluster().capacity().await?;
    let rows = providers.iter().map(|each| {
        [
            each.name.clone(),
            each.instance_types.join(","),
            format!("{}/{}", each.in_service_count, each.desired_capacity),
            format!("{}-{}", each.min_size, each.max_size),
            each.queued_tasks_count.to_string(),
            if each.is_default { "yes" } else { "no" }.to_owned(),
            each.obstacle
                .clone()
                .or_else(|| each.activities.first()?.message.clone())
                .unwrap_or_default(),
        ]
    });
    context.out.result(&providers, || {
        table(["PROVIDER", "TYPES", "HOSTS", "LIMITS", "WAITING", "DEFAULT", "NOTE"], rows)
    });
    Ok(())
}

async fn add(context: &Context, args: AddCapacity) -> Result<()> {
    let read = |path: &std::path::PathBuf| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let request = homeport::AddCapacityRequest {
        cluster: context.cluster().named(),
        name: args.name.clone(),
        instance_type: args.instance_type,
        min_size: Some(args.min),
        max_size: args.max,
        spot: Some(args.spot),
        image_id: args.image,
        user_data: args.user_data.as_ref().map(read).transpose()?,
        make_default: Some(args.default),
    };
    let added = context.cluster().call::<homeport::AddCapacity>(request).await?;
    if !added.has_driver {
        let advice = format!(
            "start it with --instance-driver, or join hosts with `homeport agent --group {}`",
            args.name
        );
        warn(format!("the server cannot launch machines: {advice}"));
    }
    let is_default = context
        .cluster()
        .capacity()
        .await?
        .iter()
        .any(|each| each.name == args.name && each.is_default);
    let usage = match is_default {
        true => "It is the cluster's default.".to_owned(),
        false => format!("Use it with `homeport deploy --capacity-provider {}`.", args.name),
    };
    context.out.result(&added, || {
        context
            .out
            .say(format!("Added {}, of {} to {} hosts. {usage}", args.name, args.min, args.max))
    });
    Ok(())
}
