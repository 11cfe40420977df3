use aws::autoscaling;
use control::State;
use control::capacity::groups::Group;
use control::capacity::machines::Phase;
use control::capacity::refreshes::{self, Preferences, Refresh, RefreshStatus};

use super::{resource, sources};
use crate::api::ecs::parameters::{convert, count};
use crate::api::ecs::views::{number, text, time};
use crate::api::errors::{Result, refuse_any};
use crate::api::filters::is_listed;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::paging::PageSize;

/// No instance is ever in standby, so that preference holds whatever it is.
fn preferences(asked: autoscaling::RefreshPreferences) -> Result<Preferences> {
    let alarms = asked.alarm_specification.and_then(|each| each.alarms).unwrap_or_default();
    refuse_any([
        ("AlarmSpecification", !alarms.is_empty()),
        ("AutoRollback", asked.auto_rollback == Some(true)),
        ("BakeTime", asked.bake_time.is_some_and(|seconds| seconds != 0)),
        ("CheckpointPercentages", asked.checkpoint_percentages.is_some_and(|all| !all.is_empty())),
    ])?;
    let (usual, protected) =
        (Preferences::default(), convert::<Option<_>>(&asked.scale_in_protected_instances)?);
    let least = count("MinHealthyPercentage", asked.min_healthy_percentage)?;
    let most = count("MaxHealthyPercentage", asked.max_healthy_percentage)?;
    Ok(Preferences {
        min_healthy_percent: least.unwrap_or(usual.min_healthy_percent),
        max_healthy_percent: most.unwrap_or(usual.max_healthy_percent),
        warmup_seconds: count("InstanceWarmup", asked.instance_warmup)?,
        skips_matching: asked.skip_matching == Some(true),
        protected: protected.unwrap_or(usual.protected),
    })
}

impl Handler for autoscaling::StartInstanceRefresh {
    const TAKES: &str = "AutoScalingGroupName DesiredConfiguration Preferences Strategy";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let replaces_volume =
            input.strategy == Some(autoscaling::RefreshStrategy::ReplaceRootVolume);
        refuse_any([("the Strategy ReplaceRootVolume", replaces_volume)])?;
        let (name, desired) =
            (input.auto_scaling_group_name, input.desired_configuration.unwrap_or_default());
        let earlier = call.read().group(&name).map(|group| group.source.clone());
        let source = sources::read(
            None,
            desired.launch_template,
            desired.mixed_instances_policy,
            earlier.as_ref(),
        )?;
        let preferences = preferences(input.preferences.unwrap_or_default())?;
        let (id, _) =
            call.write(move |tx| refreshes::start(tx, &name, source, preferences)).await?;
        Ok(autoscaling::StartInstanceRefreshAnswer { instance_refresh_id: Some(model::uuid(id)) })
    }
}

impl Handler for autoscaling::CancelInstanceRefresh {
    const TAKES: &str = "AutoScalingGroupName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        resource(call, &input.auto_scaling_group_name)
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, _) =
            call.write(move |tx| refreshes::cancel(tx, &input.auto_scaling_group_name)).await?;
        Ok(autoscaling::CancelInstanceRefreshAnswer { instance_refresh_id: Some(model::uuid(id)) })
    }
}

impl Handler for autoscaling::DescribeInstanceRefreshes {
    const TAKES: &str = "AutoScalingGroupName InstanceRefreshIds MaxRecords NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let group = state.active_group(&input.auto_scaling_group_name)?;
        let wanted = (group.refreshes.iter().enumerate())
            .filter(|(_, each)| is_listed(&input.instance_refresh_ids, &model::uuid(each.id)));
        let page = call.page(PageSize::HUNDRED, input.max_records, &input.next_token)?;
        let (found, next_token) = page.of(wanted, |(position, _)| *position);
        let shown =
            found.into_iter().map(|(_, each)| show(&state, group, each)).collect::<Result<_>>()?;
        Ok(autoscaling::DescribeInstanceRefreshesAnswer {
            instance_refreshes: Some(shown),
            next_token,
        })
    }
}

fn show(state: &State, group: &Group, refresh: &Refresh) -> Result<autoscaling::InstanceRefresh> {
    let (preferences, source) = (refresh.preferences, refresh.source.as_ref().map(sources::show));
    let in_service = state.members_of(&group.name).filter(|each| each.phase == Phase::InService);
    let replacements = in_service.filter(|each| each.requested_at >= refresh.started_at).count();
    let retired = refresh.total - refresh.left();
    let done = if refresh.ended_at.is_none() { retired.min(replacements) } else { retired };
    let percent = match refresh.status {
        RefreshStatus::Successful => 100,
        _ => (done * 100 / refresh.total.max(1)).min(99),
    };
    Ok(autoscaling::InstanceRefresh {
        instance_refresh_id: Some(model::uuid(refresh.id)),
        auto_scaling_group_name: text(&group.name),
        status: autoscaling::InstanceRefreshStatus::parse(refresh.status.as_str()),
        status_reason: refresh.reason.clone(),
        strategy: Some(autoscaling::RefreshStrategy::Rolling),
        start_time: time(refresh.started_at),
        end_time: time(refresh.ended_at),
        percentage_complete: number(percent),
        instances_to_update: number(refresh.left()),
        desired_configuration: source.transpose()?.map(|(_, shown)| shown),
        preferences: Some(autoscaling::RefreshPreferences {
            min_healthy_percentage: number(preferences.min_healthy_percent),
            max_healthy_percentage: number(preferences.max_healthy_percent),
            instance_warmup: preferences.warmup_seconds.and_then(number),
            skip_matching: Some(preferences.skips_matching),
            scale_in_protected_instances: convert(&preferences.protected)?,
            ..Default::default()
        }),
        ..Default::default()
    })
}
