use aws::application_autoscaling::{self as api, PolicyType};
use control::automation::scaling;
use model::Timestamp;
use model::automation::ScalableTarget;
use model::automation::scaling::{Gauge, Method, ScalingPolicy, Steps, Tracking};
use model::metrics::{MetricStat, Query};
use model::network::balancing::TargetGroup;
use serde_json::json;

use super::{NOT_FOUND, add_needs, check_name, filter, id, is_listed, named, part_arn, resource};
use crate::api::access::Needs;
use crate::api::cloudwatch::{metric, queries};
use crate::api::ecs::parameters::{convert, count};
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid, unsupported};
use crate::api::handler::{Call, Handler, any_resource};

const KIND: &str = "scalingPolicy";
/// AWS's, but for a scale-out by target tracking: that need only wait for the last one's tasks to report.
const USUAL_COOLDOWN_SECONDS: u32 = 300;
const USUAL_OUT_COOLDOWN_SECONDS: u32 = 30;

fn predefined(call: &Call, asked: &api::PredefinedMetricSpecification) -> Result<Gauge> {
    Ok(match asked.predefined_metric_type.trim_end_matches("HighResolution") {
        "ECSServiceAverageCPUUtilization" => Gauge::Cpu,
        "ECSServiceAverageMemoryUtilization" => Gauge::Memory,
        "ALBRequestCountPerTarget" => {
            let label = asked.resource_label.as_deref().unwrap_or_default();
            let group = label
                .find("targetgroup/")
                .and_then(|at| call.seen.find::<TargetGroup>(&label[at..]).ok());
            let wrong = || {
                invalid(
                    "ResourceLabel must name a target group: app/BALANCER/ID/targetgroup/NAME/ID.",
                )
            };
            Gauge::Requests(group.ok_or_else(wrong)?.id.clone())
        }
        other => return Err(unsupported(format_args!("the PredefinedMetricType {other:.100}"))),
    })
}

fn customized(asked: api::CustomizedMetricSpecification) -> Result<Query> {
    if let Some(all) = asked.metrics.filter(|it| !it.is_empty()) {
        // They are CloudWatch's queries, without a period.
        let mut all = json!(all);
        let stats =
            all.as_array_mut().into_iter().flatten().filter_map(|it| it.get_mut("MetricStat"));
        stats.for_each(|it| it["Period"] = 60.into());
        return match &queries(&convert::<Vec<_>>(&all)?)?[..] {
            [(_, query, _)] => Ok(query.clone()),
            _ => Err(invalid("Exactly one of Metrics returns data.")),
        };
    }
    let metric = metric(asked.namespace, asked.metric_name, convert(&asked.dimensions)?)?;
    let statistic = asked
        .statistic
        .ok_or_else(|| invalid("A CustomizedMetricSpecification needs a Statistic."))?
        .parse()?;
    Ok(Query::of(MetricStat { metric, statistic, unit: asked.unit.filter(|it| !it.is_empty()) }))
}

fn tracking(call: &Call, asked: api::TargetTrackingScalingPolicyConfiguration) -> Result<Tracking> {
    let gauge = match (asked.predefined_metric_specification, asked.customized_metric_specification)
    {
        (Some(own), None) => predefined(call, &own)?,
        (None, Some(own)) => Gauge::Custom(customized(own)?),
        _ => {
            return Err(invalid(
                "Give one of PredefinedMetricSpecification and CustomizedMetricSpecification.",
            ));
        }
    };
    Ok(Tracking {
        gauge,
        target: Some(asked.target_value)
            .filter(|it| *it > 0.0)
            .ok_or_else(|| invalid("TargetValue must be above 0."))?,
        out_cooldown_seconds: count("ScaleOutCooldown", asked.scale_out_cooldown)?
            .unwrap_or(USUAL_OUT_COOLDOWN_SECONDS),
        in_cooldown_seconds: count("ScaleInCooldown", asked.scale_in_cooldown)?
            .unwrap_or(USUAL_COOLDOWN_SECONDS),
        scales_in: asked.disable_scale_in != Some(true),
    })
}

fn steps(asked: api::StepScalingPolicyConfiguration) -> Result<Steps> {
    let own = Steps {
        adjustment: convert(
            &asked.adjustment_type.ok_or_else(|| invalid("AdjustmentType is required."))?,
        )?,
        steps: convert(&asked.step_adjustments.unwrap_or_default())?,
        least_change: count("MinAdjustmentMagnitude", asked.min_adjustment_magnitude)?.unwrap_or(0),
        cooldown_seconds: count("Cooldown", asked.cooldown)?.unwrap_or(USUAL_COOLDOWN_SECONDS),
        aggregation: asked.metric_aggregation_type.as_deref().unwrap_or("Average").parse()?,
    };
    Ok(own.check().and(Ok(own))?)
}

impl Handler for api::PutScalingPolicy {
    const TAKES: &str = "PolicyName PolicyType ResourceId ScalableDimension ServiceNamespace \
        StepScalingPolicyConfiguration TargetTrackingScalingPolicyConfiguration";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        named!(input).map(|it| add_needs(needs, call, it))
    }

    async fn handle(call: Call, mut input: Self::Input) -> Result<Self::Output> {
        let (id, name) = (id(named!(input)?), input.policy_name.clone());
        check_name("PolicyName", &name)?;
        let (kind, document) =
            (*input.policy_type.get_or_insert(PolicyType::StepScaling), json!(input));
        let method = match (
            kind,
            input.step_scaling_policy_configuration,
            input.target_tracking_scaling_policy_configuration,
        ) {
            _ if document.to_string().len() > 32 << 10 => {
                return Err(invalid("A policy has at most 32 KiB."));
            }
            (PolicyType::StepScaling, Some(own), None) => Method::Steps(steps(own)?),
            (PolicyType::TargetTrackingScaling, None, Some(own)) => {
                Method::Tracking(tracking(&call, own)?)
            }
            (PolicyType::PredictiveScaling, ..) => return Err(unsupported("PredictiveScaling")),
            _ => {
                return Err(invalid(format!(
                    "A {} policy needs its own configuration, and no other.",
                    kind.as_str()
                )));
            }
        };
        let policy_arn = part_arn(&call, call.seen.get::<ScalableTarget>(&id)?.body, KIND, &name);
        let own = ScalingPolicy { method, document, created_at: Timestamp::now() };
        call.write(move |tx| scaling::put_policy(tx, &id, name, own)).await?;
        Ok(api::PutScalingPolicyResponse { policy_arn, alarms: Some(Vec::new()) })
    }
}

impl Handler for api::DeleteScalingPolicy {
    const TAKES: &str = "PolicyName ResourceId ScalableDimension ServiceNamespace";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, name) = (id(named!(input)?), input.policy_name);
        let absent =
            control::Error::Coded(NOT_FOUND, format!("No scaling policy is named {name:.256}."));
        let remove =
            move |own: &mut ScalableTarget, _| own.policies.remove(&name).map(drop).ok_or(absent);
        call.write(move |tx| scaling::edit(tx, &id, remove)).await.and(Ok(Default::default()))
    }
}

impl Handler for api::DescribeScalingPolicies {
    const TAKES: &str =
        "MaxResults NextToken PolicyNames ResourceId ScalableDimension ServiceNamespace";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        filter!(input, input.resource_id.clone()).list(&call, "ScalingPolicies", |target| {
            let show = |(name, own): (&String, &ScalingPolicy)| {
                let mut view = own.document.clone();
                (view["PolicyARN"], view["CreationTime"]) = (part_arn(&call, target, KIND, name).into(), json!(time(own.created_at)));
                let id = scaling::policy_id(target, name);
                let alarms = call.seen.each::<model::automation::Alarm>().filter(|it| it.actions.iter().any(|it| it.1 == id));
                let alarms = alarms.map(|it| json!({"AlarmName": it.document["AlarmName"], "AlarmARN": super::arn(&call, it.id)}));
                view["Alarms"] = alarms.collect();
                (name.clone(), view)
            };
            target.policies.iter().filter(|it| is_listed(&input.policy_names, it.0)).map(show).collect()
        })
    }
}
