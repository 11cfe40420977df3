//! Each VPC's default network ACL. It filters nothing, so it takes no entry that would.

use aws::ec2;
use control::State;
use control::network::{self, vpcs};
use model::Name;
use model::network::vpc::{AclEntry, NetworkAcl, Subnet, Vpc};
use serde_json::{Value, json};

use super::listing::{Shown, arns, describe, facts, shown, twin};
use super::routing::coded;
use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};

/// Of the entry that denies the rest.
const LAST: i32 = 32767;

fn acl(call: &Call, state: &State, vpc: &Name) -> Shown {
    let id = vpcs::acl_id(vpc);
    let (own, tags) = state
        .find::<NetworkAcl>(&id)
        .map(|it| (it.body.clone(), it.tags.clone()))
        .unwrap_or_default();
    let ends = [false, true].map(|is_egress| AclEntry { is_egress, number: LAST, is_ipv6: false });
    let entries = own.entries.iter().chain(&ends).map(|it| {
        let (kind, range) = if it.is_ipv6 { ("Ipv6CidrBlock", "::/0") } else { ("CidrBlock", "0.0.0.0/0") };
        let action = if it.number == LAST { "deny" } else { "allow" };
        json!({kind: range, "Protocol": "-1", "Egress": it.is_egress, "RuleNumber": it.number, "RuleAction": action})
    });
    let subnets = state.all::<Subnet>().filter(|it| it.vpc == *vpc).map(|it| {
        json!({"NetworkAclAssociationId": twin("aclassoc", it.id), "NetworkAclId": id, "SubnetId": it.id})
    });
    let view = json!({
        "NetworkAclId": id, "VpcId": vpc, "IsDefault": true, "Entries": Value::from_iter(entries),
        "Associations": Value::from_iter(subnets), "OwnerId": call.account().id,
    });
    shown(&id, &tags, view)
}

async fn edit(
    call: &Call,
    id: String,
    change: impl FnOnce(&mut NetworkAcl) -> control::Result<()> + Send + 'static,
) -> Result<aws::Empty> {
    call.write(move |tx| vpcs::store_acl(tx, &id).and_then(|()| network::edit(tx, &id, change)))
        .await
        .and(Ok(aws::Empty {}))
}

impl Handler for ec2::CreateNetworkAclEntry {
    /// Ports and ICMP's types mean nothing for all protocols.
    const TAKES: &str = "CidrBlock Egress IcmpTypeCode Ipv6CidrBlock NetworkAclId PortRange Protocol RuleAction RuleNumber";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.network_acl_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let range = input.cidr_block.as_deref().xor(input.ipv6_cidr_block.as_deref());
        let is_open = matches!(
            (input.rule_action.as_str(), &*input.protocol, range),
            ("allow", "-1", Some("0.0.0.0/0" | "::/0"))
        );
        refuse_any([("a network ACL's entry that filters. Use security groups", !is_open)])?;
        let new = AclEntry {
            is_egress: input.egress,
            number: input.rule_number,
            is_ipv6: input.ipv6_cidr_block.is_some(),
        };
        if !(1..LAST).contains(&new.number) {
            return Err(invalid("RuleNumber must be from 1 to 32766."));
        }
        let add = move |own: &mut NetworkAcl| {
            if own.entries.iter().any(|it| (it.is_egress, it.number) == (new.is_egress, new.number))
            {
                return Err(coded(
                    "NetworkAclEntryAlreadyExists",
                    "The ACL has an entry with that number.",
                ));
            }
            own.entries.push(new);
            (own.entries.len() <= 80)
                .then_some(())
                .ok_or(coded("NetworkAclEntryLimitExceeded", "An ACL has 80 entries at most."))
        };
        edit(&call, input.network_acl_id, add).await
    }
}

impl Handler for ec2::DeleteNetworkAclEntry {
    const TAKES: &str = "Egress NetworkAclId RuleNumber";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.network_acl_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let remove =
            move |own: &mut NetworkAcl| {
                let found = own
                    .entries
                    .iter()
                    .position(|it| (it.is_egress, it.number) == (input.egress, input.rule_number));
                own.entries.remove(found.ok_or(coded(
                    "InvalidNetworkAclEntry.NotFound",
                    "The ACL has no such entry.",
                ))?);
                Ok(())
            };
        edit(&call, input.network_acl_id, remove).await
    }
}

impl Handler for ec2::ReplaceNetworkAclAssociation {
    const TAKES: &str = "AssociationId NetworkAclId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.network_acl_id])
    }

    /// A subnet can have only the ACL that it has.
    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let subnet = call.seen.find::<Subnet>(&twin("subnet", &input.association_id));
        let subnet = subnet.map_err(|_| {
            coded("InvalidAssociationID.NotFound", "The association does not exist.")
        })?;
        match *vpcs::acl_id(&subnet.vpc) == *input.network_acl_id {
            true => crate::api::reply(json!({"NewAssociationId": input.association_id})),
            false => Err(invalid("The ACL is not that of the subnet's VPC.")),
        }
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
