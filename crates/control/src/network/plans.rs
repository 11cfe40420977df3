//! What each host and gateway is told of the network. It follows from the state alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use model::network::balancing::*;
use model::network::plan::*;
use model::network::vpc::{Permission, SecurityGroup, Vpc};
use model::{InstanceId, Name};

use super::{Found, names, targets};
use crate::State;
use crate::vault::Seal;

/// The VPCs in which it has tasks.
pub fn for_host(state: &State, host: InstanceId, live_gateways: &BTreeSet<Name>) -> Plan {
    let own: Vec<_> = state.live_tasks_on(host).filter_map(|task| task.interface()).collect();
    let vpcs: BTreeSet<_> = own.iter().map(|it| &it.vpc).collect();
    let plan = |vpc: Found<'_, Vpc>| {
        let groups = own.iter().filter(|it| it.vpc == *vpc.id).flat_map(|it| &it.security_groups);
        let groups: BTreeSet<_> = groups.collect();
        let permissions =
            groups.into_iter().map(|id| (id.clone(), permissions(state, id).collect())).collect();
        let (zones, names) = names::records(state, vpc.id, live_gateways);
        VpcPlan {
            permissions,
            zones,
            names,
            aliases: names::aliases(state, vpc.id),
            ..routes(state, &vpc)
        }
    };
    let vpcs = vpcs.into_iter().filter_map(|id| state.find::<Vpc>(id).ok()).map(plan).collect();
    Plan { vpcs, ..Plan::default() }
}

pub fn for_gateway(state: &State, gateway: &Name, seal: &dyn Seal) -> Plan {
    let (mut plan, mut vpcs) = (Plan::default(), BTreeMap::new());
    for own in state.all::<LoadBalancer>() {
        let with_rules = |it: Found<'_, Listener>| {
            (it.body.clone(), state.rules_of(it.id).iter().map(|rule| rule.body.clone()).collect())
        };
        let listeners: Vec<_> = state.listeners_of(own.id).map(with_rules).collect();
        let Some(vpc) = state.find::<Vpc>(&own.vpc).ok().filter(|_| !listeners.is_empty()) else {
            continue;
        };
        let inside = own.addresses.get(gateway).map(|address| (vpc.number, *address));
        if inside.is_some() {
            vpcs.entry(own.vpc.clone()).or_insert_with(|| routes(state, &vpc));
        }
        let hosts = own.tags.get(HOSTS_TAG).into_iter().flat_map(|text| text.split_whitespace());
        let all = own.security_groups.iter().flat_map(|id| permissions(state, id));
        plan.balancers.push(BalancerPlan {
            id: own.id.clone(),
            name: own.name.clone(),
            is_internal: own.is_internal,
            hosts: hosts.chain([own.dns_name.as_str()]).map(str::to_lowercase).collect(),
            address: own.tags.get(ADDRESS_TAG).and_then(|text| text.parse().ok()),
            inside,
            permissions: (!own.security_groups.is_empty()).then(|| all.collect()),
            attributes: own.attributes.clone(),
            listeners,
        });
    }
    plan.groups = groups(state, &plan.balancers, &vpcs);
    plan.vpcs = vpcs.into_values().collect();
    let listeners = plan.balancers.iter().flat_map(|it| &it.listeners);
    let certificate = |id: &Name| {
        let Certificate { names, chain } = state.find::<Certificate>(id).ok()?.body.clone();
        let key = String::from_utf8(state.unseal(seal, id).ok()?).ok()?;
        Some((id.clone(), CertificatePlan { names, chain, key }))
    };
    plan.certificates =
        listeners.flat_map(|(it, _)| &it.certificates).filter_map(certificate).collect();
    plan
}

fn groups(
    state: &State,
    balancers: &[BalancerPlan],
    vpcs: &BTreeMap<Name, VpcPlan>,
) -> BTreeMap<Name, GroupPlan> {
    let empty = |(balancer, id): (&Name, &Name)| {
        let settings = state.find::<TargetGroup>(id).ok()?.body.clone();
        Some((
            id.clone(),
            GroupPlan { settings, balancer: balancer.clone(), targets: BTreeMap::new() },
        ))
    };
    let mut groups: BTreeMap<_, _> = state.groups_in_use().filter_map(empty).collect();
    let of_tasks = state.task_targets().map(|(it, task, address)| {
        (it.group.clone(), targets::key(task.id, it), address, Some(task))
    });
    let registered = groups.iter().flat_map(|(group, own)| {
        let place = |(id, port): &(String, u16)| {
            Some((
                group.clone(),
                format!("{id}:{port}"),
                (state.target_address(id)?, *port).into(),
                None,
            ))
        };
        own.settings.registered.iter().filter_map(place)
    });
    for (group, key, address, task) in
        of_tasks.chain(registered).collect::<Vec<(_, _, SocketAddr, _)>>()
    {
        let Some(own) = groups.get_mut(&group) else { continue };
        let Some(balancer) = balancers.iter().find(|it| it.id == own.balancer) else { continue };
        let (IpAddr::V4(ip), Ok(vpc)) = (address.ip(), state.find::<Vpc>(&own.settings.vpc)) else {
            continue;
        };
        // A service that changes its network mode has tasks of both kinds in one group.
        let is_ip = task.map_or(own.settings.is_ip, |task| task.interface().is_some());
        let (is_in_vpc, is_draining) =
            (is_ip && vpc.range.contains(&ip), task.is_some_and(|task| task.stop.is_some()));
        let member = vpcs.get(vpc.id).and_then(|it| it.members.get(&ip));
        let theirs = member.map_or(&[][..], |it| &it.groups);
        // Hosts are in no security group, so no rule could name one.
        let is_let_out = !is_ip
            || balancer.permissions.as_ref().is_none_or(|all| {
                all.iter().any(|it| it.allows_tcp(true, address.port(), address.ip(), theirs))
            });
        let obstacle = match balancer.inside {
            None if is_in_vpc => {
                Some("the gateway has no address in the VPC: it needs root, and a subnet with room")
            }
            _ if !is_let_out => Some("the load balancer's security groups let nothing out to it"),
            _ => None,
        };
        own.targets.insert(
            key,
            TargetPlan { address, is_in_vpc, is_draining, obstacle: obstacle.map(str::to_owned) },
        );
    }
    groups
}

/// Who is in a VPC, and where.
fn routes(state: &State, vpc: &Found<'_, Vpc>) -> VpcPlan {
    let tasks = state.networked_tasks().filter_map(|(task, own)| {
        let interface = own.interface.as_ref().filter(|it| it.vpc == *vpc.id)?;
        let member = Member {
            node: state.host_of_task(task)?.overlay_endpoint()?,
            groups: interface.security_groups.clone(),
            task: Some(task.id),
            namespace: own.settings.connect.as_ref().map(|it| it.namespace.clone()),
        };
        Some((interface.address, member))
    });
    let balancers = state.all::<LoadBalancer>().filter(|it| it.vpc == *vpc.id).flat_map(|own| {
        own.body.addresses.iter().filter_map(move |(gateway, address)| {
            let node = state.find::<Gateway>(gateway).ok()?.endpoint?;
            Some((
                *address,
                Member { node, groups: own.security_groups.clone(), task: None, namespace: None },
            ))
        })
    });
    let members = tasks.chain(balancers).collect();
    VpcPlan {
        number: vpc.number,
        range: vpc.range,
        has_dns: vpc.has_dns,
        members,
        ..VpcPlan::default()
    }
}

fn permissions(state: &State, group: &str) -> impl Iterator<Item = Permission> {
    let found = state.find::<SecurityGroup>(group).into_iter();
    found.flat_map(|it| &it.body.rules).map(|rule| rule.permission.clone())
}

impl State {
    /// Of a registered target's id: an address, or a host's EC2 id.
    pub fn target_address(&self, id: &str) -> Option<Ipv4Addr> {
        let mut hosts = self.instances.values().filter(|it| it.is_registered());
        id.parse().ok().or_else(|| hosts.find(|it| it.id.ec2_id(&it.attributes) == id)?.address())
    }
}
