use aws::elbv2;

use super::{ATTRIBUTES, TAGGING, make, set_attributes};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::ElasticLoadBalancingV2::LoadBalancer",
    request: Call::of::<elbv2::CreateLoadBalancer>(),
    passed: "IpAddressType Name Scheme SecurityGroups SubnetMappings Subnets Type",
    shapes: &[("LoadBalancerAttributes", ATTRIBUTES)],
    refused: "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic Ipv4IpamPoolId MinimumLoadBalancerCapacity",
    replacing: "IpAddressType? Name Scheme Type",
    naming: "Name",
    longest_name: 32,
    attributes: "DNSName LoadBalancerArn LoadBalancerFullName LoadBalancerName SecurityGroups",
    following: &[("SecurityGroups", "SecurityGroups")],
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

async fn create(cx: &mut Context) -> Result<()> {
    let name = cx.text_or("Name", &cx.new_name().replacen("internal-", "internal", 1));
    let resource = make(cx, "loadbalancer/", json!({"Name": name})).await?;
    cx.set("LoadBalancerFullName", resource.trim_start_matches("loadbalancer/"));
    configure(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    let target = json!({"LoadBalancerArn": cx.id()});
    if let Some(changes) = cx.changes(&json!({"SecurityGroups": []})) {
        cx.call::<elbv2::SetSecurityGroups>(merge(changes, target.clone())).await?;
    }
    if cx.changed("SubnetMappings Subnets") {
        cx.call::<elbv2::SetSubnets>(merge(cx.pick("SubnetMappings Subnets"), target)).await?;
    }
    configure(cx).await
}

async fn configure(cx: &mut Context) -> Result<()> {
    let found = cx.call::<elbv2::DescribeLoadBalancers>(json!({"LoadBalancerArns": [cx.id()]})).await?;
    for name in ["DNSName", "LoadBalancerArn", "LoadBalancerName", "SecurityGroups"] {
        cx.set(name, found["LoadBalancers"][0][name].clone());
    }
    set_attributes(cx, "LoadBalancerAttributes", Call::of::<elbv2::ModifyLoadBalancerAttributes>(), "LoadBalancerArn").await
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<elbv2::DeleteLoadBalancer>(json!({"LoadBalancerArn": cx.id()})).await
}
