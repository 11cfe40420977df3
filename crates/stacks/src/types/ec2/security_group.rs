use aws::ec2;

use super::rules::{Direction, EGRESS, INGRESS, all_traffic, essence};
use super::{TAGGING, make};
use crate::types::prelude::*;

pub static TYPE: Type = Type {
    name: "AWS::EC2::SecurityGroup",
    request: Call::of::<ec2::CreateSecurityGroup>(),
    passed: "GroupDescription=Description GroupName VpcId",
    shapes: &[
        ("SecurityGroupEgress", &shape!([IpProtocol; CidrIp CidrIpv6 Description DestinationSecurityGroupId FromPort ToPort])),
        ("SecurityGroupIngress", &shape!([IpProtocol; CidrIp CidrIpv6 Description FromPort SourceSecurityGroupId ToPort])),
    ],
    required: "GroupDescription",
    replacing: "GroupDescription GroupName VpcId",
    naming: "GroupName",
    attributes: "GroupId Id VpcId",
    holds: Some(holdings),
    tagging: TAGGING,
    create: step!(create),
    update: step!(update),
    delete: step!(delete),
    ..Type::PLAIN
};

const DIRECTIONS: [(Direction, &str); 2] = [(INGRESS, "SecurityGroupIngress"), (EGRESS, "SecurityGroupEgress")];

fn holdings(id: &str, own: &Value) -> Vec<String> {
    DIRECTIONS.iter().flat_map(|(direction, name)| items(&own[name]).iter().map(|it| direction.holding(id, it))).collect()
}

async fn create(cx: &mut Context) -> Result<()> {
    // A name cannot begin as an id does, and a stack's can.
    let name = cx.text_or("GroupName", &cx.new_name().replacen("sg-", "sg", 1));
    let id = make(cx, ("security-group", "sg-"), json!({"GroupName": name})).await?;
    ["GroupId", "Id"].iter().for_each(|name| cx.set(name, &*id));
    let found = cx.call::<ec2::DescribeSecurityGroups>(json!({"GroupIds": [id]})).await?;
    cx.set("VpcId", text(at(&found, "SecurityGroups/0/VpcId")));
    update(cx).await
}

async fn update(cx: &mut Context) -> Result<()> {
    for (direction, name) in DIRECTIONS {
        let rules = |properties: &Value| match items(&properties[name]) {
            [] if name == "SecurityGroupEgress" => vec![all_traffic()],
            given => given.to_vec(),
        };
        // The new ones first, so that what both allow is never cut.
        for rule in cx.added(rules) {
            direction.put(cx, &cx.id(), &rule).await?;
        }
        for rule in cx.removed(|it| rules(it).iter().map(essence).collect()) {
            direction.revoke(cx, &cx.id(), &rule).await?;
        }
    }
    Ok(())
}

async fn delete(cx: &mut Context) -> Result<()> {
    cx.remove::<ec2::DeleteSecurityGroup>(json!({"GroupId": cx.id()})).await
}
