//! `homeport autoscale`.

use anyhow::{Context as _, Result, ensure};
use aws::cluster::Scaling;
use aws::{application_autoscaling as api, ecs};
use model::SCALE_IN_AFTER;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{table, warn};
use crate::cli::automation::{Autoscale, ScalingSettings};

const LATEST_ACTIVITIES: usize = 10;

pub async fn autoscale(context: &Context, args: Autoscale) -> Result<()> {
    let cluster = context.cluster();
    let Some(word) = args.service else {
        let all = cluster.scaling(None).await?;
        context.out.result(&all, || show(&all));
        return Ok(());
    };
    let name = context.service(&word).await?;
    let mut own = cluster.scaling(Some(&name)).await?.pop();
    if args.off && own.take().is_some() {
        cluster.call::<api::DeregisterScalableTarget>(request(context, &name, json!({}))?).await?;
    } else if args.settings != ScalingSettings::default() {
        change(context, &name, own, args.settings).await?;
        own = cluster.scaling(Some(&name)).await?.pop();
    }
    context.out.result(&own, || match &own {
        None => context.out.say(format!("{name} does not scale by itself.")),
        Some(own) => {
            show(std::slice::from_ref(own));
            let rows = own.activities.iter().take(LATEST_ACTIVITIES);
            let rows =
                rows.map(|it| [it.start_time.age(), it.description.clone(), it.cause.clone()]);
            if !own.activities.is_empty() {
                context.out.say("");
                table(["AGE", "ACTIVITY", "WHY"], rows);
            }
        }
    });
    Ok(())
}

fn show(all: &[Scaling]) {
    let row = |it: &Scaling| {
        let latest = it
            .activities
            .first()
            .map(|it| format!("{} ago: {}", it.start_time.age(), it.description));
        let limits = format!("{}-{}", it.target.min_capacity, it.target.max_capacity);
        [it.service.clone(), limits, it.methods().join(", "), latest.unwrap_or_default()]
    };
    table(["SERVICE", "LIMITS", "BY", "LATEST"], all.iter().map(row));
}

fn request<T: DeserializeOwned>(context: &Context, service: &str, mut members: Value) -> Result<T> {
    members["ServiceNamespace"] = "ecs".into();
    members["ScalableDimension"] = "ecs:service:DesiredCount".into();
    members["ResourceId"] = context.cluster().resource_id(service).into();
    Ok(serde_json::from_value(members)?)
}

async fn change(
    context: &Context,
    name: &str,
    earlier: Option<Scaling>,
    asked: ScalingSettings,
) -> Result<()> {
    let (cluster, is_new) = (context.cluster(), earlier.is_none());
    let service = cluster.service(name).await?;
    ensure!(!is_new || asked.max.is_some(), "give --max, the most tasks that {name} may have");
    let group = service
        .load_balancers
        .iter()
        .flatten()
        .find_map(|it| it.target_group_arn.as_deref()?.rsplit(':').next());
    if asked.requests > Some(0) {
        group.with_context(|| format!("--requests needs a load balancer, and {name} has none"))?;
    }
    let limits =
        json!({"MinCapacity": asked.min.or(is_new.then_some(1)), "MaxCapacity": asked.max});
    cluster.call::<api::RegisterScalableTarget>(request(context, name, limits)?).await?;

    let mut policies =
        Vec::from_iter(earlier.iter().flat_map(|it| &it.policies).map(|it| &*it.policy_name));
    for (policy, target, metric, label) in [
        ("cpu", asked.cpu.map(u32::from), "ECSServiceAverageCPUUtilization", None),
        ("memory", asked.memory.map(u32::from), "ECSServiceAverageMemoryUtilization", None),
        ("requests", asked.requests, "ALBRequestCountPerTarget", group),
    ] {
        if target > Some(0) {
            let own = json!({
                "PolicyName": policy, "PolicyType": "TargetTrackingScaling",
                "TargetTrackingScalingPolicyConfiguration": {
                    // The wait for a low load is all the caution that it needs.
                    "TargetValue": target, "ScaleInCooldown": 0,
                    "PredefinedMetricSpecification": {"PredefinedMetricType": metric, "ResourceLabel": label},
                },
            });
            cluster.call::<api::PutScalingPolicy>(request(context, name, own)?).await?;
            policies.push(policy);
        } else if target == Some(0) && policies.contains(&policy) {
            cluster
                .call::<api::DeleteScalingPolicy>(request(
                    context,
                    name,
                    json!({"PolicyName": policy}),
                )?)
                .await?;
            policies.retain(|it| *it != policy);
        }
    }
    if policies.is_empty() {
        warn(format!("{name} has no policy. Give --cpu, --memory or --requests"));
    }
    if let Some(time) = asked.scale_in_after {
        let tags = vec![ecs::Tag {
            key: Some(SCALE_IN_AFTER.into()),
            value: Some(format!("{}s", time.as_secs())),
        }];
        let resource_arn = service.service_arn.clone().unwrap_or_default();
        cluster.call::<ecs::TagResource>(ecs::TagResourceRequest { resource_arn, tags }).await?;
    }
    Ok(())
}
