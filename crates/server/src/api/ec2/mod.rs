//! EC2, as far as Auto Scaling groups and task networking need it.

mod acls;
mod catalogue;
mod endpoints;
pub mod images;
mod instances;
pub mod launch_data;
mod listing;
mod nat;
mod routing;
mod security_groups;
mod tags;
mod templates;
mod vpcs;

use aws::{Error, ec2};
use model::{Account, MachineId};

use super::errors::Result;
use super::handler::Route;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<ec2::AllocateAddress>(),
        Route::to::<ec2::AssociateRouteTable>(),
        Route::to::<ec2::AttachInternetGateway>(),
        Route::to::<ec2::AuthorizeSecurityGroupEgress>(),
        Route::to::<ec2::AuthorizeSecurityGroupIngress>(),
        Route::to::<ec2::CreateInternetGateway>(),
        Route::to::<ec2::CreateLaunchTemplate>(),
        Route::to::<ec2::CreateLaunchTemplateVersion>(),
        Route::to::<ec2::CreateNatGateway>(),
        Route::to::<ec2::CreateNetworkAclEntry>(),
        Route::to::<ec2::CreateRoute>(),
        Route::to::<ec2::CreateRouteTable>(),
        Route::to::<ec2::CreateSecurityGroup>(),
        Route::to::<ec2::CreateSubnet>(),
        Route::to::<ec2::CreateTags>(),
        Route::to::<ec2::CreateVpc>(),
        Route::to::<ec2::CreateVpcEndpoint>(),
        Route::to::<ec2::DeleteInternetGateway>(),
        Route::to::<ec2::DeleteLaunchTemplate>(),
        Route::to::<ec2::DeleteLaunchTemplateVersions>(),
        Route::to::<ec2::DeleteNatGateway>(),
        Route::to::<ec2::DeleteNetworkAclEntry>(),
        Route::to::<ec2::DeleteRoute>(),
        Route::to::<ec2::DeleteRouteTable>(),
        Route::to::<ec2::DeleteSecurityGroup>(),
        Route::to::<ec2::DeleteSubnet>(),
        Route::to::<ec2::DeleteTags>(),
        Route::to::<ec2::DeleteVpc>(),
        Route::to::<ec2::DeleteVpcEndpoints>(),
        Route::to::<ec2::DescribeAddresses>(),
        Route::to::<ec2::DescribeAddressesAttribute>(),
        Route::to::<ec2::DescribeAvailabilityZones>(),
        Route::to::<ec2::DescribeImages>(),
        Route::to::<ec2::DescribeInstanceTypes>(),
        Route::to::<ec2::DescribeInstances>(),
        Route::to::<ec2::DescribeInternetGateways>(),
        Route::to::<ec2::DescribeLaunchTemplateVersions>(),
        Route::to::<ec2::DescribeLaunchTemplates>(),
        Route::to::<ec2::DescribeNatGateways>(),
        Route::to::<ec2::DescribeNetworkAcls>(),
        Route::to::<ec2::DescribeNetworkInterfaces>(),
        Route::to::<ec2::DescribePrefixLists>(),
        Route::to::<ec2::DescribeRouteTables>(),
        Route::to::<ec2::DescribeSecurityGroupRules>(),
        Route::to::<ec2::DescribeSecurityGroups>(),
        Route::to::<ec2::DescribeSubnets>(),
        Route::to::<ec2::DescribeTags>(),
        Route::to::<ec2::DescribeVpcAttribute>(),
        Route::to::<ec2::DescribeVpcEndpoints>(),
        Route::to::<ec2::DescribeVpcs>(),
        Route::to::<ec2::DetachInternetGateway>(),
        Route::to::<ec2::DisassociateRouteTable>(),
        Route::to::<ec2::ModifyLaunchTemplate>(),
        Route::to::<ec2::ModifySecurityGroupRules>(),
        Route::to::<ec2::ModifySubnetAttribute>(),
        Route::to::<ec2::ModifyVpcAttribute>(),
        Route::to::<ec2::ModifyVpcEndpoint>(),
        Route::to::<ec2::ReleaseAddress>(),
        Route::to::<ec2::ReplaceNetworkAclAssociation>(),
        Route::to::<ec2::ReplaceRoute>(),
        Route::to::<ec2::ReplaceRouteTableAssociation>(),
        Route::to::<ec2::RevokeSecurityGroupEgress>(),
        Route::to::<ec2::RevokeSecurityGroupIngress>(),
        Route::to::<ec2::TerminateInstances>(),
        Route::to::<ec2::UpdateSecurityGroupRuleDescriptionsEgress>(),
        Route::to::<ec2::UpdateSecurityGroupRuleDescriptionsIngress>(),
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
