//! Internet gateways and route tables. They are recorded, and steer nothing.

use super::listing::{Shown, arns, describe, facts, range, shown, twin};
use super::tags::specified;
use aws::ec2;
use control::network::vpcs;
use model::network::vpc::*;
use serde_json::{Value, json};

use crate::api::errors::{Result, invalid};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::State;
use control::network::{self, Found};
use model::network::Kind;

fn gateway(call: &Call, own: Found<'_, InternetGateway>) -> Shown {
    let attached: Value =
        own.vpc.iter().map(|vpc| json!({"VpcId": vpc, "State": "available"})).collect();
    shown(
        own.id,
        own.tags,
        json!({"InternetGatewayId": own.id, "Attachments": attached, "OwnerId": call.account().id}),
    )
}

fn table(call: &Call, state: &State, own: Found<'_, RouteTable>) -> Shown {
    let route = |to: String, by: &str| {
        let origin = if by == "local" { "CreateRouteTable" } else { "CreateRoute" };
        let kind = if by.starts_with(NatGateway::PREFIX) { "NatGatewayId" } else { "GatewayId" };
        json!({"DestinationCidrBlock": to, kind: by, "Origin": origin, "State": "active"})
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

pub(super) fn coded(code: &'static str, message: &str) -> control::Error {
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

/// `is_new` is whether the table must lack the destination, or have it.
async fn put_route(
    call: &Call,
    table: String,
    to: Option<String>,
    by: [Option<String>; 2],
    is_new: bool,
) -> Result<()> {
    let to = range(to.as_deref())?.to_string();
    let by = match by {
        [Some(id), None] if !id.starts_with(NatGateway::PREFIX) => {
            call.seen.find::<InternetGateway>(&id)?.id.to_string()
        }
        [Some(id), None] | [None, Some(id)] => call.seen.find::<NatGateway>(&id)?.id.to_string(),
        _ => return Err(invalid("Give one of GatewayId and NatGatewayId.")),
    };
    let put = move |own: &mut RouteTable| match own.routes.insert(to, by) {
        Some(_) if is_new => {
            Err(coded("RouteAlreadyExists", "The table has a route to that destination."))
        }
        None if !is_new => Err(coded("InvalidRoute.NotFound", "The table has no such route.")),
        _ if own.routes.len() > 1000 => {
            Err(coded("RouteLimitExceeded", "A table has 1000 routes at most."))
        }
        _ => Ok(()),
    };
    call.write(move |tx| network::edit(tx, &table, put)).await.map(drop)
}

impl Handler for ec2::CreateRoute {
    const TAKES: &str = "DestinationCidrBlock GatewayId NatGatewayId RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        put_route(
            &call,
            input.route_table_id,
            input.destination_cidr_block,
            [input.gateway_id, input.nat_gateway_id],
            true,
        )
        .await?;
        reply(json!({"Return": true}))
    }
}

impl Handler for ec2::ReplaceRoute {
    const TAKES: &str = "DestinationCidrBlock GatewayId NatGatewayId RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let by = [input.gateway_id, input.nat_gateway_id];
        put_route(&call, input.route_table_id, input.destination_cidr_block, by, false)
            .await
            .and(Ok(Default::default()))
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

impl Handler for ec2::ReplaceRouteTableAssociation {
    const TAKES: &str = "AssociationId RouteTableId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.route_table_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let subnet = twin("subnet", &input.association_id);
        let replace = move |tx: &mut control::Tx<'_>| match vpcs::disassociate(tx, &subnet)? {
            true => vpcs::associate(tx, &input.route_table_id, &subnet),
            false => Err(coded(
                "InvalidAssociationID.NotFound",
                "No subnet has that association. The main table cannot be replaced.",
            )),
        };
        call.write(replace).await?;
        reply(
            json!({"NewAssociationId": input.association_id, "AssociationState": {"State": "associated"}}),
        )
    }
}
