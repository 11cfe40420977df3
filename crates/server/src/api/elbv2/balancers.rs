use super::{arn, arns, id_of, new_arn, select, tags};
use aws::elbv2;
use control::network::balancing;
use model::network::balancing::*;
use serde_json::{Value, json};

use crate::api::ecs::views::time;
use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::Found;
use model::Name;
use model::network::vpc::Subnet;

fn show(call: &Call, state: &State, own: &Found<'_, LoadBalancer>) -> Value {
    let zones = own.subnets.iter().filter_map(|id| state.find::<Subnet>(id).ok());
    let zones: Value = zones.map(|it| json!({"SubnetId": it.id, "ZoneName": it.zone})).collect();
    let fault = call.shared.gateways.faults(own.id).pop();
    json!({
        "LoadBalancerArn": arn(call, own.id), "LoadBalancerName": own.name,
        "DNSName": own.dns_name, "CreatedTime": time(own.created_at), "IpAddressType": "ipv4",
        "Scheme": if own.is_internal { "internal" } else { "internet-facing" },
        "Type": if own.is_network { "network" } else { "application" },
        "State": {"Code": if fault.is_some() { "active_impaired" } else { "active" }, "Reason": fault},
        "VpcId": own.vpc, "AvailabilityZones": zones, "SecurityGroups": own.security_groups,
    })
}

fn subnets(
    ids: Option<Vec<String>>,
    mappings: Option<Vec<elbv2::SubnetMapping>>,
    family: Option<elbv2::IpAddressType>,
) -> Result<Vec<Name>> {
    let mappings = mappings.unwrap_or_default();
    let has_address = |it: &elbv2::SubnetMapping| {
        it.allocation_id.is_some() || it.private_i_pv4_address.is_some()
    };
    refuse_any([
        ("IPv6", family.is_some_and(|it| it.as_str() != "ipv4")),
        ("addresses in SubnetMappings", mappings.iter().any(has_address)),
    ])?;
    let all = ids.into_iter().flatten().chain(mappings.into_iter().filter_map(|it| it.subnet_id));
    let mut all = Vec::from_iter(all.map(Name::from));
    all.sort();
    Ok(all)
}

impl Handler for elbv2::CreateLoadBalancer {
    const TAKES: &str = "IpAddressType Name Scheme SecurityGroups SubnetMappings Subnets Tags \
        Type";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let kind =
            if input.r#type.is_some_and(|it| it.as_str() == "network") { "net" } else { "app" };
        new_arn(call, format_args!("loadbalancer/{kind}/{}", input.name))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let kind = input.r#type.map_or("application", |it| it.as_str());
        refuse_any([("gateway load balancers", kind == "gateway")])?;
        let subnets = subnets(input.subnets, input.subnet_mappings, input.ip_address_type)?;
        let new = balancing::NewBalancer {
            name: input.name,
            is_network: kind == "network",
            is_internal: input.scheme.is_some_and(|it| it.as_str() == "internal"),
            subnets,
            security_groups: input.security_groups.into_iter().flatten().map(Name::from).collect(),
            tags: tags(input.tags),
        };
        let (id, state) = call.write(move |tx| balancing::create_balancer(tx, new)).await?;
        reply(json!({"LoadBalancers": [show(&call, &state, &state.find(&id)?)]}))
    }
}

impl Handler for elbv2::DeleteLoadBalancer {
    const TAKES: &str = "LoadBalancerArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.load_balancer_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.load_balancer_arn)?;
        call.write(move |tx| balancing::delete_balancer(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for elbv2::DescribeLoadBalancers {
    const TAKES: &str = "LoadBalancerArns Marker Names PageSize";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let wanted =
            select(&call, &state, &input.load_balancer_arns, &input.names, |it: &LoadBalancer| {
                &it.name
            })?;
        let (page, marker) = call
            .page(super::PAGE, input.page_size, &input.marker)?
            .of(wanted, |it| it.id.to_string());
        let shown: Value = page.iter().map(|own| show(&call, &state, own)).collect();
        reply(json!({"LoadBalancers": shown, "NextMarker": marker}))
    }
}

impl Handler for elbv2::SetSecurityGroups {
    const TAKES: &str = "LoadBalancerArn SecurityGroups";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.load_balancer_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (id, groups) = (
            id_of(&call, &input.load_balancer_arn)?,
            input.security_groups.iter().map(|id| id.as_str().into()).collect(),
        );
        call.write(move |tx| balancing::set_security_groups(tx, &id, groups)).await?;
        reply(json!({"SecurityGroupIds": input.security_groups}))
    }
}

impl Handler for elbv2::SetSubnets {
    const TAKES: &str = "IpAddressType LoadBalancerArn SubnetMappings Subnets";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.load_balancer_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.load_balancer_arn)?;
        let (own, subnets) =
            (id.clone(), subnets(input.subnets, input.subnet_mappings, input.ip_address_type)?);
        let ((), state) = call.write(move |tx| balancing::set_subnets(tx, &own, subnets)).await?;
        let zones = show(&call, &state, &state.find(&id)?)["AvailabilityZones"].take();
        reply(json!({"AvailabilityZones": zones, "IpAddressType": "ipv4"}))
    }
}

impl Handler for elbv2::DescribeCapacityReservation {
    const TAKES: &str = "LoadBalancerArn";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.seen.find::<LoadBalancer>(&id_of(&call, &input.load_balancer_arn)?)?;
        reply(json!({"CapacityReservationState": []}))
    }
}
