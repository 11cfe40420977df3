use aws::autoscaling;
use control::State;
use control::capacity::activities::{Activity, ActivityStatus};
use model::Account;

use crate::api::ecs::views::{text, time};
use crate::api::errors::Result;
use crate::api::filters::{Facts, Filters, is_listed};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

const FACTS: &Facts<Activity> = &[("Status", |activity| text(activity.status))];

pub fn show(account: &Account, state: &State, activity: &Activity) -> autoscaling::Activity {
    let output = activity.output.as_ref().filter(|_| activity.status != ActivityStatus::Successful);
    let message = activity.message.as_ref().map(|message| match output {
        Some(output) => format!("{message} The output ends:\n{output}"),
        None => message.clone(),
    });
    autoscaling::Activity {
        activity_id: model::uuid(activity.id),
        auto_scaling_group_name: activity.group.to_string(),
        auto_scaling_group_arn: state
            .group(&activity.group)
            .map(|group| super::group_arn(account, group)),
        description: text(&activity.description),
        cause: activity.cause.clone(),
        status_code: activity.status.to_string(),
        status_message: message,
        progress: Some(if activity.ended_at.is_some() { 100 } else { 0 }),
        start_time: time(activity.started_at).unwrap_or_default(),
        end_time: time(activity.ended_at),
        ..Default::default()
    }
}

impl Handler for autoscaling::DescribeScalingActivities {
    const TAKES: &str = "ActivityIds AutoScalingGroupName Filters IncludeManagedResources \
        MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (state, filters) = (call.read(), Filters::new(&input.filters, FACTS, None)?);
        let name = input.auto_scaling_group_name.as_deref();
        let groups = state.groups().filter(|group| name.is_none_or(|name| name == &*group.name));
        let wanted = (groups.flat_map(|group| state.activities_of(&group.name))).filter(|each| {
            is_listed(&input.activity_ids, &model::uuid(each.id)) && filters.pass(each)
        });
        let newest_first = |each: &&Activity| {
            format!(
                "{:020}{:020}{}",
                i64::MAX.abs_diff(each.started_at.0),
                !each.number,
                each.group
            )
        };
        let mut wanted: Vec<_> = wanted.collect();
        wanted.sort_by_cached_key(newest_first);
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        let (found, next_token) = page.of(wanted, newest_first);
        let activities = found.into_iter().map(|each| show(call.account(), &state, each)).collect();
        Ok(autoscaling::ActivitiesType { activities, next_token })
    }
}
