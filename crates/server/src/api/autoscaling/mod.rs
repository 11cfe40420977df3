//! EC2 Auto Scaling, a file for each subject.

mod activities;
mod configurations;
mod groups;
mod instances;
mod refreshes;
mod sources;
mod tags;

use aws::autoscaling;
use control::capacity::groups::Group;
use model::Account;

use super::errors::Result;
use super::handler::{Call, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<autoscaling::CancelInstanceRefresh>(),
        Route::to::<autoscaling::CreateAutoScalingGroup>(),
        Route::to::<autoscaling::CreateLaunchConfiguration>(),
        Route::to::<autoscaling::CreateOrUpdateTags>(),
        Route::to::<autoscaling::DeleteAutoScalingGroup>(),
        Route::to::<autoscaling::DeleteLaunchConfiguration>(),
        Route::to::<autoscaling::DeleteTags>(),
        Route::to::<autoscaling::DescribeAutoScalingGroups>(),
        Route::to::<autoscaling::DescribeAutoScalingInstances>(),
        Route::to::<autoscaling::DescribeInstanceRefreshes>(),
        Route::to::<autoscaling::DescribeLaunchConfigurations>(),
        Route::to::<autoscaling::DescribeScalingActivities>(),
        Route::to::<autoscaling::DescribeTags>(),
        Route::to::<autoscaling::SetDesiredCapacity>(),
        Route::to::<autoscaling::SetInstanceHealth>(),
        Route::to::<autoscaling::SetInstanceProtection>(),
        Route::to::<autoscaling::StartInstanceRefresh>(),
        Route::to::<autoscaling::TerminateInstanceInAutoScalingGroup>(),
        Route::to::<autoscaling::UpdateAutoScalingGroup>(),
    ]
}

fn group_arn(account: &Account, group: &Group) -> String {
    arn(account, &model::uuid(group.id), &group.name)
}

/// For a handler that acts on a group.
fn resource(call: &Call, name: &str) -> Result<Vec<String>> {
    Ok(vec![arn_of(call, name)])
}

pub fn arn_of(call: &Call, name: &str) -> String {
    let known = call.seen.group(name).map(|group| group_arn(call.account(), group));
    known.unwrap_or_else(|| arn(call.account(), "*", name))
}

fn arn(account: &Account, id: &str, name: &str) -> String {
    account.arn("autoscaling", format_args!("autoScalingGroup:{id}:autoScalingGroupName/{name}"))
}
