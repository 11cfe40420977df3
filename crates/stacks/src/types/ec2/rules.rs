//! A security group's rules, whether they are written in it or as resources of their own.

use aws::ec2;

use super::filters;
use crate::types::prelude::*;

pub struct Direction {
    is_egress: bool,
    authorize: Call,
    describe: Call,
    revoke: Call,
}

pub const INGRESS: Direction = Direction {
    is_egress: false,
    authorize: Call::of::<ec2::AuthorizeSecurityGroupIngress>(),
    describe: Call::of::<ec2::UpdateSecurityGroupRuleDescriptionsIngress>(),
    revoke: Call::of::<ec2::RevokeSecurityGroupIngress>(),
};

pub const EGRESS: Direction = Direction {
    is_egress: true,
    authorize: Call::of::<ec2::AuthorizeSecurityGroupEgress>(),
    describe: Call::of::<ec2::UpdateSecurityGroupRuleDescriptionsEgress>(),
    revoke: Call::of::<ec2::RevokeSecurityGroupEgress>(),
};

/// What it allows, in one spelling.
pub fn essence(rule: &Value) -> Value {
    let protocol = text(&rule["IpProtocol"]).to_lowercase();
    let names = [("1", "icmp"), ("6", "tcp"), ("17", "udp"), ("58", "icmpv6"), ("all", "-1")];
    let protocol = names.iter().find(|it| it.0 == protocol).map_or(&*protocol, |it| it.1);
    let port = |name: &str| rule.get(name).map_or("-1".to_owned(), text);
    let [first, last] = if protocol == "-1" {
        ["-1"; 2].map(String::from)
    } else {
        ["FromPort", "ToPort"].map(port)
    };
    let group =
        ["SourceSecurityGroupId", "DestinationSecurityGroupId"].iter().find_map(|it| rule.get(it));
    json!({
        "IpProtocol": protocol, "FromPort": first, "ToPort": last,
        "CidrIp": rule["CidrIp"], "CidrIpv6": rule["CidrIpv6"], "SourceSecurityGroupId": group,
    })
}

pub fn request(group: &str, rule: &Value) -> Result<Value> {
    let own = essence(rule);
    let peers = [
        ("CidrIp", "IpRanges", "CidrIp"),
        ("CidrIpv6", "Ipv6Ranges", "CidrIpv6"),
        ("SourceSecurityGroupId", "UserIdGroupPairs", "GroupId"),
    ];
    let [(property, list, member)] =
        Vec::from_iter(peers.into_iter().filter(|it| !own[it.0].is_null()))[..]
    else {
        return Err(invalid(
            "A rule needs exactly one of CidrIp, CidrIpv6 and a security group's id.",
        ));
    };
    let permission = json!({
        "IpProtocol": own["IpProtocol"], "FromPort": own["FromPort"], "ToPort": own["ToPort"],
        list: [{member: own[property], "Description": rule["Description"]}],
    });
    Ok(json!({"GroupId": group, "IpPermissions": [permission]}))
}

impl Direction {
    /// One that is there gets the description.
    pub async fn put(&self, cx: &mut Context, group: &str, rule: &Value) -> Result<()> {
        match cx.send(self.authorize, request(group, rule)?, None).await {
            Err(error) if error.code == "InvalidPermission.Duplicate" => {
                cx.send(self.describe, request(group, rule)?, None).await
            }
            outcome => outcome,
        }
        .map(drop)
    }

    pub async fn revoke(&self, cx: &mut Context, group: &str, rule: &Value) -> Result<()> {
        // One that is malformed was never made.
        let Ok(input) = request(group, &essence(rule)) else { return Ok(()) };
        match cx.held_by_others.contains(&self.holding(group, rule)) {
            true => Ok(()),
            false => cx.withdraw(self.revoke, input).await,
        }
    }

    pub fn holding(&self, group: &str, rule: &Value) -> String {
        format!("{} {group} {}", self.authorize.operation, essence(rule))
    }

    /// The group's rule that allows the same.
    pub async fn find(&self, cx: &mut Context, group: &str, rule: &Value) -> Result<Option<Value>> {
        let found =
            cx.call::<ec2::DescribeSecurityGroupRules>(filters([("group-id", group)])).await?;
        let is_it = |own: &&Value| {
            let peer = json!({"CidrIp": own["CidrIpv4"], "SourceSecurityGroupId": own["ReferencedGroupInfo"]["GroupId"]});
            own["IsEgress"] == self.is_egress
                && essence(&merge((*own).clone(), peer)) == essence(rule)
        };
        Ok(items(&found["SecurityGroupRules"]).iter().find(is_it).cloned())
    }

    /// For a resource that is one rule.
    pub async fn create(&self, cx: &mut Context, rule: &Value) -> Result<()> {
        let group = cx.text("GroupId");
        cx.send_once(self.authorize, request(&group, rule)?, None).await?;
        cx.identify(format!("{group}|{}", essence(rule)));
        if let Some(own) = self.find(cx, &group, rule).await? {
            cx.identify(text(&own["SecurityGroupRuleId"]));
        }
        cx.set("Id", cx.id());
        Ok(())
    }
}

pub fn all_traffic() -> Value {
    json!({"IpProtocol": "-1", "CidrIp": "0.0.0.0/0"})
}
