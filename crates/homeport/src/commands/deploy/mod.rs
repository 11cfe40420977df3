//! `homeport deploy`.

mod network;
mod plan;
mod release;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{Output, warn};
use super::{definitions, exit_code, in_plain_words, rollout};
use crate::cli::user::{Common, Deploy};
use crate::data_dir::DataDir;
use crate::env;
use crate::files::{self, App, Loaded};
use plan::Plan;

pub async fn deploy(data: &DataDir, args: Deploy, mut common: Common) -> Result<ExitCode> {
    let Loaded { mut apps, warnings } = files::load(&args.file, args.name.as_deref())?;
    let mut shared =
        args.service.as_deref().map(files::load_service).transpose()?.unwrap_or_default();
    ensure!(
        apps.len() == 1 || !shared.contains_key("serviceName"),
        "--service names one service, and this file has several"
    );
    let named = shared.remove("cluster").and_then(|name| Some(name.as_str()?.to_owned()));
    common.cluster = common.cluster.or(named);
    ensure!(
        apps.len() == 1 || args.publish.is_empty(),
        "--publish is for one service, and this file has several"
    );
    for app in &mut apps {
        app.ports.extend(args.publish.iter().cloned());
        ensure!(
            !app.is_job,
            "{} has restart: no, and a service always restarts. Use `homeport run` for a job",
            app.name()
        );
        app.settings =
            shared.clone().into_iter().chain(std::mem::take(&mut app.settings)).collect();
        apply_flags(app, &args)?;
        release::apply_flags(app, &args.release)?;
    }
    warnings.iter().for_each(warn);
    if args.dry_run {
        return Ok(rehearse(data, &mut apps, &args, &common).await);
    }

    let context = Context::open(data, &common)?;
    for app in &mut apps {
        network::supply(&context, app, false).await?;
    }
    // Ports are opened and closed only for a file that can run.
    if apps.iter().any(network::is_published) {
        let has_cluster = context.has_cluster().await?;
        for app in &apps {
            Plan::of(&context, app, has_cluster, args.force).await?.check()?;
        }
        for app in apps.iter_mut().filter(|app| network::is_published(app)) {
            network::publish(&context, app).await?;
        }
    }
    for app in &mut apps {
        release::supply(&context, app, &args.release).await?;
    }
    let (has_cluster, plans) = plan(&context, &apps, args.force).await?;
    plans.iter().try_for_each(Plan::check)?;
    for (_, app) in plans.iter().zip(&apps).filter(|(plan, _)| plan.replaces_tasks()) {
        release::check_alarms(&context, app, args.force).await?;
    }
    if !has_cluster {
        definitions::create_cluster(&context).await?;
    }
    let mut services = Vec::new();
    for (plan, app) in plans.into_iter().zip(&apps) {
        let is_checked = app
            .document
            .container_definitions
            .iter()
            .any(|each| each.is_essential() && each.has_health_check())
            || !app.ports.is_empty();
        let min_uptime =
            if is_checked || !plan.replaces_tasks() { Duration::ZERO } else { args.min_uptime };
        services.push((plan.apply(&context).await?, min_uptime));
    }
    let outcomes = services
        .into_iter()
        .map(|(each, min_uptime)| rollout::follow(&context, each, &args.waiting, min_uptime));
    let outcomes = join_all(outcomes).await.into_iter().collect::<Result<Vec<_>>>()?;
    context.out.result(&outcomes, || {});
    for app in &apps {
        network::show_urls(&context, app).await?;
    }
    Ok(exit_code(outcomes.iter().all(|outcome| outcome.failure.is_none())))
}

fn apply_flags(app: &mut App, args: &Deploy) -> Result<()> {
    let expressions = args.constraint.iter().filter(|text| !text.is_empty());
    expressions.clone().try_for_each(|text| text.parse::<model::query::Expression>().map(drop))?;
    let constraints: Value =
        expressions.map(|each| json!({"type": "memberOf", "expression": each})).collect();
    let flags = [
        ("desiredCount", json!(args.count)),
        ("schedulingStrategy", json!(args.daemon.then_some("DAEMON"))),
        ("placementConstraints", json!((!args.constraint.is_empty()).then_some(constraints))),
        (
            "capacityProviderStrategy",
            json!(
                args.capacity_provider
                    .as_ref()
                    .map(|name| [json!({"capacityProvider": name, "weight": 1})])
            ),
        ),
    ];
    app.settings.extend(
        flags
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.to_owned(), value)),
    );
    let rolling = [
        ("minimumHealthyPercent", json!(args.min_healthy)),
        ("maximumPercent", json!(args.max_percent)),
        (
            "deploymentCircuitBreaker",
            json!(
                (args.rollback || args.no_rollback)
                    .then(|| json!({"enable": true, "rollback": args.rollback}))
            ),
        ),
    ];
    for (key, value) in rolling.into_iter().filter(|(_, value)| !value.is_null()) {
        app.settings.entry("deploymentConfiguration").or_insert(Value::Null)[key] = value;
    }
    ensure!(
        model::is_valid_name(app.name()),
        "a service's name has letters, digits, - and _, unlike {:?}",
        app.name()
    );
    Ok(())
}

/// Shows the plans too. Also says whether the cluster exists.
async fn plan<'a>(
    context: &Context,
    apps: &'a [App],
    force: bool,
) -> Result<(bool, Vec<Plan<'a>>)> {
    let (has_cluster, mut plans) = (context.has_cluster().await?, Vec::new());
    if !has_cluster {
        context.out.say(format!("+ cluster {}", context.cluster_name));
    }
    for app in apps {
        let plan = Plan::of(context, app, has_cluster, force).await?;
        context.out.say(format!(
            "{}:{}",
            plan.service,
            if plan.changes.is_empty() { " no changes" } else { "" }
        ));
        plan.changes.iter().for_each(|line| context.out.say(format!("  {line}")));
        plan.warnings.iter().for_each(warn);
        plans.push(plan);
    }
    Ok((has_cluster, plans))
}

/// The files are valid by now, and nothing else fails a dry run.
async fn rehearse(data: &DataDir, apps: &mut [App], args: &Deploy, common: &Common) -> ExitCode {
    let context = env::client(data, Duration::ZERO).map(|client| Context::new(client, common));
    if let Ok(context) = &context {
        for app in apps.iter_mut() {
            network::supply(context, app, true)
                .await
                .unwrap_or_else(|error| warn(error.to_string()));
        }
    }
    let apps = &*apps;
    let planned = async { plan(&context?, apps, args.force).await };
    let plans = match planned.await {
        Ok((_, mut plans)) => {
            for plan in &mut plans {
                plan.warnings.extend(
                    plan.obstacle
                        .take()
                        .map(|why| format!("{} cannot run. {why}", plan.service))
                        .inspect(|text| warn(text)),
                );
            }
            json!(plans)
        }
        Err(error) => {
            let warning = format!("cannot tell what would change: {:#}", in_plain_words(error));
            warn(&warning);
            apps.iter()
                .map(|app| json!({"service": app.name(), "changes": null, "warnings": [warning]}))
                .collect()
        }
    };
    let out = Output { is_json: common.json };
    out.result(&plans, || {
        out.say(format!("{} is valid. Nothing was changed.", args.file.display()))
    });
    ExitCode::SUCCESS
}
