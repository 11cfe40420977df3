//! EC2, as far as Auto Scaling groups need it.

mod catalogue;
mod instances;
pub mod launch_data;
mod tags;
mod templates;

use aws::{Error, ec2};
use model::{Account, MachineId};

use super::errors::Result;
use super::handler::Route;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<ec2::CreateLaunchTemplate>(),
        Route::to::<ec2::CreateLaunchTemplateVersion>(),
        Route::to::<ec2::CreateTags>(),
        Route::to::<ec2::DeleteLaunchTemplate>(),
        Route::to::<ec2::DeleteLaunchTemplateVersions>(),
        Route::to::<ec2::DeleteTags>(),
        Route::to::<ec2::DescribeAvailabilityZones>(),
        Route::to::<ec2::DescribeInstanceTypes>(),
        Route::to::<ec2::DescribeInstances>(),
        Route::to::<ec2::DescribeLaunchTemplateVersions>(),
        Route::to::<ec2::DescribeLaunchTemplates>(),
        Route::to::<ec2::DescribeTags>(),
        Route::to::<ec2::ModifyLaunchTemplate>(),
        Route::to::<ec2::TerminateInstances>(),
    ]
}

pub fn instance_ids(texts: &[String]) -> Result<Vec<MachineId>> {
    let malformed = |why: model::Invalid| Error::new("InvalidInstanceID.Malformed", why.0);
    texts.iter().map(|text| Ok(text.parse().map_err(malformed)?)).collect()
}

pub fn instance_resources(account: &Account, ids: &[String]) -> Result<Vec<String>> {
    Ok(ids
        .iter()
        .map(|id| account.arn("ec2", format_args!("instance/{}", id.to_lowercase())))
        .collect())
}
