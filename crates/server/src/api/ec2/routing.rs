//! Internet gateways, route tables and network ACLs. They are recorded, and steer nothing.

use super::listing::{Shown, arns, describe, facts, range, shown, twin};
use super::tags::specified;
use aws::ec2;
use control::network::vpcs;
use model::network::vpc::*;
use serde_json::{Value, json};

use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::{self, Found};
use model::Name;
use model::capacity::Ec2Tags;
use model::network::Kind;

fn gateway(call: &Call, own: Found<'_, InternetGateway>) -> Shown {
    let attached: Value =
        own.vpc.iter().map(|vpc| json!({"VpcId": vpc, "State": "attached"})).collect();
    shown(
        own.id,
        own.tags,
        json!({"InternetGatewayId": own.id, "Attachments": attached, "OwnerId": call.account().id}),
    )
}

fn table(call: &Call, state: &State, own: Found<'_, RouteTable>) -> Shown {
    let route = |to: String, by: &str| {
        let origin = if by == "local" { "CreateRouteTable" } else { "CreateRoute" };
        json!({"DestinationCidrBlock": to, "GatewayId": by, "Origin": origin, "State": "active"})
    };
    let local = state.find::<Vpc>(&own.vpc).map(|vpc| route(vpc.range.to_string(), "local"));
    let routes: Value =
        local.into_iter().chain(own.routes.iter().map(|(to, by)| route(to.clone(), by))).collect();
    let users = own.subnets.iter().map(Some).chain(own.is_main.then_some(None)).map(|subnet| {
        json!({
            "RouteTableAssociationId": twin("rtbassoc", subnet.unwrap_or(own.id)),
            "RouteTableId": own.id, "SubnetId": subnet, "Main": subnet.is_none(),
            "AssociationState": {"State": "associated"},
        })
    });
    shown(
        own.id,
        own.tags,
        json!({
            "RouteTableId": own.id, "VpcId": own.vpc, "Routes": routes,
            "Associations": Value::from_iter(users), "OwnerId": call.account().id,
        }),
    )
}

/// The default one, which lets everything through. There can be no other.
fn acl(call: &Call, state: &State, vpc: &Name) -> Shown {
    let id = twin("acl", vpc);
    let entries = [
        (false, 100, "allow"),
        (false, 32767, "deny"),
        (true, 100, "allow"),
        (true, 32767, "deny"),
    ]
    .map(|(is_egress, number, action)| {
        json!({
            "CidrBlock": "0.0.0.0/0", "Protocol": "-1",
            "Egress": is_egress, "RuleNumber": number, "RuleAction": action,
        })
    });
    let subnets = state.all::<Subnet>().filter(|it| it.vpc == *vpc).map(|it| {
        json!({"NetworkAclAssociationId": twin("aclassoc", it.id), "NetworkAclId": id, "SubnetId": it.id})
    });
    shown(
        &id,
        &Ec2Tags::new(),
        json!({
            "NetworkAclId": id, "VpcId": vpc, "IsDefault": true, "Entries": entries,
            "Associations": Value::from_iter(subnets), "OwnerId": call.account().id,
        }),
    )
}

fn coded(code: &'static str, message: &str) -> control::Error {
    control::Error::Coded(code, message.to_owned())
}

impl Handler for ec2::CreateInternetGateway {
    const TAKES: &str = "TagSpecifications";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, ["igw-"])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let tags = specified(input.tag_specifications, "internet-gateway");
        let (id, state) = call.write(move |tx| vpcs::create_internet_gateway(tx, tags)).await?;
        reply(json!({"InternetGateway": gateway(&call, state.find::<InternetGateway>(&id)?).1}))
    }
}

impl Handler for ec2::DeleteInternetGateway {
    const TAKES: &str = "InternetGatewayId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.internet_gateway_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| vpcs::delete_internet_gateway(tx, &input.internet_gateway_id))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::AttachInternetGateway {
    const TAKES: &str = "InternetGatewayId VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.internet_gateway_id, &input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let vpc = call.seen.find::<Vpc>(&input.vpc_id)?.id.clone();
        let attach = |own: &mut InternetGateway| match own.vpc.replace(vpc) {
            None => Ok(()),
            Some(_) => Err(coded("Resource.AlreadyAssociated", "The gateway is attached already.")),
        };
        call.write(move |tx| network::edit(tx, &input.internet_gateway_id, attach))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::DetachInternetGateway {
    const TAKES: &str = "InternetGatewayId VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.internet_gateway_id, &input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let detach = move |own: &mut InternetGateway| {
            let vpc = own.vpc.take_if(|vpc| **vpc == *input.vpc_id);
            vpc.map(drop).ok_or_else(|| {
                coded("Gateway.NotAttached", "The gateway is not attached to that VPC.")
            })
        };
        call.write(move |tx| network::edit(tx, &input.internet_gateway_id, detach))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::DescribeInternetGateways {
    const TAKES: &str = "Filters MaxResults NextToken InternetGatewayIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state.all().map(|own| gateway(&call, own));
        describe!(
            call,
            input,
            internet_gateway_ids,
            "InternetGateways",
            InternetGateway::MISSING,
            all,
            facts![
                "attachment.vpc-id" => "Attachments/VpcId",
                "internet-gateway-id" => "InternetGatewayId",
            ]
        )
    }
}

impl Handler for ec2::CreateRouteTable {
    const TAKES: &str = "ClientToken TagSpecifications VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, ["rtb-", &input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let tags = specified(input.tag_specifications, "route-table");
        let (id, state) =
            call.write(move |tx| vpcs::create_route_table(tx, &input.vpc_id, tags)).await?;
        reply(json!({"RouteTable": table(&call, &state, state.find::<RouteTable>(&id)?).1}))
    }
}

impl Handler for ec2::DeleteRouteTable {
    const TAKES: &str = "RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        call.write(move |tx| vpcs::delete_route_table(tx, &input.route_table_id))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::DescribeRouteTables {
    const TAKES: &str = "Filters MaxResults NextToken RouteTableIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state.all().map(|own| table(&call, &state, own));
        describe!(
            call,
            input,
            route_table_ids,
            "RouteTables",
            RouteTable::MISSING,
            all,
            facts![
                "association.main" => "Associations/Main",
                "association.route-table-association-id" => "Associations/RouteTableAssociationId",
                "association.subnet-id" => "Associations/SubnetId",
                "route-table-id" => "RouteTableId",
                "vpc-id" => "VpcId",
            ]
        )
    }
}

impl Handler for ec2::CreateRoute {
    const TAKES: &str = "DestinationCidrBlock GatewayId RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let to = range(input.destination_cidr_block.as_deref())?.to_string();
        let by = call
            .seen
            .find::<InternetGateway>(&input.gateway_id.unwrap_or_default())?
            .id
            .to_string();
        let add = |own: &mut RouteTable| match own.routes.insert(to, by) {
            Some(_) => {
                Err(coded("RouteAlreadyExists", "The table has a route to that destination."))
            }
            None if own.routes.len() > 1000 => {
                Err(coded("RouteLimitExceeded", "A table has 1000 routes at most."))
            }
            None => Ok(()),
        };
        call.write(move |tx| network::edit(tx, &input.route_table_id, add)).await?;
        reply(json!({"Return": true}))
    }
}

impl Handler for ec2::DeleteRoute {
    const TAKES: &str = "DestinationCidrBlock RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let to = range(input.destination_cidr_block.as_deref())?.to_string();
        let remove = move |own: &mut RouteTable| {
            own.routes
                .remove(&to)
                .map(drop)
                .ok_or_else(|| coded("InvalidRoute.NotFound", "The table has no such route."))
        };
        call.write(move |tx| network::edit(tx, &input.route_table_id, remove))
            .await
            .and(Ok(Default::default()))
    }
}

impl Handler for ec2::AssociateRouteTable {
    const TAKES: &str = "RouteTableId SubnetId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let subnet = input.subnet_id.unwrap_or_default();
        let id = twin("rtbassoc", &subnet);
        call.write(move |tx| vpcs::associate(tx, &input.route_table_id, &subnet)).await?;
        reply(json!({"AssociationId": id, "AssociationState": {"State": "associated"}}))
    }
}

impl Handler for ec2::DisassociateRouteTable {
    const TAKES: &str = "AssociationId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&twin("subnet", &input.association_id)])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (was_there, _) = call
            .write(move |tx| vpcs::disassociate(tx, &twin("subnet", &input.association_id)))
            .await?;
        Ok(was_there.then(Default::default).ok_or_else(|| {
            coded("InvalidAssociationID.NotFound", "The association does not exist.")
        })?)
    }
}

impl Handler for ec2::DescribeNetworkAcls {
    const TAKES: &str = "Filters MaxResults NextToken NetworkAclIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state.all::<Vpc>().map(|vpc| acl(&call, &state, vpc.id));
        describe!(
            call,
            input,
            network_acl_ids,
            "NetworkAcls",
            "InvalidNetworkAclID.NotFound",
            all,
            facts![
                "association.subnet-id" => "Associations/SubnetId",
                "default" => "IsDefault",
                "network-acl-id" => "NetworkAclId",
                "vpc-id" => "VpcId",
            ]
        )
    }
}
