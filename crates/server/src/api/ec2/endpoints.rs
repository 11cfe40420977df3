//! VPC endpoints. They are recorded, since AWS's services are not here to be reached.

use aws::ec2;
use control::network::{self, Found, vpcs};
use model::Name;
use model::network::Kind;
use model::network::vpc::{RouteTable, SecurityGroup, Subnet, VpcEndpoint};
use serde_json::{Value, json};

use super::listing::{Shown, arns, describe, facts, shown};
use super::tags::specified;
use crate::api::ecs::parameters::client_token;
use crate::api::ecs::views::time;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::filters::Facts;
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;

const LONGEST_POLICY: usize = 20_480;

fn endpoint(call: &Call, own: Found<'_, VpcEndpoint>) -> Shown {
    let members = |prefix| own.members.iter().filter(move |id| id.starts_with(prefix));
    let groups = members(SecurityGroup::PREFIX).map(|id| json!({"GroupId": id}));
    let view = json!({
        "VpcEndpointId": own.id, "VpcId": own.vpc, "ServiceName": own.service, "State": "available",
        "VpcEndpointType": if own.is_interface { "Interface" } else { "Gateway" },
        "PolicyDocument": own.policy, "PrivateDnsEnabled": own.has_private_dns, "IpAddressType": "ipv4",
        "RouteTableIds": Vec::from_iter(members(RouteTable::PREFIX)), "Groups": Value::from_iter(groups),
        "SubnetIds": Vec::from_iter(members(Subnet::PREFIX)), "OwnerId": call.account().id,
        "CreationTimestamp": time(own.created_at), "RequesterManaged": false,
    });
    shown(own.id, own.tags, view)
}

fn names(lists: [Option<Vec<String>>; 3]) -> Vec<Name> {
    lists.into_iter().flatten().flatten().map(Name::from).collect()
}

fn policy(text: Option<String>) -> Result<Option<String>> {
    let is_valid =
        |it: &String| it.len() <= LONGEST_POLICY && serde_json::from_str::<Value>(it).is_ok();
    match text.iter().all(is_valid) {
        true => Ok(text),
        false => Err(invalid(format!("A policy is JSON of up to {LONGEST_POLICY} bytes."))),
    }
}

impl Handler for ec2::CreateVpcEndpoint {
    const TAKES: &str = "ClientToken PolicyDocument PrivateDnsEnabled RouteTableIds SecurityGroupIds \
        ServiceName SubnetIds TagSpecifications VpcEndpointType VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [VpcEndpoint::PREFIX, &input.vpc_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let kind = input.vpc_endpoint_type.map_or("Gateway", |it| it.as_str());
        let service = input.service_name.unwrap_or_default();
        let is_of_aws = service.len() <= 255
            && service.starts_with("com.amazonaws.")
            && !service.contains(".vpce.");
        refuse_any([
            ("endpoints but Gateway and Interface", !["Gateway", "Interface"].contains(&kind)),
            ("endpoints to any service but AWS's own", !is_of_aws),
        ])?;
        let members = names([input.route_table_ids, input.security_group_ids, input.subnet_ids]);
        let own = VpcEndpoint {
            vpc: input.vpc_id.into(),
            service,
            is_interface: kind == "Interface",
            has_private_dns: input.private_dns_enabled == Some(true),
            policy: policy(input.policy_document)?,
            members: members.into_iter().collect(),
            client_token: client_token(input.client_token, 64)?,
        };
        let tags = specified(input.tag_specifications, "vpc-endpoint");
        let (id, state) = call.write(move |tx| vpcs::create_endpoint(tx, own, tags)).await?;
        reply(json!({"VpcEndpoint": endpoint(&call, state.find(&id)?).1}))
    }
}

impl Handler for ec2::ModifyVpcEndpoint {
    const TAKES: &str = "AddRouteTableIds AddSecurityGroupIds AddSubnetIds PolicyDocument PrivateDnsEnabled \
        RemoveRouteTableIds RemoveSecurityGroupIds RemoveSubnetIds ResetPolicy VpcEndpointId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.vpc_endpoint_id])
    }

    async fn handle(call: Call, it: Self::Input) -> Result<Self::Output> {
        let added = names([it.add_route_table_ids, it.add_security_group_ids, it.add_subnet_ids]);
        let removed =
            names([it.remove_route_table_ids, it.remove_security_group_ids, it.remove_subnet_ids]);
        let (id, policy) = (it.vpc_endpoint_id, policy(it.policy_document)?);
        call.write(move |tx| {
            vpcs::check_members(tx, &tx.find::<VpcEndpoint>(&id)?.vpc, added.iter())?;
            network::edit(tx, &id, |own: &mut VpcEndpoint| {
                own.members.retain(|id| !removed.contains(id));
                own.members.extend(added);
                own.policy = policy.or(own.policy.take().filter(|_| it.reset_policy != Some(true)));
                own.has_private_dns = it.private_dns_enabled.unwrap_or(own.has_private_dns);
                Ok(())
            })
        })
        .await?;
        reply(json!({"Return": true}))
    }
}

impl Handler for ec2::DeleteVpcEndpoints {
    const TAKES: &str = "VpcEndpointIds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        let each = input.vpc_endpoint_ids.iter().map(|id| arns(call, [id]));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let ids = input.vpc_endpoint_ids;
        call.write(move |tx| ids.iter().try_for_each(|id| network::remove::<VpcEndpoint>(tx, id)))
            .await?;
        reply(json!({"Unsuccessful": []}))
    }
}

impl Handler for ec2::DescribeVpcEndpoints {
    const TAKES: &str = "Filters MaxResults NextToken VpcEndpointIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let all = call.seen.all().map(|own| endpoint(&call, own));
        let facts: &Facts<Shown> = facts![
            "service-name" => "ServiceName", "vpc-endpoint-id" => "VpcEndpointId",
            "vpc-endpoint-type" => "VpcEndpointType", "vpc-id" => "VpcId",
        ];
        describe!(call, input, vpc_endpoint_ids, "VpcEndpoints", VpcEndpoint::MISSING, all, facts)
    }
}

/// Those of AWS's services, of which none has addresses here.
impl Handler for ec2::DescribePrefixLists {
    const TAKES: &str = "Filters MaxResults NextToken PrefixListIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (missing, all) = ("InvalidPrefixListId.NotFound", std::iter::empty());
        let facts: &Facts<Shown> =
            facts!["prefix-list-id" => "PrefixListId", "prefix-list-name" => "PrefixListName"];
        describe!(call, input, prefix_list_ids, "PrefixLists", missing, all, facts)
    }
}
