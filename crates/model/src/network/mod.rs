//! VPCs, load balancers and service discovery: their records, what a task asks of them, and the
//! plan that hosts and gateways follow.

pub mod balancing;
pub mod discovery;
pub mod plan;
mod task;
pub mod vpc;

use balancing::{Certificate, Gateway, Listener, LoadBalancer, Rule, TargetGroup};
use discovery::{Namespace, Registry};
pub use task::*;
use vpc::{
    Address, InternetGateway, NatGateway, NetworkAcl, RouteTable, SecurityGroup, Subnet, Vpc,
    VpcEndpoint,
};

crate::kinds! {
    Address: "eipalloc-", "address", "InvalidAllocationID.NotFound";
    Certificate: "certificate/", "certificate", "ResourceNotFoundException";
    Gateway: "gateway/", "gateway", "ResourceNotFoundException";
    InternetGateway: "igw-", "internet gateway", "InvalidInternetGatewayID.NotFound";
    Listener: "listener/", "listener", "ListenerNotFound";
    LoadBalancer: "loadbalancer/", "load balancer", "LoadBalancerNotFound";
    Namespace: "ns-", "namespace", "NamespaceNotFound";
    NatGateway: "nat-", "NAT gateway", "NatGatewayNotFound";
    NetworkAcl: "acl-", "network ACL", "InvalidNetworkAclID.NotFound";
    Registry: "srv-", "Cloud Map service", "ServiceNotFound";
    RouteTable: "rtb-", "route table", "InvalidRouteTableID.NotFound";
    Rule: "listener-rule/", "rule", "RuleNotFound";
    SecurityGroup: "sg-", "security group", "InvalidGroup.NotFound";
    Subnet: "subnet-", "subnet", "InvalidSubnetID.NotFound";
    TargetGroup: "targetgroup/", "target group", "TargetGroupNotFound";
    Vpc: "vpc-", "VPC", "InvalidVpcID.NotFound";
    VpcEndpoint: "vpce-", "VPC endpoint", "InvalidVpcEndpointId.NotFound";
}

/// A hash that never changes, for what several machines must each derive alike.
pub fn digest(text: &str) -> u64 {
    let mixed = text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    mixed ^ mixed >> 32
}

/// With underscores, which Compose and SRV records use.
pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253
        && name.split('.').all(|label| label.len() <= 63 && crate::is_valid_name(label))
}
