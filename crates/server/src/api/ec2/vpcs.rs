//! VPCs and their subnets.

use super::listing::{Shown, arns, describe, facts, range, shown, twin};
use super::tags::specified;
use aws::ec2;
use control::network::vpcs;
use model::network::balancing::LoadBalancer;
use model::network::vpc::*;
use model::network::{Interface, digest, interface_id, mac_address};
use serde_json::{Value, json};

use crate::api::errors::{Result, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::{self, Found};
use model::capacity::Ec2Tags;
use model::network::Kind;

fn vpc(call: &Call, own: Found<'_, Vpc>) -> Shown {
    let range = json!({"AssociationId": twin("vpc-cidr-assoc", own.id), "CidrBlock": own.range, "CidrBlockState": {"State": "associated"}});
    shown(
        own.id,
        own.tags,
        json!({
            "VpcId": own.id, "CidrBlock": own.range, "CidrBlockAssociationSet": [range],
            "IsDefault": own.is_default, "State": "available", "InstanceTenancy": "default",
            "DhcpOptionsId": "default", "OwnerId": call.account().id,
        }),
    )
}

fn subnet(call: &Call, state: &State, own: Found<'_, Subnet>) -> Shown {
    let arn = call.account().arn("ec2", format_args!("subnet/{}", own.id));
    shown(
        own.id,
        own.tags,
        json!({
            "SubnetId": own.id, "SubnetArn": arn, "VpcId": own.vpc, "CidrBlock": own.range,
            "AvailabilityZone": own.zone, "AvailabilityZoneId": own.zone, "State": "available",
            "AvailableIpAddressCount": state.free_addresses(&own), "DefaultForAz": own.is_default,
            "MapPublicIpOnLaunch": own.maps_public_ip, "AssignIpv6AddressOnCreation": false,
            "OwnerId": call.account().id,
        }),
    )
}

fn flag(given: Option<ec2::AttributeBooleanValue>, earlier: bool) -> bool {
    given.and_then(|it| it.value).unwrap_or(earlier)
}

impl Handler for ec2::CreateVpc {
    const TAKES: &str = "CidrBlock InstanceTenancy TagSpecifications";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, ["vpc-"])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        refuse_any([(
            "dedicated tenancy",
            input.instance_tenancy.is_some_and(|it| it.as_str() != "default"),
        )])?;
        let (range, tags) =
            (range(input.cidr_block.as_deref())?, specified(input.tag_specifications, "vpc"));
        let (id, state) = call.write(move |tx| vpcs::create_vpc(tx, range, tags)).await?;
        reply(json!({"Vpc": vpc(&call, state.find::<Vpc>(&id)?).1}))
    }
}

impl Handler for ec2::DeleteVpc {
    const TAKES: &str = "VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| vpcs::delete_vpc(tx, &input.vpc_id)).await.and(Ok(Default::default()))
    }
}

impl Handler for ec2::DescribeVpcs {
    const TAKES: &str = "Filters MaxResults NextToken VpcIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state.all().map(|own| vpc(&call, own));
        describe!(
            call,
            input,
            vpc_ids,
            "Vpcs",
            Vpc::MISSING,
            all,
            facts![
                "cidr" => "CidrBlock",
                "cidr-block" => "CidrBlock",
                "cidr-block-association.cidr-block" => "CidrBlock",
                "is-default" => "IsDefault",
                "isDefault" => "IsDefault",
                "owner-id" => "OwnerId",
                "state" => "State",
                "vpc-id" => "VpcId",
            ]
        )
    }
}

impl Handler for ec2::DescribeVpcAttribute {
    const TAKES: &str = "Attribute VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.find::<Vpc>(&input.vpc_id)?;
        let (name, value) = match input.attribute.as_str() {
            "enableDnsSupport" => ("EnableDnsSupport", own.has_dns),
            "enableDnsHostnames" => ("EnableDnsHostnames", own.has_hostnames),
            _ => ("EnableNetworkAddressUsageMetrics", false),
        };
        reply(json!({"VpcId": own.id, name: {"Value": value}}))
    }
}

impl Handler for ec2::ModifyVpcAttribute {
    const TAKES: &str = "EnableDnsHostnames EnableDnsSupport VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let change = move |own: &mut Vpc| {
            own.has_dns = flag(input.enable_dns_support, own.has_dns);
            own.has_hostnames = flag(input.enable_dns_hostnames, own.has_hostnames);
            Ok(())
        };
        call.write(move |tx| network::edit(tx, &input.vpc_id, change))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::CreateSubnet {
    const TAKES: &str = "AvailabilityZone AvailabilityZoneId CidrBlock TagSpecifications VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, ["subnet-", &input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let usual = call.policy().zones(Some(call.account())).into_iter().next();
        let own = Subnet {
            vpc: input.vpc_id.into(),
            range: range(input.cidr_block.as_deref())?,
            zone: input
                .availability_zone
                .or(input.availability_zone_id)
                .or(usual)
                .unwrap_or_default(),
            is_default: false,
            maps_public_ip: false,
        };
        let tags = specified(input.tag_specifications, "subnet");
        let (id, state) = call.write(move |tx| vpcs::create_subnet(tx, own, tags)).await?;
        reply(json!({"Subnet": subnet(&call, &state, state.find::<Subnet>(&id)?).1}))
    }
}

impl Handler for ec2::DeleteSubnet {
    const TAKES: &str = "SubnetId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.subnet_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| vpcs::delete_subnet(tx, &input.subnet_id))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::DescribeSubnets {
    const TAKES: &str = "Filters MaxResults NextToken SubnetIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state.all().map(|own| subnet(&call, &state, own));
        describe!(
            call,
            input,
            subnet_ids,
            "Subnets",
            Subnet::MISSING,
            all,
            facts![
                "availability-zone" => "AvailabilityZone",
                "availability-zone-id" => "AvailabilityZone",
                "availabilityZone" => "AvailabilityZone",
                "cidr-block" => "CidrBlock",
                "cidrBlock" => "CidrBlock",
                "default-for-az" => "DefaultForAz",
                "defaultForAz" => "DefaultForAz",
                "map-public-ip-on-launch" => "MapPublicIpOnLaunch",
                "state" => "State",
                "subnet-id" => "SubnetId",
                "vpc-id" => "VpcId",
            ]
        )
    }
}

impl Handler for ec2::ModifySubnetAttribute {
    const TAKES: &str = "MapPublicIpOnLaunch SubnetId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.subnet_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let change = move |own: &mut Subnet| {
            own.maps_public_ip = flag(input.map_public_ip_on_launch, own.maps_public_ip);
            Ok(())
        };
        call.write(move |tx| network::edit(tx, &input.subnet_id, change))
            .await
            .and(Ok(Default::default()))
    }
}

fn interfaces(call: &Call, state: &State) -> Vec<Shown> {
    let of_tasks = state.networked_tasks().filter_map(|(task, _)| {
        Some((interface_id(task.id), format!("task {}", task.id), task.interface()?.clone()))
    });
    let of_balancers = state.all::<LoadBalancer>().flat_map(|own| {
        own.body.addresses.values().filter_map(move |address| {
            let subnet = own
                .subnets
                .iter()
                .find(|id| state.find::<Subnet>(id).is_ok_and(|it| it.range.contains(address)))?
                .clone();
            let interface = Interface {
                vpc: own.vpc.clone(),
                subnet,
                address: *address,
                security_groups: own.security_groups.clone(),
            };
            let id = format!("eni-0{:016x}", digest(&format!("{} {address}", own.id)));
            Some((id, own.id.replace(LoadBalancer::PREFIX, "ELB "), interface))
        })
    });
    let show = |(id, description, own): (String, String, Interface)| {
        let groups: Value = own.security_groups.iter().map(|id| json!({"GroupId": id})).collect();
        let json = json!({
            "NetworkInterfaceId": id, "Description": description, "Status": "in-use",
            "VpcId": own.vpc, "SubnetId": own.subnet, "Groups": groups,
            "PrivateIpAddress": own.address, "MacAddress": mac_address(own.address),
            "RequesterManaged": true, "OwnerId": call.account().id,
        });
        (id, json, Ec2Tags::new())
    };
    of_tasks.chain(of_balancers).map(show).collect()
}

impl Handler for ec2::DescribeNetworkInterfaces {
    const TAKES: &str = "Filters MaxResults NextToken NetworkInterfaceIds \
        IncludeManagedResources";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = interfaces(&call, &state).into_iter();
        describe!(
            call,
            input,
            network_interface_ids,
            "NetworkInterfaces",
            "InvalidNetworkInterfaceID.NotFound",
            all,
            facts![
                "attachment.instance-owner-id" => "Attachment/InstanceOwnerId",
                "description" => "Description",
                "group-id" => "Groups/GroupId",
                "network-interface-id" => "NetworkInterfaceId",
                "private-ip-address" => "PrivateIpAddress",
                "requester-id" => "RequesterId",
                "status" => "Status",
                "subnet-id" => "SubnetId",
                "vpc-id" => "VpcId",
            ]
        )
    }
}
