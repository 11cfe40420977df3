//! NAT gateways and their elastic addresses. They are recorded, since tasks call out through their hosts.

use aws::ec2;
use control::State;
use control::network::{self, Found, vpcs};
use model::network::Kind;
use model::network::vpc::{Address, NatGateway, Subnet};
use serde_json::{Value, json};

use super::listing::{Shown, arns, facts, list, shown};
use super::tags::specified;
use crate::api::ecs::parameters::client_token;
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::filters::is_listed;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;

fn address(call: &Call, own: Found<'_, Address>) -> Shown {
    let view = json!({
        "AllocationId": own.id, "PublicIp": own.ip, "Domain": "vpc", "PublicIpv4Pool": "amazon",
        "NetworkBorderGroup": call.account().region,
    });
    shown(own.id, own.tags, view)
}

fn gateway(state: &State, own: Found<'_, NatGateway>) -> Shown {
    let ip = own.address.as_ref().and_then(|id| state.find::<Address>(id).ok()).map(|it| it.ip);
    let view = json!({
        "NatGatewayId": own.id, "SubnetId": own.subnet, "State": "available", "CreateTime": time(own.created_at),
        "VpcId": state.find::<Subnet>(&own.subnet).ok().map(|it| &it.body.vpc), "AvailabilityMode": "zonal",
        "ConnectivityType": if ip.is_some() { "public" } else { "private" },
        "NatGatewayAddresses": [{"AllocationId": own.address, "PublicIp": ip, "IsPrimary": true, "Status": "succeeded"}],
    });
    shown(own.id, own.tags, view)
}

impl Handler for ec2::AllocateAddress {
    const TAKES: &str = "Domain TagSpecifications";

    fn resources(_: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [Address::PREFIX])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let tags = specified(input.tag_specifications, "elastic-ip");
        let (id, state) = call.write(move |tx| vpcs::allocate_address(tx, tags)).await?;
        reply(
            json!({"AllocationId": id, "PublicIp": state.find::<Address>(&id)?.ip, "Domain": "vpc"}),
        )
    }
}

impl Handler for ec2::ReleaseAddress {
    /// There is one border group.
    const TAKES: &str = "AllocationId NetworkBorderGroup";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [input.allocation_id.as_deref().unwrap_or_default()])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = input.allocation_id.unwrap_or_default();
        call.write(move |tx| vpcs::release_address(tx, &id)).await.and(Ok(Default::default()))
    }
}

impl Handler for ec2::DescribeAddresses {
    const TAKES: &str = "AllocationIds Filters PublicIps";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call
            .seen
            .all::<Address>()
            .filter(|it| is_listed(&input.public_ips, &it.ip.to_string()));
        let (found, _) = list(
            &call,
            (Address::MISSING, &input.allocation_ids, &input.filters),
            (None, &None),
            all.map(|own| address(&call, own)).collect(),
            facts!["allocation-id" => "AllocationId", "domain" => "Domain", "public-ip" => "PublicIp"],
        )?;
        reply(json!({"Addresses": found}))
    }
}

impl Handler for ec2::DescribeAddressesAttribute {
    /// The one attribute is a reverse record, which none has.
    const TAKES: &str = "AllocationIds Attribute";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call.seen.all::<Address>().filter(|it| is_listed(&input.allocation_ids, it.id));
        reply(
            json!({"Addresses": Value::from_iter(all.map(|it| json!({"AllocationId": it.id, "PublicIp": it.ip})))}),
        )
    }
}

impl Handler for ec2::CreateNatGateway {
    const TAKES: &str =
        "AllocationId AvailabilityMode ClientToken ConnectivityType SubnetId TagSpecifications";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [NatGateway::PREFIX, input.subnet_id.as_deref().unwrap_or_default()])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        refuse_any([(
            "regional NAT gateways",
            input.availability_mode.is_some_and(|it| it.as_str() != "zonal"),
        )])?;
        if input.connectivity_type.is_some_and(|it| it.as_str() == "private")
            == input.allocation_id.is_some()
        {
            return Err(invalid(
                "A public NAT gateway needs an AllocationId, and a private one has none.",
            ));
        }
        let own = NatGateway {
            subnet: input.subnet_id.unwrap_or_default().into(),
            address: input.allocation_id.map(Into::into),
            client_token: client_token(input.client_token, 64)?,
        };
        let tags = specified(input.tag_specifications, "natgateway");
        let (id, state) = call.write(move |tx| vpcs::create_nat_gateway(tx, own, tags)).await?;
        reply(json!({"NatGateway": gateway(&state, state.find(&id)?).1}))
    }
}

impl Handler for ec2::DeleteNatGateway {
    const TAKES: &str = "NatGatewayId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.nat_gateway_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let answer = reply(json!({"NatGatewayId": input.nat_gateway_id}));
        call.write(move |tx| network::remove::<NatGateway>(tx, &input.nat_gateway_id))
            .await
            .and(answer)
    }
}

impl Handler for ec2::DescribeNatGateways {
    const TAKES: &str = "Filter MaxResults NatGatewayIds NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (found, token) = list(
            &call,
            (NatGateway::MISSING, &input.nat_gateway_ids, &input.filter),
            (input.max_results, &input.next_token),
            call.seen.all().map(|own| gateway(&call.seen, own)).collect(),
            facts!["nat-gateway-id" => "NatGatewayId", "state" => "State", "subnet-id" => "SubnetId", "vpc-id" => "VpcId"],
        )?;
        reply(json!({"NatGateways": found, "NextToken": token}))
    }
}
