"""What stacks make around a VPC, and Homeport only records. `interop_tofu.py` has their whole lives."""

from balancers import Vpc
from steps import refused


def test_a_network_acl_takes_no_entry_that_would_filter(up, name):
    vpc = Vpc(up, name)
    own = {"Filters": [{"Name": "vpc-id", "Values": [vpc.id]}]}
    (acl,) = vpc.ec2.describe_network_acls(**own)["NetworkAcls"]
    entry = {"NetworkAclId": acl["NetworkAclId"], "Egress": False, "RuleNumber": 90}
    entry |= {"Protocol": "-1", "RuleAction": "allow", "CidrBlock": "0.0.0.0/0"}
    for change in [{"RuleAction": "deny"}, {"Protocol": "6"}, {"CidrBlock": "10.0.0.0/8"}]:
        with refused("InvalidParameterValue", "Use security groups"):
            vpc.ec2.create_network_acl_entry(**entry | change)
    vpc.ec2.create_network_acl_entry(**entry)
    (acl,) = vpc.ec2.describe_network_acls(**own)["NetworkAcls"]
    assert sorted(it["RuleNumber"] for it in acl["Entries"] if not it["Egress"]) == [90, 100, 32767]


def test_a_nat_gateway_holds_its_address_and_its_subnet(up, name):
    vpc = Vpc(up, name)
    address = {"AllocationId": vpc.ec2.allocate_address()["AllocationId"]}
    asked = address | {"SubnetId": vpc.subnet, "ClientToken": name}
    (made,) = {vpc.ec2.create_nat_gateway(**asked)["NatGateway"]["NatGatewayId"] for _ in "ab"}
    with refused("InvalidIPAddress.InUse", made):
        vpc.ec2.release_address(**address)
    with refused("DependencyViolation", made):
        vpc.ec2.delete_subnet(SubnetId=vpc.subnet)
    vpc.ec2.delete_nat_gateway(NatGatewayId=made)
    vpc.ec2.release_address(**address)
    assert vpc.ec2.describe_addresses()["Addresses"] == []


def test_a_rule_that_is_modified_keeps_its_id_and_its_direction(up, name):
    vpc = Vpc(up, name)
    own = {"Filters": [{"Name": "group-id", "Values": [group := vpc.group(name)]}]}
    (before,) = vpc.ec2.describe_security_group_rules(**own)["SecurityGroupRules"]
    new = {"IpProtocol": "tcp", "FromPort": 1, "ToPort": 2, "CidrIpv4": "10.0.0.0/8"}
    change = {"SecurityGroupRuleId": before["SecurityGroupRuleId"], "SecurityGroupRule": new}
    vpc.ec2.modify_security_group_rules(GroupId=group, SecurityGroupRules=[change])
    assert vpc.ec2.describe_security_group_rules(**own)["SecurityGroupRules"] == [before | new]


def test_the_recommended_image_is_one_that_can_be_described(up):
    name = "/aws/service/ecs/optimized-ami/amazon-linux-2023/arm64/recommended/image_id"
    (found,) = up.client("ssm").get_parameters(Names=[name])["Parameters"]
    (image,) = up.client("ec2").describe_images(ImageIds=[found["Value"]])["Images"]
    assert image["Architecture"] == "arm64"
