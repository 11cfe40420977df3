use aws::application_autoscaling as api;
use control::automation::scaling;
use model::automation::scaling::ScheduledAction;
use model::automation::{ScalableTarget, Timer, Timetable};
use serde_json::json;

use super::{NOT_FOUND, add_needs, check_name, filter, id, is_listed, named, part_arn, resource};
use crate::api::access::Needs;
use crate::api::automation::time;
use crate::api::ecs::parameters::count;
use crate::api::ecs::views;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};

impl Handler for api::PutScheduledAction {
    const TAKES: &str = "EndTime ResourceId ScalableDimension ScalableTargetAction Schedule \
        ScheduledActionName ServiceNamespace StartTime Timezone";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    fn also_needs(input: &Self::Input, call: &Call, needs: &mut Needs) -> Result<()> {
        named!(input).map(|it| add_needs(needs, call, it))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, name) = (id(named!(input)?), input.scheduled_action_name);
        check_name("ScheduledActionName", &name)?;
        let asked = input.scalable_target_action.map(|it| -> Result<_> {
            Ok((count("MinCapacity", it.min_capacity)?, count("MaxCapacity", it.max_capacity)?))
        });
        let (asked, times) = (asked.transpose()?, (time(input.start_time), time(input.end_time)));
        // What is left out stays, but for the start and the end.
        let put = move |target: &mut ScalableTarget, now| {
            let earlier = target.actions.remove(&name);
            let known = earlier.as_ref().map(|it| &it.timer.timetable);
            let expression =
                input.schedule.or(known.map(|it| it.expression.to_string())).unwrap_or_default();
            let timetable = Timetable::new(
                &expression,
                input.timezone.or(known.and_then(|it| it.zone.clone())),
                times,
            )?;
            let (min, max) =
                asked.or(earlier.as_ref().map(|it| (it.min, it.max))).unwrap_or_default();
            if min.or(max).is_none() || min > max.or(min) {
                let why = "ScalableTargetAction needs a MinCapacity, a MaxCapacity that is no less, or both.";
                return Err(control::Error::InvalidParameter(why.to_owned()));
            }
            let created_at = earlier.as_ref().map_or(now, |it| it.created_at);
            let same = earlier.map(|it| it.timer).filter(|it| it.timetable == timetable);
            let timer = same.unwrap_or_else(|| Timer::new(timetable, now, true));
            target.actions.insert(name, ScheduledAction { timer, min, max, created_at });
            Ok(())
        };
        call.write(move |tx| scaling::edit(tx, &id, put)).await.and(Ok(Default::default()))
    }
}

impl Handler for api::DeleteScheduledAction {
    const TAKES: &str = "ResourceId ScalableDimension ScheduledActionName ServiceNamespace";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, named!(input)?)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, name) = (id(named!(input)?), input.scheduled_action_name);
        let absent =
            control::Error::Coded(NOT_FOUND, format!("No scheduled action is named {name:.256}."));
        let remove =
            move |own: &mut ScalableTarget, _| own.actions.remove(&name).map(drop).ok_or(absent);
        call.write(move |tx| scaling::edit(tx, &id, remove)).await.and(Ok(Default::default()))
    }
}

impl Handler for api::DescribeScheduledActions {
    const TAKES: &str =
        "MaxResults NextToken ResourceId ScalableDimension ScheduledActionNames ServiceNamespace";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        filter!(input, input.resource_id.clone()).list(&call, "ScheduledActions", |target| {
            let show = |(name, own): (&String, &ScheduledAction)| {
                let Timetable { expression, zone, start, end } = &own.timer.timetable;
                (name.clone(), json!({
                    "ScheduledActionName": name, "ScheduledActionARN": part_arn(&call, target, "scheduledAction", name),
                    "Schedule": expression, "Timezone": zone, "StartTime": views::time(*start), "EndTime": views::time(*end),
                    "ScalableTargetAction": {"MinCapacity": own.min, "MaxCapacity": own.max}, "CreationTime": views::time(own.created_at),
                }))
            };
            target.actions.iter().filter(|it| is_listed(&input.scheduled_action_names, it.0)).map(show).collect()
        })
    }
}
