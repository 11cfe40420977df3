use std::collections::BTreeMap;

use super::listing::{Shown, arns, describe, facts, shown};
use super::tags::specified;
use crate::api::ecs::parameters::{check_batch, convert, text as text_of};
use crate::api::filters::is_listed;
use aws::{Error, ec2};
use control::network::security_groups;
use model::network::vpc::*;
use serde_json::{Value, json};

use crate::api::errors::{Result, invalid, refuse_any};
use crate::api::handler::{Call, Handler, any_resource};
use crate::api::reply;
use control::network::Found;
use model::Name;
use model::capacity::Ec2Tags;
use model::network::Kind;

type Asked = Vec<(Permission, Option<String>)>;

const PROTOCOLS: [(&str, u8); 4] = [("icmp", ICMP), ("icmpv6", 58), ("tcp", TCP), ("udp", UDP)];

/// Four calls have these parameters in common, but not a type.
macro_rules! permissions {
    ($input:ident, $is_egress:literal) => {{
        let flat = $input.ip_protocol.is_some().then(|| ec2::IpPermission {
            ip_protocol: $input.ip_protocol,
            from_port: $input.from_port,
            to_port: $input.to_port,
            ip_ranges: Some(vec![ec2::IpRange { cidr_ip: $input.cidr_ip, description: None }]),
            ..Default::default()
        });
        let all = $input.ip_permissions.into_iter().flatten().chain(flat);
        all.map(|each| read(each, $is_egress)).collect::<Result<Vec<_>>>()?.concat()
    }};
}

fn read(given: ec2::IpPermission, is_egress: bool) -> Result<Asked> {
    refuse_any([("prefix lists", given.prefix_list_ids.is_some_and(|all| !all.is_empty()))])?;
    let text = given.ip_protocol.unwrap_or_default().to_lowercase();
    let named = PROTOCOLS.iter().find(|(name, _)| *name == text).map(|(_, number)| *number);
    let protocol = match named.or(text.parse().ok()) {
        None if text != "-1" && text != "all" => {
            return Err(invalid(format!("'{text:.50}' is not an IP protocol.")));
        }
        protocol => protocol,
    };
    let ports = match (protocol, given.from_port.unwrap_or(-1), given.to_port.unwrap_or(-1)) {
        (Some(TCP | UDP), first @ 0.., last @ ..=65535) if first <= last => (first, last),
        (Some(ICMP | 58), kind @ -1..=255, code @ -1..=255) => (kind, code),
        (Some(TCP | UDP | ICMP | 58), first, last) => {
            return Err(invalid(format!("{first} to {last} is not a range for {text}.")));
        }
        _ => (-1, -1),
    };
    let ranges = given.ip_ranges.into_iter().flatten().map(|it| (it.cidr_ip, it.description));
    let ranges = ranges
        .chain(given.ipv6_ranges.into_iter().flatten().map(|it| (it.cidr_ipv6, it.description)))
        .map(|(text, description)| {
            let text = text.unwrap_or_default();
            let range: IpNet =
                text.parse().map_err(|_| invalid(format!("'{text:.100}' is not a CIDR block.")))?;
            Ok((Peer::Range(range.trunc()), description))
        });
    let groups = given
        .user_id_group_pairs
        .into_iter()
        .flatten()
        .map(|it| Ok((Peer::Group(it.group_id.unwrap_or_default().into()), it.description)));
    let rule = |each: Result<_>| {
        let (peer, description) = each?;
        Ok((
            Permission { is_egress, protocol, ports, peer },
            text_of("Description", description, 255)?,
        ))
    };
    ranges.chain(groups).map(rule).collect()
}

/// A name is one of the default VPC's.
fn group_id(call: &Call, id: Option<&String>, name: &Option<String>) -> Result<Name> {
    let Some(name) = name.as_ref().filter(|_| id.is_none()) else {
        return Ok(id.map_or("", String::as_str).into());
    };
    let found = call.seen.group_named(call.seen.default_vpc()?.id, name);
    Ok(found.ok_or_else(|| {
        Error::new(SecurityGroup::MISSING, format!("The default VPC has no group '{name:.255}'."))
    })?)
}

async fn authorize(call: &Call, group: Name, asked: Asked, tags: Ec2Tags) -> Result<Value> {
    check_batch("IpPermissions", &asked, 1000)?;
    let id = group.clone();
    let (added, _) =
        call.write(move |tx| security_groups::authorize(tx, &id, asked, &tags)).await?;
    let rules: Value = added.iter().map(|own| rule(call, &group, own).1).collect();
    Ok(json!({"Return": true, "SecurityGroupRules": rules}))
}

async fn revoke(
    call: &Call,
    group: Name,
    is_egress: bool,
    ids: Option<Vec<String>>,
    asked: Asked,
) -> Result<Value> {
    let (ids, asked) = (ids.unwrap_or_default(), Vec::from_iter(asked.into_iter().map(|it| it.0)));
    check_batch("IpPermissions", &vec![(); ids.len() + asked.len()], 1000)?;
    call.write(move |tx| security_groups::revoke(tx, &group, is_egress, &ids, &asked)).await?;
    Ok(json!({"Return": true}))
}

fn protocol(own: &Permission) -> String {
    let named = PROTOCOLS
        .iter()
        .find(|(_, number)| Some(*number) == own.protocol)
        .map(|(name, _)| (*name).to_owned());
    named.or(own.protocol.map(|number| number.to_string())).unwrap_or("-1".to_owned())
}

fn rule(call: &Call, group: &str, own: &SecurityRule) -> Shown {
    let (Permission { is_egress, ports, peer, .. }, account) = (&own.permission, call.account());
    let arn = account.arn("ec2", format_args!("security-group-rule/{}", own.id));
    let mut json = json!({
        "SecurityGroupRuleId": own.id, "SecurityGroupRuleArn": arn, "GroupId": group,
        "GroupOwnerId": account.id, "IsEgress": is_egress, "Description": own.description,
        "IpProtocol": protocol(&own.permission), "FromPort": ports.0, "ToPort": ports.1,
    });
    match peer {
        Peer::Range(IpNet::V4(range)) => json["CidrIpv4"] = json!(range),
        Peer::Range(IpNet::V6(range)) => json["CidrIpv6"] = json!(range),
        Peer::Group(id) => {
            json["ReferencedGroupInfo"] = json!({"GroupId": id, "UserId": account.id})
        }
    }
    shown(&own.id, &own.tags, json)
}

fn group(call: &Call, own: Found<'_, SecurityGroup>) -> Shown {
    let (mut lists, account) = ([BTreeMap::new(), BTreeMap::new()], call.account());
    for SecurityRule { permission: it, description, .. } in &own.rules {
        let ports = it.protocol.map(|_| it.ports);
        let entry = lists[usize::from(it.is_egress)].entry((it.protocol, ports)).or_insert_with(|| {
            json!({
                "IpProtocol": protocol(it), "FromPort": ports.map(|it| it.0), "ToPort": ports.map(|it| it.1),
                "IpRanges": [], "Ipv6Ranges": [], "UserIdGroupPairs": [], "PrefixListIds": [],
            })
        });
        let (list, mut item) = match &it.peer {
            Peer::Range(IpNet::V4(range)) => ("IpRanges", json!({"CidrIp": range})),
            Peer::Range(IpNet::V6(range)) => ("Ipv6Ranges", json!({"CidrIpv6": range})),
            Peer::Group(id) => ("UserIdGroupPairs", json!({"GroupId": id, "UserId": account.id})),
        };
        item["Description"] = json!(description);
        entry[list].as_array_mut().into_iter().for_each(|items| items.push(item.take()));
    }
    let [ingress, egress] = lists.map(|list| Value::from_iter(list.into_values()));
    let arn = account.arn("ec2", format_args!("security-group/{}", own.id));
    shown(
        own.id,
        own.tags,
        json!({
            "GroupId": own.id, "SecurityGroupArn": arn, "GroupName": own.name, "VpcId": own.vpc,
            "Description": own.description, "OwnerId": account.id,
            "IpPermissions": ingress, "IpPermissionsEgress": egress,
        }),
    )
}

impl Handler for ec2::CreateSecurityGroup {
    const TAKES: &str = "Description GroupName TagSpecifications VpcId";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, ["sg-", &vpc_id(call, &input.vpc_id)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let (vpc, tags) =
            (vpc_id(&call, &input.vpc_id)?, specified(input.tag_specifications, "security-group"));
        let (id, state) = call
            .write(move |tx| {
                security_groups::create(tx, &vpc, &input.group_name, &input.description, tags)
            })
            .await?;
        let (_, own, _) = group(&call, state.find(&id)?);
        reply(
            json!({"GroupId": id, "SecurityGroupArn": own["SecurityGroupArn"], "Tags": own["Tags"]}),
        )
    }
}

fn vpc_id(call: &Call, given: &Option<String>) -> Result<String> {
    given.clone().map_or_else(|| Ok(call.seen.default_vpc()?.id.to_string()), Ok)
}

impl Handler for ec2::DeleteSecurityGroup {
    const TAKES: &str = "GroupId GroupName";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&group_id(call, input.group_id.as_ref(), &input.group_name)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = group_id(&call, input.group_id.as_ref(), &input.group_name)?;
        let answer = json!({"Return": true, "GroupId": id});
        call.write(move |tx| security_groups::delete(tx, &id)).await.and(reply(answer))
    }
}

impl Handler for ec2::DescribeSecurityGroups {
    const TAKES: &str = "Filters MaxResults NextToken GroupIds GroupNames";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state
            .all::<SecurityGroup>()
            .filter(|it| is_listed(&input.group_names, &it.name))
            .map(|own| group(&call, own));
        describe!(
            call,
            input,
            group_ids,
            "SecurityGroups",
            SecurityGroup::MISSING,
            all,
            facts![
                "description" => "Description",
                "egress.ip-permission.group-id" => "IpPermissionsEgress/UserIdGroupPairs/GroupId",
                "group-id" => "GroupId",
                "group-name" => "GroupName",
                "ip-permission.group-id" => "IpPermissions/UserIdGroupPairs/GroupId",
                "vpc-id" => "VpcId",
            ]
        )
    }
}

impl Handler for ec2::DescribeSecurityGroupRules {
    const TAKES: &str = "Filters MaxResults NextToken SecurityGroupRuleIds";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let state = call.read();
        let all = state
            .all::<SecurityGroup>()
            .flat_map(|it| it.body.rules.iter().map(|own| rule(&call, it.id, own)));
        describe!(
            call,
            input,
            security_group_rule_ids,
            "SecurityGroupRules",
            "InvalidSecurityGroupRuleId.NotFound",
            all,
            facts![
                "group-id" => "GroupId",
                "security-group-rule-id" => "SecurityGroupRuleId",
            ]
        )
    }
}

impl Handler for ec2::AuthorizeSecurityGroupIngress {
    const TAKES: &str = "CidrIp FromPort GroupId IpPermissions IpProtocol ToPort GroupName \
        TagSpecifications";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&group_id(call, input.group_id.as_ref(), &input.group_name)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let group = group_id(&call, input.group_id.as_ref(), &input.group_name)?;
        let asked = permissions!(input, false);
        authorize(&call, group, asked, specified(input.tag_specifications, "security-group-rule"))
            .await
            .and_then(reply)
    }
}

impl Handler for ec2::AuthorizeSecurityGroupEgress {
    const TAKES: &str = "CidrIp FromPort GroupId IpPermissions IpProtocol ToPort \
        TagSpecifications";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&group_id(call, Some(&input.group_id), &None)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let group = group_id(&call, Some(&input.group_id), &None)?;
        let asked = permissions!(input, true);
        authorize(&call, group, asked, specified(input.tag_specifications, "security-group-rule"))
            .await
            .and_then(reply)
    }
}

impl Handler for ec2::RevokeSecurityGroupIngress {
    const TAKES: &str = "CidrIp FromPort GroupId IpPermissions IpProtocol ToPort GroupName \
        SecurityGroupRuleIds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&group_id(call, input.group_id.as_ref(), &input.group_name)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let group = group_id(&call, input.group_id.as_ref(), &input.group_name)?;
        let asked = permissions!(input, false);
        revoke(&call, group, false, input.security_group_rule_ids, asked).await.and_then(reply)
    }
}

impl Handler for ec2::RevokeSecurityGroupEgress {
    const TAKES: &str = "CidrIp FromPort GroupId IpPermissions IpProtocol ToPort \
        SecurityGroupRuleIds";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&group_id(call, Some(&input.group_id), &None)?])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let group = group_id(&call, Some(&input.group_id), &None)?;
        let asked = permissions!(input, true);
        revoke(&call, group, true, input.security_group_rule_ids, asked).await.and_then(reply)
    }
}

impl Handler for ec2::ModifySecurityGroupRules {
    const TAKES: &str = "GroupId SecurityGroupRules";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.group_id])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        check_batch("SecurityGroupRules", &input.security_group_rules, 1000)?;
        let change = |it: ec2::SecurityGroupRuleUpdate| {
            let own = it.security_group_rule.unwrap_or_default();
            let list = |name: &str, value: &Option<String>| {
                Vec::from_iter(
                    value.iter().map(|it| json!({name: it, "Description": own.description})),
                )
            };
            let permission = json!({
                "IpProtocol": own.ip_protocol, "FromPort": own.from_port, "ToPort": own.to_port,
                "IpRanges": list("CidrIp", &own.cidr_ipv4), "Ipv6Ranges": list("CidrIpv6", &own.cidr_ipv6),
                "UserIdGroupPairs": list("GroupId", &own.referenced_group_id), "PrefixListIds": list("PrefixListId", &own.prefix_list_id),
            });
            match <[_; 1]>::try_from(read(convert(&permission)?, false)?) {
                Ok([new]) => Ok((it.security_group_rule_id, new)),
                Err(_) => {
                    Err(invalid("A rule has one of CidrIpv4, CidrIpv6 and ReferencedGroupId."))
                }
            }
        };
        let changes =
            input.security_group_rules.into_iter().map(change).collect::<Result<Vec<_>>>()?;
        call.write(move |tx| {
            changes
                .into_iter()
                .try_for_each(|(id, new)| security_groups::modify(tx, &input.group_id, &id, new))
        })
        .await?;
        reply(json!({"Return": true}))
    }
}

macro_rules! descriptions {
    ($($operation:ident: $is_egress:literal;)+) => {$(
        impl Handler for ec2::$operation {
            const TAKES: &str = "GroupId GroupName IpPermissions";

            fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
                arns(call, [&group_id(call, input.group_id.as_ref(), &input.group_name)?])
            }

            async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
                let group = group_id(&call, input.group_id.as_ref(), &input.group_name)?;
                let asked = input.ip_permissions.into_iter().flatten().map(|it| read(it, $is_egress));
                let asked = asked.collect::<Result<Vec<_>>>()?.concat();
                call.write(move |tx| security_groups::set_descriptions(tx, &group, asked)).await?;
                reply(json!({"Return": true}))
            }
        }
    )+};
}

descriptions! {
    UpdateSecurityGroupRuleDescriptionsEgress: true;
    UpdateSecurityGroupRuleDescriptionsIngress: false;
}
