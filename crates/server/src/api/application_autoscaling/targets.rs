use aws::application_autoscaling as api;
use control::automation::{self, scaling};
use model::automation::{Entry, Outcome, ScalableTarget};
use serde_json::json;

use super::{add_needs, filter, id, named, resource};
use crate::api::access::Needs;
use crate::api::automation::{arn, tags};
use crate::api::ecs::parameters::{count, text};
use crate::api::ecs::views::time;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

const LINKED_ROLE: &str = "role/aws-service-role/ecs.application-autoscaling.amazonaws.com/AWSServiceRoleForApplicationAutoScaling_ECSService";

impl Handler for api::RegisterScalableTarget {
    const TAKES: &str = "MaxCapacity MinCapacity ResourceId RoleARN ScalableDimension ServiceNamespace SuspendedState Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        named!(input).map(|it| add_needs(needs, call, it))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (cluster, service) = named!(input).map(|it| (it.0.to_owned(), it.1.to_owned()))?;
        let (min, max) =
            (count("MinCapacity", input.min_capacity)?, count("MaxCapacity", input.max_capacity)?);
        let (role, tags) = (text("RoleARN", input.role_arn, 1600)?, tags(&input.tags));
        let suspended = input.suspended_state.unwrap_or_default();
        let change = move |own: &mut ScalableTarget, is_new: bool| {
            if is_new && min.and(max).is_none() {
                return Err(control::Error::InvalidParameter(
                    "A new target needs a MinCapacity and a MaxCapacity.".into(),
                ));
            }
            (own.min, own.max, own.role) =
                (min.unwrap_or(own.min), max.unwrap_or(own.max), role.or(own.role.take()));
            own.suspends_in = suspended.dynamic_scaling_in_suspended.unwrap_or(own.suspends_in);
            own.suspends_out = suspended.dynamic_scaling_out_suspended.unwrap_or(own.suspends_out);
            own.suspends_scheduled =
                suspended.scheduled_scaling_suspended.unwrap_or(own.suspends_scheduled);
            Ok(())
        };
        let scalable_target_arn = Some(arn(&call, &id((&cluster, &service))));
        call.write(move |tx| scaling::register(tx, (&cluster, &service), tags, change)).await?;
        Ok(api::RegisterScalableTargetResponse { scalable_target_arn })
    }
}

impl Handler for api::DeregisterScalableTarget {
    const TAKES: &str = "ResourceId ScalableDimension ServiceNamespace";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id(named!(input)?);
        call.write(move |tx| automation::delete::<ScalableTarget>(tx, &id))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for api::DescribeScalableTargets {
    const TAKES: &str = "MaxResults NextToken ResourceIds ScalableDimension ServiceNamespace";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        filter!(input, input.resource_ids.unwrap_or_default()).list(&call, "ScalableTargets", |own| {
            let role = own.role.clone().unwrap_or_else(|| call.account().global_arn("iam", LINKED_ROLE));
            vec![(String::new(), json!({
                "MinCapacity": own.min, "MaxCapacity": own.max, "RoleARN": role,
                "CreationTime": time(own.created_at), "ScalableTargetARN": arn(&call, own.id),
                "SuspendedState": {
                    "DynamicScalingInSuspended": own.suspends_in, "DynamicScalingOutSuspended": own.suspends_out,
                    "ScheduledScalingSuspended": own.suspends_scheduled,
                },
            }))]
        })
    }
}

impl Handler for api::DescribeScalingActivities {
    const TAKES: &str = "IncludeNotScaledActivities MaxResults NextToken ResourceId ScalableDimension ServiceNamespace";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_wanted = |it: &&Entry| {
            it.outcome == Outcome::Done || input.include_not_scaled_activities == Some(true)
        };
        filter!(input, input.resource_id.clone()).list(&call, "ScalingActivities", |own| {
            let show = |(position, it): (usize, &Entry)| {
                let number = model::network::digest(&format!("{} {} {}", own.id, it.at.0, it.summary));
                (format!("{:019} {position:02}", i64::MAX - it.at.0), json!({
                    "ActivityId": model::uuid(number.into()), "Description": it.summary, "Cause": it.cause,
                    "StartTime": time(it.at), "EndTime": time(it.at),
                    "StatusCode": if it.outcome == Outcome::Done { "Successful" } else { "Failed" },
                }))
            };
            call.seen.journal(own.id).iter().filter(is_wanted).enumerate().map(show).collect()
        })
    }
}
